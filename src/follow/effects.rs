//! From a changed row to the keys whose answers it may have changed.
//!
//! `reading` goes through a policy's SQL, with `select`, `from`, `condition`, `uses` and `scope`, and notes in a `graph`
//! which equalities restrict which columns. `route` finds there each table's way to the key, `rule` says what a change
//! of the table does, and `touched` applies that to rows.
//!
//! Invalidating too much is slow, and too little is a wrong answer. So what is not understood restricts nothing.

mod condition;
mod from;
mod graph;
mod reading;
mod reverse;
mod route;
mod rule;
mod scope;
mod select;
mod touched;
mod uses;

pub use touched::Touched;

use super::catalog::{Catalog, SqlNames, TableId};
use super::log::{Database, Problem};
use crate::policy::Policy;
use crate::sql::Driver;
use reading::QueryReading;
use reverse::ReverseQuery;
use rule::Rule;
use std::sync::Arc;
use xxhash_rust::xxh3::Xxh3;

/// Asks the database for what the policies name, and again for what their views name.
pub async fn catalog_for(
    database: &dyn Database,
    driver: Driver,
    policies: &[Arc<Policy>],
) -> Result<Catalog, Problem> {
    let mut names = SqlNames::default();
    add_names(&mut names, driver, policies, &Catalog::default());
    // This ends, since a reading goes only so deep into views.
    loop {
        let catalog = database.catalog(&names).await?;
        if !add_names(&mut names, driver, policies, &catalog) {
            return Ok(catalog);
        }
    }
}

/// Whether any is new.
fn add_names(names: &mut SqlNames, driver: Driver, policies: &[Arc<Policy>], catalog: &Catalog) -> bool {
    let before = names.relations.len() + names.functions.len();
    for policy in policies {
        let found = QueryReading::of(policy, driver, catalog).names;
        names.relations.extend(found.relations);
        names.functions.extend(found.functions);
    }
    names.relations.len() + names.functions.len() > before
}

/// What a change of each table means for one namespace.
pub struct Effects {
    policy: Arc<Policy>,
    tables: Vec<TableId>,
    /// By the table's position in the catalog.
    rules: Vec<Vec<Rule>>,
    reverse_queries: Vec<ReverseQuery>,
    digest: u64,
    explanation: Vec<String>,
}

impl Effects {
    /// The error has each reason why the policy cannot be followed.
    pub fn of(policy: &Arc<Policy>, driver: Driver, catalog: &Catalog) -> Result<Self, Vec<String>> {
        let reading = QueryReading::of(policy, driver, catalog);
        let routes = route::find(&reading.graph);
        let (rules, reverse_queries) = rule::find(&reading.graph, &routes, driver, catalog);
        let mut tables: Vec<_> = (0..rules.len()).filter(|at| !rules[*at].is_empty()).map(TableId).collect();
        tables.sort_by_key(|table| &catalog.tables[table.0].sql_name);

        let digest = digest(catalog, &tables, &reading);
        let mut problems = reading.problems;
        for table in tables.iter().map(|table| &catalog.tables[table.0]) {
            let problem = table.problem.as_ref();
            problems.extend(problem.map(|problem| format!("table {} cannot be followed: {problem}", table.sql_name)));
        }
        if !problems.is_empty() {
            return Err(problems.into_iter().collect());
        }
        let explain = |table: &TableId| rule::explain(&catalog.tables[table.0], &rules[table.0], &reverse_queries);
        let explanation = tables.iter().map(explain).collect();
        Ok(Self { policy: policy.clone(), tables, rules, reverse_queries, digest, explanation })
    }

    /// Each table whose changes matter, once.
    pub fn tables(&self) -> &[TableId] {
        &self.tables
    }

    /// Of those tables and of the views and functions that it uses, whatever else the catalog holds.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// The most joins that a reverse query crosses, or 0 if there is none.
    pub fn joins(&self) -> usize {
        self.reverse_queries.iter().map(ReverseQuery::joins).max().unwrap_or(0)
    }

    /// A line for each table: what a change invalidates, and the SQL that would make that precise.
    pub fn explain(&self) -> Vec<String> {
        self.explanation.clone()
    }
}

fn digest(catalog: &Catalog, tables: &[TableId], reading: &QueryReading) -> u64 {
    let mut hasher = Xxh3::new();
    for table in tables.iter().map(|table| &catalog.tables[table.0]) {
        hasher.update(table.sql_name.as_bytes());
        hasher.update(&table.digest.to_le_bytes());
    }
    for definition in &reading.view_definitions {
        hasher.update(definition.as_bytes());
        hasher.update(&[0]);
    }
    if reading.has_hidden_reads {
        hasher.update(&catalog.routines_digest.to_le_bytes());
    }
    hasher.digest()
}

#[cfg(test)]
mod tests;
