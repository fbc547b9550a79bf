//! One call's keys, and the answer that each gets from what is at hand or from its load's outcome.

use super::inbox::{Inbox, Loaded, Outcome};
use super::loader::Missed;
use super::loads::{Goal, Wanted};
use super::namespace::Namespace;
use super::refresh::Refresh;
use super::rules::{self, Action, Call, Degraded};
use super::spans::{Saw, Visits};
use super::stats::Runner;
use crate::answer::{Answer, Freshness, Tier};
use crate::clock::Moment;
use crate::entry::Value;
use crate::error::{CallError, Error};
use crate::fence::{Trust, View};
use crate::key::{Key, Parsed};
use crate::l1::Resident;
use crate::origin::Purpose;
use crate::policy::{Policy, Rebuild, ResultShape};
use crate::telemetry::Stage;
use bytes::Bytes;
use std::sync::Arc;
use std::time::Duration;

pub struct Lookup<'a> {
    namespace: &'a Namespace,
    policy: &'a Policy,
    keys: &'a [Bytes],
    call: Call<'a>,
    began: Moment,
    answers: &'a mut [Answer],
    /// A key's position here goes with its load, and comes back with the outcome.
    missing: Vec<Missing>,
    /// Keys that have their answer, and whose refresh this call has to see to.
    due: Vec<(Missing, Refresh)>,
}

/// A key that needs a load.
struct Missing {
    index: usize,
    key: Key,
    step: Step,
    /// What the caller may get should the load fail.
    at_hand: Option<Box<Loaded>>,
    /// The refresh that this load is, because the queue had no room for it.
    refresh: Option<Box<Refresh>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// The caller would take a stale entry, and L2 may have one.
    StaleFromL2,
    Fresh,
    /// As `Fresh`, but only if the origin has room at once. Otherwise the caller gets the entry in doubt.
    Recheck,
    /// The load has failed, but L2 may have an entry that `stale_if_error` allows.
    StaleAfter(Error),
    Answered,
}

impl<'a> Lookup<'a> {
    pub fn new(
        namespace: &'a Namespace,
        keys: &'a [Bytes],
        call: Call<'a>,
        answers: &'a mut [Answer],
        began: Moment,
    ) -> Self {
        Self { namespace, policy: namespace.policy(), keys, call, began, answers, missing: Vec::new(), due: Vec::new() }
    }

    /// Whether every key has its answer, and no refresh is left to see to.
    pub fn is_done(&self) -> bool {
        self.missing.is_empty() && self.due.is_empty()
    }

    /// The positions of keys that need a load are those below this.
    pub fn missing_count(&self) -> usize {
        self.missing.len()
    }

    pub fn is_traced(&self) -> bool {
        self.call.trace.is_some()
    }

    pub fn is_answered(&self, position: usize) -> bool {
        self.missing[position].step == Step::Answered
    }

    pub fn look_at_hand(&mut self, view: &View) -> Result<(), CallError> {
        /// A hit is mostly waiting for memory. Taking keys through each step together lets those waits overlap.
        const TOGETHER: usize = 32;
        let (policy, store) = (self.policy, self.namespace.store());
        if let [sent] = self.keys {
            let parsed = policy.key.parse(sent).map_err(|error| error.at(0))?;
            return self.look_at(view, 0, &parsed, store.get(policy, parsed.key(), view.now).as_deref());
        }
        let (mut parsed, mut residents) = (Vec::with_capacity(TOGETHER), Vec::with_capacity(TOGETHER));
        for (first, chunk) in (0..).step_by(TOGETHER).zip(self.keys.chunks(TOGETHER)) {
            for (index, sent) in (first..).zip(chunk) {
                parsed.push(policy.key.parse(sent).map_err(|error| error.at(index))?);
            }
            parsed.iter().for_each(|parsed| store.prefetch(parsed.key()));
            residents.extend(parsed.iter().map(|parsed| store.get(policy, parsed.key(), view.now)));
            for resident in residents.iter().flatten() {
                resident.generation.prefetch();
                resident.prefetch();
            }
            for (index, (parsed, resident)) in (first..).zip(parsed.iter().zip(&residents)) {
                self.look_at(view, index, parsed, resident.as_deref())?;
            }
            parsed.clear();
            residents.clear();
        }
        Ok(())
    }

