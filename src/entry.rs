//! What the cache holds for a key.

use crate::clock::Moment;
use crate::policy::Policy;
use bytes::Bytes;
use std::time::Duration;

/// What the origin said about a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// UTF-8 JSON: one row, or an array of at least one under `result: many`.
    Rows(Bytes),
    /// No row. Callers see "not found", or `[]` under `result: many`.
    Absent,
    /// The JSON is over `max_value_size`. Remembering that spares the origin from sending it for every caller.
    Oversized,
}

impl Value {
    pub fn size(&self) -> usize {
        match self {
            Self::Rows(json) => json.len(),
            Self::Absent | Self::Oversized => 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub value: Value,
    /// When the database read began. Copying an entry between tiers keeps it.
    pub read_at: Moment,
    /// The end of its lifetime.
    pub expires_at: Moment,
    /// A random number that places the entry within the policy's jitter, the same on every replica.
    pub draw: u8,
}

impl Entry {
    pub fn new(value: Value, read_at: Moment, draw: u8, policy: &Policy) -> Self {
        let ttl = if matches!(value, Value::Rows(_)) { policy.ttl } else { policy.absent_ttl };
        let kept = 1.0 - policy.jitter * f64::from(draw) / 255.0;
        let expires_at = read_at + Duration::from_nanos((ttl.as_secs_f64() * kept * 1e9) as u64);
        Self { value, read_at, expires_at, draw }
    }

    pub fn has_rows(&self) -> bool {
        matches!(self.value, Value::Rows(_))
    }

    /// Whether it is within its lifetime, or holds rows and is at most `grace` past it.
    pub fn is_within(&self, grace: Duration, now: Moment) -> bool {
        now <= self.expires_at || (self.has_rows() && now <= self.expires_at + grace)
    }
}
