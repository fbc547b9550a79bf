//! Settles a batch of keys on one connection, with as many queries as that takes.

use super::answers::{Answer, Answers, MOST_BATCH_BYTES};
use super::cell::Cell;
use super::driver::{Outcome, Sink};
use super::failure::{Failure, Fault};
use super::plan::Plan;
use super::pool::Slot;
use super::queue::Call;
use super::rate::Token;
use super::source::{Fetched, Shared};
use crate::clock::Moment;
use crate::entry::Value;
use crate::error::Error;
use crate::key::{KeyValue, KeyValues};
use crate::sql::Label;
use foldhash::HashMap;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::mpsc::UnboundedSender;

/// A connection keeps a buffer as large as the largest row that it has read.
const MOST_BUFFER_KEPT: usize = 2 << 20;

struct Wanted {
    key: KeyValues,
    /// Which call, and which of its keys.
    askers: SmallVec<[(usize, usize); 1]>,
}

struct Caller {
    reply: UnboundedSender<Fetched>,
    unsent: Vec<(usize, Result<Value, Error>)>,
}

pub struct Load<'a> {
    source: &'a Shared,
    slot: Slot,
    /// For the first query.
    token: Option<Token>,
    deadline: Moment,
    began: Moment,
    callers: Vec<Caller>,
    /// Each is asked for on its own.
    groups: Vec<Vec<Wanted>>,
    /// A plan that was made during this load, and so cannot be blamed for a failure.
    new_plan: Option<Arc<Plan>>,
}

impl<'a> Load<'a> {
    pub fn new(source: &'a Shared, calls: Vec<Call>, slot: Slot, token: Token) -> Self {
        let began = Moment::now();
        let deadline = calls.iter().map(|call| call.deadline).max().unwrap_or(began);
        let (mut callers, mut group, mut positions) = (Vec::new(), Vec::new(), HashMap::default());
        for Call { reply, keys, .. } in calls {
            let unsent = Vec::with_capacity(keys.len());
            for (index, key) in keys {
                let position = *positions.entry(key).or_insert_with_key(|key| {
                    group.push(Wanted { key: source.policy.key.values(key), askers: SmallVec::new() });
                    group.len() - 1
                });
                group[position].askers.push((callers.len(), index));
            }
            callers.push(Caller { reply, unsent });
        }
        Self { source, slot, token: Some(token), deadline, began, callers, groups: vec![group], new_plan: None }
    }

    pub async fn run(mut self) {
        while let Some(mut group) = self.groups.pop() {
            if group.is_empty() {
                continue;
            }
            match self.attempt(&mut group).await {
                Ok(()) => {}
                Err(failure) if failure.fault == Fault::Lost && self.slot.is_reused() => self.groups.push(group),
                Err(failure) => {
                    // The other groups would only wait to fail in the same way.
                    group.extend(self.groups.drain(..).flatten());
                    self.fail(group, &failure);
                }
            }
            for Caller { reply, unsent } in self.callers.iter_mut().filter(|caller| !caller.unsent.is_empty()) {
                let _ = reply.send(Fetched { began: self.began, results: std::mem::take(unsent) });
            }
        }
    }

    /// Sends the query at most once. On success each key is settled or in a new group; on failure it is left in `group`.
    async fn attempt(&mut self, group: &mut Vec<Wanted>) -> Result<(), Failure> {
        let token = self.token().await?;
        let plan = self.plan().await?;
        self.began = Moment::now();
        for wanted in group.extract_if(.., |wanted| !plan.fits(&wanted.key)) {
            self.settle(wanted, Ok(Value::Absent));
        }
        let room = self.source.batch_size.load(Relaxed).min(plan.most_keys());
        if group.len() > room {
            self.groups.push(group.split_off(room));
        }
        if group.is_empty() {
            return Ok(());
        }
        let outcome = self.query(&plan, group).await;
        drop(token);
        match outcome {
            Err(failure) if failure.fault == Fault::Rejected => self.recover(&plan, group, failure).await,
            Err(failure) if failure.fault == Fault::BadValue => self.find_bad_value(&plan, group, failure).await,
            outcome => outcome,
        }
    }

    async fn token(&mut self) -> Result<Token, Failure> {
        if let Some(token) = self.token.take() {
            return Ok(token);
        }
        let pool = &self.source.pool;
        let wait = self.deadline.since(Moment::now()).min(pool.config.timeout);
        let token = if wait.is_zero() { None } else { tokio::time::timeout(wait, pool.rate.token()).await.ok() };
        token.ok_or_else(|| Failure::new(Fault::Busy, "no time is left for another query"))
    }

    async fn plan(&mut self) -> Result<Arc<Plan>, Failure> {
        let known = || self.source.plan.load_full().filter(|plan| Moment::now() < plan.expires_at);
        match self.new_plan.clone().or_else(known) {
            Some(plan) => Ok(plan),
            None => Ok(self.new_plan.insert(self.source.replan(&mut self.slot).await?).clone()),
        }
    }

