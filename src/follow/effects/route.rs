//! Finds, for each place where a query reads a table, the way from its rows to their keys.
//!
//! A route is a join to another place followed by that place's own route. So if a reverse query misses a key because a
//! row on its way has changed since, that change has a shorter route to the same key.

use super::graph::{Graph, Node, QueryPlace};

#[derive(Clone)]
pub enum Route {
    /// The column that equals each part of the key.
    Key(Vec<usize>),
    Join(Join),
}

#[derive(Clone)]
pub struct Join {
    /// A position in `Graph::places`.
    pub to: usize,
    /// Each a column of this table, and the one that it equals there.
    pub columns: Vec<(usize, usize)>,
}

/// In the order of the places. `None` where any row may matter to any key.
pub fn find(graph: &Graph) -> Vec<Option<Route>> {
    let places = graph.places();
    let reaches: Vec<Vec<_>> =
        places.iter().map(|at| at.nodes.clone().map(|node| graph.reach(node)).collect()).collect();
    let mut routes: Vec<_> = reaches.iter().map(|reach| to_key(graph, reach)).collect();
    let mut lengths = vec![0_usize; places.len()];
    let mut joins = Vec::new();
    for (from, reach) in reaches.iter().enumerate() {
        for (to, place) in places.iter().enumerate() {
            let columns = equal_columns(reach, place);
            // A join by no more than a part of the key, such as the tenant, finds far too many keys.
            let is_wide = columns.iter().all(|(own, _)| graph.parts().iter().any(|part| reach[*own].contains(part)));
            if !columns.is_empty() && place.can_be_searched {
                joins.push((from, is_wide, Join { to, columns }));
            }
        }
    }
    loop {
        let usable = joins.iter().filter(|(from, _, join)| routes[*from].is_none() && routes[join.to].is_some());
        let Some((from, _, join)) = usable.min_by_key(|(_, is_wide, join)| (*is_wide, lengths[join.to])) else {
            return routes;
        };
        lengths[*from] = lengths[join.to] + 1;
        routes[*from] = Some(Route::Join(join.clone()));
    }
}

/// `reach` has what restricts each column.
fn to_key(graph: &Graph, reach: &[Vec<Node>]) -> Option<Route> {
    let column = |part| reach.iter().position(|reached| reached.contains(part));
    graph.parts().iter().map(column).collect::<Option<_>>().map(Route::Key)
}

fn equal_columns(reach: &[Vec<Node>], other: &QueryPlace) -> Vec<(usize, usize)> {
    let nearest = |reached: &[Node]| reached.iter().copied().find(|node| other.nodes.contains(node));
    reach.iter().enumerate().filter_map(|(own, reached)| Some((own, nearest(reached)? - other.nodes.start))).collect()
}
