//! Sends a batch's query, answers the keys that it settles, and says how to ask again for the rest.

use super::answers::{Answers, KeyRows};
use super::batch::Batch;
use super::cell::Cell;
use super::driver::{QueryOutcome, Sink};
use super::failure::{Failure, Fault};
use super::plan::Plan;
use super::policy_query::PolicyQuery;
use super::pool::Slot;
use super::rate::RatePermit;
use super::room::Reservation;
use crate::clock::Moment;
use crate::entry::Value;
use crate::key::{KeyValue, KeyValues};
use crate::sql::Label;
use std::sync::Arc;

pub struct Attempt<'a> {
    query: &'a PolicyQuery,
    /// The keys that are neither answered nor among the retries.
    batch: Batch,
    slot: Slot,
    /// For the first query.
    rate: Option<RatePermit>,
    began: Moment,
    retries: Vec<Batch>,
}

impl<'a> Attempt<'a> {
    pub fn new(query: &'a PolicyQuery, batch: Batch, slot: Slot, rate: RatePermit) -> Self {
        Self { query, batch, slot, rate: Some(rate), began: Moment::now(), retries: Vec::new() }
    }

    /// Returns the keys that need another query, in batches that must not be joined.
    pub async fn run(mut self, mut reservation: Reservation) -> Vec<Batch> {
        let mut outcome = self.ask(&mut reservation).await;
        if outcome.as_ref().is_err_and(|failure| failure.fault == Fault::Lost) && self.slot.is_reused() {
            outcome = self.ask(&mut reservation).await;
        }
        let handed_on = match outcome {
            Ok(answers) => self.hand_on(answers, reservation).await,
            Err(failure) => Err(failure),
        };
        if let Err(failure) = handed_on {
            let error = self.query.report(&failure, &self.batch.keys());
            self.batch.answer_all(Err(error), self.began);
        }
        self.retries
    }

    /// Returns an answer for each key that is still in the batch.
    async fn ask(&mut self, reservation: &mut Reservation) -> Result<Vec<KeyRows>, Failure> {
        let rate = self.rate_permit().await?;
        let plan = match self.batch.new_plan().or_else(|| self.query.unexpired_plan()) {
            Some(plan) => plan,
            None => self.replan().await?,
        };
        self.began = Moment::now();
        self.batch.take_if(|key| !plan.fits(key)).answer_all(Ok(Value::Absent), self.began);
        let excess = self.batch.take(self.batch.len().saturating_sub(plan.most_keys()));
        self.retry(excess, plan.most_keys());
        if self.batch.is_empty() {
            return Ok(Vec::new());
        }
        let outcome = self.send(&plan, reservation).await;
        drop(rate);
        let Err(failure) = outcome else { return outcome };
        // What follows reads no rows, and may wait.
        reservation.shrink_to(0);
        match failure.fault {
            Fault::Rejected => self.find_rejected(&plan, failure).await?,
            Fault::BadValue => self.find_bad_value(&plan, failure).await?,
            Fault::Slow | Fault::Silent => self.find_slow(failure)?,
            _ => return Err(failure),
        }
        Ok(Vec::new())
    }

    async fn send(&mut self, plan: &Plan, reservation: &mut Reservation) -> Result<Vec<KeyRows>, Failure> {
        let (query, keys) = (self.query, self.batch.keys());
        let (statement, label) = plan.statement(keys.len());
        let mut answers = Answers::new(query.policy(), label, &keys, reservation);
        let mut connection = self.slot.connection().await?;
        query.counters().count_sent();
        self.began = Moment::now();
        let outcome = connection.run(&statement.text, &plan.arguments(statement, &keys), &mut answers).await;
        let (took, sizes) = (self.began.elapsed(), answers.sizes());
        query.report_if_slow(&keys, took);
        self.slot.limit_buffer(sizes.largest_row).await;
        let is_complete = outcome?.is_continue();
        query.sizing().note_sizes(sizes);
        if is_complete {
            query.sizing().note_answer(keys.len(), took);
        }

        // A row goes to the first key that equals it, so a string that got none may be another spelling of that key.
        let may_be_shadowed =
            label == Some(Label::Position) && keys.iter().copied().any(has_text) && answers.found() > 0;
        let is_sure = |answer: &KeyRows| match answer {
            KeyRows::NoRow => is_complete && !may_be_shadowed,
            _ => is_complete || answer.is_final(),
        };
        let mut answers = answers.into_answers();
        let mut in_order = answers.iter();
        let unsure = self.batch.take_if(|_| !in_order.next().is_some_and(is_sure));
        answers.retain(is_sure);
        // Halved if nothing was settled, so that the retries come to an end.
        let at_a_time = if answers.is_empty() { unsure.len().div_ceil(2) } else { unsure.len() };
        self.retry(unsure, at_a_time);
        Ok(answers)
    }

