//! One call that reads keys: what is at hand answers at once, and the rest waits for its loads.

use super::call::{Call, Get, MayRead, OnFailure};
use super::inbox::{Arrival, Arrivals, Inbox, Keep, Outcome};
use super::lookup::Lookup;
use super::missing::keys_at_once;
use super::named::Named;
use super::namespaces::Namespaces;
use super::row_memory::{MAX_REPLY_BYTES, RowMemory, RowRoom};
use super::spans::Visits;
use crate::answer::{KeyResult, size_of_all};
use crate::clock::Moment;
use crate::error::{CallError, Error};
use crate::key::Key;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout_at;

const TOO_LARGE: Error = Error::ReplyTooLarge { limit: MAX_REPLY_BYTES };

/// Writes one result for each key. `room` ends up covering the rows that had to wait for others.
pub async fn get(
    namespaces: &Namespaces,
    gets: &[Get<'_>],
    call: Call<'_>,
    may_read: MayRead<'_>,
    results: &mut [KeyResult],
    memory: &Arc<RowMemory>,
    room: &mut RowRoom,
) -> Result<(), CallError> {
    let (began, mut named) = (Moment::now(), Named::with_capacity(gets.len()));
    for (get, result) in gets.iter().zip(&mut *results) {
        match named.add(get.namespace, namespaces, may_read, began) {
            Ok(()) => {}
            Err(error) if call.on_failure == OnFailure::FailCall => return Err(error.into()),
            Err(error) => *result = Err(error),
        }
    }
    let mut lookup = Lookup::new(gets, named, call.on_failure, results);
    let mut outcome = lookup.look_at_hand();
    if let (Ok(()), Some(trace)) = (outcome, call.trace) {
        lookup.named().emit_l1_spans(trace, gets, lookup.results(), began);
    }
    if outcome.is_ok() && !lookup.is_done() {
        let mut waiting = WaitingCall { lookup: &mut lookup, call, began, visits: Vec::new(), is_measured: false };
        // Boxed, to keep the future of a hit small.
        let loading = Box::pin(async move {
            let outcome = waiting.load(gets.len(), memory, room).await;
            waiting.emit_spans();
            outcome
        });
        outcome = loading.await;
    }
    lookup.named().count(gets, &call, outcome.map(|()| lookup.results()), began);
    outcome
}

/// A call that has missed.
struct WaitingCall<'w, 'a> {
    lookup: &'w mut Lookup<'a>,
    call: Call<'w>,
    began: Moment,
    /// By the namespace's place, if the call is traced.
    visits: Vec<Visits>,
    /// Whether it has found out that a reply which looked too large is not.
    is_measured: bool,
}

/// How far a call got with its loads.
enum Gathered {
    All,
    /// It must first wait for room for about this many bytes.
    NoRoom(usize),
}

impl WaitingCall<'_, '_> {
    /// Where the rows outgrow the room there is, it lets them go, waits for more, and starts again.
    async fn load(&mut self, keys: usize, memory: &Arc<RowMemory>, room: &mut RowRoom) -> Result<(), CallError> {
        loop {
            self.lookup.submit_refreshes(self.call.trace);
            if self.lookup.is_done() {
                return Ok(());
            }
            let held = self.lookup.bytes_held();
            let expected = held + self.outstanding().1;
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

            let (answered, unanswered) = (size_of_all(self.lookup.results()), self.lookup.let_go());
            *room = RowRoom::None;
            let more_room = async {
                if needed > MAX_REPLY_BYTES && self.would_be_too_large(answered, &unanswered).await {
                    return Err(TOO_LARGE);
                }
                Ok(memory.wait_for(needed).await)
            };
            let more_room = Box::pin(timeout_at(self.deadline().into(), more_room));
            *room = more_room.await.unwrap_or(Err(Error::DeadlineExceeded))?;
            self.is_measured |= needed > MAX_REPLY_BYTES;
            self.lookup.start_over()?;
        }
    }

    /// Asks the loaders for the missing keys and takes their outcomes, until each has its answer.
    async fn gather(&mut self, inbox: &Arc<Inbox>, mut bytes: usize) -> Result<Gathered, CallError> {
        let mut has_failed = false;
        loop {
            // Once a load has failed, asking a few at a time would only wait out one timeout after another.
            self.lookup.request(inbox, has_failed);
            let Some(arrivals) = self.arrivals_before_deadline(inbox).await else {
                return self.lookup.answer_late().map(|()| Gathered::All);
            };
            let now = Moment::now();
            for Arrival { position, outcome, visits } in arrivals {
                self.note_visits(position, visits);
                match &outcome {
                    // At least twice as much, so that a call does not start again many times.
                    Outcome::NotKept(size) => {
                        return Ok(Gathered::NoRoom((bytes + self.outstanding().1).max(2 * (bytes + size))));
                    }
                    Outcome::Loaded(loaded) => bytes += loaded.entry.value.size(),
                    Outcome::Failed(_) => has_failed = true,
                    Outcome::NotInL2 => {}
                }
                self.lookup.take_outcome(position, outcome, now)?;
            }
            self.lookup.submit_refreshes(self.call.trace);
            let (unanswered, expected) = self.outstanding();
            if bytes + expected > MAX_REPLY_BYTES && !self.is_measured && unanswered > 1 {
                return Ok(Gathered::NoRoom(bytes + expected));
            }
            if bytes > MAX_REPLY_BYTES && size_of_all(self.lookup.results()) > MAX_REPLY_BYTES {
                return Err(TOO_LARGE.into());
            }
            if unanswered == 0 {
                return Ok(Gathered::All);
            }
        }
    }

    fn outstanding(&self) -> (usize, usize) {
        self.lookup.missing().outstanding(self.lookup.named())
    }

    /// Gives up a little early if there is something to answer with, so that it reaches the caller in time.
    async fn arrivals_before_deadline(&self, inbox: &Inbox) -> Option<Arrivals> {
        let Some(timeout) = self.call.timeout else { return Some(inbox.arrivals().await) };
        let mut deadline = self.deadline();
        if self.lookup.could_answer_late(deadline) {
            deadline = deadline - (timeout / 4).min(Duration::from_millis(100));
        }
        timeout_at(deadline.into(), inbox.arrivals()).await.ok()
    }

    fn deadline(&self) -> Moment {
        self.call.timeout.map_or(Moment::NEVER, |timeout| self.began + timeout)
    }

    /// Finds out by loading the rows without keeping them.
    async fn would_be_too_large(&self, mut bytes: usize, unanswered: &[Vec<Key>]) -> bool {
        for (named, keys) in self.lookup.named().all().iter().zip(unanswered) {
            for some in keys.chunks(keys_at_once(named.namespace, keys.len(), 1)) {
                for arrival in named.namespace.loader().fill(some).await {
                    // The call itself will meet a failure again, and may have an old row for it.
                    let Outcome::NotKept(size) = arrival.outcome else { return false };
                    bytes += size;
                }
                if bytes > MAX_REPLY_BYTES {
                    return true;
                }
            }
        }
        false
    }

    fn note_visits(&mut self, position: usize, visits: Visits) {
        if self.call.trace.is_some() {
            self.visits.resize_with(self.lookup.named().all().len(), Visits::default);
            self.visits[self.lookup.missing()[position].place].merge(visits);
        }
    }

    fn emit_spans(&self) {
        let Some(trace) = self.call.trace else { return };
        let only_key = if let [only] = self.lookup.missing().all() { Some(only.key.as_str()) } else { None };
        for (named, visits) in self.lookup.named().all().iter().zip(&self.visits) {
            let policy = named.namespace.policy();
            visits.emit(trace, &policy.namespace, only_key.filter(|_| policy.key.visible), self.began);
        }
    }
}
