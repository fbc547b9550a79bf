//! Runs a `keys_query`, on a connection of its own with a longer time limit.

use super::cell::Cell;
use super::driver::{QueryOutcome, Sink, with_text_forms};
use super::failure::{Failure, Fault};
use super::policy_query::PolicyQuery;
use super::pool::Slot;
use super::rate::RatePermit;
use crate::error::Error;
use crate::key::{Key, KeyRules, KeyType, KeyValue, KeyValues};
use crate::sql::Query;
use std::ops::ControlFlow::{self, Continue};
use std::sync::Arc;
use std::time::Duration;
use uuid::Uuid;

pub async fn count_keys(query: Arc<PolicyQuery>, keys_query: String, timeout: Duration) -> Result<u64, Error> {
    let counting = |sql: Arc<str>| format!("SELECT COUNT(*) FROM ({sql}\n) AS counted").into();
    let read = |count: &mut u64, cells: &[Cell]| {
        let [Cell::Int(rows)] = cells else { return Err(Failure::rejected("the count is no integer")) };
        *count = *rows as u64;
        Ok(Continue(()))
    };
    scan(&query, keys_query, timeout, counting, 0, read).await
}

pub async fn scan_keys(
    query: Arc<PolicyQuery>,
    keys_query: String,
    timeout: Duration,
    mut each: impl FnMut(Key) -> ControlFlow<()> + Send,
) -> Result<(), Error> {
    let read = |(): &mut (), cells: &[Cell]| Ok(key(&query.policy().key, cells)?.map_or(Continue(()), &mut each));
    scan(&query, keys_query, timeout, |sql| sql, (), read).await
}

/// Checks a `keys_query`, and returns the SQL to run.
pub async fn prepare_scan(query: &PolicyQuery, slot: &mut Slot, keys_query: &str) -> Result<Arc<str>, Failure> {
    let scanned =
        Query::new(keys_query, query.pool().config().driver, &KeyRules::default()).map_err(Failure::rejected)?;
    let sql = scanned.single(&[]).text;
    let columns = slot.connection().await?.describe(&sql).await?.columns;
    let policy = query.policy();
    let is_for_warm_up = policy.warm.as_ref().is_some_and(|warm| warm.keys_query == keys_query);
    if !has_variants(&policy.key, columns.len())? && is_for_warm_up && !has_default_variant(&policy.key) {
        return Err(Failure::rejected(
            "to warm up, it must return a column for each part, or each variant needs a default",
        ));
    }
    Ok(with_text_forms(sql, &columns, None))
}

async fn scan<State: Send>(
    query: &PolicyQuery,
    keys_query: String,
    timeout: Duration,
    wrap: impl FnOnce(Arc<str>) -> Arc<str>,
    state: State,
    read: impl FnMut(&mut State, &[Cell]) -> QueryOutcome + Send,
) -> Result<State, Error> {
    let scan = async {
        let _turn = query.pool().scan_turn().await;
        let mut slot = query.pool().slot().await.for_scan(timeout);
        let mut rows = ScannedRows { rate: Some(query.pool().rate_permit().await), state, read };
        if !query.has_plan() {
            // Those who take the keys need to know which spellings are plain.
            query.replan(&mut slot).await?;
        }
        let sql = wrap(prepare_scan(query, &mut slot, &keys_query).await?);
        let mut connection = slot.connection().await?;
        query.counters().count_sent();
        if connection.run(&sql, &[], &mut rows).await?.is_continue() {
            slot.retire().await;
        }
        Ok(rows.state)
    };
    let outcome = tokio::time::timeout(timeout, scan).await;
    let outcome = outcome.unwrap_or_else(|_| Err(Failure::new(Fault::Slow, "a keys_query ran out of time")));
    outcome.map_err(|failure| query.report(&failure, &[]))
}

struct ScannedRows<State, Read> {
    /// Given back at the first row, so that a long scan does not eat into the rate limit.
    rate: Option<RatePermit>,
    state: State,
    read: Read,
}