    /// Answers from the key's rules, L1 or the Bloom filter, or else notes the key as missing.
    #[inline(always)]
    fn look_at(
        &mut self,
        view: &View,
        index: usize,
        parsed: &Parsed,
        in_l1: Option<&Resident>,
    ) -> Result<(), CallError> {
        let Parsed::Admitted(key) = parsed else {
            return self.answer(index, &Value::Absent, Tier::Filter, rules::RULED_OUT, Duration::ZERO);
        };
        let mut at_hand = None;
        if let Some(Resident { entry, generation, .. }) = in_l1 {
            let trust = view.trust(generation);
            let loaded = || Loaded { entry: entry.clone(), tier: Tier::L1, asked_at: view.now, trust };
            let action = rules::on_entry(self.policy, entry, trust, view.now, self.call.require_fresh);
            if let Action::Serve(freshness) | Action::ServeAndRefresh(freshness) = action {
                if matches!(action, Action::ServeAndRefresh(_)) {
                    self.note_refresh(index, key, trust, view.now, loaded);
                }
                return self.answer(index, &entry.value, Tier::L1, freshness, view.now.since(entry.read_at));
            }
            at_hand = (trust != Trust::Void).then(|| Box::new(loaded()));
        }
        let loader = self.namespace.loader();
        if self.policy.bloom.is_some()
            && let Some(age) = self.namespace.store().bloom().rules_out(view, key)
            && loader.is_plain(loader.spellings().as_deref(), key)
        {
            return self.answer(index, &Value::Absent, Tier::Filter, rules::RULED_OUT, age);
        }
        let takes_stale = self.policy.rebuild == Rebuild::LogicalExpire && !self.call.require_fresh;
        let step = if takes_stale && loader.has_l2() {
            Step::StaleFromL2
        } else {
            self.load_step(at_hand.as_deref(), view.now)
        };
        if self.missing.is_empty() {
            self.missing.reserve_exact(self.answers.len() - index);
        }
        self.missing.push(Missing { index, key: key.clone(), step, at_hand, refresh: None });
        Ok(())
    }

    fn load_step(&self, at_hand: Option<&Loaded>, now: Moment) -> Step {
        match at_hand {
            Some(held) if rules::spares_the_queue(self.policy, &held.entry, held.trust, now, &self.call) => {
                Step::Recheck
            }
            _ => Step::Fresh,
        }
    }

    fn note_refresh(&mut self, index: usize, key: &Key, trust: Trust, now: Moment, served: impl FnOnce() -> Loaded) {
        if let Some(refresh) = self.namespace.refresher().begin(key, trust, now) {
            let at_hand = Some(Box::new(served()));
            self.due.push((Missing { index, key: key.clone(), step: Step::Fresh, at_hand, refresh: None }, refresh));
        }
    }

    #[inline(always)]
    fn answer(
        &mut self,
        index: usize,
        value: &Value,
        tier: Tier,
        freshness: Freshness,
        age: Duration,
    ) -> Result<(), CallError> {
        let json = match value {
            Value::Rows(json) if json.len() <= self.policy.max_value_size || tier == Tier::Fallback => {
                Some(json.clone())
            }
            Value::Rows(_) | Value::Oversized => return Err(Error::RowTooLarge.at(index)),
            Value::Absent => (self.policy.result == ResultShape::Many).then(|| Bytes::from_static(b"[]")),
        };
        self.answers[index] = Answer { json, tier, freshness, age };
        Ok(())
    }

    pub fn request(&self, positions: impl Iterator<Item = usize>, inbox: &Arc<Inbox>, missed: Option<Missed>) {
        let wanted = positions.map(|position| {
            let Missing { key, step, .. } = &self.missing[position];
            let goal = match step {
                Step::Fresh => Goal::Fresh(Purpose::Miss),
                Step::Recheck => Goal::Fresh(Purpose::RecheckAtOnce),
                _ => Goal::AnyInL2,
            };
            Wanted { key, goal, position }
        });
        self.namespace.loader().request(wanted, inbox, self.call.require_fresh, missed);
    }

    /// Answers the key from its load's outcome, or moves it on to its next step.
    pub fn take_outcome(&mut self, position: usize, outcome: Outcome, now: Moment) -> Result<(), CallError> {
        let Missing { index, step, .. } = self.missing[position];
        let mut failure = if let Step::StaleAfter(error) = step { Some(error) } else { None };
        match outcome {
            Outcome::Loaded(loaded) => {
                let Loaded { entry, tier, asked_at, trust } = &loaded;
                let action = rules::on_entry(self.policy, entry, *trust, *asked_at, self.call.require_fresh);
                if let Action::Serve(freshness) | Action::ServeAndRefresh(freshness) = action {
                    if matches!(action, Action::ServeAndRefresh(_)) {
                        self.note_refresh(index, &self.missing[position].key.clone(), *trust, now, || loaded.clone());
                    }
                    self.missing[position].step = Step::Answered;
                    return self.answer(index, &entry.value, *tier, freshness, now.since(entry.read_at));
                }
                if *trust != Trust::Void {
                    self.missing[position].at_hand = Some(Box::new(loaded));
                }
            }
            Outcome::Failed(error) => failure = failure.or(Some(error)),
            Outcome::NotInL2 | Outcome::NotKept(_) => {}
        }
        let next_step = self.load_step(self.missing[position].at_hand.as_deref(), now);
        // The entry of a refused recheck may have expired meanwhile, which makes it a miss.
        let Some(error) = failure.filter(|_| step != Step::Recheck || next_step == Step::Recheck) else {
            self.missing[position].step = next_step;
            return Ok(());
        };
        if let (Step::Recheck, Error::OriginBusy, Some(held)) = (step, error, self.missing[position].at_hand.clone()) {
            // In the background it can wait its turn, and share a query with others.
            self.note_refresh(index, &self.missing[position].key.clone(), held.trust, now, || *held);
        }
        let policy = self.policy;
        let l2_may_help = self.namespace.loader().has_l2() && policy.stale_if_error > policy.max_stale;
        let has_stale = matches!(self.degrade(position, error, now), Degraded::Held(_));
        if step == Step::Fresh && l2_may_help && !has_stale && !self.call.require_fresh {
            self.missing[position].step = Step::StaleAfter(error);
            return Ok(());
        }
        self.answer_despite(position, error, now)
    }

