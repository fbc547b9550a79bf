//! Collects what some transactions have touched in one namespace, and turns that into keys.

use super::Effects;
use super::rule::{Rule, RuleTarget};
use crate::follow::log::{Cause, Datum, RowChange};
use crate::key::{Key, KeyRules, KeyType, KeyValue, KeyValues, MAX_KEY_BYTES};
use crate::origin::Origin;
use crate::telemetry::Throttle;
use foldhash::HashSet;
use smallvec::SmallVec;
use std::sync::{Arc, LazyLock};
use tracing::warn;
use uuid::Uuid;

/// Keys and values together. A long one counts once more for each `BYTES_PER_ITEM`.
const MOST_ITEMS: usize = 100_000;
const BYTES_PER_ITEM: usize = 64;
/// How many values one reverse query takes. There are few sizes, since each is a prepared statement.
const BATCH_SIZES: [usize; 4] = [1, 8, 64, MOST_VALUES];
const MOST_VALUES: usize = 512;

type Values = SmallVec<[Datum; 1]>;

#[derive(Default)]
pub struct Touched {
    whole: Option<Cause>,
    keys: HashSet<KeyValues>,
    /// For each reverse query, what to ask it.
    values: Vec<HashSet<Values>>,
    items: usize,
}

impl Touched {
    pub fn add(&mut self, effects: &Effects, change: &RowChange) {
        let Some(rules) = effects.rules.get(change.table.0).filter(|_| self.whole.is_none()) else { return };
        for rule in rules.iter().filter(|rule| rule.applies_to(change)) {
            for row in change.old.iter().chain(&change.new) {
                if let Err(cause) = self.add_row(effects, rule, row) {
                    return self.add_whole(cause);
                }
            }
        }
    }

    /// The first cause is the one that is reported.
    pub fn add_whole(&mut self, cause: Cause) {
        *self = Self { whole: self.whole.or(Some(cause)), ..Self::default() };
    }

    pub fn is_empty(&self) -> bool {
        self.whole.is_none() && self.items == 0
    }

    /// Whether to apply it before more is added, so that many small transactions never add up to too many keys.
    pub fn is_large(&self) -> bool {
        self.items >= MOST_ITEMS / 4
    }

    pub fn needs_lookup(&self) -> bool {
        !self.values.is_empty()
    }

    /// Runs the reverse queries. The error means the whole namespace.
    pub async fn into_keys(mut self, effects: &Effects, origin: &Arc<Origin>) -> Result<Vec<Key>, Cause> {
        let key = &effects.policy.key;
        for (query, values) in effects.reverse_queries.iter().zip(std::mem::take(&mut self.values)) {
            let values: Vec<_> = values.into_iter().collect();
            for batch in values.chunks(MOST_VALUES) {
                self.items -= batch.iter().map(items).sum::<usize>();
                let size = BATCH_SIZES.into_iter().find(|size| *size >= batch.len()).unwrap_or(MOST_VALUES);
                let padded = batch.iter().cycle().take(size).flatten().cloned().collect();
                let rows = origin.look_up(query.sql(size, MOST_ITEMS + 1).into(), padded).await;
                let rows = rows.map_err(|cause| report(effects, &cause))?;
                if rows.len() > MOST_ITEMS {
                    return Err(Cause::TooManyKeys);
                }
                rows.iter().try_for_each(|row| self.add_key(key, row.iter()))?;
            }
        }
        self.known_keys(effects)
    }

    /// Without those that a reverse query has yet to find.
    pub(super) fn known_keys(&self, effects: &Effects) -> Result<Vec<Key>, Cause> {
        match self.whole {
            Some(cause) => Err(cause),
            None => Ok(self.keys.iter().map(|values| effects.policy.key.group(values)).collect()),
        }
    }

    fn add_row(&mut self, effects: &Effects, rule: &Rule, row: &[Datum]) -> Result<(), Cause> {
        let values = rule.columns.iter().map(|at| row.get(*at).unwrap_or(&Datum::Unknown));
        match rule.target {
            RuleTarget::Keys => self.add_key(&effects.policy.key, values),
            RuleTarget::Lookup(query) => self.add_values(query, values),
            RuleTarget::Namespace => Err(Cause::Query),
        }
    }

