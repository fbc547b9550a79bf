//! One call's keys, and the answer that each gets from what is at hand or from its load's outcome.

use super::call::{Accepts, Get, OnFailure};
use super::inbox::{Inbox, Loaded, Outcome};
use super::missing::{Missing, MissingKeys, Step};
use super::named::{Named, NamedOne};
use super::namespace::Namespace;
use super::refresh::Refresh;
use super::rules::{self, Action, Degraded};
use super::stats::Runner;
use crate::answer::{Answer, Freshness, KeyResult, Tier, size_of_all};
use crate::clock::Moment;
use crate::entry::{Entry, Value};
use crate::error::{CallError, Error};
use crate::fence::Trust;
use crate::key::{Key, Parsed};
use crate::l1::{PrefetchStep, Resident};
use crate::policy::{Policy, Rebuild, ResultShape};
use crate::telemetry::Trace;
use bytes::Bytes;
use std::sync::Arc;
use std::time::Duration;

pub struct Lookup<'a> {
    gets: &'a [Get<'a>],
    named: Named<'a>,
    on_failure: OnFailure,
    results: &'a mut [KeyResult],
    missing: MissingKeys,
    /// Keys that have their answer, and whose refresh this call has to see to.
    due: Vec<(Missing, Refresh)>,
}

