//! The visibility gate. A commit is streamed once it is flushed, which is before other sessions see it.

use super::position::{Lsn, WalPosition};
use super::session::PostgresSession;
use crate::follow::log::{Commit, Problem};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// A standby's snapshot is no gate: it does not list the transactions that are still open.
const PROGRESS: &str = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()::text \
    ELSE pg_current_snapshot()::text END";

/// Most waits are shorter than the timer's millisecond.
const TRIES_WITHOUT_PAUSE: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub struct Gate {
    loads: PostgresSession,
    /// A primary showed all that came before it when the log was opened, but a standby may not yet.
    opened_at: Lsn,
    is_past_opening: AtomicBool,
}

impl Gate {
    pub fn new(loads: PostgresSession, opened_at: Lsn) -> Self {
        Self { loads, opened_at, is_past_opening: AtomicBool::new(false) }
    }

    pub async fn wait(&self, commits: &[Commit]) -> Result<(), Problem> {
        let (mut end, mut xids) = (self.opened_at, Vec::new());
        // A commit that names no transaction changed no followed row.
        for commit in commits.iter().filter(|commit| !commit.transaction.is_empty()) {
            let (Some(position), Ok(xid)) = (WalPosition::parse(&commit.position), commit.transaction.parse()) else {
                return Err(Problem("a commit is not from this database's log".into()));
            };
            end = end.max(position.lsn);
            xids.push(xid);
        }
        if !xids.is_empty() || !self.is_past_opening.load(Ordering::Relaxed) {
            wait_until_visible(&self.loads, end, &xids).await?;
            self.is_past_opening.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// Returns once a standby has replayed the log up to `end`, or a primary shows each of the transactions.
pub async fn wait_until_visible(loads: &PostgresSession, end: Lsn, xids: &[u32]) -> Result<(), Problem> {
    let mut tries = 0_u32;
    loop {
        let progress = loads.text(PROGRESS).await?;
        let is_visible = match Snapshot::parse(&progress) {
            Some(snapshot) => xids.iter().all(|xid| snapshot.shows(*xid)),
            None => Lsn::parse(&progress)? >= end,
        };
        if is_visible {
            return Ok(());
        }
        tries = tries.saturating_add(1);
        if tries > TRIES_WITHOUT_PAUSE {
            let pause = Duration::from_micros(250) * (tries - TRIES_WITHOUT_PAUSE);
            tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
        }
    }
}

/// With the low 32 bits of each transaction's id, which is all that the stream has.
struct Snapshot {
    /// No transaction from this one on has ended.
    next: u32,
    /// The earlier ones that have not.
    open: Vec<u32>,
}

impl Snapshot {
    /// From `xmin:xmax:open,open`.
    fn parse(text: &str) -> Option<Self> {
        let low_bits = |id: &str| id.parse::<u64>().ok().map(|id| id as u32);
        let (next, open) = text.split_once(':')?.1.split_once(':')?;
        Some(Self { next: low_bits(next)?, open: open.split_terminator(',').map(low_bits).collect::<Option<_>>()? })
    }

    fn shows(&self, xid: u32) -> bool {
        // Ids wrap around, and those in use are less than 2^31 apart.
        xid.wrapping_sub(self.next).cast_signed() < 0 && !self.open.contains(&xid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_read_across_the_wrap_of_32_bit_ids() {
        let wrap = 3_u64 << 32;
        let snapshot = Snapshot::parse(&format!("{}:{}:{},{}", wrap - 2, wrap + 6, wrap - 2, wrap + 4)).unwrap();
        let shown = [u32::MAX - 2, u32::MAX - 1, u32::MAX, 4, 5, 6, 7].map(|xid| snapshot.shows(xid));
        assert_eq!(shown, [true, false, true, false, true, false, false]);
    }
}