    fn add_key<'d>(&mut self, key: &KeyRules, values: impl Iterator<Item = &'d Datum> + Clone) -> Result<(), Cause> {
        if !can_equal(values.clone())? {
            return Ok(());
        }
        let mut parts = KeyValues::new();
        for (part, value) in key.group_parts().zip(values.clone()) {
            let Some(value) = key_value(part.kind, value, key.composite)? else { return Ok(()) };
            parts.push(value);
        }
        if self.keys.insert(parts) { self.count(items(values)) } else { Ok(()) }
    }

    fn add_values<'d>(&mut self, query: usize, values: impl Iterator<Item = &'d Datum> + Clone) -> Result<(), Cause> {
        if !can_equal(values.clone())? {
            return Ok(());
        }
        if self.values.len() <= query {
            self.values.resize_with(query + 1, HashSet::default);
        }
        if self.values[query].insert(values.clone().cloned().collect()) { self.count(items(values)) } else { Ok(()) }
    }

    fn count(&mut self, items: usize) -> Result<(), Cause> {
        self.items += items;
        if self.items > MOST_ITEMS { Err(Cause::TooManyKeys) } else { Ok(()) }
    }
}

/// A NULL equals nothing.
fn can_equal<'d>(mut values: impl Iterator<Item = &'d Datum> + Clone) -> Result<bool, Cause> {
    if values.clone().any(|value| *value == Datum::Null) {
        return Ok(false);
    }
    if values.any(|value| matches!(value, Datum::Unknown | Datum::Opaque(_))) {
        return Err(Cause::MissingColumn);
    }
    Ok(true)
}

fn items<'d>(values: impl IntoIterator<Item = &'d Datum>) -> usize {
    1 + values.into_iter().map(bytes).sum::<usize>() / BYTES_PER_ITEM
}

fn bytes(value: &Datum) -> usize {
    match value {
        Datum::Text(text) => text.len(),
        Datum::Bytes(bytes) => bytes.len(),
        _ => 0,
    }
}

/// `None` if no key equals the value.
fn key_value(kind: KeyType, value: &Datum, is_composite: bool) -> Result<Option<KeyValue>, Cause> {
    // A collation may take text that is no key for one that is.
    let parse = |text: &str| KeyValue::parse(kind, text).map(Some).map_err(|_| Cause::UnusualSpelling);
    match (kind, value) {
        (KeyType::Int, Datum::Int(int)) => Ok(Some(KeyValue::Int(*int))),
        (KeyType::Bool, Datum::Int(int)) => Ok(matches!(int, 0 | 1).then_some(KeyValue::Bool(*int == 1))),
        // A reverse query returns a decimal as text.
        (KeyType::Int, Datum::Text(decimal)) => parse(decimal),
        _ if bytes(value) > MAX_KEY_BYTES => Err(Cause::UnusualSpelling),
        // No key is empty, but a collation that ignores trailing spaces finds this row for a space.
        (KeyType::String, Datum::Text(text)) if text.is_empty() && !is_composite => parse(" "),
        (KeyType::String, Datum::Text(text)) => parse(text),
        (KeyType::String, Datum::Bytes(bytes)) => {
            let text = str::from_utf8(bytes).ok().filter(|text| is_composite || !text.is_empty());
            Ok(text.and_then(|text| KeyValue::parse(kind, text).ok()))
        }
        (KeyType::Uuid, Datum::Text(text)) if text.is_empty() => Ok(None),
        (KeyType::Uuid, Datum::Text(text)) => parse(text.trim_end()),
        (KeyType::Uuid, Datum::Bytes(bytes)) => {
            Ok(Uuid::from_slice(bytes).or_else(|_| Uuid::try_parse_ascii(bytes)).ok().map(KeyValue::Uuid))
        }
        _ => Err(Cause::Unreadable),
    }
}

fn report(effects: &Effects, cause: &str) -> Cause {
    static LOG: LazyLock<Throttle> = LazyLock::new(Throttle::new);
    if let Some(suppressed) = LOG.admit() {
        warn!(namespace = effects.policy.namespace, cause, suppressed, "cannot look up the keys of changed rows");
    }
    Cause::LookupFailed
}
