//! One Get or BatchGet: what is at hand answers at once, and the rest waits for its loads.

use super::inbox::{Arrival, Inbox, Keep, Outcome};
use super::lookup::Lookup;
use super::namespace::Namespace;
use super::row_memory::{MAX_REPLY_BYTES, RowMemory, RowRoom};
use super::rules::Call;
use super::spans::Visits;
use crate::answer::Answer;
use crate::clock::Moment;
use crate::error::{CallError, Error};
use crate::key::Key;
use bytes::Bytes;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout_at;

/// A call has about this many bytes of rows loading at a time.
const LOADING_BYTES: usize = 4 << 20;
/// Until a namespace has loaded a row, a call of more than `FEW_KEYS` starts with `FIRST_KEYS`, to learn their size.
const FEW_KEYS: usize = 16;
const FIRST_KEYS: usize = 4;

const TOO_LARGE: Error = Error::ReplyTooLarge { limit: MAX_REPLY_BYTES };

/// Writes one answer for each key. `room` ends up covering the rows that had to wait for others.
pub async fn get(
    namespace: &Namespace,
    keys: &[Bytes],
    call: Call<'_>,
    answers: &mut [Answer],
    memory: &Arc<RowMemory>,
    room: &mut RowRoom,
) -> Result<(), CallError> {
    let (loads_ended, view) = (namespace.loader().loads_ended(), namespace.store().view());
    let mut lookup = Lookup::new(namespace, keys, call, answers, view.now);
    let mut result = lookup.look_at_hand(&view);
    if result.is_ok() {
        lookup.emit_l1_span();
    }
    if result.is_ok() && !lookup.is_done() {
        let (began, timeout, loads_ended) = (view.now, call.timeout, Some(loads_ended));
        let mut waiting =
            Waiting { namespace, lookup, began, timeout, loads_ended, visits: Visits::default(), is_measured: false };
        // Boxed, to keep the future of a hit small.
        let loading = Box::pin(async move {
            let result = waiting.load(keys.len(), memory, room).await;
            waiting.lookup.emit_load_spans(waiting.visits);
            result
        });
        result = loading.await;
    }
    namespace.hot_keys().sample(keys, &namespace.policy().key);
    namespace.stats().count_call(result.map(|()| &*answers), view.now.elapsed());
    result
}

/// A call that has missed.
struct Waiting<'a> {
    namespace: &'a Namespace,
    lookup: Lookup<'a>,
    began: Moment,
    timeout: Option<Duration>,
    /// From before L1 was looked at, until the first loads have been asked for.
    loads_ended: Option<u64>,
    visits: Visits,
    /// Whether it has found out that a reply which looked too large is not.
    is_measured: bool,
}

/// How far a call got with its loads.
enum Gathered {
    All,
    /// It must first wait for room for about this many bytes.
    NoRoom(usize),
}

