//! A barrier is a message written into the log. No position that the server reports would do: the flushed one misses
//! asynchronous commits, and the stream may never reach the inserted one while a transaction is open.

use super::position::Lsn;
use super::session::PostgresSession;
use crate::follow::log::Problem;

const PREFIX: &str = "cachegate";

/// Those of one open log. Every follower of the database receives all markers, so each has a random address.
#[derive(Clone)]
pub struct Markers {
    address: String,
}

impl Markers {
    pub fn new() -> Self {
        Self { address: format!("{:032x} ", fastrand::u128(..)) }
    }

    pub async fn write(&self, primary: &PostgresSession, id: u64) -> Result<(), Problem> {
        write(primary, &format!("{}{id}", self.address)).await.map(drop)
    }

    /// The barrier's id, if the message is one of these markers.
    pub fn read(&self, prefix: &[u8], content: &[u8]) -> Option<u64> {
        let id = content.strip_prefix(self.address.as_bytes()).filter(|_| prefix == PREFIX.as_bytes())?;
        std::str::from_utf8(id).ok()?.parse().ok()
    }
}

/// Returns a place after all that has committed, which the stream and every standby will reach.
pub async fn write_unaddressed(primary: &PostgresSession) -> Result<Lsn, Problem> {
    write(primary, "").await
}

async fn write(primary: &PostgresSession, content: &str) -> Result<Lsn, Problem> {
    // `local` flushes the log, without which it is not streamed, and waits for no standby.
    let sql = format!(
        "BEGIN; SET LOCAL synchronous_commit = local; \
         SELECT pg_logical_emit_message(true, '{PREFIX}', '{content}'::text); COMMIT"
    );
    Lsn::parse(&primary.text(&sql).await?)
}
