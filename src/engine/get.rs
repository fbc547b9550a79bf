//! One Get or BatchGet: what is at hand answers at once, and the rest waits for its flights.

use super::flight::{Goal, Landing, Seat};
use super::namespace::Namespace;
use super::refresh::{Refresh, Runner};
use super::rules::{self, Action, Degraded};
use crate::answer::{Answer, Freshness, Tier};
use crate::clock::Moment;
use crate::entry::{Entry, Value};
use crate::error::{CallError, Error};
use crate::fence::{Trust, View};
use crate::key::{Key, Parsed};
use crate::l1::Resident;
use crate::policy::{Rebuild, ResultShape};
use crate::telemetry::{Stage, Trace};
use bytes::Bytes;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub require_fresh: bool,
    pub allow_fallback: bool,
    pub timeout: Option<Duration>,
    pub trace: Option<&'a Trace>,
}

/// An entry that the caller gets should the load fail.
#[derive(Clone)]
struct Held {
    entry: Entry,
    trust: Trust,
    tier: Tier,
}

/// A key that needs a load.
struct Wanted {
    index: usize,
    key: Key,
    goal: Goal,
    held: Option<Box<Held>>,
}

struct Lookup<'a> {
    namespace: &'a Arc<Namespace>,
    call: Call<'a>,
    began: Moment,
    answers: &'a mut [Answer],
    wanted: Vec<Wanted>,
    /// Keys that have their answer, and whose refresh this call has to see to.
    due: Vec<(Wanted, Refresh)>,
    /// The refreshes that the pool had no room for.
    running: Vec<(usize, Refresh)>,
}

impl Namespace {
    pub async fn get(
        self: &Arc<Self>,
        keys: &[Bytes],
        call: Call<'_>,
        answers: &mut [Answer],
    ) -> Result<(), CallError> {
        let (view, landings) = (self.view(), self.flights.landings());
        let (wanted, due, running) = Default::default();
        let mut lookup = Lookup { namespace: self, call, began: view.now, answers, wanted, due, running };
        let mut result = lookup.probe_all(&view, keys);
        if result.is_ok() && !(lookup.wanted.is_empty() && lookup.due.is_empty()) {
            // Boxed, to keep the future of a hit small.
            result = Box::pin(lookup.load_all(view, landings)).await;
        }
        self.hot_keys.sample(keys, &self.policy.key);
        self.stats.count_call(result.map(|()| &*lookup.answers), view.now.elapsed());
        result
    }
}

impl<'a> Lookup<'a> {
    fn probe_all(&mut self, view: &View, keys: &[Bytes]) -> Result<(), CallError> {
        let policy = &self.namespace.policy;
        if let [sent] = keys {
            let parsed = policy.key.parse(sent).map_err(|error| error.at(0))?;
            self.probe(view, 0, &parsed, self.namespace.read_l1(view, parsed.key()).as_deref())?;
        } else {
            self.probe_batch(view, keys)?;
        }
        if let Some(trace) = self.call.trace.filter(|_| policy.l1_enabled) {
            let all = |holds: fn(&Answer) -> bool| self.answers.iter().all(holds);
            let outcome = match () {
                () if !all(|answer| answer.tier == Tier::L1) => "miss",
                () if all(|answer| answer.freshness == Freshness::Fresh) => "hit",
                () => "stale",
            };
            let key = if let ([key], true) = (keys, policy.key.visible) { str::from_utf8(key).ok() } else { None };
            trace.stage(Stage::L1, &policy.namespace, outcome, key, self.began, Moment::now());
        }
        Ok(())
    }

    /// A hit is mostly waiting for memory. Taking keys through each step together lets those waits overlap.
    fn probe_batch(&mut self, view: &View, keys: &[Bytes]) -> Result<(), CallError> {
        const TOGETHER: usize = 32;
        let namespace = self.namespace;
        let (mut parsed, mut residents) = (Vec::with_capacity(TOGETHER), Vec::with_capacity(TOGETHER));
        for (first, chunk) in (0..).step_by(TOGETHER).zip(keys.chunks(TOGETHER)) {
            for (index, sent) in (first..).zip(chunk) {
                parsed.push(namespace.policy.key.parse(sent).map_err(|error| error.at(index))?);
            }
            for key in parsed.iter().map(Parsed::key) {
                namespace.tiers.l1.prefetch(namespace.partition, key);
                std::hint::black_box(view.generation(key.fold_hash()));
            }
            residents.extend(parsed.iter().map(|parsed| namespace.read_l1(view, parsed.key())));
            residents.iter().flatten().for_each(|resident| resident.prefetch());
            for (index, (parsed, resident)) in (first..).zip(parsed.iter().zip(&residents)) {
                self.probe(view, index, parsed, resident.as_deref())?;
            }
            parsed.clear();
            residents.clear();
        }
        Ok(())
    }

