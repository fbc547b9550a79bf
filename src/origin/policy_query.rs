//! A policy's query on its origin, with what has been learnt about it. Misses, scans and checks share it.

use super::counters::QueryCounters;
use super::failure::{Failure, Fault};
use super::plan::{MOST_KEYS, Plan};
use super::pool::{ConnectionPool, Slot};
use super::room::Budget;
use super::sizing::Sizing;
use crate::clock::Moment;
use crate::error::Error;
use crate::key::{KeyValues, Spellings};
use crate::policy::Policy;
use crate::sql::batching_obstacle;
use crate::telemetry::Throttle;
use arc_swap::ArcSwapOption;
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;
use std::time::Duration;
use tracing::warn;

const LOGGED_KEYS: usize = 5;

pub struct PolicyQuery {
    pool: Arc<ConnectionPool>,
    policy: Arc<Policy>,
    counters: Arc<QueryCounters>,
    plan: ArcSwapOption<Plan>,
    /// From the last plan that could be made.
    spellings: ArcSwapOption<Spellings>,
    sizing: Mutex<Sizing>,
    budget: Budget,
    slow_log: Throttle,
    failure_log: Throttle,
}

impl PolicyQuery {
    pub fn new(pool: Arc<ConnectionPool>, policy: Arc<Policy>, counters: Arc<QueryCounters>) -> Self {
        let most_keys = if batching_obstacle(&policy, pool.config().driver).is_none() { MOST_KEYS } else { 1 };
        Self {
            sizing: Mutex::new(Sizing::new(most_keys, pool.config().timeout)),
            pool,
            policy,
            counters,
            plan: ArcSwapOption::empty(),
            spellings: ArcSwapOption::empty(),
            budget: Budget::new(),
            slow_log: Throttle::new(),
            failure_log: Throttle::new(),
        }
    }

    pub fn pool(&self) -> &Arc<ConnectionPool> {
        &self.pool
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn counters(&self) -> &QueryCounters {
        &self.counters
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn sizing(&self) -> MutexGuard<'_, Sizing> {
        self.sizing.lock()
    }

    pub fn spellings(&self) -> Option<Arc<Spellings>> {
        self.spellings.load_full()
    }

    pub fn has_plan(&self) -> bool {
        self.plan.load().is_some()
    }

    pub fn unexpired_plan(&self) -> Option<Arc<Plan>> {
        self.plan.load_full().filter(|plan| Moment::now() < plan.expires_at)
    }

    pub async fn replan(&self, slot: &mut Slot) -> Result<Arc<Plan>, Failure> {
        let made = Plan::make(&mut slot.connection().await?, self.pool.config().driver, &self.policy).await;
        let plan = made.map(Arc::new);
        if let Ok(plan) = &plan {
            self.spellings.store(Some(plan.spellings.clone()));
            self.sizing().note_plan(plan.most_keys());
        }
        self.plan.store(plan.as_ref().ok().cloned());
        plan
    }

    /// Counts and logs a failure that settles keys or ends a scan.
    pub fn report(&self, failure: &Failure, keys: &[&KeyValues]) -> Error {
        if matches!(failure.fault, Fault::Busy | Fault::BreakerOpen) {
            self.counters.count_shed(keys.len());
            return failure.error();
        }
        self.counters.count_failed();
        if let Some(suppressed) = self.failure_log.admit() {
            let cause = if self.policy.key.visible { failure.in_full() } else { failure.cause.clone() };
            let (namespace, key) = (&self.policy.namespace, self.shown(keys));
            warn!(namespace, key, keys = keys.len(), cause, suppressed, "a query failed");
        }
        failure.error()
    }

    pub fn report_if_slow(&self, keys: &[&KeyValues], took: Duration) {
        if took >= self.pool.config().slow_query {
            self.counters.count_slow();
            if let Some(suppressed) = self.slow_log.admit() {
                let (namespace, key) = (&self.policy.namespace, self.shown(keys));
                warn!(namespace, key, keys = keys.len(), ?took, suppressed, "a query was slow");
            }
        }
    }

    /// The first few of a query's keys, as a log may show them.
    fn shown(&self, keys: &[&KeyValues]) -> Option<String> {
        let rules = &self.policy.key;
        let shown: Vec<_> = keys.iter().take(LOGGED_KEYS).map(|values| rules.display(&rules.join(values))).collect();
        (!shown.is_empty()).then(|| shown.join(" "))
    }
}
