//! Waits for the transactions whose rows the stream may lack: those that wrote before their table was published, and
//! those whose commit lies before the stream's start but is not visible yet. Each still holds its table's lock.

use super::session::{PostgresSession, oid_array};
use crate::follow::log::Problem;
use serde::Deserialize;
use std::time::Duration;
use tokio::time::Instant;

const PATIENCE: Duration = Duration::from_secs(10);
const POLL_EVERY: Duration = Duration::from_millis(20);

#[derive(Deserialize, PartialEq)]
struct OpenWriter {
    transaction: String,
    /// `None` once it is prepared.
    pid: Option<u32>,
}

pub async fn wait_for_open_ones(primary: &PostgresSession, relations: &[u32]) -> Result<(), Problem> {
    let sql = format!(
        "SELECT DISTINCT virtualtransaction AS transaction, pid FROM pg_locks
        WHERE granted AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND relation = ANY({})
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
        oid_array(relations)
    );
    wait(primary, &sql).await?;
    // PREPARE TRANSACTION passes a writer's locks to another holder.
    wait(primary, &format!("{sql} AND pid IS NULL")).await
}

async fn wait(primary: &PostgresSession, sql: &str) -> Result<(), Problem> {
    let deadline = Instant::now() + PATIENCE;
    let mut open: Vec<OpenWriter> = primary.rows(sql).await?;
    while let Some(pid) = open.first().map(|writer| writer.pid) {
        if Instant::now() > deadline {
            let which = pid.map_or("see `pg_prepared_xacts`".into(), |pid| format!("the server's process {pid}"));
            return Err(Problem(format!("following starts once an open transaction on its tables ends ({which})")));
        }
        tokio::time::sleep(POLL_EVERY).await;
        let current: Vec<OpenWriter> = primary.rows(sql).await?;
        open.retain(|writer| current.contains(writer));
    }
    Ok(())
}
