//! What a change of one table invalidates.

use super::graph::{Graph, QueryPlace};
use super::reverse::ReverseQuery;
use super::route::Route;
use crate::follow::catalog::{Cascade, Catalog, Table, TableId};
use crate::follow::log::{Datum, RowChange};
use crate::sql::Driver;

#[derive(Clone, PartialEq)]
pub struct Rule {
    /// An update that leaves these columns alone does nothing.
    watched: Vec<usize>,
    /// The change matters by what it does to other rows, which an insert leaves alone.
    is_cascade: bool,
    pub target: RuleTarget,
    /// Those whose old and new values the target needs.
    pub columns: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RuleTarget {
    Keys,
    /// The keys that the reverse query at this position finds.
    Lookup(usize),
    Namespace,
}

impl Rule {
    pub fn applies_to(&self, change: &RowChange) -> bool {
        let (old, new) = match (&change.old, &change.new) {
            (Some(old), Some(new)) => (old, new),
            (Some(_), None) => return true,
            (None, _) => return !self.is_cascade,
        };
        let is_same = |at: &usize| old.get(*at).is_some_and(|old| *old != Datum::Unknown && Some(old) == new.get(*at));
        !self.watched.iter().all(is_same)
    }

    /// The rule for the parent's changes. The rows that they delete cannot be looked up any more, so all that is known
    /// of them is the foreign key.
    fn for_parent(&self, cascade: &Cascade) -> Self {
        let in_parent = |own: &usize| cascade.columns.iter().find(|(child, _)| child == own).map(|(_, parent)| *parent);
        let (target, columns) = match self.columns.iter().map(in_parent).collect() {
            Some(columns) => (self.target, columns),
            None => (RuleTarget::Namespace, Vec::new()),
        };
        Self { watched: cascade.columns.iter().map(|(_, parent)| *parent).collect(), is_cascade: true, target, columns }
    }
}

/// The rules for each of the catalog's tables, and the reverse queries that they name.
pub fn find(
    graph: &Graph,
    routes: &[Option<Route>],
    driver: Driver,
    catalog: &Catalog,
) -> (Vec<Vec<Rule>>, Vec<ReverseQuery>) {
    let mut queries = Vec::new();
    let mut unfiled: Vec<(TableId, Rule)> = Vec::new();
    for (place, route) in graph.places().iter().zip(routes) {
        let (target, columns) = match route {
            None => (RuleTarget::Namespace, Vec::new()),
            Some(Route::Key(columns)) => (RuleTarget::Keys, columns.clone()),
            Some(Route::Join(join)) => {
                let query = ReverseQuery::new(join, graph, routes, driver, catalog);
                let position = queries.iter().position(|known| *known == query).unwrap_or_else(|| {
                    queries.push(query);
                    queries.len() - 1
                });
                (RuleTarget::Lookup(position), join.columns.iter().map(|(own, _)| *own).collect())
            }
        };
        let watched = watched(graph, place, &catalog.tables[place.table.0]);
        unfiled.push((place.table, Rule { watched, is_cascade: false, target, columns }));
    }

    let mut rules = vec![Vec::new(); catalog.tables.len()];
    while let Some((table, rule)) = unfiled.pop() {
        if !rules[table.0].contains(&rule) {
            let cascades = &catalog.tables[table.0].cascades;
            unfiled.extend(cascades.iter().map(|cascade| (cascade.parent, rule.for_parent(cascade))));
            rules[table.0].push(rule);
        }
    }
    (rules, queries)
}

fn watched(graph: &Graph, place: &QueryPlace, table: &Table) -> Vec<usize> {
    let all = 0..table.columns.len();
    let used: Vec<_> = all.clone().filter(|at| graph.is_used(place.nodes.start + at)).collect();
    // A generated column may follow from any other, and the log may lack it.
    if used.iter().any(|at| table.columns[*at].is_generated) {
        return all.filter(|at| !table.columns[*at].is_generated).collect();
    }
    used
}

pub fn explain(table: &Table, rules: &[Rule], queries: &[ReverseQuery]) -> String {
    let names = |columns: &[usize]| {
        columns.iter().map(|at| format!("`{}`", table.columns[*at].name)).collect::<Vec<_>>().join(", ")
    };
    let mut effects = Vec::new();
    for rule in rules.iter().rev() {
        let mut effect = match rule.target {
            RuleTarget::Keys if rule.columns.is_empty() => "the namespace's one key or group".into(),
            RuleTarget::Keys => format!("the keys in its {}", names(&rule.columns)),
            RuleTarget::Lookup(query) => {
                format!(
                    "the keys that its {} finds through {}",
                    names(&rule.columns),
                    queries[query].tables().join(", ")
                )
            }
            RuleTarget::Namespace if rule.is_cascade => "the whole namespace".into(),
            RuleTarget::Namespace => "the whole namespace, since no equality ties its rows to the key".into(),
        };
        if rule.is_cascade {
            effect += &format!(" if it is a delete or changes {}, since cascades are not logged", names(&rule.watched));
        }
        let missing: Vec<_> = rule.columns.iter().copied().filter(|at| !table.columns[*at].is_in_old_rows).collect();
        if !missing.is_empty() {
            effect += &format!(
                ", but an update or a delete the whole namespace, since the log lacks the old {}",
                names(&missing)
            );
            let can_be_logged = missing.iter().all(|at| !table.columns[*at].is_generated);
            if let Some(sql) = table.full_old_rows_sql.as_ref().filter(|_| can_be_logged) {
                effect += &format!(" (to mend that: {sql})");
            }
        }
        if !effects.contains(&effect) {
            effects.push(effect);
        }
    }
    format!("{}: a change invalidates {}", table.sql_name, effects.join("; and "))
}
