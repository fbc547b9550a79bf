//! A namespace's keys that wait for a connection. Calls take turns, so a large one holds up no small one.

use super::batch::{Batch, FetchRequest};
use crate::clock::Moment;
use std::collections::VecDeque;
use std::time::Duration;

pub const MOST_WAITING_KEYS: usize = 20_000;
/// A call waits at most one timeout for each turn, and this many for all of them.
pub const MOST_TIMEOUTS: u32 = 5;

pub enum QueueWaiter {
    Calls(Vec<FetchRequest>),
    /// Keys that a query has left unsettled. They are kept apart, so that the one at fault can be found.
    Retry(Batch),
}

pub struct Queue {
    timeout: Duration,
    /// Each with the time by which it must get its turn.
    calls: VecDeque<(FetchRequest, Moment)>,
    retries: VecDeque<(Batch, Moment)>,
    /// Calls and retries alternate.
    last_was_retry: bool,
    keys: usize,
}

impl Queue {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, calls: VecDeque::new(), retries: VecDeque::new(), last_was_retry: false, keys: 0 }
    }

    pub fn has_retries(&self) -> bool {
        !self.retries.is_empty()
    }

    pub fn keys(&self) -> usize {
        self.keys
    }

    pub fn push(&mut self, call: FetchRequest) {
        self.keys += call.keys.len();
        let due = call.deadline.min(Moment::now() + self.timeout);
        self.calls.push_back((call, due));
    }

    /// It may wait two timeouts, since the key at fault may take a whole one just before it.
    pub fn push_retry(&mut self, batch: Batch) {
        self.keys += batch.len();
        let due = batch.deadline().min(Moment::now() + self.timeout * 2);
        self.retries.push_back((batch, due));
    }

    /// When the first wait is over. Those whose callers have gone are dropped on the way.
    pub fn next_due(&mut self) -> Option<Moment> {
        while self.pop_if(|call, _| call.reply.is_closed()).is_some() {}
        while self.pop_retry_if(|batch, _| batch.is_abandoned()).is_some() {}
        let (call, retry) = (self.calls.front().map(|(_, due)| *due), self.retries.front().map(|(_, due)| *due));
        call.into_iter().chain(retry).min()
    }

    /// The first call or retry, if its turn was due by `moment`.
    pub fn pop_overdue(&mut self, moment: Moment) -> Option<QueueWaiter> {
        let call = self.pop_if(|_, due| due <= moment).map(|call| QueueWaiter::Calls(vec![call]));
        call.or_else(|| self.pop_retry_if(|_, due| due <= moment).map(QueueWaiter::Retry))
    }

    /// The first retry, if it follows a timeout.
    pub fn pop_timed_out(&mut self) -> Option<Batch> {
        self.pop_retry_if(|batch, _| batch.has_timed_out())
    }

    /// Up to `room` keys for one query. What is left of a call or a retry goes to the back.
    pub fn take(&mut self, room: usize) -> QueueWaiter {
        let is_retrys_turn = self.calls.is_empty() || !self.last_was_retry;
        let retry = self.pop_retry_if(|_, _| is_retrys_turn);
        self.last_was_retry = retry.is_some();
        let Some(mut retry) = retry else { return QueueWaiter::Calls(self.take_calls(room)) };
        let taken = retry.take(room);
        if !retry.is_empty() {
            self.push_retry(retry);
        }
        QueueWaiter::Retry(taken)
    }

    fn take_calls(&mut self, mut room: usize) -> Vec<FetchRequest> {
        let mut taken = Vec::new();
        while let Some(mut call) = self.pop_if(|_, _| room > 0) {
            if call.reply.is_closed() {
                continue;
            }
            if call.keys.len() > room {
                taken.push(FetchRequest { reply: call.reply.clone(), keys: call.keys.drain(..room).collect(), ..call });
                self.push(call);
                break;
            }
            room -= call.keys.len();
            taken.push(call);
        }
        taken
    }

    fn pop_if(&mut self, wanted: impl FnOnce(&FetchRequest, Moment) -> bool) -> Option<FetchRequest> {
        let (call, _) = self.calls.pop_front_if(|(call, due)| wanted(call, *due))?;
        self.keys -= call.keys.len();
        Some(call)
    }

    fn pop_retry_if(&mut self, wanted: impl FnOnce(&Batch, Moment) -> bool) -> Option<Batch> {
        let (batch, _) = self.retries.pop_front_if(|(batch, due)| wanted(batch, *due))?;
        self.keys -= batch.len();
        Some(batch)
    }
}
