//! A session on PostgreSQL, directly or behind a pooler.

use crate::origin::driver::postgres::Session;
use crate::origin::failure::Failure;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor, Row};
use std::time::Duration;

pub async fn connect(options: &PgConnectOptions, timeout: Duration) -> Result<Session, Failure> {
    let millis = timeout.as_millis().clamp(1, i32::MAX as u128).to_string();
    let name = options.get_application_name().unwrap_or("cachegate");
    let options = options.clone().application_name(name).extra_float_digits(None);
    let settings = [("default_transaction_read_only", "on"), ("statement_timeout", &millis)];
    // A pooler refuses these settings, or ignores them.
    match options.clone().options(settings).connect().await {
        Ok(mut connection) => {
            const APPLIED: &str = "SELECT count(*) = 2 FROM pg_catalog.pg_settings WHERE source = 'client' \
                    AND name IN ('default_transaction_read_only', 'statement_timeout')";
            if connection.fetch_one(APPLIED).await?.try_get(0)? {
                return Ok(Session { connection, begin: None });
            }
            connection.close().await?;
        }
        Err(sqlx::Error::Database(error)) if error.message().contains("unsupported startup parameter") => {}
        Err(error) => return Err(error.into()),
    }
    let mut connection = options.statement_cache_capacity(0).connect().await?;
    // A pooler also takes connections while its server is down.
    connection.execute("SELECT 1").await?;
    let begin = format!("BEGIN READ ONLY; SET LOCAL statement_timeout = {millis}");
    Ok(Session { connection, begin: Some(begin.into()) })
}
