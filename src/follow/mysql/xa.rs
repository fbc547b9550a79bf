//! XA transactions, whose rows are logged when they are prepared and appear when they commit.

use crate::follow::log::{Cause, Event};
use std::collections::HashMap;

/// Beyond any of these a transaction is forgotten, and its commit is doubt.
const MAX_TRANSACTIONS: usize = 10_000;
const MAX_EVENTS: usize = 10_000;
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct PreparedChanges {
    pub events: Vec<Event>,
    /// Their size in the binlog.
    bytes: usize,
    is_incomplete: bool,
}

impl PreparedChanges {
    pub fn into_events(self) -> Vec<Event> {
        if self.is_incomplete { unknown_changes() } else { self.events }
    }
}

pub fn unknown_changes() -> Vec<Event> {
    vec![Event::Doubt(None, Cause::Unreadable)]
}

#[derive(Default)]
pub struct Prepared {
    by_xid: HashMap<String, PreparedChanges>,
    events: usize,
    bytes: usize,
}

impl Prepared {
    /// Counts what was just added to `held`.
    pub fn limit(&self, held: &mut PreparedChanges, added_bytes: usize) {
        held.bytes += added_bytes;
        if held.is_incomplete || self.events + held.events.len() > MAX_EVENTS || self.bytes + held.bytes > MAX_BYTES {
            *held = PreparedChanges { is_incomplete: true, ..PreparedChanges::default() };
        }
    }

    pub fn insert(&mut self, xid: String, held: PreparedChanges) {
        self.remove(&xid);
        if !held.is_incomplete && self.by_xid.len() < MAX_TRANSACTIONS {
            self.events += held.events.len();
            self.bytes += held.bytes;
            self.by_xid.insert(xid, held);
        }
    }

    pub fn remove(&mut self, xid: &str) -> Option<Vec<Event>> {
        let held = self.by_xid.remove(xid)?;
        self.events -= held.events.len();
        self.bytes -= held.bytes;
        Some(held.events)
    }
}

/// A row of XA RECOVER, as the binlog's statements spell it, in lower case.
pub fn recovered_xid(row: &[Vec<u8>]) -> Option<String> {
    let [format, first_length, _, data] = row else { return None };
    let (first, second) = data.split_at_checked(str::from_utf8(first_length).ok()?.parse().ok()?)?;
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat();
    Some(format!("x'{}',x'{}',{}", hex(first), hex(second), str::from_utf8(format).ok()?))
}
