//! One Get or BatchGet: what is at hand answers at once, and the rest waits for its loads.

use super::inbox::{Arrival, Arrivals, Inbox, Keep, Outcome};
use super::loader::Missed;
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
        let (began, timeout, missed) = (view.now, call.timeout, Some(Missed { view, loads_ended }));
        let mut waiting =
            Waiting { namespace, lookup, began, timeout, missed, visits: Visits::default(), is_measured: false };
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
    /// Until the first loads have been asked for.
    missed: Option<Missed<'a>>,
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
            self.missed = None;
            self.is_measured |= needed > MAX_REPLY_BYTES;
            self.lookup.look_at_hand(&self.namespace.store().view())?;
        }
    }

    /// Asks the loader for the missing keys and takes their outcomes, until each has its answer.
    async fn gather(&mut self, inbox: &Arc<Inbox>, mut bytes: usize) -> Result<Gathered, CallError> {
        // Positions from `asked` on have not been asked for, and those in `again` need another load.
        let (mut asked, mut again) = (0, Vec::new());
        let (mut loading, mut has_failed) = (0, false);
        while loading > 0 || !again.is_empty() || asked < self.lookup.missing_count() {
            // Once a load has failed, asking a few at a time would only wait out one timeout after another.
            let at_once = if has_failed { usize::MAX } else { self.keys_at_once() };
            let further = at_once.saturating_sub(loading + again.len()).min(self.lookup.missing_count() - asked);
            let count = again.len() + further;
            if count > 0 {
                inbox.expect(count);
                self.lookup.request(again.drain(..).chain(asked..asked + further), inbox, self.missed.take());
                asked += further;
            }
            let Some(arrivals) = self.arrivals_before_deadline(inbox).await else {
                return self.lookup.answer_late().map(|()| Gathered::All);
            };
            loading = loading + count - arrivals.len();

            let now = Moment::now();
            for Arrival { position, outcome, visits } in arrivals {
                if self.lookup.is_traced() {
                    self.visits.merge(visits);
                }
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
                    again.push(position);
                }
            }
            let unanswered = loading + again.len() + self.lookup.missing_count() - asked;
            let expected = bytes + unanswered * self.namespace.store().typical_row().unwrap_or(0);
            if expected > MAX_REPLY_BYTES && !self.is_measured && unanswered > 1 {
                return Ok(Gathered::NoRoom(expected));
            }
            if bytes > MAX_REPLY_BYTES && self.lookup.bytes_answered() > MAX_REPLY_BYTES {
                return Err(TOO_LARGE.into());
            }
            self.lookup.submit_refreshes();
        }
        Ok(Gathered::All)
    }

    /// Gives up a little early if there are old rows to answer with, so that they reach the caller in time.
    async fn arrivals_before_deadline(&self, inbox: &Inbox) -> Option<Arrivals> {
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
