//! The visibility gate: waits until the server that loads read shows what the binlog has shown.

use super::position::{BinlogPlace, BinlogPosition, Head};
use super::session::{MySqlSession, Sessions, literal};
use super::xa;
use crate::follow::log::{Commit, Problem};
use compact_str::{CompactString, format_compact};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use tokio::sync::OnceCell;

/// Stands for the GTID of a transaction that has none.
pub const ANONYMOUS: &str = "anonymous";

/// What `Commit::transaction` holds. It is empty for a commit that only marks a place.
pub fn transaction(gtid: &str, xid: Option<&str>) -> CompactString {
    xid.map_or_else(|| gtid.into(), |xid| format_compact!("{gtid} {xid}"))
}

#[derive(Default)]
struct Awaited {
    /// The end of the last transaction.
    place: Option<BinlogPlace>,
    /// Each is a GTID, or a set of them.
    gtids: Vec<String>,
    has_anonymous: bool,
    xids: BTreeSet<String>,
}

impl Awaited {
    fn of(commits: &[Commit]) -> Result<Self, Problem> {
        let mut awaited = Self::default();
        for commit in commits.iter().filter(|commit| !commit.transaction.is_empty()) {
            let position = BinlogPosition::parse(&commit.position).ok_or(Problem("a commit has no position".into()))?;
            awaited.place = awaited.place.max(Some(position.place));
            let mut words = commit.transaction.split(' ');
            match words.next() {
                Some(ANONYMOUS) | None => awaited.has_anonymous = true,
                Some(gtid) => awaited.gtids.push(gtid.into()),
            }
            awaited.xids.extend(words.map(String::from));
        }
        Ok(awaited)
    }
}

pub struct Gate {
    loads: Arc<Sessions>,
    log: Arc<Sessions>,
    /// The server that writes the binlog.
    primary: u64,
    opened_at: Head,
    /// Kept, so that a wait which is cancelled and begun again has no further to go.
    before_opening: OnceCell<Awaited>,
    has_seen_opening: OnceCell<()>,
    /// On a MariaDB primary, all that is in the files before this one is visible.
    settled_file: AtomicU64,
}

impl Gate {
    pub fn new(loads: Arc<Sessions>, log: Arc<Sessions>, primary: u64, opened_at: Head) -> Self {
        let (before_opening, has_seen_opening, settled_file) = Default::default();
        Self { loads, log, primary, opened_at, before_opening, has_seen_opening, settled_file }
    }

    pub async fn wait(&self, commits: &[Commit]) -> Result<(), Problem> {
        if !self.has_seen_opening.initialized() {
            self.wait_for(self.before_opening.get_or_try_init(|| self.read_before_opening()).await?).await?;
            let _ = self.has_seen_opening.set(());
        }
        self.wait_for(&Awaited::of(commits)?).await
    }

    /// All that the binlog held when it was opened, and perhaps a little more.
    async fn read_before_opening(&self) -> Result<Awaited, Problem> {
        let mut log = self.log.take().await?;
        let mut awaited = Awaited { place: Some(self.opened_at.place), ..Awaited::default() };
        if log.is_mariadb() {
            let [gtids] = log.row("SELECT @@global.gtid_binlog_pos").await?;
            awaited.gtids.extend(gtids.split_terminator(',').map(String::from));
        } else {
            // A transaction that is logged and not yet visible owns its GTID, which is not among the executed.
            let mut owned = owned_gtids(&mut log).await?;
            let mut pause = Pause::default();
            while !owned.is_empty() {
                pause.wait().await;
                owned = &owned & &owned_gtids(&mut log).await?;
            }
            let [mode, executed] = log.row("SELECT @@global.gtid_mode, @@global.gtid_executed").await?;
            awaited.has_anonymous = mode != "ON";
            awaited.gtids.extend((mode != "OFF" && !executed.is_empty()).then_some(executed));
        }
        self.log.keep(log);
        Ok(awaited)
    }

    async fn wait_for(&self, awaited: &Awaited) -> Result<(), Problem> {
        let Some(place) = awaited.place else { return Ok(()) };
        let mut session = self.loads.take().await?;
        let mut pause = Pause::default();
        while !self.is_visible(&mut session, awaited, place).await? {
            pause.wait().await;
        }
        self.loads.keep(session);
        Ok(())
    }

