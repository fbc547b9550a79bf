//! What the engine shares with the follower of an origin's change log.

use super::store::Store;
use crate::clock::Moment;
use crate::policy::Policy;
use crate::status::{FollowStatus, WholeDrops};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const LOG_DROPS_EVERY: Duration = Duration::from_secs(60);

/// A namespace whose cache counts only for as long as the follower is known to keep up.
pub struct FollowedNamespace {
    policy: Arc<Policy>,
    store: Arc<Store>,
}

impl FollowedNamespace {
    pub fn new(policy: Arc<Policy>, store: Arc<Store>) -> Self {
        Self { policy, store }
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn vouch_until(&self, moment: Moment) {
        self.store.generations().follow_until(moment);
    }

    pub fn is_vouched_for(&self) -> bool {
        self.store.generations().is_up_to_date()
    }

    pub fn stop_vouching(&self) {
        self.store.generations().stop_following();
    }
}

/// One followed origin's figures on this replica.
pub struct FollowStats(Mutex<Figures>);

struct Figures {
    confirmed_at: Moment,
    is_follower: bool,
    changes: u64,
    retained_bytes: u64,
    /// By namespace and cause: how many, and when one was last logged.
    drops: BTreeMap<(String, &'static str), (u64, Moment)>,
    failure: Option<String>,
    uncovered: Vec<String>,
}

impl Default for FollowStats {
    fn default() -> Self {
        let (is_follower, changes, retained_bytes, drops, failure, uncovered) = Default::default();
        Self(Mutex::new(Figures {
            confirmed_at: Moment::now(),
            is_follower,
            changes,
            retained_bytes,
            drops,
            failure,
            uncovered,
        }))
    }
}

impl FollowStats {
    pub fn count_changes(&self, rows: u64) {
        self.0.lock().changes += rows;
    }

    /// True if it is time to log one of this kind again.
    pub fn count_drop(&self, namespace: &str, cause: &'static str) -> bool {
        let mut figures = self.0.lock();
        let (count, logged_at) = figures.drops.entry((namespace.into(), cause)).or_insert((0, Moment::LONG_AGO));
        *count += 1;
        let is_due = logged_at.elapsed() > LOG_DROPS_EVERY;
        if is_due {
            *logged_at = Moment::now();
        }
        is_due
    }

    pub fn note_confirmed(&self, asked_at: Moment) {
        let mut figures = self.0.lock();
        (figures.confirmed_at, figures.failure) = (asked_at, None);
    }

    pub fn note_follower(&self, is_follower: bool) {
        let mut figures = self.0.lock();
        (figures.is_follower, figures.retained_bytes, figures.uncovered) = (is_follower, 0, Vec::new());
    }

    pub fn note_failure(&self, failure: &str) {
        self.0.lock().failure = Some(failure.into());
    }

    pub fn note_uncovered(&self, problems: Vec<String>) {
        self.0.lock().uncovered = problems;
    }

    pub fn note_retained(&self, bytes: u64) {
        self.0.lock().retained_bytes = bytes;
    }

    /// `unverified` names the followed namespaces that this replica does not vouch for.
    pub fn snapshot(&self, unverified: Vec<String>) -> FollowStatus {
        let figures = self.0.lock();
        let drops = figures.drops.iter().map(|((namespace, cause), (count, _))| WholeDrops {
            namespace: namespace.clone(),
            cause: (*cause).into(),
            count: *count,
        });
        FollowStatus {
            is_follower: figures.is_follower,
            lag_ms: figures.confirmed_at.elapsed().as_millis() as u64,
            changes: figures.changes,
            retained_bytes: figures.retained_bytes,
            drops: drops.collect(),
            unverified,
            problems: figures.failure.iter().chain(&figures.uncovered).cloned().collect(),
        }
    }
}
