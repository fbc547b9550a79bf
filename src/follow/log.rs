//! What the follower needs of a database's change log.

use super::catalog::{Catalog, SqlNames, TableId};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use std::sync::Arc;

/// For a person. It holds no password, and no value from a row.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Problem(pub String);

/// One followed origin.
pub trait Database: Send + Sync {
    /// What keeps the server from being followed at all, each with the setting or SQL that mends it. It changes nothing.
    fn problems(&self) -> BoxFuture<'_, Result<Vec<Problem>, Problem>>;

    /// Names resolve as they do for the origin's own user.
    fn catalog<'a>(&'a self, names: &'a SqlNames) -> BoxFuture<'a, Result<Catalog, Problem>>;

    /// Reads the changes to the catalog's tables: from `resume` if the log still has all that follows it, and else from
    /// now on. From its return, no change to a table without a `problem` is missed, even one by a transaction that was
    /// already open. Fails on any of `problems`.
    fn open<'a>(&'a self, catalog: &'a Catalog, resume: Option<&'a LogPosition>)
    -> BoxFuture<'a, Result<Log, Problem>>;
}

/// Dropping it closes its connections.
pub struct Log {
    /// Whether it goes on from the position that it was given.
    pub is_resumed: bool,
    /// In the order of the commits, a bounded number at a time, and read only as fast as they are taken.
    /// An error ends it. One comes when the server has been silent for a few seconds, and when the catalog is no longer
    /// the one that it was opened with, before any barrier that was asked for after the change.
    pub events: BoxStream<'static, Result<Vec<Event>, Problem>>,
    pub control: Arc<dyn LogControl>,
}

pub trait LogControl: Send + Sync {
    /// Has `Event::Barrier(id)` arrive, after all that had committed before this call. One is asked for at a time.
    fn barrier(&self, id: u64) -> BoxFuture<'_, Result<(), Problem>>;

    /// The visibility gate: returns once loads see these commits, and all that committed before the log was opened.
    /// The caller limits the wait.
    fn wait_until_visible<'a>(&'a self, commits: &'a [Commit]) -> BoxFuture<'a, Result<(), Problem>>;

    /// The log up to here will not be asked for again.
    fn release(&self, position: &LogPosition);

    /// How much log the server keeps for the follower, where it keeps any.
    fn retained_bytes(&self) -> Option<u64>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// It counts from the next `Commit`.
    Row(RowChange),
    /// Any row of this table, or of any table, may have changed. It counts from the next `Commit`.
    Doubt(Option<TableId>, Cause),
    Commit(Commit),
    /// Always between transactions, and right after a `Commit` that has its place in the log.
    Barrier(u64),
}

/// Each row has a value for each of the table's columns.
#[derive(Clone, Debug, PartialEq)]
pub struct RowChange {
    pub table: TableId,
    /// `None` for an insert.
    pub old: Option<Vec<Datum>>,
    /// `None` for a delete. What an update is known to have left alone has the old row's value, even if that is unknown.
    pub new: Option<Vec<Datum>>,
}

/// A value, in the form that its column's `DatumKind` names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Datum {
    /// The log lacks it. Two unknown values may differ.
    Unknown,
    Null,
    Int(i128),
    Text(compact_str::CompactString),
    Bytes(Vec<u8>),
    /// A hash of the value, which only tells whether it has changed.
    Opaque(u128),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// Where to resume after it.
    pub position: LogPosition,
    /// What else the gate needs to know of it, if anything.
    pub transaction: compact_str::CompactString,
}

/// Text that only its own database can read, which includes the server on which it holds. It is stored in Redis, so
/// it is parsed and never trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogPosition(pub String);

/// Why a whole namespace was invalidated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// There was no position to resume from, or the policy or its tables are new to the follower.
    Start,
    Ddl,
    Truncate,
    /// A write that the log has as SQL, or SQLite's data version.
    Statement,
    /// An event that could not be read.
    Unreadable,
    /// The log lacks a value that names the keys.
    MissingColumn,
    /// The query does not tie the table's rows to keys.
    Query,
    TooManyKeys,
    /// The query that finds a joined row's keys failed.
    LookupFailed,
    UnusualSpelling,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Ddl => "ddl",
            Self::Truncate => "truncate",
            Self::Statement => "statement",
            Self::Unreadable => "unreadable",
            Self::MissingColumn => "missing_column",
            Self::Query => "query",
            Self::TooManyKeys => "too_many_keys",
            Self::LookupFailed => "lookup_failed",
            Self::UnusualSpelling => "unusual_spelling",
        }
    }
}
