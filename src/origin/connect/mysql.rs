//! A session on MySQL or MariaDB.

use crate::origin::failure::Failure;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, Row};
use std::time::Duration;

pub async fn connect(options: &MySqlConnectOptions, timeout: Duration) -> Result<MySqlConnection, Failure> {
    // sqlx would change the SQL mode, and with it the meaning of `||`.
    let options = options.clone().pipes_as_concat(false).no_engine_substitution(false);
    let mut connection = options.charset("utf8mb4").timezone(Some("+00:00".into())).connect().await?;
    let version: String = connection.fetch_one("SELECT VERSION()").await?.try_get_unchecked(0)?;
    let millis = timeout.as_millis().max(1);
    let limit = match version.contains("MariaDB") {
        true => format!("max_statement_time = {}", millis as f64 / 1000.0),
        false => format!("max_execution_time = {millis}"),
    };
    // Servers may have other defaults: without autocommit a session reads one snapshot for ever, and a limit on
    // rows would make keys look absent.
    let session = format!(
        "SET SESSION TRANSACTION READ ONLY; \
         SET SESSION autocommit = 1, sql_select_limit = {}, {limit}, lock_wait_timeout = {}",
        u64::MAX,
        millis.div_ceil(1000)
    );
    connection.execute(AssertSqlSafe(session)).await?;
    Ok(connection)
}