impl<'a> Lookup<'a> {
    pub fn new(gets: &'a [Get<'a>], named: Named<'a>, on_failure: OnFailure, results: &'a mut [KeyResult]) -> Self {
        Self { gets, named, on_failure, results, missing: MissingKeys::default(), due: Vec::new() }
    }

    /// Whether no key needs a load, and no refresh is left to see to.
    pub fn is_done(&self) -> bool {
        self.missing.is_empty() && self.due.is_empty()
    }

    pub fn named(&self) -> &Named<'a> {
        &self.named
    }

    pub fn results(&self) -> &[KeyResult] {
        self.results
    }

    pub fn missing(&self) -> &MissingKeys {
        &self.missing
    }

    pub fn look_at_hand(&mut self) -> Result<(), CallError> {
        /// Keys go through each step together, so that their waits for memory overlap.
        const TOGETHER: usize = 32;
        let in_l1 = |named: &NamedOne, parsed: &Parsed| {
            named.namespace.store().get(named.namespace.policy(), parsed.key(), named.view.now)
        };
        if self.gets.len() == 1 {
            let Some((place, parsed)) = self.parse(0)? else { return Ok(()) };
            let resident = in_l1(&self.named.all()[place], &parsed).inspect(|resident| resident.prefetch());
            return self.look_at(0, place, &parsed, resident.as_deref());
        }
        let (mut keys, mut residents) = (Vec::with_capacity(TOGETHER), Vec::with_capacity(TOGETHER));
        for first in (0..self.gets.len()).step_by(TOGETHER) {
            for index in first..self.gets.len().min(first + TOGETHER) {
                if let Some((place, parsed)) = self.parse(index)? {
                    keys.push((index, place, parsed));
                }
            }
            let named = self.named.all();
            for step in [PrefetchStep::Bucket, PrefetchStep::Entry] {
                for (_, place, parsed) in &keys {
                    let namespace = named[*place].namespace;
                    namespace.store().prefetch(namespace.policy(), parsed.key(), step);
                }
            }
            residents.extend(keys.iter().map(|(_, place, parsed)| in_l1(&named[*place], parsed)));
            residents.iter().flatten().for_each(|resident| resident.prefetch());
            for ((index, place, parsed), resident) in keys.iter().zip(&residents) {
                self.look_at(*index, *place, parsed, resident.as_deref())?;
            }
            keys.clear();
            residents.clear();
        }
        Ok(())
    }

    /// With the place of the key's namespace. `None` for a key that has failed by itself.
    #[inline(always)]
    fn parse(&mut self, index: usize) -> Result<Option<(usize, Parsed)>, CallError> {
        let Some(place) = self.named.place_of(index) else { return Ok(None) };
        match self.namespace(place).policy().key.parse(self.gets[index].key) {
            Ok(parsed) => Ok(Some((place, parsed))),
            Err(error) => self.settle(index, Err(error)).map(|()| None),
        }
    }

    /// Answers from the key's rules, L1 or the Bloom filter, or else notes the key as missing.
    #[inline(always)]
    fn look_at(
        &mut self,
        index: usize,
        place: usize,
        parsed: &Parsed,
        in_l1: Option<&Resident>,
    ) -> Result<(), CallError> {
        let NamedOne { namespace, ref view, .. } = self.named.all()[place];
        let (policy, accepts, now) = (namespace.policy(), self.gets[index].accepts, view.now);
        let Parsed::Admitted(key) = parsed else { return self.settle(index, Ok(ruled_out(policy, Duration::ZERO))) };
        let missing = |step, at_hand| Missing { index, place, key: key.clone(), accepts, step, at_hand, refresh: None };
        let mut at_hand = None;
        if let Some(Resident { entry, generation, .. }) = in_l1 {
            let trust = view.trust(generation);
            let loaded = || Box::new(Loaded { entry: entry.clone(), tier: Tier::L1, asked_at: now, trust });
            let action = rules::on_entry(policy, entry, trust, now, accepts);
            if let Action::Serve(freshness) | Action::ServeAndRefresh(freshness) = action {
                if action == Action::ServeAndRefresh(freshness)
                    && let Some(refresh) = namespace.refresher().begin(key, freshness, now)
                {
                    self.due.push((missing(Step::Fresh, Some(loaded())), refresh));
                }
                return self.settle(index, served(policy, entry, Tier::L1, freshness, now));
            }
            at_hand = (trust != Trust::Void).then(loaded);
        }
        if let Some(age) = namespace.ruled_out_by_filter(view, key) {
            return self.settle(index, Ok(ruled_out(policy, age)));
        }
        let step = if policy.rebuild == Rebuild::LogicalExpire && accepts.stale && namespace.loader().has_l2() {
            Step::StaleFromL2
        } else {
            load_step(policy, at_hand.as_deref(), accepts, now)
        };
        self.missing.push(missing(step, at_hand), self.gets.len() - index - 1);
        Ok(())
    }

    #[inline(always)]
    fn settle(&mut self, index: usize, result: KeyResult) -> Result<(), CallError> {
        if let (Err(error), OnFailure::FailCall) = (&result, self.on_failure) {
            return Err(error.at(index));
        }
        self.results[index] = result;
        Ok(())
    }

    fn namespace(&self, place: usize) -> &'a Namespace {
        self.named.all()[place].namespace
    }

    /// As `MissingKeys::request`.
    pub fn request(&mut self, inbox: &Arc<Inbox>, all: bool) {
        self.missing.request(&self.named, inbox, all);
    }

    /// Answers the key from its load's outcome, or moves it on to its next step.
    pub fn take_outcome(&mut self, position: usize, outcome: Outcome, now: Moment) -> Result<(), CallError> {
        let Missing { index, place, step, accepts, .. } = self.missing[position];
        let (policy, has_l2) = (self.namespace(place).policy(), self.namespace(place).loader().has_l2());
        let mut failure = if let Step::StaleAfter(error) = step { Some(error) } else { None };
        match outcome {
            Outcome::Loaded(loaded) => {
                let action = rules::on_entry(policy, &loaded.entry, loaded.trust, loaded.asked_at, accepts);
                if let Action::Serve(freshness) | Action::ServeAndRefresh(freshness) = action {
                    if action == Action::ServeAndRefresh(freshness) {
                        self.note_refresh(position, &loaded, freshness, now);
                    }
                    self.missing.move_on(position, Step::Answered);
                    return self.settle(index, served(policy, &loaded.entry, loaded.tier, freshness, now));
                }
                if loaded.trust != Trust::Void {
                    self.missing[position].at_hand = Some(Box::new(loaded));
                }
            }
            Outcome::Failed(error) => failure = failure.or(Some(error)),
            Outcome::NotInL2 | Outcome::NotKept(_) => {}
        }
        let next_step = load_step(policy, self.missing[position].at_hand.as_deref(), accepts, now);
        // The entry of a refused recheck may have expired meanwhile, which makes it a miss.
        let Some(error) = failure.filter(|_| step != Step::Recheck || next_step == Step::Recheck) else {
            self.missing.move_on(position, next_step);
            return Ok(());
        };
        if let (Step::Recheck, Error::OriginBusy, Some(held)) = (step, error, self.missing[position].at_hand.clone()) {
            // In the background it can wait its turn, and share a query with others.
            self.note_refresh(position, &held, Freshness::Unverified, now);
        }
        let l2_may_help = has_l2 && accepts.stale && policy.stale_if_error > policy.max_stale;
        let has_stale = matches!(self.degrade(position, error, now), Degraded::Held(_));
        if step == Step::Fresh && l2_may_help && !has_stale {
            self.missing.move_on(position, Step::StaleAfter(error));
            return Ok(());
        }
        self.answer_despite(position, error, now)
    }

    fn note_refresh(&mut self, position: usize, served: &Loaded, freshness: Freshness, now: Moment) {
        let Missing { index, place, ref key, accepts, .. } = self.missing[position];
        if let Some(refresh) = self.namespace(place).refresher().begin(key, freshness, now) {
            let (key, at_hand) = (key.clone(), Some(Box::new(served.clone())));
            self.due.push((Missing { index, place, key, accepts, step: Step::Fresh, at_hand, refresh: None }, refresh));
        }
    }

    /// Answers a key whose load has failed with an old row or the fallback, if the rules allow one.
    fn answer_despite(&mut self, position: usize, error: Error, now: Moment) -> Result<(), CallError> {
        let degraded = self.degrade(position, error, now);
        self.missing.move_on(position, Step::Answered);
        let policy = self.namespace(self.missing[position].place).policy();
        let Missing { index, at_hand, refresh, .. } = &mut self.missing[position];
        if let Some(refresh) = refresh {
            refresh.back_off();
        }
        let result = match (degraded, at_hand.take()) {
            (Degraded::Held(freshness), Some(held)) => served(policy, &held.entry, held.tier, freshness, now),
            (Degraded::Fallback(freshness), _) => {
                Ok(Answer { json: policy.fallback.clone(), tier: Tier::Fallback, freshness, ..Answer::default() })
            }
            _ => Err(error),
        };
        let index = *index;
        self.settle(index, result)
    }

    fn degrade(&self, position: usize, error: Error, now: Moment) -> Degraded {
        let Missing { place, accepts, ref at_hand, .. } = self.missing[position];
        let at_hand = at_hand.as_ref().map(|held| (&held.entry, held.trust));
        rules::on_failure(self.namespace(place).policy(), at_hand, error, now, accepts)
    }

    /// Whether the caller would get any answer at `moment`, were the loads still running.
    pub fn could_answer_late(&self, moment: Moment) -> bool {
        let has_answer = |position| self.degrade(position, Error::DeadlineExceeded, moment) != Degraded::Fail;
        self.on_failure == OnFailure::FailKey || self.missing.unanswered().all(has_answer)
    }

    pub fn answer_late(&mut self) -> Result<(), CallError> {
        let (unanswered, now): (Vec<_>, _) = (self.missing.unanswered().collect(), Moment::now());
        unanswered.into_iter().try_for_each(|position| self.answer_despite(position, Error::DeadlineExceeded, now))
    }

    /// Those that the queue has no room for become this call's own loads, or are dropped if they can wait.
    pub fn submit_refreshes(&mut self, trace: Option<&Trace>) {
        while let Some(place) = self.due.first().map(|(missing, _)| missing.place) {
            let due = self.due.extract_if(.., |(missing, _)| missing.place == place);
            let (keys, refreshes): (Vec<_>, Vec<_>) = due.unzip();
            let namespace = self.namespace(place);
            let Err(refreshes) = namespace.refresher().submit(refreshes, trace) else {
                namespace.stats().count_refreshes(Runner::Pool, keys.len());
                continue;
            };
            for (missing, refresh) in keys.into_iter().zip(refreshes).filter(|(_, refresh)| refresh.is_of_stale_row()) {
                namespace.stats().count_refreshes(Runner::Caller, 1);
                self.missing.push(Missing { refresh: Some(Box::new(refresh)), ..missing }, 0);
            }
        }
    }

    /// Of the rows that the call keeps in memory, even after L1 has let them go.
    pub fn bytes_held(&self) -> usize {
        let old_rows = self.missing.all().iter().filter_map(|missing| missing.at_hand.as_ref());
        size_of_all(self.results) + old_rows.map(|held| held.entry.value.size()).sum::<usize>()
    }

    /// Lets go of every row, and returns the keys that had no answer yet, by their namespace's place.
    pub fn let_go(&mut self) -> Vec<Vec<Key>> {
        for index in (0..self.gets.len()).filter(|index| self.named.place_of(*index).is_some()) {
            self.results[index] = Ok(Answer::default());
        }
        self.due.clear();
        std::mem::take(&mut self.missing).into_unanswered(self.named.all().len())
    }

    /// After `let_go`.
    pub fn start_over(&mut self) -> Result<(), CallError> {
        self.named.renew_views();
        self.look_at_hand()
    }
}

fn load_step(policy: &Policy, at_hand: Option<&Loaded>, accepts: Accepts, now: Moment) -> Step {
    match at_hand {
        Some(held) if rules::spares_the_queue(policy, &held.entry, held.trust, now, accepts) => Step::Recheck,
        _ => Step::Fresh,
    }
}

#[inline(always)]
fn served(policy: &Policy, entry: &Entry, tier: Tier, freshness: Freshness, now: Moment) -> KeyResult {
    let json = match &entry.value {
        Value::Rows(json) if json.len() <= policy.max_value_size => Some(json.clone()),
        Value::Rows(_) | Value::Oversized => return Err(Error::RowTooLarge),
        Value::Absent => no_rows(policy),
    };
    Ok(Answer { json, tier, freshness, age: now.since(entry.read_at), expires_at: entry.expires_at(policy) })
}

fn ruled_out(policy: &Policy, age: Duration) -> Answer {
    Answer { json: no_rows(policy), tier: Tier::Filter, freshness: rules::RULED_OUT, age, ..Answer::default() }
}

fn no_rows(policy: &Policy) -> Option<Bytes> {
    (policy.result == ResultShape::Many).then(|| Bytes::from_static(b"[]"))
}
