//! The invalidation log and the leases. `docs/consistency.md` has the protocol.

mod epochs;
mod follow;
mod log;
mod rules;
mod wake;

pub use log::{Changes, Record};
pub use rules::{Rule, Rules};

use crate::clock::Moment;
use crate::fence::{Fence, LEASE};
use crate::redis::{Connection, Failure, Link, Redis, Script, info_field};
use crate::status;
use parking_lot::Mutex;
use std::sync::{Arc, LazyLock};
use tokio::sync::{Notify, watch};

static APPEND: LazyLock<Script> = LazyLock::new(|| control_script(include_str!("coherence/append.lua")));
static LEAVE: LazyLock<Script> = LazyLock::new(|| control_script(include_str!("coherence/leave.lua")));

/// A full Redis must still take invalidations and renew leases.
fn control_script(body: &str) -> Script {
    let constants = format!("local LEASE_MS = {}\n", LEASE.as_millis());
    Script::new("allow-oom", &[&constants, include_str!("coherence/control.lua"), body])
}

/// Where an invalidation stands in the log.
#[derive(Clone)]
pub struct Receipt {
    epoch: Arc<str>,
    position: u64,
    /// When the node was known to be the primary. Until then another node may have granted leases.
    confirmed: Moment,
}

pub enum Appended {
    At(Receipt),
    /// Nothing was appended, because the fleet's `invalidate_with` rules are now these.
    RulesChanged(FleetRules),
}

/// The `invalidate_with` rules of every replica, which differ during a rollout.
#[derive(Default)]
pub struct FleetRules {
    version: String,
    pub rules: Rules,
}

/// Every replica that holds a lease has applied this epoch's log up to `position`.
#[derive(Default)]
struct Settled {
    epoch: Arc<str>,
    position: u64,
}

/// What must hold before a renewal counts. The lock is held while the lease is extended.
#[derive(Default)]
struct Conditions {
    rules: Arc<Rules>,
    remembered: usize,
}

pub struct Coherence {
    redis: Arc<Redis>,
    fence: Arc<Fence>,
    id: String,
    /// Its own, so that a renewal never queues behind entries.
    link: Link,
    wake: Notify,
    /// Each Invalidate that waits holds a receiver.
    settled: watch::Sender<Settled>,
    conditions: Mutex<Conditions>,
    status: Mutex<status::RedisStatus>,
}

impl Coherence {
    pub fn new(redis: Arc<Redis>, fence: Arc<Fence>, id: &str) -> Self {
        Self {
            link: redis.link(),
            redis,
            fence,
            id: id.into(),
            wake: Notify::new(),
            settled: watch::Sender::default(),
            conditions: Mutex::default(),
            status: Mutex::default(),
        }
    }

    /// Until other replicas know these rules they would not apply them, so this one stops vouching meanwhile.
    pub fn declare(&self, rules: Arc<Rules>) {
        let mut conditions = self.conditions.lock();
        if conditions.rules != rules {
            conditions.rules = rules;
            self.fence.stop_vouching();
            self.wake.notify_one();
        }
    }

    /// No renewal counts while this replica has invalidations that Redis has not taken.
    pub fn set_remembered(&self, count: usize) {
        let before = std::mem::replace(&mut self.conditions.lock().remembered, count);
        if before > 0 && count == 0 {
            self.wake.notify_one();
        }
    }

    /// `connection` is the one that carried the deletes, so that both reached the same primary.
    pub async fn append(
        &self,
        connection: &Connection,
        changes: &Changes,
        known: &FleetRules,
    ) -> Result<Appended, Failure> {
        let mut last = None;
        for entries in changes.to_entries().chunks(log::ENTRIES_PER_COMMAND) {
            let mut command = self.command(&APPEND);
            command.arg(&self.redis.names.appended_channel).arg(&known.version).arg(entries);
            let (epoch, position, version, texts): (String, u64, String, Vec<String>) =
                connection.run(&APPEND, &command).await?;
            if version != known.version {
                let rules = Rules::from_texts(&texts).map_err(|error| Failure::Refused(error.to_string()))?;
                return Ok(Appended::RulesChanged(FleetRules { version, rules }));
            }
            last = Some((epoch, position));
        }
        self.wake.notify_one();
        self.redis.confirm_primary(connection).await?;
        let (epoch, position) = last.ok_or_else(|| Failure::Refused("nothing to append".into()))?;
        Ok(Appended::At(Receipt { epoch: epoch.into(), position, confirmed: Moment::now() }))
    }

    /// Returns once no replica can vouch for what the receipt's changes replaced.
    pub async fn wait_until_settled(&self, receipt: &Receipt) {
        let mut settled = self.settled.subscribe();
        if self.settled.receiver_count() == 1 {
            // The follower looks more often, and listens for reports, only while somebody waits.
            self.wake.notify_one();
        }
        let reported = settled.wait_for(|all| all.epoch == receipt.epoch && all.position >= receipt.position);
        // A whole lease is always enough, whatever becomes of Redis: every lease from before the append
        // has ended by then, and every later one began by reading the entry or by voiding everything.
        let _ = tokio::time::timeout_at((receipt.confirmed + LEASE).into(), reported).await;
    }

    /// Spares others from waiting for this replica's lease. Call it only once `follow` has stopped.
    pub async fn leave(&self) {
        self.fence.stop_vouching();
        let mut command = self.command(&LEAVE);
        command.arg(&self.id).arg(&self.redis.names.settled_channel);
        let left = async { self.link.connection().await?.run::<()>(&LEAVE, &command).await };
        if let Err(failure) = left.await {
            tracing::info!(%failure, "the lease could not be given up, and will lapse");
        }
    }

    pub fn wrong_topology(&self) -> Option<&'static str> {
        self.redis.wrong_topology()
    }

    pub fn status(&self) -> status::RedisStatus {
        let remembered_invalidations = self.conditions.lock().remembered as u64;
        let (leased, errors) = (self.fence.is_leased(), self.redis.errors());
        status::RedisStatus { leased, errors, remembered_invalidations, ..self.status.lock().clone() }
    }

    async fn read_usage(&self) -> Result<(), Failure> {
        let info = self.link.connection().await?.info(&self.redis.names.control, &["memory", "clients"]).await?;
        let number = |name| info_field(&info, name).and_then(|value| value.parse().ok()).unwrap_or(0);
        let mut status = self.status.lock();
        (status.used_memory_bytes, status.max_memory_bytes) = (number("used_memory"), number("maxmemory"));
        (status.connected_clients, status.max_clients) = (number("connected_clients"), number("maxclients"));
        Ok(())
    }

    /// Any script may find the log lost, so each brings a name for a new epoch.
    fn command(&self, script: &Script) -> redis::Cmd {
        let mut command = script.command(1);
        command.arg(&self.redis.names.control).arg(format!("{:016x}", fastrand::u64(..)));
        command
    }
}