    async fn is_visible(
        &self,
        session: &mut MySqlSession,
        awaited: &Awaited,
        place: BinlogPlace,
    ) -> Result<bool, Problem> {
        let is_primary = session.server == self.primary;
        if session.is_mariadb() {
            let is_applied = if is_primary {
                self.is_in_snapshot(session, place).await?
            } else {
                has_mariadb_gtids(session, &awaited.gtids).await?
            };
            return Ok(is_applied && have_left_xa_recover(session, &awaited.xids).await?);
        }
        if !has_mysql_gtids(session, &awaited.gtids).await? {
            return Ok(false);
        }
        if !awaited.has_anonymous {
            return Ok(true);
        }
        if is_primary {
            let [_, count] = session.row("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'").await?;
            return Ok(count == "0");
        }
        let file = literal(&self.opened_at.file_name(place.file));
        let [events] = session.row(&format!("SELECT SOURCE_POS_WAIT({file}, {}, 1)", place.offset)).await?;
        if events.is_empty() {
            return Err(Problem("the server of `url` is not applying the binlog; run START REPLICA on it".into()));
        }
        Ok(events != "-1")
    }

    async fn is_in_snapshot(&self, session: &mut MySqlSession, place: BinlogPlace) -> Result<bool, Problem> {
        let snapshot = match &session.rows("SHOW STATUS LIKE 'binlog_snapshot_%'").await?[..] {
            [[_, file], [_, offset]] => BinlogPlace::parse(file, offset),
            _ => None,
        };
        let snapshot = snapshot.ok_or(Problem("the server does not report its binlog_snapshot_position".into()))?;
        Ok(snapshot >= place && self.has_settled(snapshot).await?)
    }

    /// The commit that fills a file moves the snapshot to the next one before it is visible itself. It is visible once
    /// the snapshot has passed that file's first checkpoint, or if the checkpoint names no earlier file.
    async fn has_settled(&self, snapshot: BinlogPlace) -> Result<bool, Problem> {
        if self.settled_file.load(Ordering::Relaxed) >= snapshot.file {
            return Ok(true);
        }
        let file = self.opened_at.file_name(snapshot.file);
        let mut log = self.log.take().await?;
        let events = log.rows::<6>(&format!("SHOW BINLOG EVENTS IN {} LIMIT 4", literal(&file))).await?;
        self.log.keep(log);
        let checkpoint = events.iter().find(|[_, _, kind, ..]| kind == "Binlog_checkpoint");
        let has_settled = checkpoint.is_none_or(|[.., end, oldest_file]| {
            *oldest_file == file || end.parse().is_ok_and(|end: u64| snapshot.offset > end)
        });
        if has_settled {
            self.settled_file.fetch_max(snapshot.file, Ordering::Relaxed);
        }
        Ok(has_settled)
    }
}

/// A replica commits in order within a domain, so the last of each is enough.
async fn has_mariadb_gtids(session: &mut MySqlSession, gtids: &[String]) -> Result<bool, Problem> {
    let last: BTreeMap<_, _> = gtids.iter().map(|gtid| (gtid.split('-').next(), gtid.as_str())).collect();
    let list = last.into_values().collect::<Vec<_>>().join(",");
    Ok(list.is_empty() || session.row(&format!("SELECT MASTER_GTID_WAIT({}, 1)", literal(&list))).await? == ["0"])
}

async fn has_mysql_gtids(session: &mut MySqlSession, gtids: &[String]) -> Result<bool, Problem> {
    let sql = format!("SELECT WAIT_FOR_EXECUTED_GTID_SET({}, 1)", literal(&gtids.join(",")));
    Ok(gtids.is_empty() || session.row(&sql).await? == ["0"])
}

async fn have_left_xa_recover(session: &mut MySqlSession, xids: &BTreeSet<String>) -> Result<bool, Problem> {
    if xids.is_empty() {
        return Ok(true);
    }
    let prepared = session.bytes("XA RECOVER").await?;
    Ok(prepared.iter().all(|row| xa::recovered_xid(row).is_some_and(|xid| !xids.contains(&xid))))
}

/// The server lists them as `SOURCE:NUMBER#THREAD:NUMBER#THREAD,SOURCE:...`.
async fn owned_gtids(session: &mut MySqlSession) -> Result<BTreeSet<String>, Problem> {
    let [list] = session.row("SELECT @@global.gtid_owned").await?;
    Ok(list.split([':', ',']).filter(|part| part.contains('#')).map(|part| part.trim().into()).collect())
}

/// Most waits are shorter than the timer's millisecond, so the first few attempts follow each other at once.
#[derive(Default)]
struct Pause {
    attempts: u64,
}

impl Pause {
    async fn wait(&mut self) {
        self.attempts += 1;
        if self.attempts > 4 {
            tokio::time::sleep(Duration::from_millis((self.attempts / 10).min(20))).await;
        }
    }
}
