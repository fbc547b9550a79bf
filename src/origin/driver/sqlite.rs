//! SQLite, which sqlx runs on a thread for each connection.

mod writers;

use super::rows::{ColumnDecoder, QueryOutcome, Sink, bound, first_row, is_finished, stream};
use super::types::{Argument, ColumnReading, Description, ResultColumn, Type, TypeClass};
use crate::clock::{AtomicMoment, Moment};
use crate::file_stamp::FileStamp;
use crate::origin::cell::Cell;
use crate::origin::failure::{Failure, Fault};
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, Column as _, ConnectOptions, Connection, Executor, Row, SqlSafeStr, SqliteConnection};
use sqlx::{Statement, TypeInfo, ValueRef};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use writers::Writers;

/// A statement for a whole batch takes tens of KiB.
const KEPT_STATEMENTS: usize = 8;

pub struct SqliteFile {
    connection: SqliteConnection,
    path: PathBuf,
    /// From before it was opened.
    stamp: FileStamp,
    timeout: Duration,
    deadline: Deadline,
    schema_version: Option<i64>,
    /// As of the last query.
    may_have_wal: bool,
    writers: Arc<Writers>,
}

/// When SQLite interrupts the running query.
struct Deadline(Arc<AtomicMoment>);

impl Drop for Deadline {
    fn drop(&mut self) {
        self.0.set(Moment::LONG_AGO);
    }
}

impl SqliteFile {
    pub async fn open(options: &SqliteConnectOptions, timeout: Duration, rows_ahead: usize) -> Result<Self, Failure> {
        let unopened = |error| Failure::new(Fault::Lost, format!("the file cannot be opened: {error}"));
        let path = options.get_filename().to_owned();
        let stamp = FileStamp::of(&std::fs::metadata(&path).map_err(unopened)?);
        let writers = Writers::of(&path, stamp.identity).map_err(unopened)?;
        let options = options.clone().read_only(true).create_if_missing(false).pragma("query_only", "ON");
        let options = options.statement_cache_capacity(KEPT_STATEMENTS).row_buffer_size(rows_ahead);
        let mut connection = options.busy_timeout(timeout).with_regexp().connect().await?;
        let deadline = Deadline(Arc::new(AtomicMoment::new(Moment::NEVER)));
        let watched = deadline.0.clone();
        connection.lock_handle().await?.set_progress_handler(10_000, move || Moment::now() < watched.get());
        Ok(Self { connection, path, stamp, timeout, deadline, schema_version: None, may_have_wal: true, writers })
    }

    /// SQLite does not notice that its file has been replaced or overwritten.
    pub fn is_outdated(&self) -> bool {
        !std::fs::metadata(&self.path).is_ok_and(|file| FileStamp::of(&file) == self.stamp)
    }

    pub fn may_have_wal(&self) -> bool {
        self.may_have_wal
    }

    pub async fn close(self) -> sqlx::Result<()> {
        self.connection.close().await
    }

    pub async fn describe(&mut self, sql: &str) -> Result<Description, Failure> {
        self.begin().await?;
        let statement = self.connection.prepare(AssertSqlSafe(sql).into_sql_str()).await;
        self.end().await?;
        let describe = |column: &sqlx::sqlite::SqliteColumn| {
            let name = column.type_info().name();
            let class = match name {
                "INTEGER" | "BOOLEAN" => TypeClass::Integer,
                "REAL" => TypeClass::OtherNumber,
                "TEXT" => TypeClass::Text,
                "BLOB" => TypeClass::Binary,
                _ => TypeClass::Any,
            };
            let kind = Type { name: name.into(), class };
            ResultColumn { name: column.name().into(), kind, reading: ColumnReading::Direct, has_binary_form: true }
        };
        Ok(Description { columns: statement?.columns().iter().map(describe).collect(), parameters: Vec::new() })
    }

    pub async fn run(&mut self, sql: &Arc<str>, arguments: &[Argument<'_>], sink: &mut impl Sink) -> QueryOutcome {
        self.begin().await?;
        let rows = self.connection.fetch_many(bound!(sql, arguments, |int| int as f64));
        let outcome = stream::<Field, _>(rows, sink).await;
        if is_finished(&outcome) {
            self.end().await?;
        }
        outcome
    }

    pub async fn ask(&mut self, sql: &str) -> Result<Vec<String>, Failure> {
        self.begin().await?;
        let row = first_row!(self.connection, sql);
        self.end().await?;
        row
    }

    /// sqlx keeps a statement's columns from when it was prepared, so the schema must not change under it.
    /// Reading `sqlite_schema` loads the current one, and the transaction holds it.
    async fn begin(&mut self) -> Result<(), Failure> {
        const BEGIN: &str = "BEGIN; SELECT (SELECT schema_version FROM pragma_schema_version), \
            (SELECT journal_mode = 'wal' FROM pragma_journal_mode) FROM sqlite_schema LIMIT 1";
        self.deadline.0.set(Moment::now() + self.timeout);
        self.writers.finished().await;
        let rows = self.connection.fetch_all(BEGIN).await.map_err(broken)?;
        let version = rows.first().map(|row| row.try_get(0)).transpose()?;
        self.may_have_wal = rows.first().map_or(Ok(true), |row| row.try_get(1))?;
        if std::mem::replace(&mut self.schema_version, version) != version {
            self.connection.clear_cached_statements().await?;
        }
        Ok(())
    }

    /// Frees the cached pages too, which would come to 2 MiB for each connection.
    async fn end(&mut self) -> Result<(), Failure> {
        self.connection.execute("COMMIT; PRAGMA shrink_memory").await.map(drop).map_err(broken)
    }
}

/// No fault of the policy's query.
fn broken(error: sqlx::Error) -> Failure {
    let failure = Failure::from(error);
    if failure.fault == Fault::Rejected { Failure::new(Fault::Lost, failure.cause) } else { failure }
}

struct Field(usize);

impl ColumnDecoder for Field {
    type Row = SqliteRow;

    fn for_row(row: &SqliteRow) -> Result<Vec<(&str, Self)>, Failure> {
        Ok(row.columns().iter().map(|column| (column.name(), Self(column.ordinal()))).collect())
    }

    fn cell<'r>(&self, row: &'r SqliteRow) -> Option<Cell<'r>> {
        let value = row.try_get_raw(self.0).ok()?;
        if value.is_null() {
            return Some(Cell::Null);
        }
        // The value's storage class, whatever its column declares.
        Some(match value.type_info().name() {
            "INTEGER" => Cell::Int(row.try_get_unchecked::<i64, _>(self.0).ok()?.into()),
            "REAL" => Cell::Double(row.try_get_unchecked(self.0).ok()?),
            "TEXT" => Cell::text(row.try_get_unchecked(self.0).ok()?)?,
            _ => Cell::Binary(row.try_get_unchecked(self.0).ok()?),
        })
    }
}
