//! One policy's query on its origin: keys gather in a queue, and leave in batches as the limits allow.

use super::attempt::Attempt;
use super::batch::{Batch, Call, Fetched};
use super::counters::QueryCounters;
use super::policy_query::PolicyQuery;
use super::pool::{ConnectionPool, Slot};
use super::queue::{MOST_TIMEOUTS, MOST_WAITING_KEYS, Queue, Waiter};
use super::rate::RatePermit;
use super::room::Reservation;
use super::runtime::{RUNTIME, off_thread};
use super::share::{Share, Turn};
use super::{check, scan};
use crate::clock::Moment;
use crate::error::Error;
use crate::key::{Key, Spellings};
use crate::policy::Policy;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, mpsc};

/// How long keys gather behind a running query before they take another connection.
const GATHER: Duration = Duration::from_millis(2);
/// The same, until an answer has shown how large rows are, so that many large ones are not read at once.
const GATHER_AT_FIRST: Duration = Duration::from_millis(25);

/// One policy's query on its origin.
pub struct Source {
    query: Arc<PolicyQuery>,
    dispatcher: Arc<Dispatcher>,
}

impl Source {
    pub(super) fn new(pool: Arc<ConnectionPool>, policy: Arc<Policy>, counters: Arc<QueryCounters>) -> Self {
        let query = Arc::new(PolicyQuery::new(pool, policy, counters));
        Self { dispatcher: Arc::new(Dispatcher::new(query.clone())), query }
    }

    /// Yields each key's result exactly once, in bounded time. Keys of concurrent calls share queries.
    pub fn fetch(&self, keys: Vec<Key>) -> BoxStream<'static, Fetched> {
        let (reply, replies) = mpsc::unbounded_channel();
        let count = keys.len();
        let deadline = Moment::now() + self.query.pool().config().timeout.saturating_mul(MOST_TIMEOUTS);
        self.dispatcher.submit(Call { reply, keys: keys.into_iter().enumerate().collect(), deadline });
        let next = |(mut replies, left): (mpsc::UnboundedReceiver<Fetched>, usize)| async move {
            let fetched = if left > 0 { replies.recv().await? } else { return None };
            let left = left - fetched.results.len();
            Some((fetched, (replies, left)))
        };
        stream::unfold((replies, count), next).boxed()
    }

    /// Which spellings of a key are plain. `None` until the origin has been asked.
    pub fn spellings(&self) -> Option<Arc<Spellings>> {
        self.query.spellings()
    }

    /// Logs what the origin has against the policy's queries, if it can be reached. Run once when a policy is applied.
    pub async fn verify(&self) {
        off_thread(check::verify(self.query.clone())).await;
    }

    /// `Ok` has the reason if misses are not batched; `Err` has every problem.
    pub async fn check(&self) -> Result<Option<String>, Vec<String>> {
        off_thread(check::check(self.query.clone())).await
    }

    pub async fn count_keys(&self, keys_query: &str, timeout: Duration) -> Result<u64, Error> {
        off_thread(scan::count_keys(self.query.clone(), keys_query.into(), timeout)).await
    }

    /// Streams the keys to `each`, until it breaks. `Ok` means that no row was missed.
    pub async fn scan_keys(
        &self,
        keys_query: &str,
        timeout: Duration,
        each: impl FnMut(Key) -> ControlFlow<()> + Send + 'static,
    ) -> Result<(), Error> {
        off_thread(scan::scan_keys(self.query.clone(), keys_query.into(), timeout, each)).await
    }
}

struct Dispatcher {
    query: Arc<PolicyQuery>,
    share: Share,
    waiting: Mutex<Waiting>,
    /// A query has ended, or a whole batch is waiting.
    stop_gathering: Notify,
}

struct Waiting {
    queue: Queue,
    dispatching: bool,
    /// How many waiting queries the origin's status counts for this queue.
    reported: usize,
}

/// All that a query needs before it is sent.
struct Admission {
    turn: Turn,
    slot: Slot,
    rate: RatePermit,
    reservation: Reservation,
}

impl Dispatcher {
    fn new(query: Arc<PolicyQuery>) -> Self {
        let config = query.pool().config();
        Self {
            share: Share::new(config, query.policy().max_concurrent_loads),
            waiting: Mutex::new(Waiting { queue: Queue::new(config.timeout), dispatching: false, reported: 0 }),
            stop_gathering: Notify::new(),
            query,
        }
    }

    fn submit(self: &Arc<Self>, mut call: Call) {
        if self.query.pool().is_breaker_open() {
            return self.shed(Waiter::Calls(vec![call]), Error::BreakerOpen);
        }
        self.enqueue(|queue| {
            let room = self.room_behind(queue.keys());
            if call.keys.len() > room {
                let excess = Call { reply: call.reply.clone(), keys: call.keys.split_off(room), ..call };
                self.shed(Waiter::Calls(vec![excess]), Error::OriginBusy);
            }
            if !call.keys.is_empty() {
                queue.push(call);
            }
        });
    }

    /// How many more keys may wait. What the rate limit cannot let through in time is refused now, not after a wait.
    fn room_behind(&self, ahead: usize) -> usize {
        let config = self.query.pool().config();
        let Some(rate) = config.max_queries_per_second else { return MOST_WAITING_KEYS.saturating_sub(ahead) };
        let per_second = f64::from(rate) * self.query.sizing().keys() as f64;
        let in_time = |timeouts: u32| (per_second * (config.timeout * timeouts).as_secs_f64().max(1.0)) as usize;
        if ahead < in_time(1) { in_time(MOST_TIMEOUTS).min(MOST_WAITING_KEYS).saturating_sub(ahead) } else { 0 }
    }

