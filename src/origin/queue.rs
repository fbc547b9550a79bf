//! A namespace's keys that wait for a connection. Calls take turns, so a large one holds up no small one.

use super::source::Fetched;
use crate::clock::Moment;
use crate::error::Error;
use crate::key::Key;
use std::collections::VecDeque;
use std::time::Duration;
use tokio::sync::mpsc::UnboundedSender;

pub const MOST_WAITING_KEYS: usize = 20_000;
/// A call waits at most one timeout for each turn, and this many for all of them.
pub const MOST_TIMEOUTS: u32 = 5;

/// Some of the keys of one `fetch`.
pub struct Call {
    /// Holds at most one result for each key.
    pub reply: UnboundedSender<Fetched>,
    pub keys: VecDeque<(usize, Key)>,
    /// No query for it starts after this.
    pub deadline: Moment,
}

impl Call {
    pub fn refuse(self, error: Error) {
        let results = self.keys.into_iter().map(|(index, _)| (index, Err(error))).collect();
        let _ = self.reply.send(Fetched { began: Moment::now(), results });
    }
}

pub struct Queue {
    timeout: Duration,
    /// Each with the time by which it must get its turn.
    calls: VecDeque<(Call, Moment)>,
    keys: usize,
}

impl Queue {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, calls: VecDeque::new(), keys: 0 }
    }

    pub fn keys(&self) -> usize {
        self.keys
    }

    pub fn push(&mut self, call: Call) {
        self.keys += call.keys.len();
        let due = call.deadline.min(Moment::now() + self.timeout);
        self.calls.push_back((call, due));
    }

    /// When the first call's wait is over. Calls whose callers have gone are dropped on the way.
    pub fn next_due(&mut self) -> Option<Moment> {
        while self.pop_if(|call, _| call.reply.is_closed()).is_some() {}
        self.calls.front().map(|(_, due)| *due)
    }

    /// The first call, if its turn was due by `moment`.
    pub fn pop_overdue(&mut self, moment: Moment) -> Option<Call> {
        self.pop_if(|_, due| due <= moment)
    }

    /// Up to `room` keys from the front. A call that has more goes to the back.
    pub fn take(&mut self, mut room: usize) -> Vec<Call> {
        let mut taken = Vec::new();
        while let Some(mut call) = self.pop_if(|_, _| room > 0) {
            if call.reply.is_closed() {
                continue;
            }
            if call.keys.len() > room {
                taken.push(Call { reply: call.reply.clone(), keys: call.keys.drain(..room).collect(), ..call });
                self.push(call);
                break;
            }
            room -= call.keys.len();
            taken.push(call);
        }
        taken
    }

    fn pop_if(&mut self, wanted: impl FnOnce(&Call, Moment) -> bool) -> Option<Call> {
        let (call, _) = self.calls.pop_front_if(|(call, due)| wanted(call, *due))?;
        self.keys -= call.keys.len();
        Some(call)
    }
}
