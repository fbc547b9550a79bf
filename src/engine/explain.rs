//! One key's cached copies beside the origin's row.

use super::copies::{self, CachedCopy};
use super::namespace::Namespace;
use crate::entry::Value;
use crate::error::Error;
use crate::key::Parsed;
use crate::status::{CachedRow, Explanation, Row};

pub async fn explain(namespace: &Namespace, sent: &[u8]) -> Result<Explanation, Error> {
    let rules = &namespace.policy().key;
    let parsed = rules.parse(sent)?;
    let named =
        Explanation { key: parsed.key().as_str().into(), shown_as: rules.display(parsed.key()), ..Default::default() };
    let Parsed::Admitted(key) = parsed else { return Ok(Explanation { ruled_out: true, ..named }) };

    let mut current = Err(Error::OriginDown);
    copies::read_origin(namespace, vec![key.clone()], |_, result| current = result).await;
    // After the query, so that a change which was invalidated meanwhile does not show as a difference.
    let copies = copies::cached(namespace, &key).await;
    let describe = |copy: &CachedCopy| CachedRow {
        tier: copy.tier.name().into(),
        freshness: copy.freshness.name().into(),
        age_ms: copy.read_at.elapsed().as_millis() as u64,
        row: row(&copy.value),
        differs: current.as_ref().is_ok_and(|(reading, _)| copy.contradicts(reading)),
    };
    Ok(Explanation {
        cached: copies.found.iter().map(describe).collect(),
        l2_unreadable: copies.l2_is_unreadable,
        origin: current.as_ref().ok().map(|(_, value)| row(value)),
        origin_failure: current.as_ref().err().map(Error::to_string).unwrap_or_default(),
        query_us: current.as_ref().map_or(0, |(reading, _)| reading.took.as_micros() as u64),
        ..named
    })
}

fn row(value: &Value) -> Row {
    let json = if let Value::Rows(json) = value { String::from_utf8_lossy(json).into() } else { String::new() };
    Row { json, too_large: *value == Value::Oversized }
}
