//! Keys gather in a queue, and leave in batches as the limits allow.

use super::attempt::Attempt;
use super::batch::{Batch, FetchRequest};
use super::policy_query::PolicyQuery;
use super::pool::Slot;
use super::queue::{MOST_TIMEOUTS, MOST_WAITING_KEYS, Queue, QueueWaiter};
use super::rate::RatePermit;
use super::recheck::{NamespaceHalf, RecheckTurn};
use super::room::Reservation;
use super::runtime::RUNTIME;
use super::share::{Share, Turn};
use crate::clock::Moment;
use crate::error::Error;
use futures_util::FutureExt;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// How long keys gather behind a running query before they take another connection.
const GATHER: Duration = Duration::from_millis(2);
/// The same, until an answer has shown how large rows are, so that many large ones are not read at once.
const GATHER_AT_FIRST: Duration = Duration::from_millis(25);

pub struct Dispatcher {
    query: Arc<PolicyQuery>,
    share: Arc<Share>,
    /// The further limit of a dispatcher for rechecks.
    half: Option<NamespaceHalf>,
    waiting: Mutex<WaitingKeys>,
    /// A query has ended, or a whole batch is waiting.
    stop_gathering: Notify,
}

struct WaitingKeys {
    queue: Queue,
    dispatching: bool,
    /// How many waiting queries the origin's status counts for this queue.
    reported: usize,
}

/// All that a query needs before it is sent.
struct Admission {
    recheck: Option<RecheckTurn>,
    turn: Turn,
    slot: Slot,
    rate: RatePermit,
    reservation: Reservation,
}

impl Dispatcher {
    pub fn new(query: Arc<PolicyQuery>, share: Arc<Share>, half: Option<NamespaceHalf>) -> Arc<Self> {
        let queue = Queue::new(query.pool().config().timeout);
        let waiting = Mutex::new(WaitingKeys { queue, dispatching: false, reported: 0 });
        Arc::new(Self { query, share, half, waiting, stop_gathering: Notify::new() })
    }

    /// Starts the queries that the limits admit now, and refuses the other keys.
    pub fn submit_at_once(self: &Arc<Self>, call: FetchRequest) {
        if self.query.pool().is_breaker_open() {
            return self.shed(QueueWaiter::Calls(vec![call]), Error::BreakerOpen);
        }
        self.start_at_once(Batch::new(vec![call], &self.query.policy().key));
    }

    fn start_at_once(self: &Arc<Self>, mut keys: Batch) {
        while !keys.is_empty() {
            // Unconstrained, since tokio makes a busy task wait even for a permit that is free.
            let Some(mut admission) = tokio::task::unconstrained(self.pass_limits()).now_or_never() else {
                return self.shed(QueueWaiter::Retry(keys), Error::OriginBusy);
            };
            let batch = keys.take(self.query.sizing().keys_within(admission.reservation.bytes()));
            admission.reservation.shrink_to(self.query.sizing().bytes_for(batch.len()));
            let dispatcher = self.clone();
            RUNTIME.spawn(async move {
                for retry in dispatcher.attempt(batch, admission, |retries| retries).await {
                    if retry.has_timed_out() || retry.deadline() <= Moment::now() {
                        dispatcher.shed(QueueWaiter::Retry(retry), Error::OriginBusy);
                    } else {
                        dispatcher.start_at_once(retry);
                    }
                }
            });
        }
    }

