//! The three databases behind one face: describe a query, and stream its rows.

mod mysql;
pub mod postgres;
pub mod sqlite;

pub use postgres::with_text_forms;

use super::cell::Cell;
use super::failure::{Failure, Fault};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use smallvec::SmallVec;
use sqlx::{Connection as _, Either, MySqlConnection};
use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

pub enum Connection {
    MySql(MySqlConnection),
    Postgres(postgres::Session),
    Sqlite(sqlite::Session),
}

impl Connection {
    /// Prepares `sql` afresh, without running it.
    pub async fn describe(&mut self, sql: &str) -> Result<Description, Failure> {
        match self {
            Self::MySql(connection) => mysql::describe(connection, sql).await,
            Self::Postgres(session) => session.describe(sql).await,
            Self::Sqlite(session) => session.describe(sql).await,
        }
    }

    pub async fn run(&mut self, sql: &Arc<str>, arguments: &[Argument<'_>], sink: &mut impl Sink) -> Outcome {
        match self {
            Self::MySql(connection) => mysql::run(connection, sql, arguments, sink).await,
            Self::Postgres(session) => session.run(sql, arguments, sink).await,
            Self::Sqlite(session) => session.run(sql, arguments, sink).await,
        }
    }

    /// The first row of a question about the schema, as text, or nothing. It is sent as plain text.
    pub async fn ask(&mut self, sql: &str) -> Result<Vec<String>, Failure> {
        match self {
            Self::MySql(connection) => first_row!(connection, sql),
            Self::Postgres(session) => session.ask(sql).await,
            Self::Sqlite(session) => session.ask(sql).await,
        }
    }

    /// A SQLite connection would go on reading a file that has been replaced, and keep the old one's WAL beside the
    /// new one. Opening one is cheap, so each load does.
    pub fn may_lie_idle(&self) -> bool {
        !matches!(self, Self::Sqlite(_))
    }

    /// Says goodbye, which keeps a warning out of the server's log.
    pub async fn close(self) {
        let closing = async {
            match self {
                Self::MySql(connection) => connection.close().await,
                Self::Postgres(session) => session.connection.close().await,
                Self::Sqlite(session) => session.connection.close().await,
            }
        };
        let _ = tokio::time::timeout(Duration::from_millis(200), closing).await;
    }
}

pub type Outcome = Result<ControlFlow<()>, Failure>;

/// Whether the database has had its last word, so that the connection is ready for another query.
pub fn is_finished(outcome: &Outcome) -> bool {
    match outcome {
        Ok(flow) => flow.is_continue(),
        Err(failure) => failure.private.is_some() && !matches!(failure.fault, Fault::Lost | Fault::Exhausted),
    }
}

pub trait Sink: Send {
    /// Called before the first row, with the columns as they are now: the table may have been altered.
    fn columns(&mut self, _names: &[&str]) -> Result<(), Failure> {
        Ok(())
    }

    fn row(&mut self, cells: &[Cell]) -> Outcome;
}

#[derive(Clone, Debug)]
pub enum Argument<'a> {
    Signed(i64),
    /// Only above `i64::MAX`.
    Unsigned(u64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Null,
}

/// A query with its arguments bound. `$unsigned` converts for a database that has no unsigned type.
macro_rules! bound {
    ($sql:expr, $arguments:expr, $unsigned:expr) => {
        $arguments.iter().fold(sqlx::query(sqlx::AssertSqlSafe($sql.clone())), |query, argument| match argument {
            Argument::Signed(int) => query.bind(int),
            Argument::Unsigned(int) => query.bind($unsigned(*int)),
            Argument::Text(text) => query.bind(&**text),
            Argument::Bytes(bytes) => query.bind(&**bytes),
            Argument::Null => query.bind(None::<&str>),
        })
    };
}
use bound;

macro_rules! first_row {
    ($connection:expr, $sql:expr) => {{
        use sqlx::{Executor, Row};
        let rows = $connection.fetch_all(sqlx::AssertSqlSafe($sql)).await;
        rows.map_err(Failure::from).map(|rows| {
            let Some(row) = rows.first() else { return Vec::new() };
            (0..row.len()).map(|column| row.try_get_unchecked(column).unwrap_or_default()).collect()
        })
    }};
}
use first_row;

pub struct Description {
    pub columns: Vec<Column>,
    /// The types that PostgreSQL gave the parameters. The others do not say.
    pub parameters: Vec<Type>,
}

pub struct Column {
    pub name: String,
    pub kind: Type,
    pub reading: Reading,
    /// False where PostgreSQL can send it only as text.
    pub has_binary_form: bool,
}

#[derive(Clone, Debug)]
pub struct Type {
    pub name: String,
    pub class: Class,
}

/// What a type means for a key that is compared with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Integer,
    Decimal,
    /// Floats, bits and years, which may equal more than one integer.
    OtherNumber,
    Text,
    Uuid,
    Binary,
    /// A binary column that holds UUIDs as text.
    TextInBinary,
    Enum,
    /// Dates and all else that is written as text.
    Other,
    /// SQLite's columns of no fixed type.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Direct,
    /// PostgreSQL must be asked for its text form too.
    AsText,
    AsTextArray,
    /// The query must pass it through this function.
    Through(&'static str),
}

/// How to read one column of a driver's rows.
trait Decoder: Sized + Send {
    type Row: sqlx::Row;

    /// The name and decoder of each column that the sink gets.
    fn for_row(row: &Self::Row) -> Result<Vec<(&str, Self)>, Failure>;
    /// `None` for a value that its type does not allow.
    fn cell<'r>(&self, row: &'r Self::Row) -> Option<Cell<'r>>;
}

/// `replies` has each row, and a summary after each result set.
async fn stream<D: Decoder, Summary>(
    mut replies: BoxStream<'_, sqlx::Result<Either<Summary, D::Row>>>,
    sink: &mut impl Sink,
) -> Outcome {
    let (mut decoders, mut summaries) = (None, 0);
    while let Some(reply) = replies.try_next().await.map_err(Failure::of_execution)? {
        let row = match (reply, summaries) {
            (Either::Right(row), 0) => row,
            // MySQL's CALL ends with a summary of its own.
            (Either::Left(_), 0 | 1) => {
                summaries += 1;
                continue;
            }
            _ => return Err(Failure::rejected("it returns more than one result set")),
        };
        if deliver::<D>(&row, &mut decoders, sink)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        // Rows that are already buffered never make the stream wait.
        tokio::task::coop::consume_budget().await;
    }
    Ok(ControlFlow::Continue(()))
}

fn deliver<D: Decoder>(row: &D::Row, decoders: &mut Option<Vec<D>>, sink: &mut impl Sink) -> Outcome {
    let decoders = match decoders {
        Some(decoders) => decoders,
        None => {
            let (names, found): (Vec<_>, Vec<_>) = D::for_row(row)?.into_iter().unzip();
            sink.columns(&names)?;
            decoders.insert(found)
        }
    };
    let mut cells = SmallVec::<[Cell; 16]>::new();
    for decoder in decoders {
        let unreadable = || Failure::rejected(format!("a value in column {} is malformed", cells.len() + 1));
        let cell = decoder.cell(row).ok_or_else(unreadable)?;
        cells.push(cell);
    }
    sink.row(&cells)
}

pub fn unreadable(column: &str, kind: &str, function: &str) -> Failure {
    Failure::rejected(format!("column `{column}` has the type {kind}; select `{function}({column})` in its place"))
}