impl<State: Send, Read: FnMut(&mut State, &[Cell]) -> QueryOutcome + Send> Sink for ScannedRows<State, Read> {
    fn columns(&mut self, _: &[&str]) -> Result<(), Failure> {
        self.rate.take();
        Ok(())
    }

    fn row(&mut self, cells: &[Cell]) -> QueryOutcome {
        (self.read)(&mut self.state, cells)
    }
}

/// Whether the columns are those of all parts. They may also be those of the parts that are no variants.
fn has_variants(rules: &KeyRules, columns: usize) -> Result<bool, Failure> {
    let (parts, group_parts) = (rules.parts.len(), rules.group_parts().count());
    // A query without parameters has one key, for which any row stands.
    if parts == 0 || columns == parts {
        return Ok(true);
    }
    if columns == group_parts {
        return Ok(false);
    }
    let or_fewer =
        if rules.has_variants() { format!(" (or {group_parts}, without its variants)") } else { String::new() };
    Err(Failure::rejected(format!(
        "it must return a column for each part of the key: {parts}{or_fewer}, not {columns}"
    )))
}

fn has_default_variant(rules: &KeyRules) -> bool {
    rules.parts.iter().all(|part| !part.variant || part.default.is_some())
}

/// `None` for a row that no key can find. A row without variants stands for their defaults, or else for its group.
fn key(rules: &KeyRules, cells: &[Cell]) -> Result<Option<Key>, Failure> {
    let has_variants = has_variants(rules, cells.len())?;
    let is_group = !has_variants && !has_default_variant(rules);
    let (mut values, mut cells) = (KeyValues::new(), cells.iter());
    for part in &rules.parts {
        if part.variant && !has_variants {
            values.extend(part.default.clone().filter(|_| !is_group));
            continue;
        }
        let Some(cell) = cells.next() else { return Ok(None) };
        let parse = |text: &str| KeyValue::parse(part.kind, text).ok();
        let value = match (cell, part.kind) {
            (Cell::Null, _) => part.may_be_null().then_some(KeyValue::Null),
            (Cell::Bool(bool), KeyType::Bool) => Some(KeyValue::Bool(*bool)),
            (Cell::Int(int), KeyType::Bool) => matches!(int, 0 | 1).then_some(KeyValue::Bool(*int == 1)),
            (Cell::Text(digit), KeyType::Bool) if matches!(&digit[..], "0" | "1") => {
                Some(KeyValue::Bool(&digit[..] == "1"))
            }
            (Cell::Int(int), KeyType::Int) => Some(KeyValue::Int(*int)),
            (Cell::Int(int), KeyType::String) => parse(&int.to_string()),
            (Cell::Double(double), KeyType::Int | KeyType::String) => parse(&double.to_string()),
            (Cell::Text(decimal), KeyType::Int) => match decimal.split_once('.') {
                Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => parse(whole),
                _ => parse(decimal),
            },
            // No key is empty, but a collation that ignores trailing spaces finds this row for a space.
            (Cell::Text(text), KeyType::String) if text.is_empty() && !rules.composite => parse(" "),
            (Cell::Text(text), KeyType::Uuid) => parse(text.trim_end()),
            (Cell::Text(text), _) => parse(text),
            (Cell::Bool(bool), KeyType::String) => parse(&bool.to_string()),
            (Cell::Float(float), KeyType::Int) => parse(&f64::from(*float).to_string()),
            (Cell::Binary(bytes), KeyType::Uuid) => {
                Uuid::from_slice(bytes).or_else(|_| Uuid::try_parse_ascii(bytes)).ok().map(KeyValue::Uuid)
            }
            (Cell::Binary(bytes), KeyType::String) => {
                str::from_utf8(bytes).ok().filter(|text| !text.is_empty()).and_then(parse)
            }
            _ => return Err(Failure::rejected(format!("a keys_query's column for `:{}` has another type", part.name))),
        };
        let Some(value) = value else { return Ok(None) };
        values.push(value);
    }
    Ok(Some(if is_group { rules.group(&values) } else { rules.join(&values) }))
}