    pub fn submit(self: &Arc<Self>, mut call: FetchRequest) {
        if self.query.pool().is_breaker_open() {
            return self.shed(QueueWaiter::Calls(vec![call]), Error::BreakerOpen);
        }
        self.enqueue(|queue| {
            let room = self.room_behind(queue.keys());
            if call.keys.len() > room {
                let excess = FetchRequest { reply: call.reply.clone(), keys: call.keys.split_off(room), ..call };
                self.shed(QueueWaiter::Calls(vec![excess]), Error::OriginBusy);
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
                QueueWaiter::Calls(calls) => Batch::new(calls, &self.query.policy().key),
                QueueWaiter::Retry(batch) => batch,
            };
            if !batch.is_empty() {
                admission.reservation.shrink_to(self.query.sizing().bytes_for(batch.len()));
                let dispatcher = self.clone();
                tokio::spawn(async move {
                    dispatcher.attempt(batch, admission, |retries| dispatcher.queue_retries(retries)).await;
                });
            }
        }
    }

    async fn admit(&self) -> Admission {
        let stop = self.stop_gathering.notified();
        let gathering_time = self.gathering_time(&self.waiting.lock().queue);
        if let Some(time) = gathering_time.filter(|_| self.share.is_in_use()) {
            let _ = tokio::time::timeout(time, stop).await;
        }
        self.pass_limits().await
    }

    async fn pass_limits(&self) -> Admission {
        // In this order everywhere: a running query may need another rate permit, or more memory.
        let pool = self.query.pool();
        let recheck = match &self.half {
            Some(half) => Some(half.turn(pool.for_rechecks()).await),
            None => None,
        };
        let turn = self.share.turn(pool.common()).await;
        let slot = pool.slot().await;
        let rate = pool.rate_permit().await;
        let (least, wanted) = {
            let sizing = self.query.sizing();
            (sizing.bytes_for(1), sizing.bytes_for(sizing.keys()))
        };
        Admission { recheck, turn, slot, rate, reservation: self.query.budget().reserve(least, wanted).await }
    }

    /// How long to wait behind a running query.
    fn gathering_time(&self, queue: &Queue) -> Option<Duration> {
        let sizing = self.query.sizing();
        if !sizing.knows_sizes() {
            return Some(GATHER_AT_FIRST);
        }
        (queue.keys() < sizing.keys() && !queue.has_retries()).then_some(GATHER)
    }

    /// `see_to` gets the keys that need another query, before the turn ends.
    async fn attempt<T>(&self, batch: Batch, admission: Admission, see_to: impl FnOnce(Vec<Batch>) -> T) -> T {
        let Admission { recheck, turn, slot, rate, reservation } = admission;
        let began = Moment::now();
        let result = see_to(Attempt::new(&self.query, batch, slot, rate).run(reservation).await);
        self.share.end(turn, began.elapsed());
        if let Some(recheck) = recheck {
            recheck.end();
        }
        self.stop_gathering.notify_waiters();
        result
    }

    fn queue_retries(self: &Arc<Self>, retries: Vec<Batch>) {
        for batch in retries {
            if Moment::now() < batch.deadline() {
                self.enqueue(|queue| queue.push_retry(batch));
            } else {
                self.shed(QueueWaiter::Retry(batch), Error::OriginBusy);
            }
        }
        // The other keys of batches that timed out would only wait to time out again.
        if self.query.sizing().is_hanging() {
            while let Some(batch) = self.with_waiting(|waiting| waiting.queue.pop_timed_out()) {
                self.shed(QueueWaiter::Retry(batch), Error::OriginTimeout);
            }
        }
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

    fn shed(&self, waiter: QueueWaiter, error: Error) {
        match waiter {
            QueueWaiter::Retry(batch) if batch.has_timed_out() => {
                batch.answer_all(Err(Error::OriginTimeout), Moment::now())
            }
            QueueWaiter::Retry(batch) => {
                self.query.counters().count_shed(batch.len());
                batch.answer_all(Err(error), Moment::now());
            }
            QueueWaiter::Calls(calls) => {
                for call in calls {
                    self.query.counters().count_shed(call.keys.len());
                    call.refuse(error);
                }
            }
        }
    }

    fn with_waiting<T>(&self, change: impl FnOnce(&mut WaitingKeys) -> T) -> T {
        let mut waiting = self.waiting.lock();
        let result = change(&mut waiting);
        let queries = waiting.queue.keys().div_ceil(self.query.sizing().keys());
        self.query.pool().note_waiting(std::mem::replace(&mut waiting.reported, queries), queries);
        result
    }
}