    #[inline(always)]
    fn probe(
        &mut self,
        view: &View,
        index: usize,
        parsed: &Parsed,
        resident: Option<&Resident>,
    ) -> Result<(), CallError> {
        let Parsed::Admitted(key) = parsed else {
            return self.answer(index, &Value::Absent, Tier::Filter, rules::RULED_OUT, Duration::ZERO);
        };
        let namespace = self.namespace;
        let policy = &namespace.policy;
        let mut held = None;
        if let Some(resident) = resident {
            let trust = view.trust(key.fold_hash(), resident.generation);
            if self.serve(index, key, (&resident.entry, trust, Tier::L1), view.now, view.now)? {
                return Ok(());
            }
            held = Some(Box::new(Held { entry: resident.entry.clone(), trust, tier: Tier::L1 }));
        }
        if let Some(age) = policy.bloom.as_ref().and_then(|_| namespace.bloom.rules_out(view, key))
            && namespace.is_plain(key)
        {
            return self.answer(index, &Value::Absent, Tier::Filter, rules::RULED_OUT, age);
        }
        let takes_stale = policy.rebuild == Rebuild::LogicalExpire && !self.call.require_fresh;
        let goal = if takes_stale && namespace.tiers.l2.is_some() { Goal::Peek } else { Goal::Fresh };
        if self.wanted.is_empty() {
            self.wanted.reserve_exact(self.answers.len() - index);
        }
        self.wanted.push(Wanted { index, key: key.clone(), goal, held });
        Ok(())
    }

