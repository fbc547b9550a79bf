//! One policy's query on its origin: keys gather in a queue, and leave in batches as the limits allow.

use super::RUNTIME;
use super::failure::{Failure, Fault};
use super::load::Load;
use super::plan::{MOST_KEYS, Plan};
use super::pool::{Pool, Slot};
use super::queue::{Call, MOST_TIMEOUTS, MOST_WAITING_KEYS, Queue};
use super::rate::Token;
use crate::clock::Moment;
use crate::entry::Value;
use crate::error::Error;
use crate::key::{Key, Spellings};
use crate::policy::Policy;
use crate::sql::batching_obstacle;
use crate::status;
use crate::telemetry::Throttle;
use arc_swap::ArcSwapOption;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tracing::warn;

/// How long keys gather behind a running query before they take another connection.
const GATHER: Duration = Duration::from_millis(2);

/// Outlives a change of policy, so that the metrics do not restart.
#[derive(Default)]
pub struct QueryCounters {
    pub(super) sent: AtomicU64,
    pub(super) failed: AtomicU64,
    pub(super) slow: AtomicU64,
    pub(super) shed: AtomicU64,
}

impl QueryCounters {
    pub fn snapshot(&self) -> status::QueryCounts {
        let [sent, failed, slow, shed] = [&self.sent, &self.failed, &self.slow, &self.shed].map(|it| it.load(Relaxed));
        status::QueryCounts { sent, failed, slow, shed }
    }
}

/// The keys that one query, or one refusal, settled.
pub struct Fetched {
    /// Taken before the query was sent, and after `fetch` was called.
    pub began: Moment,
    /// By index into the keys given to `fetch`.
    pub results: Vec<(usize, Result<Value, Error>)>,
}

/// One policy's query on its origin.
pub struct Source(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub pool: Arc<Pool>,
    pub policy: Arc<Policy>,
    pub counters: Arc<QueryCounters>,
    pub plan: ArcSwapOption<Plan>,
    /// From the last plan that could be made.
    spellings: ArcSwapOption<Spellings>,
    /// How many keys a query should take, from the plan and the size of recent rows.
    pub batch_size: AtomicUsize,
    pub slow_log: Throttle,
    failure_log: Throttle,
    waiting: Mutex<Waiting>,
    /// The namespace's share of the connections.
    loads: Arc<Semaphore>,
    most_loads: usize,
    /// A load has ended, or a whole batch is waiting.
    stop_gathering: Notify,
}

struct Waiting {
    queue: Queue,
    dispatching: bool,
    /// This queue's part of `Pool::waiting`.
    reported: usize,
}

impl Source {
    pub(super) fn new(pool: Arc<Pool>, policy: Arc<Policy>, counters: Arc<QueryCounters>) -> Self {
        let connections = pool.config.max_connections;
        let most_loads = policy.max_concurrent_loads.unwrap_or(connections * 3 / 4).clamp(1, connections);
        let batches = batching_obstacle(&policy, pool.config.driver).is_none();
        Self(Arc::new(Shared {
            waiting: Mutex::new(Waiting { queue: Queue::new(pool.config.timeout), dispatching: false, reported: 0 }),
            pool,
            policy,
            counters,
            plan: ArcSwapOption::empty(),
            spellings: ArcSwapOption::empty(),
            batch_size: AtomicUsize::new(if batches { MOST_KEYS } else { 1 }),
            slow_log: Throttle::new(),
            failure_log: Throttle::new(),
            loads: Arc::new(Semaphore::new(most_loads)),
            most_loads,
            stop_gathering: Notify::new(),
        }))
    }

    /// Yields each key's result exactly once, in bounded time. Keys of concurrent calls share queries.
    pub fn fetch(&self, keys: Vec<Key>) -> BoxStream<'static, Fetched> {
        let (reply, replies) = mpsc::unbounded_channel();
        let count = keys.len();
        let deadline = Moment::now() + self.0.pool.config.timeout.saturating_mul(MOST_TIMEOUTS);
        self.0.submit(Call { reply, keys: keys.into_iter().enumerate().collect(), deadline });
        let next = |(mut replies, left): (mpsc::UnboundedReceiver<Fetched>, usize)| async move {
            let fetched = if left > 0 { replies.recv().await? } else { return None };
            let left = left - fetched.results.len();
            Some((fetched, (replies, left)))
        };
        stream::unfold((replies, count), next).boxed()
    }

    /// Which spellings of a key are plain. `None` until the origin has been asked.
    pub fn spellings(&self) -> Option<Arc<Spellings>> {
        self.0.spellings.load_full()
    }
}

impl Shared {
    pub async fn replan(&self, slot: &mut Slot) -> Result<Arc<Plan>, Failure> {
        let made = Plan::make(&mut slot.connection().await?, self.pool.config.driver, &self.policy).await;
        let plan = made.map(Arc::new);
        if let Ok(plan) = &plan {
            self.spellings.store(Some(plan.spellings.clone()));
        }
        self.plan.store(plan.as_ref().ok().cloned());
        self.batch_size.fetch_min(plan.as_ref().map_or(MOST_KEYS, |plan| plan.most_keys()), Relaxed);
        plan
    }

