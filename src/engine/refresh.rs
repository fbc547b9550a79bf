//! Refreshes of entries that are still being served: one at a time for each key, by a bounded number of workers.
//!
//! Each namespace has its own, so one whose queries hang delays no other.

use super::inbox::Outcome;
use super::loader::Loader;
use super::loads::Goal;
use super::spans::Visits;
use crate::answer::Freshness;
use crate::clock::Moment;
use crate::config::RefreshConfig;
use crate::key::Key;
use crate::origin::Purpose;
use crate::policy::Policy;
use crate::status::RefreshStatus;
use crate::telemetry::Trace;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// Queued keys share a worker's load up to this many, whichever calls they came from.
const KEYS_PER_BATCH: usize = 256;

/// After a failure, a key is not refreshed again for between this and twice this.
const BACK_OFF: Duration = Duration::from_secs(1);

/// Beyond this many keys, stale entries are served without a refresh until there is room.
const MAX_KEYS: usize = 1 << 16;

pub struct Refresher {
    config: RefreshConfig,
    policy: Arc<Policy>,
    loader: Arc<Loader>,
    turns: Arc<Mutex<Turns>>,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    workers: usize,
    queue: VecDeque<Refresh>,
}

struct Turns {
    /// For each key, when its next refresh may begin: never while one runs.
    next: foldhash::HashMap<Key, Moment>,
    swept_at: Moment,
}

/// The sole right to refresh a key, until it is dropped.
pub struct Refresh {
    turns: Arc<Mutex<Turns>>,
    key: Key,
    /// How its entry is being served.
    served: Freshness,
    retry_at: Option<Moment>,
    /// On the first refresh of a sampled call.
    trace: Option<Box<Trace>>,
}

impl Refresher {
    pub fn new(config: RefreshConfig, policy: Arc<Policy>, loader: Arc<Loader>) -> Arc<Self> {
        let turns = Arc::new(Mutex::new(Turns { next: Default::default(), swept_at: Moment::LONG_AGO }));
        Arc::new(Self { config, policy, loader, turns, pool: Mutex::default() })
    }

    /// `None` if the key is being refreshed, or has just failed to be. Its entry is being `served` so.
    pub fn begin(&self, key: &Key, served: Freshness, now: Moment) -> Option<Refresh> {
        let mut turns = self.turns.lock();
        if now.since(turns.swept_at) > BACK_OFF {
            turns.next.retain(|_, next| now < *next);
            turns.swept_at = now;
        }
        if turns.next.len() >= MAX_KEYS || turns.next.get(key).is_some_and(|next| now < *next) {
            return None;
        }
        turns.next.insert(key.clone(), Moment::NEVER);
        Some(Refresh { turns: self.turns.clone(), key: key.clone(), served, retry_at: None, trace: None })
    }

    /// Has one call's refreshes run in the background. They come back if the queue is full, for the caller to run.
    pub fn submit(self: &Arc<Self>, mut refreshes: Vec<Refresh>, trace: Option<&Trace>) -> Result<(), Vec<Refresh>> {
        let mut pool = self.pool.lock();
        let has_idle_worker = pool.workers < self.config.workers;
        if !has_idle_worker && pool.queue.len() >= self.config.queue {
            return Err(refreshes);
        }
        refreshes[0].trace = trace.map(|trace| Box::new(trace.refresh(&self.policy.namespace)));
        if has_idle_worker {
            pool.workers += 1;
            tokio::spawn(self.clone().work(refreshes));
        } else {
            pool.queue.extend(refreshes);
        }
        Ok(())
    }

    async fn work(self: Arc<Self>, mut batch: Vec<Refresh>) {
        loop {
            self.run(batch).await;
            let mut pool = self.pool.lock();
            let count = pool.queue.len().min(KEYS_PER_BATCH);
            if count == 0 {
                pool.workers -= 1;
                return;
            }
            batch = pool.queue.drain(..count).collect();
        }
    }

    async fn run(&self, mut refreshes: Vec<Refresh>) {
        let (began, mut visits) = (Moment::now(), Visits::default());
        let keys: Vec<_> = refreshes.iter().map(|refresh| (&refresh.key, self.goal_of(refresh))).collect();
        let arrivals = self.loader.fill_for(keys.into_iter()).await;
        for arrival in arrivals {
            visits.merge(arrival.visits);
            if matches!(arrival.outcome, Outcome::Failed(_)) {
                refreshes[arrival.position].back_off();
            }
        }
        let key = (refreshes.len() == 1 && self.policy.key.visible).then(|| refreshes[0].key.as_str());
        for trace in refreshes.iter().filter_map(|refresh| refresh.trace.as_ref()) {
            visits.emit(trace, &self.policy.namespace, key, began);
        }
    }

    fn goal_of(&self, refresh: &Refresh) -> Goal {
        match refresh.served {
            Freshness::Unverified => Goal::Fresh(Purpose::Recheck),
            // Without L2 no load can find the present entry, and a miss may as well share this one.
            Freshness::Fresh if self.loader.has_l2() => Goal::Renewed,
            _ => Goal::Fresh(Purpose::Miss),
        }
    }

    pub fn status(&self) -> RefreshStatus {
        let pool = self.pool.lock();
        let (workers, queue_capacity) = (self.config.workers as u64, self.config.queue as u64);
        RefreshStatus { running: pool.workers as u64, workers, queued: pool.queue.len() as u64, queue_capacity }
    }
}

impl Refresh {
    /// Only such a refresh is worth a caller's wait.
    pub fn is_of_stale_row(&self) -> bool {
        self.served == Freshness::Stale
    }

    pub fn back_off(&mut self) {
        self.retry_at = Some(Moment::now() + BACK_OFF.mul_f32(1.0 + fastrand::f32()));
    }
}

impl Drop for Refresh {
    fn drop(&mut self) {
        let next = &mut self.turns.lock().next;
        match self.retry_at {
            Some(retry_at) => next.insert(self.key.clone(), retry_at),
            None => next.remove(&self.key),
        };
    }
}
