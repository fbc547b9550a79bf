//! A connection to any of the three databases.

use super::rows::{QueryOutcome, Sink, first_row};
use super::types::{Argument, Description};
use super::{mysql, postgres, sqlite};
use crate::origin::failure::Failure;
use sqlx::{Connection as _, MySqlConnection};
use std::sync::Arc;
use std::time::Duration;

pub enum Connection {
    MySql(MySqlConnection),
    Postgres(postgres::PostgresConnection),
    Sqlite(sqlite::SqliteFile),
}

impl Connection {
    /// Prepares `sql` afresh, without running it.
    pub async fn describe(&mut self, sql: &str) -> Result<Description, Failure> {
        match self {
            Self::MySql(connection) => mysql::describe(connection, sql).await,
            Self::Postgres(connection) => connection.describe(sql).await,
            Self::Sqlite(connection) => connection.describe(sql).await,
        }
    }

    pub async fn run(&mut self, sql: &Arc<str>, arguments: &[Argument<'_>], sink: &mut impl Sink) -> QueryOutcome {
        match self {
            Self::MySql(connection) => mysql::run(connection, sql, arguments, sink).await,
            Self::Postgres(connection) => connection.run(sql, arguments, sink).await,
            Self::Sqlite(connection) => connection.run(sql, arguments, sink).await,
        }
    }

    /// The first row of a question about the schema, as text, or nothing. It is sent as plain text.
    pub async fn ask(&mut self, sql: &str) -> Result<Vec<String>, Failure> {
        match self {
            Self::MySql(connection) => first_row!(connection, sql),
            Self::Postgres(connection) => connection.ask(sql).await,
            Self::Sqlite(connection) => connection.ask(sql).await,
        }
    }

    /// Whether it may no longer see what a new one would.
    pub fn is_outdated(&self) -> bool {
        matches!(self, Self::Sqlite(file) if file.is_outdated())
    }

    /// While such a connection is open, the application cannot remove its WAL on closing. That WAL would then corrupt
    /// a file that took this one's place.
    pub fn holds_a_wal(&self) -> bool {
        matches!(self, Self::Sqlite(file) if file.may_have_wal())
    }

    /// Says goodbye, which keeps a warning out of the server's log.
    pub async fn close(self) {
        let closing = async {
            match self {
                Self::MySql(connection) => connection.close().await,
                Self::Postgres(connection) => connection.close().await,
                Self::Sqlite(connection) => connection.close().await,
            }
        };
        let _ = tokio::time::timeout(Duration::from_millis(200), closing).await;
    }
}
