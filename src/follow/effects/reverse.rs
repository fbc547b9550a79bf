//! Writes the query that finds the keys of a joined table's rows.

use super::graph::Graph;
use super::route::{Join, Route};
use crate::follow::catalog::{Catalog, Column, DatumKind};
use crate::sql::{Driver, quote};

/// It has the joins' equalities and no other filter, since a row that fails one now may have passed it before.
#[derive(PartialEq)]
pub struct ReverseQuery {
    driver: Driver,
    /// All up to the list of values.
    start: String,
    /// For each column of a value, what follows its placeholder on PostgreSQL.
    casts: Vec<String>,
    /// In the order in which it crosses them.
    tables: Vec<String>,
}

impl ReverseQuery {
    pub fn new(first: &Join, graph: &Graph, routes: &[Option<Route>], driver: Driver, catalog: &Catalog) -> Self {
        let table = |place: usize| &catalog.tables[graph.places()[place].table.0];
        let column =
            |step: usize, place: usize, at: usize| format!("t{step}.{}", quote(&table(place).columns[at].name, driver));

        let (mut place, mut step) = (first.to, 0);
        let mut tables = vec![table(place).sql_name.clone()];
        let mut from = format!("{} t0", table(place).sql_name);
        let key_columns = loop {
            match routes[place].as_ref().expect("a join leads to a place with a route") {
                Route::Key(columns) => break columns,
                Route::Join(Join { to, columns }) => {
                    let equal =
                        |&(own, other)| format!("{} = {}", column(step, place, own), column(step + 1, *to, other));
                    let on: Vec<_> = columns.iter().map(equal).collect();
                    (place, step) = (*to, step + 1);
                    from += &format!(" JOIN {} t{step} ON {}", table(place).sql_name, on.join(" AND "));
                    tables.push(table(place).sql_name.clone());
                }
            }
        };
        let selected: Vec<_> = key_columns.iter().map(|at| column(step, place, *at)).collect();
        let compared: Vec<_> = first.columns.iter().map(|(_, at)| column(0, first.to, *at)).collect();
        let start = format!("SELECT DISTINCT {} FROM {from} WHERE {} IN ", selected.join(", "), row(&compared));
        let casts = first.columns.iter().map(|(_, at)| cast(&table(first.to).columns[*at])).collect();
        Self { driver, start, casts, tables }
    }

    pub fn joins(&self) -> usize {
        self.tables.len()
    }

    pub fn tables(&self) -> &[String] {
        &self.tables
    }

    pub fn sql(&self, values: usize, most_rows: usize) -> String {
        let placeholder = |value: usize, column: usize| match self.driver {
            Driver::Postgres => format!("${}{}", value * self.casts.len() + column + 1, self.casts[column]),
            _ => "?".into(),
        };
        let value = |value| row(&(0..self.casts.len()).map(|column| placeholder(value, column)).collect::<Vec<_>>());
        format!("{}({}) LIMIT {most_rows}", self.start, (0..values).map(value).collect::<Vec<_>>().join(", "))
    }
}

fn row(elements: &[String]) -> String {
    match elements {
        [only] => only.clone(),
        several => format!("({})", several.join(", ")),
    }
}

fn cast(column: &Column) -> String {
    match column.kind {
        DatumKind::Bytes => "::bytea".into(),
        // The value may come from a wider column.
        DatumKind::Int if matches!(column.sql_type.as_str(), "smallint" | "integer") => "::text::bigint".into(),
        _ => format!("::text::{}", column.sql_type),
    }
}
