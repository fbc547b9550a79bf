//! Where a replica stands in the invalidation log, and how its clock relates to Redis's.

use crate::clock::Moment;
use crate::key::NamespaceId;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// How far this replica has followed the log, which decides the L2 entries that it accepts.
#[derive(Clone, Debug)]
pub struct Position {
    pub epoch: Arc<str>,
    /// The `master_replid` of the Redis node that holds the log.
    pub node: Arc<str>,
    pub cursor: u64,
    /// For each namespace, the log entry of this epoch that last invalidated all of it.
    pub stamps: Arc<HashMap<NamespaceId, u64>>,
    /// Changes whenever other replicas may, for a time, not have known this one's `invalidate_with` rules.
    pub rules_stamp: u64,
    pub clock: RedisClock,
}

/// Redis's clock read `millis` at some point from `asked` to `answered`.
#[derive(Clone, Copy, Debug)]
pub struct RedisClock {
    pub millis: u64,
    pub asked: Moment,
    pub answered: Moment,
}

impl RedisClock {
    /// The most that it can read at a later moment.
    pub fn latest_at(self, moment: Moment) -> u64 {
        self.millis + 1 + moment.since(self.asked).as_micros().div_ceil(1000) as u64
    }

    /// Errs towards older, as `to_local` does.
    pub fn to_redis(self, moment: Moment) -> u64 {
        let later = moment.since(self.answered).as_millis() as u64;
        (self.millis + later).saturating_sub(self.answered.since(moment).as_micros().div_ceil(1000) as u64)
    }

    pub fn to_local(self, millis: u64) -> Moment {
        let later = Duration::from_millis(millis.saturating_sub(self.millis));
        self.asked + later - Duration::from_millis((self.millis + 1).saturating_sub(millis))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passing_through_redis_never_makes_an_entry_younger() {
        let asked = Moment::now();
        let clock = RedisClock { millis: 1_000_000, asked, answered: asked + Duration::from_micros(300) };
        for step in 0..100 {
            let read_at = asked - Duration::from_millis(5) + Duration::from_micros(step * 137);
            let back = clock.to_local(clock.to_redis(read_at));
            assert!(back <= read_at && read_at.since(back) < Duration::from_millis(3), "step {step}");
        }
    }
}