    /// Keeps the connection while it waits for room, so that the namespace reads no further meanwhile.
    async fn hand_on(&mut self, answers: Vec<KeyRows>, reservation: Reservation) -> Result<(), Failure> {
        let room = reservation.into_room(answers.iter().map(KeyRows::bytes).sum(), self.query.budget());
        let room = tokio::time::timeout(self.query.pool().config().timeout, room).await;
        let room = room.map_err(|_| Failure::new(Fault::Busy, "no memory came free for the rows"))?;
        let results = answers.into_iter().map(|answer| answer.into_result(self.query.policy().result));
        self.take_all().answer(results, self.began, &room);
        Ok(())
    }

    /// Finds out whether an altered table, the query or one key's rows caused a rejection.
    async fn find_rejected(&mut self, used: &Plan, failure: Failure) -> Result<(), Failure> {
        let plan = match self.batch.new_plan() {
            Some(plan) => plan,
            None => {
                let _rate = self.rate_permit().await?;
                self.replan().await?
            }
        };
        if plan.single.text != used.single.text {
            self.retry_all(self.batch.len());
        } else if self.batch.len() > 1 {
            self.query.counters().count_failed();
            self.retry_all(self.batch.len().div_ceil(2));
        } else {
            return Err(failure);
        }
        Ok(())
    }

    /// Finds the key at fault. It is absent if its columns cannot hold it, and fails if one of its rows was the cause.
    async fn find_bad_value(&mut self, plan: &Plan, failure: Failure) -> Result<(), Failure> {
        if self.batch.len() > 1 {
            self.retry_all(self.batch.len().div_ceil(2));
            return Ok(());
        }
        if !has_text(self.batch.keys()[0]) {
            return Err(failure);
        }
        let _rate = self.rate_permit().await?;
        let arguments = plan.arguments(&plan.key_test, &self.batch.keys());
        let mut connection = self.slot.connection().await?;
        self.query.counters().count_sent();
        match connection.run(&plan.key_test.text, &arguments, &mut Ignored).await {
            Err(tested) if tested.fault == Fault::BadValue => self.take_all().answer_all(Ok(Value::Absent), self.began),
            Err(tested) if tested.fault != Fault::Rejected => return Err(tested),
            _ => return Err(failure),
        }
        Ok(())
    }

    /// One key may hang, or all together may take too long. Only a key that times out alone fails.
    fn find_slow(&mut self, failure: Failure) -> Result<(), Failure> {
        let at_a_time = self.query.sizing().note_timeout(self.batch.len());
        if self.batch.len() == 1 {
            return Err(failure);
        }
        self.query.report(&failure, &self.batch.keys());
        self.batch.note_timeout();
        self.retry_all(at_a_time);
        Ok(())
    }

    async fn rate_permit(&mut self) -> Result<RatePermit, Failure> {
        if let Some(permit) = self.rate.take() {
            return Ok(permit);
        }
        let pool = self.query.pool();
        let wait = self.batch.deadline().since(Moment::now()).min(pool.config().timeout);
        let permit = if wait.is_zero() { None } else { tokio::time::timeout(wait, pool.rate_permit()).await.ok() };
        permit.ok_or_else(|| Failure::new(Fault::Busy, "no time is left for another query"))
    }

    async fn replan(&mut self) -> Result<Arc<Plan>, Failure> {
        let plan = self.query.replan(&mut self.slot).await?;
        self.batch.note_new_plan(plan.clone());
        Ok(plan)
    }

    fn take_all(&mut self) -> Batch {
        self.batch.take(self.batch.len())
    }

    fn retry_all(&mut self, at_a_time: usize) {
        let all = self.take_all();
        self.retry(all, at_a_time);
    }

    fn retry(&mut self, mut batch: Batch, at_a_time: usize) {
        while !batch.is_empty() {
            self.retries.push(batch.take(at_a_time));
        }
    }
}

fn has_text(key: &KeyValues) -> bool {
    key.iter().any(|part| matches!(part, KeyValue::Text(_)))
}

struct Ignored;

impl Sink for Ignored {
    fn row(&mut self, _: &[Cell]) -> QueryOutcome {
        Ok(std::ops::ControlFlow::Continue(()))
    }
}