    /// Finds out whether an altered table, the query or one key's rows caused a rejection.
    async fn recover(&mut self, used: &Plan, group: &mut Vec<Wanted>, failure: Failure) -> Result<(), Failure> {
        let plan = match &self.new_plan {
            Some(plan) => plan.clone(),
            None => {
                let _token = self.token().await?;
                self.new_plan.insert(self.source.replan(&mut self.slot).await?).clone()
            }
        };
        let mut group = std::mem::take(group);
        if plan.single.text != used.single.text {
            self.groups.push(group);
        } else if group.len() > 1 {
            self.source.counters.failed.fetch_add(1, Relaxed);
            self.groups.extend([group.split_off(group.len() / 2), group]);
        } else {
            self.fail(group, &failure);
        }
        Ok(())
    }

    /// Finds the key at fault. It is absent if its columns cannot hold it, and fails if one of its rows was the cause.
    async fn find_bad_value(&mut self, plan: &Plan, group: &mut Vec<Wanted>, failure: Failure) -> Result<(), Failure> {
        if group.len() > 1 {
            self.groups.extend([group.split_off(group.len() / 2), std::mem::take(group)]);
            return Ok(());
        }
        if !group[0].key.iter().any(|part| matches!(part, KeyValue::Text(_))) {
            self.fail(std::mem::take(group), &failure);
            return Ok(());
        }
        let _token = self.token().await?;
        let arguments = plan.arguments(&plan.key_test, &[&group[0].key]);
        let mut session = self.slot.connection().await?;
        self.source.counters.sent.fetch_add(1, Relaxed);
        match session.run(&plan.key_test.text, &arguments, &mut Ignored).await {
            Err(tested) if tested.fault == Fault::BadValue => self.settle(group.remove(0), Ok(Value::Absent)),
            Err(tested) if tested.fault != Fault::Rejected => return Err(tested),
            _ => self.fail(std::mem::take(group), &failure),
        }
        Ok(())
    }

    async fn query(&mut self, plan: &Plan, group: &mut Vec<Wanted>) -> Result<(), Failure> {
        let source = self.source;
        let keys: Vec<_> = group.iter().map(|wanted| &wanted.key).collect();
        let (statement, label) = plan.statement(keys.len());
        let mut answers = Answers::new(&source.policy, label, &keys);
        let mut session = self.slot.connection().await?;
        source.counters.sent.fetch_add(1, Relaxed);
        self.began = Moment::now();
        let outcome = session.run(&statement.text, &plan.arguments(statement, &keys), &mut answers).await;
        self.note_if_slow(keys.len());
        let complete = outcome?.is_continue();
        if complete && answers.largest_row > MOST_BUFFER_KEPT {
            self.slot.retire().await;
        }

        let found = answers.answers.iter().filter(|answer| !matches!(answer, Answer::NoRow)).count();
        if let Some(typical_size) = answers.bytes.checked_div(found) {
            source.batch_size.store((MOST_BATCH_BYTES / 4 / typical_size.max(1)).clamp(1, plan.most_keys()), Relaxed);
        }
        // A row goes to the first key that equals it, so a string that got none may be another spelling of that key.
        let strings = keys[0].iter().any(|part| matches!(part, KeyValue::Text(_)));
        let shadowed = label == Some(Label::Position) && strings && found > 0;
        let (asked, mut again) = (group.len(), Vec::new());
        for (wanted, answer) in group.drain(..).zip(answers.answers) {
            let unsure = if complete { shadowed && matches!(answer, Answer::NoRow) } else { !answer.is_final() };
            if unsure { again.push(wanted) } else { self.settle(wanted, answer.into_result(source.policy.result)) }
        }
        if again.len() == asked {
            self.groups.push(again.split_off(asked / 2));
        }
        self.groups.push(again);
        Ok(())
    }

    fn note_if_slow(&self, keys: usize) {
        let (source, took) = (self.source, self.began.elapsed());
        if took >= source.pool.config.slow_query {
            source.counters.slow.fetch_add(1, Relaxed);
            if let Some(suppressed) = source.slow_log.admit() {
                tracing::warn!(namespace = source.policy.namespace, ?took, keys, suppressed, "a query was slow");
            }
        }
    }

    fn settle(&mut self, wanted: Wanted, result: Result<Value, Error>) {
        for (caller, index) in wanted.askers {
            self.callers[caller].unsent.push((index, result.clone()));
        }
    }

    fn fail(&mut self, group: Vec<Wanted>, failure: &Failure) {
        let error = self.source.report(failure, group.len());
        group.into_iter().for_each(|wanted| self.settle(wanted, Err(error)));
    }
}

struct Ignored;

impl Sink for Ignored {
    fn row(&mut self, _: &[Cell]) -> Outcome {
        Ok(std::ops::ControlFlow::Continue(()))
    }
}
