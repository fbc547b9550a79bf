//! What a caller gets for a key, in any protocol.

use bytes::Bytes;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    /// UTF-8 JSON, shared with L1. `None` where there is no such row.
    pub json: Option<Bytes>,
    pub tier: Tier,
    pub freshness: Freshness,
    /// Since the database was read.
    pub age: Duration,
}

impl Answer {
    /// Of its JSON.
    pub fn size(&self) -> usize {
        self.json.as_ref().map_or(0, Bytes::len)
    }
}

/// Where an answer came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tier {
    L1,
    L2,
    Origin,
    /// The key's range or pattern, or the Bloom filter, ruled the key out.
    #[default]
    Filter,
    Fallback,
}

impl Tier {
    pub const ALL: [Self; 5] = [Self::L1, Self::L2, Self::Origin, Self::Filter, Self::Fallback];

    pub fn name(self) -> &'static str {
        match self {
            Self::L1 => "l1",
            Self::L2 => "l2",
            Self::Origin => "origin",
            Self::Filter => "filter",
            Self::Fallback => "fallback",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freshness {
    /// Within its lifetime, and not invalidated.
    #[default]
    Fresh,
    /// Past its lifetime, but not invalidated.
    Stale,
    /// The replica may have missed an invalidation of it.
    Unverified,
    /// The policy's `fallback`.
    Fallback,
}

impl Freshness {
    pub const ALL: [Self; 4] = [Self::Fresh, Self::Stale, Self::Unverified, Self::Fallback];

    pub fn name(self) -> &'static str {
        match self {
            Self::Fresh => "fresh",
            Self::Stale => "stale",
            Self::Unverified => "unverified",
            Self::Fallback => "fallback",
        }
    }
}