    /// Adds to the queue, and sees to it that `dispatch` is running.
    fn enqueue(self: &Arc<Self>, add: impl FnOnce(&mut Queue)) {
        self.with_waiting(|waiting| {
            add(&mut waiting.queue);
            if waiting.queue.keys() > 0 && !std::mem::replace(&mut waiting.dispatching, true) {
                RUNTIME.spawn(self.clone().dispatch());
            } else if self.gathering_time(&waiting.queue).is_none() {
                self.stop_gathering.notify_waiters();
            }
        });
    }

    /// Runs while keys wait, and starts their queries.
    async fn dispatch(self: Arc<Self>) {
        // Kept across turns of the loop, since it holds the namespace's place in the line for connections.
        let mut admitting = Box::pin(self.admit());
        while let Some(due) = self.next_due() {
            let Ok(mut admission) = tokio::time::timeout_at(due.into(), &mut admitting).await else {
                self.shed_overdue(Moment::now(), Error::OriginBusy);
                continue;
            };
            admitting.set(self.admit());
            let most_keys = self.query.sizing().keys_within(admission.reservation.bytes());
            let batch = match self.with_waiting(|waiting| waiting.queue.take(most_keys)) {
                Waiter::Calls(calls) => Batch::new(calls, &self.query.policy().key),
                Waiter::Retry(batch) => batch,
            };
            if !batch.is_empty() {
                admission.reservation.shrink_to(self.query.sizing().bytes_for(batch.len()));
                tokio::spawn(self.clone().run(batch, admission));
            }
        }
    }

    async fn admit(&self) -> Admission {
        let stop = self.stop_gathering.notified();
        let gathering_time = self.gathering_time(&self.waiting.lock().queue);
        if let Some(time) = gathering_time.filter(|_| self.share.is_in_use()) {
            let _ = tokio::time::timeout(time, stop).await;
        }
        // In this order everywhere: a running query may need another rate permit, or more memory.
        let pool = self.query.pool();
        let turn = self.share.turn(pool.common()).await;
        let slot = pool.slot().await;
        let rate = pool.rate_permit().await;
        let (least, wanted) = {
            let sizing = self.query.sizing();
            (sizing.bytes_for(1), sizing.bytes_for(sizing.keys()))
        };
        Admission { turn, slot, rate, reservation: self.query.budget().reserve(least, wanted).await }
    }

    /// How long to wait behind a running query.
    fn gathering_time(&self, queue: &Queue) -> Option<Duration> {
        let sizing = self.query.sizing();
        if !sizing.knows_sizes() {
            return Some(GATHER_AT_FIRST);
        }
        (queue.keys() < sizing.keys() && !queue.has_retries()).then_some(GATHER)
    }

    async fn run(self: Arc<Self>, batch: Batch, Admission { turn, slot, rate, reservation }: Admission) {
        let began = Moment::now();
        let retries = Attempt::new(&self.query, batch, slot, rate).run(reservation).await;
        for batch in retries {
            if Moment::now() < batch.deadline() {
                self.enqueue(|queue| queue.push_retry(batch));
            } else {
                self.shed(Waiter::Retry(batch), Error::OriginBusy);
            }
        }
        // The other keys of batches that timed out would only wait to time out again.
        if self.query.sizing().is_hanging() {
            while let Some(batch) = self.with_waiting(|waiting| waiting.queue.pop_timed_out()) {
                self.shed(Waiter::Retry(batch), Error::OriginTimeout);
            }
        }
        self.share.end(turn, began.elapsed());
        self.stop_gathering.notify_waiters();
    }

    /// `None` ends the dispatcher.
    fn next_due(&self) -> Option<Moment> {
        if self.query.pool().is_breaker_open() {
            self.shed_overdue(Moment::NEVER, Error::BreakerOpen);
        }
        let due = self.with_waiting(|waiting| {
            let due = waiting.queue.next_due();
            waiting.dispatching = due.is_some();
            due
        });
        // A call that has yet to come may be due before a retry that is waiting.
        Some(due?.min(Moment::now() + self.query.pool().config().timeout))
    }

    fn shed_overdue(&self, moment: Moment, error: Error) {
        while let Some(waiter) = self.with_waiting(|waiting| waiting.queue.pop_overdue(moment)) {
            self.shed(waiter, error);
        }
    }

    fn shed(&self, waiter: Waiter, error: Error) {
        match waiter {
            Waiter::Retry(batch) if batch.has_timed_out() => batch.answer_all(Err(Error::OriginTimeout), Moment::now()),
            Waiter::Retry(batch) => {
                self.query.counters().count_shed(batch.len());
                batch.answer_all(Err(error), Moment::now());
            }
            Waiter::Calls(calls) => {
                for call in calls {
                    self.query.counters().count_shed(call.keys.len());
                    call.refuse(error);
                }
            }
        }
    }

    fn with_waiting<T>(&self, change: impl FnOnce(&mut Waiting) -> T) -> T {
        let mut waiting = self.waiting.lock();
        let result = change(&mut waiting);
        let queries = waiting.queue.keys().div_ceil(self.query.sizing().keys());
        self.query.pool().note_waiting(std::mem::replace(&mut waiting.reported, queries), queries);
        result
    }
}
