//! What went wrong at an origin, in enough detail to choose the next step.

use crate::error::Error;
use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgDatabaseError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No connection could be made.
    Unreachable,
    /// The connection broke, or the server gave up for a reason of its own. A new connection may do better.
    Lost,
    /// The server said nothing in time.
    Silent,
    /// The server ended the query at its time limit.
    Slow,
    /// The query, or one key's rows, are at fault.
    Rejected,
    /// A key, or a value in its rows, does not fit its type.
    BadValue,
    /// The server has no room for another connection or statement.
    Exhausted,
    BreakerOpen,
    Busy,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub fault: Fault,
    /// For a person. It holds no password, and no key or value.
    pub cause: String,
    /// The server's words about a query that ran, which may quote a key or a value.
    pub private: Option<String>,
}

impl Failure {
    pub fn new(fault: Fault, cause: impl Into<String>) -> Self {
        Self { fault, cause: cause.into(), private: None }
    }

    pub fn rejected(cause: impl Into<String>) -> Self {
        Self::new(Fault::Rejected, cause)
    }

    /// From running a query. See `From` for steps that involve no key.
    pub fn of_execution(error: sqlx::Error) -> Self {
        let sqlx::Error::Database(error) = error else { return Self::new(Fault::Lost, error.to_string()) };
        let (fault, code) = classify(&*error);
        Self { fault, cause: format!("the database reported error {code}"), private: Some(error.message().into()) }
    }

    /// With the server's own words.
    pub fn in_full(&self) -> String {
        self.private.as_ref().map_or_else(|| self.cause.clone(), |words| format!("{}: {words}", self.cause))
    }

    pub fn error(&self) -> Error {
        match self.fault {
            Fault::Unreachable | Fault::Lost => Error::OriginDown,
            Fault::Silent | Fault::Slow => Error::OriginTimeout,
            Fault::Rejected | Fault::BadValue => Error::QueryRejected,
            Fault::BreakerOpen => Error::BreakerOpen,
            Fault::Busy | Fault::Exhausted => Error::OriginBusy,
        }
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let failure = Self::of_execution(error);
        let fault = if failure.fault == Fault::BadValue { Fault::Rejected } else { failure.fault };
        Self::new(fault, failure.in_full())
    }
}

/// `None` for what the origin rejects. Any other failure stays one.
pub fn unless_rejected<T>(outcome: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(failure) if failure.fault == Fault::Rejected => Ok(None),
        other => other.map(Some),
    }
}

fn classify(error: &dyn DatabaseError) -> (Fault, String) {
    if let Some(error) = error.try_downcast_ref::<MySqlDatabaseError>() {
        let fault = match error.number() {
            // A lock wait, an interruption, and MariaDB's and MySQL's time limits.
            1205 | 1317 | 1969 | 3024 => Fault::Slow,
            // Out of memory, a deadlock, a statement that needs preparing again, and a killed or idle connection.
            1037 | 1041 | 1213 | 1615 | 1927 | 4031 => Fault::Lost,
            // Limits on connections, threads, a user's resources, prepared statements and open transactions.
            1040 | 1135 | 1203 | 1226 | 1461 | 1637 => Fault::Exhausted,
            // No room on a disk, in a temporary table, for sorting or for locks, and too many open files.
            23 | 1021 | 1038 | 1114 | 1206 => Fault::Lost,
            // Text that a character set lacks, and a value that its type does not allow.
            1267 | 1270 | 1271 | 1292 | 1300 | 1366 | 1525 | 3854 | 3988 | 4078 => Fault::BadValue,
            _ if error.code().is_some_and(|state| state.starts_with("22")) => Fault::BadValue,
            _ if error.code().is_some_and(|state| state.starts_with("08")) => Fault::Lost,
            _ => Fault::Rejected,
        };
        return (fault, error.number().to_string());
    }
    let code = error.code().unwrap_or_default().into_owned();
    let fault = if error.try_downcast_ref::<PgDatabaseError>().is_some() {
        match (code.as_str(), code.get(..2)) {
            ("57014" | "55P03", _) => Fault::Slow,
            ("53300", _) => Fault::Exhausted,
            // PgBouncer has one code for all its refusals.
            ("08P01", _) if error.message().contains("no more connections") => Fault::Exhausted,
            // Data, and a domain's constraint.
            (_, Some("22" | "23")) => Fault::BadValue,
            // Connection, rollback, resources, operator and system.
            (_, Some("08" | "40" | "53" | "57" | "58")) => Fault::Lost,
            _ => Fault::Rejected,
        }
    } else {
        match code.parse::<u32>().map(|extended| extended & 0xff) {
            // Busy, locked and interrupted.
            Ok(5 | 6 | 9) => Fault::Slow,
            // Memory, I/O, corruption, a full disk, and a file that cannot be opened or is no database.
            Ok(7 | 10 | 11 | 13 | 14 | 26) => Fault::Lost,
            _ => Fault::Rejected,
        }
    };
    (fault, code)
}