    /// Answers a key whose load has failed with an old row or the fallback, if the rules allow one.
    fn answer_despite(&mut self, position: usize, error: Error, now: Moment) -> Result<(), CallError> {
        let degraded = self.degrade(position, error, now);
        let Missing { index, step, at_hand, refresh, .. } = &mut self.missing[position];
        *step = Step::Answered;
        if let Some(refresh) = refresh {
            refresh.back_off();
        }
        let index = *index;
        match (degraded, at_hand.take(), &self.policy.fallback) {
            (Degraded::Held(freshness), Some(held), _) => {
                self.answer(index, &held.entry.value, held.tier, freshness, now.since(held.entry.read_at))
            }
            (Degraded::Fallback(freshness), _, Some(json)) => {
                self.answer(index, &Value::Rows(json.clone()), Tier::Fallback, freshness, Duration::ZERO)
            }
            _ => Err(error.at(index)),
        }
    }

    fn degrade(&self, position: usize, error: Error, now: Moment) -> Degraded {
        let at_hand = self.missing[position].at_hand.as_ref().map(|held| (&held.entry, held.trust));
        rules::on_failure(self.policy, at_hand, error, now, &self.call)
    }

    fn unanswered(&self) -> impl Iterator<Item = usize> {
        (0..self.missing.len()).filter(|position| !self.is_answered(*position))
    }

    /// Whether every unanswered key would have an answer at `moment` without its load.
    pub fn could_answer_late(&self, moment: Moment) -> bool {
        self.unanswered().all(|position| self.degrade(position, Error::DeadlineExceeded, moment) != Degraded::Fail)
    }

    pub fn answer_late(&mut self) -> Result<(), CallError> {
        let (unanswered, now): (Vec<_>, _) = (self.unanswered().collect(), Moment::now());
        for position in unanswered {
            self.answer_despite(position, Error::DeadlineExceeded, now)?;
        }
        Ok(())
    }

    /// Those that the queue has no room for become this call's own loads, except for rechecks, which are dropped.
    pub fn submit_refreshes(&mut self) {
        if self.due.is_empty() {
            return;
        }
        let (keys, refreshes): (Vec<_>, Vec<_>) = self.due.drain(..).unzip();
        let stats = self.namespace.stats();
        match self.namespace.refresher().submit(refreshes, self.call.trace) {
            Ok(()) => stats.count_refreshes(Runner::Pool, keys.len()),
            Err(refreshes) => {
                for (missing, refresh) in keys.into_iter().zip(refreshes).filter(|(_, refresh)| !refresh.is_recheck()) {
                    stats.count_refreshes(Runner::Caller, 1);
                    self.missing.push(Missing { refresh: Some(Box::new(refresh)), ..missing });
                }
            }
        }
    }

    /// Of the rows that the call keeps in memory, even after L1 has let them go.
    pub fn bytes_held(&self) -> usize {
        let old_rows = self.missing.iter().filter_map(|missing| missing.at_hand.as_ref());
        self.bytes_answered() + old_rows.map(|held| held.entry.value.size()).sum::<usize>()
    }

    pub fn bytes_expected(&self) -> usize {
        self.bytes_held() + self.unanswered().count() * self.namespace.store().typical_row().unwrap_or(0)
    }

    pub fn bytes_answered(&self) -> usize {
        self.answers.iter().map(Answer::size).sum()
    }

    /// Lets go of every row, and returns the keys that had no answer yet.
    pub fn start_over(&mut self) -> Vec<Key> {
        self.answers.fill(Answer::default());
        self.due.clear();
        self.missing.drain(..).filter(|missing| missing.step != Step::Answered).map(|missing| missing.key).collect()
    }

    pub fn emit_load_spans(&self, visits: Visits) {
        if let Some(trace) = self.call.trace {
            let is_shown = self.missing.len() == 1 && self.policy.key.visible;
            visits.emit(trace, &self.policy.namespace, is_shown.then(|| self.missing[0].key.as_str()), self.began);
        }
    }

    pub fn emit_l1_span(&self) {
        let Some(trace) = self.call.trace.filter(|_| self.policy.l1_enabled) else { return };
        let saw = if !self.missing.is_empty() || self.answers.iter().any(|answer| answer.tier != Tier::L1) {
            Saw::Miss
        } else if self.answers.iter().all(|answer| answer.freshness == Freshness::Fresh) {
            Saw::Hit
        } else {
            Saw::Stale
        };
        let key =
            if let ([key], true) = (self.keys, self.policy.key.visible) { str::from_utf8(key).ok() } else { None };
        trace.stage(Stage::L1, &self.policy.namespace, saw.name(), key, self.began, Moment::now());
    }
}
