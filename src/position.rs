//! Where a replica stands in the invalidation log, and how its clock relates to Redis's.

use crate::clock::Moment;
use crate::key::NamespaceId;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

/// For each namespace, the log entry of an epoch that last invalidated all of it.
pub type Stamps = HashMap<NamespaceId, u64>;

/// How far this replica has applied the log, which decides the L2 entries that it accepts.
#[derive(Clone, Debug)]
pub struct Position {
    pub epoch: Arc<str>,
    /// The `master_replid` of the Redis node that holds the log.
    pub node: Arc<str>,
    pub cursor: u64,
    pub stamps: Arc<Stamps>,
    pub clock: RedisClock,
    /// Newest first.
    pub adopted: Arc<Vec<Ancestor>>,
    /// When this replica last kept its cache across a new epoch.
    pub failed_over_at: Moment,
}

/// An earlier epoch whose L2 entries still count. Replicas tell each other of it as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ancestor {
    pub epoch: String,
    pub node: String,
    pub stamps: Stamps,
    /// Namespaces that an epoch between it and the present one invalidated.
    pub voided: HashSet<NamespaceId>,
    /// The folds' hashes of keys whose deletes Redis may have lost when the epoch ended.
    pub lost_keys: HashMap<NamespaceId, HashSet<u64>>,
    /// The present node's clock is ahead of this epoch's by at least so much.
    pub clock_shift_ms: i64,
}

impl Position {
    /// The earlier epochs whose entry for this key counts.
    pub fn ancestors_for(&self, namespace: NamespaceId, fold_hash: u64) -> impl Iterator<Item = &Ancestor> {
        let is_voided_now = self.stamps.contains_key(&namespace);
        // A delete that was lost may have been meant for an entry of any epoch before.
        self.adopted.iter().take_while(move |ancestor| {
            let is_lost = ancestor.lost_keys.get(&namespace).is_some_and(|keys| keys.contains(&fold_hash));
            !is_voided_now && !ancestor.voided.contains(&namespace) && !is_lost
        })
    }
}

/// Redis's clock read `millis` at some point from `asked` to `answered`.
#[derive(Clone, Copy, Debug)]
pub struct RedisClock {
    pub millis: u64,
    pub asked: Moment,
    pub answered: Moment,
}

impl RedisClock {
    /// The least by which it is ahead of another node's clock, which was read earlier.
    pub fn ahead_of(self, earlier: Self) -> i64 {
        self.millis as i64 - earlier.latest_at(self.answered) as i64
    }

    /// The clock that this one is ahead of by `millis`.
    pub fn set_back(self, millis: i64) -> Self {
        Self { millis: self.millis.saturating_add_signed(-millis), ..self }
    }

    /// The most that it can read at a later moment.
    pub fn latest_at(self, moment: Moment) -> u64 {
        self.millis + 1 + millis_rounded_up(moment.since(self.asked))
    }

    /// The least that it can have read at that moment. An entry stored with this time never seems younger than it is.
    pub fn to_redis(self, moment: Moment) -> u64 {
        if moment >= self.answered {
            self.millis + moment.since(self.answered).as_millis() as u64
        } else {
            self.millis.saturating_sub(millis_rounded_up(self.answered.since(moment)))
        }
    }

    /// The earliest moment at which it can have read `millis`. An entry dated by this never seems younger than it is.
    pub fn to_local(self, millis: u64) -> Moment {
        // Redis's time was rounded down, so it may have been all but a millisecond later.
        let latest_when_asked = self.millis + 1;
        if millis >= latest_when_asked {
            self.asked + Duration::from_millis(millis - latest_when_asked)
        } else {
            self.asked - Duration::from_millis(latest_when_asked - millis)
        }
    }
}

fn millis_rounded_up(duration: Duration) -> u64 {
    duration.as_micros().div_ceil(1000) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ancestors_text_is_pinned() {
        let text =
            r#"{"epoch":"e","node":"n","stamps":{"1":2},"voided":[3],"lost_keys":{"4":[5]},"clock_shift_ms":-6}"#;
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Ancestor>(text).unwrap()).unwrap(), text);
    }

    #[test]
    fn passing_through_redis_never_makes_an_entry_younger() {
        let asked = Moment::now();
        let clock = RedisClock { millis: 1_000_000, asked, answered: asked + Duration::from_micros(300) };
        for step in 0..100 {
            let read_at = asked - Duration::from_millis(5) + Duration::from_micros(step * 137);
            let back = clock.to_local(clock.to_redis(read_at));
            assert!(back <= read_at && read_at.since(back) < Duration::from_millis(4), "step {step}");
        }
    }
}
