//! Ends each step on a connection in bounded time, and tells the pool what it showed of the origin.

use super::ConnectionPool;
use crate::clock::Moment;
use crate::origin::driver::{Argument, Connection, Description, QueryOutcome, Sink, is_finished};
use crate::origin::failure::{Failure, Fault};
use std::sync::Arc;
use std::time::Duration;

/// How long past its time limit the database gets to say so.
const GRACE: Duration = Duration::from_millis(100);

pub struct TimedConnection<'a> {
    connection: &'a mut Connection,
    watch: QueryWatch<'a>,
}

impl<'a> TimedConnection<'a> {
    /// `clean` is false while replies are unread.
    pub(super) fn new(
        connection: &'a mut Connection,
        pool: &'a ConnectionPool,
        limit: Duration,
        clean: &'a mut bool,
    ) -> Self {
        Self { connection, watch: QueryWatch { pool, limit, clean } }
    }

    pub async fn describe(&mut self, sql: &str) -> Result<Description, Failure> {
        self.watch.over(self.connection.describe(sql), is_answered).await
    }

    pub async fn ask(&mut self, sql: &str) -> Result<Vec<String>, Failure> {
        self.watch.over(self.connection.ask(sql), is_answered).await
    }

    pub async fn run(&mut self, sql: &Arc<str>, arguments: &[Argument<'_>], sink: &mut impl Sink) -> QueryOutcome {
        self.watch.over(self.connection.run(sql, arguments, sink), is_finished).await
    }
}

struct QueryWatch<'a> {
    pool: &'a ConnectionPool,
    limit: Duration,
    clean: &'a mut bool,
}

impl QueryWatch<'_> {
    async fn over<T>(
        &mut self,
        step: impl Future<Output = Result<T, Failure>>,
        finished: fn(&Result<T, Failure>) -> bool,
    ) -> Result<T, Failure> {
        let (began, limit) = (Moment::now(), self.limit);
        *self.clean = false;
        let outcome = tokio::time::timeout(limit.saturating_add(GRACE), step).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Failure::new(Fault::Silent, no_answer(limit))));
        *self.clean = finished(&outcome);
        if *self.clean {
            self.pool.answered();
        }
        match outcome {
            // MySQL may cut a function short at its time limit, and return the row as if nothing had happened.
            Ok(_) if began.elapsed() >= limit => Err(Failure::new(Fault::Slow, no_answer(limit))),
            Err(failure) if matches!(failure.fault, Fault::Lost | Fault::Silent | Fault::Exhausted) => {
                // Whatever ended this connection has most likely ended the idle ones too. And if the server is out
                // of prepared statements, closing them frees theirs.
                self.pool.idle.lock().clear();
                Err(failure)
            }
            outcome => outcome,
        }
    }
}

fn is_answered<T>(outcome: &Result<T, Failure>) -> bool {
    outcome.as_ref().err().is_none_or(|failure| failure.fault == Fault::Rejected)
}

pub(super) fn no_answer(limit: Duration) -> String {
    format!("no answer within {}", humantime::format_duration(limit))
}
