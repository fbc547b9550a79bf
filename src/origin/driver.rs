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
use sqlx::{Connection as _, MySqlConnection};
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
        Err(failure) => failure.private.is_some() && failure.fault != Fault::Lost,
    }
}

pub trait Sink: Send {
    /// Called before the first row, with the columns as they are now: the table may have been altered.
    fn columns(&mut self, names: &[&str]) -> Result<(), Failure>;
    fn row(&mut self, cells: &[Cell]) -> Outcome;
}

#[derive(Clone, Debug)]
pub enum Argument<'a> {
    Signed(i64),
    /// Only above `i64::MAX`.
    Unsigned(u64),
    Text(std::borrow::Cow<'a, str>),
    Bytes(&'a [u8]),
}

/// A query with its arguments bound. `$unsigned` converts for a database that has no unsigned type.
macro_rules! bound {
    ($sql:expr, $arguments:expr, $unsigned:expr) => {
        $arguments.iter().fold(sqlx::query(sqlx::AssertSqlSafe($sql.clone())), |query, argument| match argument {
            Argument::Signed(int) => query.bind(int),
            Argument::Unsigned(int) => query.bind($unsigned(*int)),
            Argument::Text(text) => query.bind(&**text),
            Argument::Bytes(bytes) => query.bind(*bytes),
        })
    };
}
use bound;

pub struct Description {
    pub columns: Vec<Column>,
    /// The types that PostgreSQL gave the parameters. The others do not say.
    pub parameters: Vec<Type>,
}

pub struct Column {
    pub name: String,
    pub kind: Type,
    pub reading: Reading,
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

async fn stream<D: Decoder>(mut rows: BoxStream<'_, sqlx::Result<D::Row>>, sink: &mut impl Sink) -> Outcome {
    let mut decoders = None;
    while let Some(row) = rows.try_next().await.map_err(Failure::of_execution)? {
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
