//! An ordinary connection for the follower's own SQL, opened when it is first needed.

use crate::follow::log::Problem;
use crate::origin::{PostgresConnection, PostgresServer};
use serde::de::DeserializeOwned;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct PostgresSession {
    server: Arc<PostgresServer>,
    /// Taken out while it is used, so that a cancelled question leaves no answer behind for the next.
    idle: Mutex<Option<PostgresConnection>>,
}

impl PostgresSession {
    pub fn new(server: &Arc<PostgresServer>) -> Self {
        Self { server: server.clone(), idle: Mutex::new(None) }
    }

    /// The first value of the first row, as text. It is empty for NULL, and without a row.
    pub async fn text(&self, sql: &str) -> Result<String, Problem> {
        let answer = tokio::time::timeout(TIMEOUT, self.first_row(sql)).await;
        let row = answer.map_err(|_| Problem(format!("the database did not answer within {TIMEOUT:?}")))??;
        Ok(row.into_iter().next().unwrap_or_default())
    }

    /// Each row, with its columns as the fields of a `Row`.
    pub async fn rows<Row: DeserializeOwned>(&self, sql: &str) -> Result<Vec<Row>, Problem> {
        let json = self.text(&format!("SELECT coalesce(json_agg(answer), '[]') FROM ({sql}) answer")).await?;
        serde_json::from_str(&json).map_err(|error| Problem(format!("the database's answer cannot be read: {error}")))
    }

    pub async fn row<Row: DeserializeOwned>(&self, sql: &str) -> Result<Row, Problem> {
        self.rows(sql).await?.pop().ok_or_else(|| Problem("the database's answer has no row".into()))
    }

    async fn first_row(&self, sql: &str) -> Result<Vec<String>, Problem> {
        let mut idle = self.idle.lock().await;
        // The server may have closed a connection that lay idle, so only a new one's failure counts.
        if let Some(mut connection) = idle.take()
            && let Ok(row) = connection.ask(sql).await
        {
            *idle = Some(connection);
            return Ok(row);
        }
        let connection = self.server.connect(TIMEOUT).await;
        let mut connection = connection.map_err(|failure| Problem(format!("cannot connect: {}", failure.cause)))?;
        let row = connection.ask(sql).await.map_err(|failure| Problem(failure.cause))?;
        *idle = Some(connection);
        Ok(row)
    }
}

/// As an SQL array.
pub fn oid_array(oids: &[u32]) -> String {
    let oids: Vec<_> = oids.iter().map(u32::to_string).collect();
    format!("'{{{}}}'::oid[]", oids.join(","))
}
