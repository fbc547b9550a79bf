//! What the cache holds for a key.

use crate::clock::Moment;
use crate::policy::Policy;
use bytes::Bytes;
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_64;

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

    /// Tells whether another value is the same, without keeping this one.
    pub fn digest(&self) -> u64 {
        match self {
            Self::Rows(json) => xxh3_64(json),
            Self::Absent => 0,
            Self::Oversized => 1,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub value: Value,
    /// When the database read began. Copying an entry between tiers keeps it.
    pub read_at: Moment,
    /// A random number that places the entry within the policy's jitter, the same on every replica.
    pub draw: u8,
}

impl Entry {
    pub fn has_rows(&self) -> bool {
        matches!(self.value, Value::Rows(_))
    }

    /// The end of its lifetime. That is judged on reading, so a changed policy applies to what is already cached.
    #[inline]
    pub fn expires_at(&self, policy: &Policy) -> Moment {
        let ttl = if self.has_rows() { policy.ttl } else { policy.absent_ttl };
        const PER_STEP: f64 = 1.0 / u8::MAX as f64;
        self.read_at.after_share_of(ttl, 1.0 - policy.jitter * f64::from(self.draw) * PER_STEP)
    }

    /// Whether it is in the last share of its lifetime that the policy's `refresh_ahead` names.
    #[inline]
    pub fn is_due_for_refresh(&self, policy: &Policy, now: Moment) -> bool {
        let due_at =
            || self.read_at.after_share_of(self.expires_at(policy).since(self.read_at), 1.0 - policy.refresh_ahead);
        policy.refresh_ahead > 0.0 && now >= due_at()
    }

    /// Whether it is within its lifetime, or holds rows and is at most `grace` past it.
    pub fn is_within(&self, policy: &Policy, grace: Duration, now: Moment) -> bool {
        now <= self.expires_at(policy) + if self.has_rows() { grace } else { Duration::ZERO }
    }
}
