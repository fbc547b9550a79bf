//! Keys on their way to a query, and the way back to those who asked for them.

use super::plan::Plan;
use super::room::QueryRoom;
use crate::clock::Moment;
use crate::entry::Value;
use crate::error::Error;
use crate::key::{Key, KeyRules, KeyValues};
use foldhash::HashMap;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::sync::mpsc::UnboundedSender;

/// The keys that one query, or one refusal, settled.
pub struct Fetched {
    /// Taken before the query was sent, and after `fetch` was called.
    pub began: Moment,
    /// By index into the keys given to `fetch`.
    pub results: Vec<(usize, Result<Value, Error>)>,
    /// Keep it until the rows have been handed on.
    pub room: QueryRoom,
}

/// Some of the keys of one `fetch`.
pub struct FetchRequest {
    /// Holds at most one result for each key.
    pub reply: UnboundedSender<Fetched>,
    pub keys: VecDeque<(usize, Key)>,
    /// No query for it starts after this.
    pub deadline: Moment,
}

impl FetchRequest {
    pub fn refuse(self, error: Error) {
        let results = self.keys.into_iter().map(|(index, _)| (index, Err(error))).collect();
        let _ = self.reply.send(Fetched { began: Moment::now(), results, room: QueryRoom::default() });
    }
}

struct WantedKey {
    key: KeyValues,
    /// Which caller, and which of its keys.
    askers: SmallVec<[(usize, usize); 1]>,
}

/// Distinct keys for one query.
pub struct Batch {
    wanted: Vec<WantedKey>,
    callers: Arc<[UnboundedSender<Fetched>]>,
    deadline: Moment,
    /// Its keys were in a query that timed out.
    has_timed_out: bool,
    /// A plan that was made for these keys, and so cannot be blamed for a failure.
    new_plan: Option<Arc<Plan>>,
}

impl Batch {
    pub fn new(calls: Vec<FetchRequest>, rules: &KeyRules) -> Self {
        let deadline = calls.iter().map(|call| call.deadline).max().unwrap_or(Moment::LONG_AGO);
        let (mut callers, mut wanted, mut positions) = (Vec::new(), Vec::new(), HashMap::default());
        for FetchRequest { reply, keys, .. } in calls {
            for (index, key) in keys {
                let position = *positions.entry(key).or_insert_with_key(|key| {
                    wanted.push(WantedKey { key: rules.values(key), askers: SmallVec::new() });
                    wanted.len() - 1
                });
                wanted[position].askers.push((callers.len(), index));
            }
            callers.push(reply);
        }
        Self { wanted, callers: callers.into(), deadline, has_timed_out: false, new_plan: None }
    }

    pub fn len(&self) -> usize {
        self.wanted.len()
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    pub fn keys(&self) -> Vec<&KeyValues> {
        self.wanted.iter().map(|wanted| &wanted.key).collect()
    }

    /// No query for it starts after this.
    pub fn deadline(&self) -> Moment {
        self.deadline
    }

    pub fn is_abandoned(&self) -> bool {
        self.callers.iter().all(UnboundedSender::is_closed)
    }

    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out
    }

    pub fn note_timeout(&mut self) {
        self.has_timed_out = true;
    }

    pub fn new_plan(&self) -> Option<Arc<Plan>> {
        self.new_plan.clone()
    }

    pub fn note_new_plan(&mut self, plan: Arc<Plan>) {
        self.new_plan = Some(plan);
    }

    /// Takes out the first `count` keys, or all if it has fewer.
    pub fn take(&mut self, count: usize) -> Self {
        let rest = self.wanted.split_off(count.min(self.len()));
        let taken = std::mem::replace(&mut self.wanted, rest);
        self.with_keys(taken)
    }

    /// Takes out the keys that `is_taken` picks. It sees each once, in order.
    pub fn take_if(&mut self, mut is_taken: impl FnMut(&KeyValues) -> bool) -> Self {
        let taken = self.wanted.extract_if(.., |wanted| is_taken(&wanted.key)).collect();
        self.with_keys(taken)
    }

    fn with_keys(&self, wanted: Vec<WantedKey>) -> Self {
        Self { wanted, callers: self.callers.clone(), new_plan: self.new_plan.clone(), ..*self }
    }

    /// `results` are in the order of the keys.
    pub fn answer(self, results: impl IntoIterator<Item = Result<Value, Error>>, began: Moment, room: &QueryRoom) {
        let mut replies = vec![Vec::new(); self.callers.len()];
        for (wanted, result) in self.wanted.into_iter().zip(results) {
            for (caller, index) in wanted.askers {
                replies[caller].push((index, result.clone()));
            }
        }
        for (caller, results) in self.callers.iter().zip(replies).filter(|(_, results)| !results.is_empty()) {
            let _ = caller.send(Fetched { began, results, room: room.clone() });
        }
    }

    /// For a result that has no rows.
    pub fn answer_all(self, result: Result<Value, Error>, began: Moment) {
        self.answer(std::iter::repeat(result), began, &QueryRoom::default());
    }
}
