//! The replication slot, for which the server keeps its log.

use super::client::ReplicationClient;
use super::position::Lsn;
use super::session::PostgresSession;
use crate::follow::log::Problem;
use crate::origin::PostgresServer;
use serde::Deserialize;
use std::time::Duration;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

/// Longer than the `wal_sender_timeout` that frees a paused follower's slot.
const WAIT_FOR_HOLDER: Duration = Duration::from_secs(8);
const POLL_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct ReplicationSlot {
    name: String,
    is_temporary: bool,
}

#[derive(Deserialize)]
pub struct SlotState {
    pub retained_bytes: Option<u64>,
    holder: Option<u32>,
    /// From where it can stream. `None` once the server has given up on it.
    confirmed: Option<String>,
}

impl SlotState {
    fn kept_from(&self) -> Option<Lsn> {
        Lsn::parse(self.confirmed.as_ref()?).ok()
    }
}

impl ReplicationSlot {
    /// Names are server-wide, and have at most 63 small letters, digits and underscores. The hash tells apart what that
    /// blurs.
    pub fn lasting(fleet: &str, loads: &PostgresServer, publication: &str) -> Self {
        let plain = |text: &str| -> String {
            text.to_lowercase().chars().filter(char::is_ascii_alphanumeric).take(16).collect()
        };
        let hash = xxh3_64(format!("{fleet}\0{}\0{publication}", loads.identity()).as_bytes());
        let name = format!("cachegate_{}_{}_{hash:016x}", plain(fleet), plain(&loads.login().database));
        Self { name, is_temporary: false }
    }

    pub fn temporary() -> Self {
        Self { name: format!("cachegate_temporary_{:016x}", fastrand::u64(..)), is_temporary: true }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes the slot unless a sound one exists. Returns from where an existing one can stream.
    pub async fn prepare(
        &self,
        primary: &PostgresSession,
        client: &mut ReplicationClient,
    ) -> Result<Option<Lsn>, Problem> {
        let name = &self.name;
        if let Some(state) = self.state_once_free(primary).await? {
            if let Some(kept_from) = state.kept_from() {
                return Ok(Some(kept_from));
            }
            client.command(&format!("DROP_REPLICATION_SLOT {name}")).await?;
        }
        let temporary = if self.is_temporary { "TEMPORARY" } else { "" };
        let create = format!("CREATE_REPLICATION_SLOT {name} {temporary} LOGICAL pgoutput NOEXPORT_SNAPSHOT");
        client.command(&create).await.map_err(|problem| {
            Problem(format!("cannot make the slot {name}, which waits for open transactions to end: {problem}"))
        })?;
        Ok(None)
    }

    /// Starts the stream of the transactions that commit from `start` on.
    pub async fn start(
        &self,
        primary: &PostgresSession,
        client: &mut ReplicationClient,
        start: Lsn,
        publication: &str,
    ) -> Result<(), Problem> {
        // A quoted name in a literal. Replication commands know no backslash escapes.
        let (name, publication) = (&self.name, publication.replace('"', "\"\"").replace('\'', "''"));
        let options = format!("proto_version '1', publication_names '\"{publication}\"', messages 'true'");
        client.command(&format!("START_REPLICATION SLOT {name} LOGICAL {start} ({options})")).await?;
        // The server silently starts later if the slot has moved, which it could until now.
        match self.state(primary).await?.and_then(|state| state.kept_from()) {
            Some(kept_from) if kept_from <= start => Ok(()),
            _ => Err(Problem(format!("another client has moved the slot {name}"))),
        }
    }

    pub async fn state(&self, primary: &PostgresSession) -> Result<Option<SlotState>, Problem> {
        let sql = format!(
            "SELECT active_pid AS holder, CASE WHEN wal_status <> 'lost' THEN confirmed_flush_lsn END AS confirmed,
                abs(pg_current_wal_insert_lsn() - restart_lsn)::int8 AS retained_bytes
            FROM pg_replication_slots WHERE slot_name = '{}'",
            self.name
        );
        Ok(primary.rows(&sql).await?.pop())
    }

    /// A holder that still answers is left alone: it may be another fleet's, and the two would end each other forever.
    async fn state_once_free(&self, primary: &PostgresSession) -> Result<Option<SlotState>, Problem> {
        let deadline = Instant::now() + WAIT_FOR_HOLDER;
        loop {
            let state = self.state(primary).await?;
            let Some(holder) = state.as_ref().and_then(|state| state.holder) else { return Ok(state) };
            if Instant::now() > deadline {
                return Err(Problem(format!(
                    "the slot {} is in use by the server's process {holder}: if another fleet follows this database, \
                     give each its own `redis.prefix`",
                    self.name
                )));
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
    }
}