    /// Answers from the entry as it stood at `read`, if the rules allow it.
    #[inline(always)]
    fn serve(
        &mut self,
        index: usize,
        key: &Key,
        (entry, trust, tier): (&Entry, Trust, Tier),
        read: Moment,
        now: Moment,
    ) -> Result<bool, CallError> {
        let freshness = match rules::on_entry(&self.namespace.policy, entry, trust, read, self.call.require_fresh) {
            Action::Load => return Ok(false),
            Action::Serve(freshness) => freshness,
            Action::ServeAndRefresh(freshness) => {
                if let Some(refresh) = self.namespace.begin_refresh(key, now) {
                    let held = Some(Box::new(Held { entry: entry.clone(), trust, tier }));
                    self.due.push((Wanted { index, key: key.clone(), goal: Goal::Fresh, held }, refresh));
                }
                freshness
            }
        };
        self.answer(index, &entry.value, tier, freshness, now.since(entry.read_at)).map(|()| true)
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
            Value::Rows(json) => Some(json.clone()),
            Value::Absent if self.namespace.policy.result == ResultShape::Many => Some(Bytes::from_static(b"[]")),
            Value::Absent => None,
            Value::Oversized => return Err(Error::RowTooLarge.at(index)),
        };
        self.answers[index] = Answer { json, tier, freshness, age };
        Ok(())
    }

    async fn load_all(&mut self, mut view: View<'a>, mut landings: u64) -> Result<(), CallError> {
        loop {
            self.dispatch_refreshes();
            if self.wanted.is_empty() {
                return Ok(());
            }
            let seated = self.take_seats(&view, landings)?;
            let mut now = view.now;
            let result = async {
                for (wanted, seat) in &seated {
                    if seat.flight.landing().is_none() {
                        self.wait(wanted, seat).await;
                        now = Moment::now();
                    }
                    self.settle(wanted, seat, now)?;
                }
                Ok::<_, CallError>(())
            };
            let result = result.await;
            self.emit_spans(&seated);
            result?;
            // A flight may land before the next round has its seats, so that round probes L1 again.
            (view, landings) = (self.namespace.view(), u64::MAX);
        }
    }

    fn dispatch_refreshes(&mut self) {
        if self.due.is_empty() {
            return;
        }
        let namespace = self.namespace;
        let due = std::mem::take(&mut self.due);
        if let Some(place) = namespace.tiers.refreshes.reserve() {
            namespace.stats.count_refreshes(Runner::Pool, due.len());
            let trace = self.call.trace.map(|trace| trace.refresh(&namespace.policy.namespace));
            return place.run(namespace.clone(), due.into_iter().map(|(_, refresh)| refresh).collect(), trace);
        }
        namespace.stats.count_refreshes(Runner::Caller, due.len());
        for (wanted, refresh) in due {
            self.running.push((wanted.index, refresh));
            self.wanted.push(wanted);
        }
    }

    fn take_seats(&mut self, view: &View, landings: u64) -> Result<Vec<(Wanted, Seat)>, CallError> {
        let namespace = self.namespace;
        let mut gate = namespace.gate();
        let l1_changed = namespace.flights.landings() != landings;
        let mut seated = Vec::with_capacity(self.wanted.len());
        for wanted in std::mem::take(&mut self.wanted) {
            if l1_changed
                && let Some((resident, trust)) = namespace.read_settled_l1(view, &wanted.key, self.call.require_fresh)
            {
                self.serve(wanted.index, &wanted.key, (&resident.entry, trust, Tier::L1), view.now, view.now)?;
            } else {
                let seat = gate.seat(view, &wanted.key, wanted.goal);
                seated.push((wanted, seat));
            }
        }
        Ok(seated)
    }

    /// Gives up a little before the deadline where there is a stale entry to answer with.
    async fn wait(&self, wanted: &Wanted, seat: &Seat) {
        let Some(timeout) = self.call.timeout else {
            seat.flight.landed().await;
            return;
        };
        let mut deadline = self.began + timeout;
        if self.degrade(wanted.held.as_deref(), Error::DeadlineExceeded, deadline) != Degraded::Fail {
            deadline = deadline - (timeout / 4).min(Duration::from_millis(100));
        }
        let _ = tokio::time::timeout_at(deadline.into(), seat.flight.landed()).await;
    }

    fn settle(&mut self, wanted: &Wanted, seat: &Seat, now: Moment) -> Result<(), CallError> {
        let late = Landing { error: Some(Error::DeadlineExceeded), ..Landing::default() };
        let landing = seat.flight.landing().unwrap_or(&late);
        let found = landing.found.as_ref().map(|found| (found, seat.trust(found, self.began)));
        if let (None, Some((found, trust))) = (landing.error, found)
            && self.serve(wanted.index, &wanted.key, (&found.entry, trust, found.tier), found.asked_at, now)?
        {
            return Ok(());
        }
        let loaded = found.map(|(found, trust)| Held { entry: found.entry.clone(), trust, tier: found.tier });
        let held = loaded.as_ref().filter(|held| held.trust != Trust::Void).or(wanted.held.as_deref());
        let Some(error) = landing.error else {
            let held = held.cloned().map(Box::new);
            self.wanted.push(Wanted { index: wanted.index, key: wanted.key.clone(), goal: Goal::Fresh, held });
            return Ok(());
        };
        if let Some((_, refresh)) = self.running.iter_mut().find(|(index, _)| *index == wanted.index) {
            refresh.back_off();
        }
        match (self.degrade(held, error, now), held, &self.namespace.policy.fallback) {
            (Degraded::Held(freshness), Some(Held { entry, tier, .. }), _) => {
                self.answer(wanted.index, &entry.value, *tier, freshness, now.since(entry.read_at))
            }
            (Degraded::Fallback(freshness), _, Some(json)) => {
                self.answer(wanted.index, &Value::Rows(json.clone()), Tier::Fallback, freshness, Duration::ZERO)
            }
            _ => Err(error.at(wanted.index)),
        }
    }

    fn degrade(&self, held: Option<&Held>, error: Error, now: Moment) -> Degraded {
        rules::on_failure(&self.namespace.policy, held.map(|held| (&held.entry, held.trust)), error, now, &self.call)
    }

    fn emit_spans(&self, seated: &[(Wanted, Seat)]) {
        if let Some(trace) = self.call.trace {
            self.namespace.emit_spans(trace, self.began, seated.iter().map(|(_, seat)| seat));
        }
    }
}
