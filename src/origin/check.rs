//! Tries a policy's queries on its origin: at start by preparing them, and for a change or `check` by running them.

use super::cell::Cell;
use super::driver::{Argument, QueryOutcome, Sink};
use super::failure::{Failure, Fault};
use super::plan::Plan;
use super::policy_query::PolicyQuery;
use super::pool::Slot;
use super::scan::prepare_scan;
use crate::config::Driver;
use crate::key::KeyType;
use crate::sql::Query;
use std::ops::ControlFlow;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Prepare,
    Run,
}

pub async fn rejections(query: Arc<PolicyQuery>) -> Vec<String> {
    let (_, failures) = inspect(&query, Depth::Prepare).await;
    failures.into_iter().filter(|failure| failure.fault == Fault::Rejected).map(|failure| failure.cause).collect()
}

pub async fn objections(query: Arc<PolicyQuery>) -> Vec<String> {
    let (_, failures) = inspect(&query, Depth::Run).await;
    failures.into_iter().filter(|failure| failure.fault != Fault::Slow).map(|failure| failure.cause).collect()
}

pub async fn check(query: Arc<PolicyQuery>) -> Result<Option<String>, Vec<String>> {
    match inspect(&query, Depth::Run).await {
        (Some(plan), failures) if failures.is_empty() => Ok(plan.batches.as_ref().err().cloned()),
        (_, failures) => Err(failures.into_iter().map(|failure| failure.cause).collect()),
    }
}

async fn inspect(query: &PolicyQuery, depth: Depth) -> (Option<Arc<Plan>>, Vec<Failure>) {
    // Like a scan, so that many policies at once leave connections for misses.
    let _turn = query.pool().scan_turn().await;
    let mut slot = query.pool().slot().await;
    let mut failures = Vec::new();
    // No caller's key is involved, so the server's own words may be shown.
    let mut note = |field: &str, failure: Failure| {
        failures.push(Failure::new(failure.fault, format!("{field}: {}", failure.in_full())));
    };
    let plan = inspect_query(query, &mut slot, depth).await.map_err(|failure| note("query", failure)).ok();
    let bloom = query.policy().bloom.as_ref().map(|bloom| ("bloom.keys_query", &bloom.keys_query));
    let warm = query.policy().warm.as_ref().map(|warm| ("warm.keys_query", &warm.keys_query));
    for (field, keys_query) in bloom.into_iter().chain(warm) {
        if let Err(failure) = inspect_scan(query, &mut slot, keys_query, depth).await {
            note(field, failure);
        }
    }
    (plan, failures)
}

async fn inspect_query(query: &PolicyQuery, slot: &mut Slot, depth: Depth) -> Result<Arc<Plan>, Failure> {
    let plan = query.replan(slot).await?;
    if depth == Depth::Run {
        // NULL finds no row. But a variant may be a LIMIT or an OFFSET, for which SQLite takes only a number.
        let argument = |&(_, part): &(usize, usize)| match &query.policy().key.parts[part] {
            part if part.variant && part.kind == KeyType::Int => Argument::Signed(1),
            _ => Argument::Null,
        };
        let arguments: Vec<_> = plan.single.arguments.iter().map(argument).collect();
        // Under another text, since a prepared statement keeps the types of its first arguments.
        try_to_run(slot, &format!("/* check */ {}", plan.single.text).into(), &arguments).await?;
        check_row_security(query, slot, &query.policy().query).await?;
    }
    Ok(plan)
}

async fn inspect_scan(query: &PolicyQuery, slot: &mut Slot, keys_query: &str, depth: Depth) -> Result<(), Failure> {
    let sql = prepare_scan(query, slot, keys_query).await?;
    if depth == Depth::Run {
        try_to_run(slot, &format!("SELECT 1 FROM ({sql}\n) AS scanned LIMIT 0").into(), &[]).await?;
        check_row_security(query, slot, keys_query).await?;
    }
    Ok(())
}

/// Every key would look absent.
async fn check_row_security(query: &PolicyQuery, slot: &mut Slot, sql: &str) -> Result<(), Failure> {
    const LACKS_RIGHT: &str = "42501";
    if query.pool().config().driver != Driver::Postgres {
        return Ok(());
    }
    let names = query.policy().key.parts.iter().map(|part| part.name.clone()).collect();
    for table in Query::with_parts(sql, Driver::Postgres, names).map_err(Failure::rejected)?.tables() {
        let literal = table.replace('\'', "''");
        // This leaves out the names of a WITH clause, and tables that have no row to hide.
        let may_have_rows = format!(
            "SELECT 1 FROM pg_catalog.pg_class WHERE oid = pg_catalog.to_regclass('{literal}')
                 AND (relkind <> 'r' OR relrowsecurity AND pg_catalog.pg_relation_size(oid) > 0)"
        );
        if slot.connection().await?.ask(&may_have_rows).await?.is_empty() {
            continue;
        }
        // With this setting, a query fails if a policy would filter it.
        let unfiltered = format!("SET LOCAL row_security = off; SELECT 1 FROM {table} LIMIT 0");
        let outcome = slot.connection().await?.ask(&unfiltered).await;
        let is_filtered = outcome.is_err_and(|failure| failure.cause.contains(LACKS_RIGHT));
        if is_filtered && slot.connection().await?.ask(&format!("SELECT 1 FROM {table} LIMIT 1")).await?.is_empty() {
            return Err(Failure::rejected(format!(
                "row-level security lets this user see no row of {table}; give it a policy, or BYPASSRLS"
            )));
        }
    }
    Ok(())
}

/// Rights and writes are judged only when a statement runs.
async fn try_to_run(slot: &mut Slot, sql: &Arc<str>, arguments: &[Argument<'_>]) -> Result<(), Failure> {
    match slot.connection().await?.run(sql, arguments, &mut FewRows(0)).await {
        // A real key may do better than NULL.
        Err(failure) if failure.fault == Fault::BadValue && !arguments.is_empty() => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Counts the rows, and stops after a few.
struct FewRows(usize);

impl Sink for FewRows {
    fn row(&mut self, _: &[Cell]) -> QueryOutcome {
        self.0 += 1;
        Ok(if self.0 < 100 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }
}
