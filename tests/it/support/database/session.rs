//! A connection of a test's own, which keeps its settings, locks and transaction between statements.

use super::Database;
use cachegate::config::Driver;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, PgConnection};

pub enum Session {
    MySql(MySqlConnection),
    Postgres(PgConnection),
}

impl Database {
    pub async fn session(&self) -> Session {
        match self.driver {
            Driver::MySql => Session::MySql(MySqlConnection::connect(&self.url()).await.unwrap()),
            Driver::Postgres => Session::Postgres(PgConnection::connect(&self.url()).await.unwrap()),
            Driver::Sqlite => panic!("only servers have sessions; use on_each_server"),
        }
    }
}

impl Session {
    /// Runs one or more statements, which must succeed.
    pub async fn execute(&mut self, sql: &str) {
        let outcome = match self {
            Self::MySql(connection) => connection.execute(AssertSqlSafe(sql)).await.map(drop),
            Self::Postgres(connection) => connection.execute(AssertSqlSafe(sql)).await.map(drop),
        };
        outcome.unwrap_or_else(|error| panic!("{error}, in {sql:.500}"));
    }
}
