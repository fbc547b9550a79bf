//! What a caller gets for a key, in any protocol.

use crate::clock::Moment;
use crate::error::Error;
use bytes::Bytes;
use std::time::Duration;

pub type KeyResult = Result<Answer, Error>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// UTF-8 JSON, shared with L1. `None` where there is no such row.
    pub json: Option<Bytes>,
    pub tier: Tier,
    pub freshness: Freshness,
    /// Since the database was read.
    pub age: Duration,
    /// The end of its entry's lifetime. One without an entry has none left.
    pub expires_at: Moment,
}

impl Default for Answer {
    fn default() -> Self {
        let (json, tier, freshness, age) = Default::default();
        Self { json, tier, freshness, age, expires_at: Moment::LONG_AGO }
    }
}

/// Of their JSON.
pub fn size_of_all(results: &[KeyResult]) -> usize {
    results.iter().flatten().map(Answer::size).sum()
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
