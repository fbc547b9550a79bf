//! Streams a query's rows, in the same way for each driver.

use crate::origin::cell::Cell;
use crate::origin::failure::{Failure, Fault};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use smallvec::SmallVec;
use sqlx::Either;
use std::ops::ControlFlow;

pub type QueryOutcome = Result<ControlFlow<()>, Failure>;

/// Whether the database has had its last word, so that the connection is ready for another query.
pub fn is_finished(outcome: &QueryOutcome) -> bool {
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

    fn row(&mut self, cells: &[Cell]) -> QueryOutcome;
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
            Argument::NullInt => query.bind(None::<i64>),
            Argument::NullBytes => query.bind(None::<&[u8]>),
        })
    };
}
pub(super) use bound;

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
pub(super) use first_row;

/// How to read one column of a driver's rows.
pub trait ColumnDecoder: Sized + Send {
    type Row: sqlx::Row;

    /// The name and decoder of each column that the sink gets.
    fn for_row(row: &Self::Row) -> Result<Vec<(&str, Self)>, Failure>;
    /// `None` for a value that its type does not allow.
    fn cell<'r>(&self, row: &'r Self::Row) -> Option<Cell<'r>>;
}

/// `replies` has each row, and a summary after each result set.
pub async fn stream<D: ColumnDecoder, Summary>(
    mut replies: BoxStream<'_, sqlx::Result<Either<Summary, D::Row>>>,
    sink: &mut impl Sink,
) -> QueryOutcome {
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

fn deliver<D: ColumnDecoder>(row: &D::Row, decoders: &mut Option<Vec<D>>, sink: &mut impl Sink) -> QueryOutcome {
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