    /// Counts and logs a failure that settles keys or ends a scan.
    pub fn report(&self, failure: &Failure, keys: usize) -> Error {
        if matches!(failure.fault, Fault::Busy | Fault::BreakerOpen) {
            self.counters.shed.fetch_add(keys as u64, Relaxed);
            return failure.error();
        }
        self.counters.failed.fetch_add(1, Relaxed);
        if let Some(suppressed) = self.failure_log.admit() {
            let cause = if self.policy.key.visible { failure.in_full() } else { failure.cause.clone() };
            warn!(namespace = self.policy.namespace, cause, suppressed, "a query failed");
        }
        failure.error()
    }

    fn shed(&self, call: Call, error: Error) {
        self.counters.shed.fetch_add(call.keys.len() as u64, Relaxed);
        call.refuse(error);
    }

    fn submit(self: &Arc<Self>, mut call: Call) {
        if self.pool.breaker.is_open() {
            return self.shed(call, Error::BreakerOpen);
        }
        let batch_size = self.batch_size.load(Relaxed);
        self.with_waiting(|waiting| {
            // What the rate limit cannot let through in time is refused now, not after a wait.
            let config = &self.pool.config;
            let per_second = config.max_queries_per_second.map_or(f64::INFINITY, f64::from) * batch_size as f64;
            let in_time = |timeouts: u32| (per_second * (config.timeout * timeouts).as_secs_f64().max(1.0)) as usize;
            let ahead = waiting.queue.keys();
            let bound = if ahead < in_time(1) { in_time(MOST_TIMEOUTS).min(MOST_WAITING_KEYS) } else { 0 };
            let room = bound.saturating_sub(ahead);
            if call.keys.len() > room {
                self.shed(
                    Call { reply: call.reply.clone(), keys: call.keys.split_off(room), ..call },
                    Error::OriginBusy,
                );
            }
            if call.keys.is_empty() {
                return;
            }
            waiting.queue.push(call);
            if !std::mem::replace(&mut waiting.dispatching, true) {
                RUNTIME.spawn(self.clone().dispatch());
            } else if waiting.queue.keys() >= batch_size {
                self.stop_gathering.notify_waiters();
            }
        });
    }

    fn with_waiting<T>(&self, change: impl FnOnce(&mut Waiting) -> T) -> T {
        let mut waiting = self.waiting.lock();
        let result = change(&mut waiting);
        let queries = waiting.queue.keys().div_ceil(self.batch_size.load(Relaxed));
        let before = std::mem::replace(&mut waiting.reported, queries);
        self.pool.waiting.fetch_add(queries.wrapping_sub(before), Relaxed);
        result
    }

    /// Runs while keys wait, and starts their loads.
    async fn dispatch(self: Arc<Self>) {
        // Kept across turns of the loop, since it holds the namespace's place in the line for connections.
        let mut admission = Box::pin(self.admit());
        while let Some(due) = self.next_due() {
            let Ok((share, slot, token)) = tokio::time::timeout_at(due.into(), &mut admission).await else {
                self.shed_overdue(Moment::now(), Error::OriginBusy);
                continue;
            };
            admission.set(self.admit());
            let calls = self.with_waiting(|waiting| waiting.queue.take(self.batch_size.load(Relaxed)));
            let shared = self.clone();
            tokio::spawn(async move {
                Load::new(&shared, calls, slot, token).run().await;
                drop(share);
                shared.stop_gathering.notify_waiters();
            });
        }
    }

    /// `None` ends the dispatcher.
    fn next_due(&self) -> Option<Moment> {
        if self.pool.breaker.is_open() {
            self.shed_overdue(Moment::NEVER, Error::BreakerOpen);
        }
        self.with_waiting(|waiting| {
            let due = waiting.queue.next_due();
            waiting.dispatching = due.is_some();
            due
        })
    }

    fn shed_overdue(&self, moment: Moment, error: Error) {
        while let Some(call) = self.with_waiting(|waiting| waiting.queue.pop_overdue(moment)) {
            self.shed(call, error);
        }
    }

    async fn admit(&self) -> (OwnedSemaphorePermit, Slot, Token) {
        let stop = self.stop_gathering.notified();
        let running = self.loads.available_permits() < self.most_loads;
        if running && self.waiting.lock().queue.keys() < self.batch_size.load(Relaxed) {
            let _ = tokio::time::timeout(GATHER, stop).await;
        }
        let share = self.loads.clone().acquire_owned().await.expect("the semaphore is never closed");
        // In this order everywhere: a load that holds a connection may need another token.
        (share, self.pool.slot().await, self.pool.rate.token().await)
    }
}