impl Waiting<'_> {
    /// Where the rows outgrow the room there is, it lets them go, waits for more, and starts again.
    async fn load(&mut self, keys: usize, memory: &Arc<RowMemory>, room: &mut RowRoom) -> Result<(), CallError> {
        loop {
            self.lookup.submit_refreshes();
            if self.lookup.is_done() {
                return Ok(());
            }
            let (held, expected) = (self.lookup.bytes_held(), self.lookup.bytes_expected());
            let lacks_turn = memory.needs_turn(expected) && !room.has_turn();
            let gathered = if keys == 1 {
                self.gather(&Inbox::new(self.began, Keep::All), held).await?
            } else if lacks_turn || !memory.try_cover(room, held) {
                Gathered::NoRoom(expected)
            } else {
                let keep = Keep::WithinRoom { memory: memory.clone(), room: std::mem::take(room), held };
                let inbox = Inbox::new(self.began, keep);
                let gathered = self.gather(&inbox, held).await;
                *room = inbox.close();
                gathered?
            };
            let Gathered::NoRoom(needed) = gathered else { return Ok(()) };

            let (answered, unanswered) = (self.lookup.bytes_answered(), self.lookup.start_over());
            *room = RowRoom::None;
            let more_room = async {
                if needed > MAX_REPLY_BYTES && self.would_be_too_large(answered, &unanswered).await {
                    return Err(TOO_LARGE);
                }
                Ok(memory.wait_for(needed).await)
            };
            *room = timeout_at(self.deadline().into(), more_room).await.unwrap_or(Err(Error::DeadlineExceeded))?;
            self.loads_ended = None;
            self.is_measured |= needed > MAX_REPLY_BYTES;
            self.lookup.look_at_hand(&self.namespace.store().view())?;
        }
    }

    /// Asks the loader for the missing keys and takes their outcomes, until each has its answer.
    async fn gather(&mut self, inbox: &Arc<Inbox>, mut bytes: usize) -> Result<Gathered, CallError> {
        let mut unasked: VecDeque<_> = (0..self.lookup.missing_count()).collect();
        let (mut loading, mut has_failed) = (0, false);
        while loading > 0 || !unasked.is_empty() {
            // Once a load has failed, asking a few at a time would only wait out one timeout after another.
            let at_once = if has_failed { usize::MAX } else { self.keys_at_once() };
            let count = at_once.saturating_sub(loading).min(unasked.len());
            self.lookup.request(unasked.drain(..count), inbox, self.loads_ended.take());
            let Some(arrivals) = self.arrivals_before_deadline(inbox).await else {
                return self.lookup.answer_late().map(|()| Gathered::All);
            };
            loading = loading + count - arrivals.len();

            let now = Moment::now();
            for Arrival { position, outcome, visits } in arrivals {
                self.visits.merge(visits);
                match &outcome {
                    // At least twice as much, so that a call does not start again many times.
                    Outcome::NotKept(size) => {
                        return Ok(Gathered::NoRoom(self.lookup.bytes_expected().max(2 * (bytes + size))));
                    }
                    Outcome::Loaded(loaded) => bytes += loaded.entry.value.size(),
                    Outcome::Failed(_) => has_failed = true,
                    Outcome::NotInL2 => {}
                }
                self.lookup.take_outcome(position, outcome, now)?;
                if !self.lookup.is_answered(position) {
                    unasked.push_front(position);
                }
            }
            let expected = bytes + (loading + unasked.len()) * self.namespace.store().typical_row().unwrap_or(0);
            if expected > MAX_REPLY_BYTES && !self.is_measured && loading + unasked.len() > 1 {
                return Ok(Gathered::NoRoom(expected));
            }
            if bytes > MAX_REPLY_BYTES && self.lookup.bytes_answered() > MAX_REPLY_BYTES {
                return Err(TOO_LARGE.into());
            }
            let known = self.lookup.missing_count();
            self.lookup.submit_refreshes();
            unasked.extend(known..self.lookup.missing_count());
        }
        Ok(Gathered::All)
    }

    /// Gives up a little early if there are old rows to answer with, so that they reach the caller in time.
    async fn arrivals_before_deadline(&self, inbox: &Inbox) -> Option<Vec<Arrival>> {
        let Some(timeout) = self.timeout else { return Some(inbox.arrivals().await) };
        let mut deadline = self.deadline();
        if self.lookup.could_answer_late(deadline) {
            deadline = deadline - (timeout / 4).min(Duration::from_millis(100));
        }
        timeout_at(deadline.into(), inbox.arrivals()).await.ok()
    }

    fn deadline(&self) -> Moment {
        self.timeout.map_or(Moment::NEVER, |timeout| self.began + timeout)
    }

    fn keys_at_once(&self) -> usize {
        match self.namespace.store().typical_row() {
            Some(size) => (LOADING_BYTES / size).max(1),
            None if self.lookup.missing_count() > FEW_KEYS => FIRST_KEYS,
            None => FEW_KEYS,
        }
    }

    /// Finds out by loading the rows without keeping them.
    async fn would_be_too_large(&self, mut bytes: usize, keys: &[Key]) -> bool {
        for some in keys.chunks(self.keys_at_once()) {
            for arrival in self.namespace.loader().fill(some).await {
                // The call itself will meet a failure again, and may have an old row for it.
                let Outcome::NotKept(size) = arrival.outcome else { return false };
                bytes += size;
            }
            if bytes > MAX_REPLY_BYTES {
                return true;
            }
        }
        false
    }
}
