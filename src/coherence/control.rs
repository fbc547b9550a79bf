//! The scripts on the control key, with their arguments and replies. `control.lua` lists the key's fields.

use super::declarations::Declarations;
use super::log::{Changes, ENTRIES_PER_COMMAND};
use super::rules::Published;
use crate::fence::LEASE;
use crate::key::NamespaceId;
use crate::position::{Ancestor, Position, Stamps};
use crate::redis::{Connection, Failure, Redis, Script};
use crate::status::ReplicaStatus;
use redis::{Cmd, FromRedisValue, Value};
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

static ADOPT: LazyLock<Script> = LazyLock::new(|| script(include_str!("adopt.lua")));
static APPEND: LazyLock<Script> = LazyLock::new(|| script(include_str!("append.lua")));
static DECLARATIONS: LazyLock<Script> = LazyLock::new(|| script(include_str!("declarations.lua")));
static DECLARE: LazyLock<Script> = LazyLock::new(|| script(include_str!("declare.lua")));
static LEAVE: LazyLock<Script> = LazyLock::new(|| script(include_str!("leave.lua")));
static REPLACE: LazyLock<Script> = LazyLock::new(|| script(include_str!("replace.lua")));
static SYNC: LazyLock<Script> = LazyLock::new(|| script(include_str!("sync.lua")));

/// A full Redis must still take invalidations and renew leases.
fn script(body: &str) -> Script {
    let constants = format!("local LEASE_MS = {}\n", LEASE.as_millis());
    Script::new("allow-oom", &[&constants, include_str!("control.lua"), body])
}

/// An entry's place in the log.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Mark {
    pub epoch: Arc<str>,
    pub number: u64,
}

impl Mark {
    fn from_reply((epoch, number): (String, u64)) -> Self {
        Self { epoch: epoch.into(), number }
    }
}

/// What Redis held of an earlier epoch when the next one began.
pub struct Parent {
    pub epoch: String,
    pub tail: u64,
    pub rules_count: u64,
    pub stamps: Stamps,
}

/// What a replica tells Redis when it asks for a renewal.
pub struct RenewalReport<'a> {
    /// It is sent what follows this.
    pub position: Option<&'a Position>,
    /// The cursor to tell the others.
    pub cursor: u64,
    /// Redis's time in the last reply that it applied to the log's end.
    pub caught_up_at_ms: u64,
    /// Of its declarations.
    pub digest: &'a str,
}

pub struct SyncReply {
    pub epoch: Arc<str>,
    pub node: Arc<str>,
    /// Sentinel's `config-epoch` when the epoch began.
    pub config_epoch: u64,
    pub now_ms: u64,
    pub tail: u64,
    /// Every replica that holds a lease has applied the log up to here.
    pub settled: u64,
    /// Whether Redis renewed the lease.
    pub granted: bool,
    /// Whether no replica of version 0.1.0 can append while that lease runs.
    pub guarded: bool,
    pub rules_version: String,
    pub rules_count: u64,
    /// Whether Redis has this replica's declarations.
    pub declared: bool,
    /// Whether the log still has what follows this replica's cursor. Then `entries` is filled in, otherwise `stamps`.
    pub continues: bool,
    pub entries: Vec<Vec<u8>>,
    pub stamps: Stamps,
    /// Newest first. Only for a replica that comes from another epoch.
    pub parents: Vec<Parent>,
    /// Whether a replica has published what this epoch adopts.
    pub has_adopted: bool,
    /// That, unless this replica has it already.
    pub adopted: Option<Vec<Ancestor>>,
    pub replicas: Vec<ReplicaStatus>,
}

impl SyncReply {
    fn from_fields(mut fields: HashMap<String, Value>) -> Result<Self, Failure> {
        let fields = &mut fields;
        let parent =
            |(epoch, tail, rules_count, stamps)| Parent { epoch, tail, rules_count, stamps: to_stamps(stamps) };
        let replica = |(id, lease_left_ms, behind)| ReplicaStatus { id, lease_left_ms, behind };
        Ok(Self {
            epoch: take::<String>(fields, "epoch")?.into(),
            node: take::<String>(fields, "node")?.into(),
            config_epoch: take(fields, "config_epoch")?,
            now_ms: take(fields, "now")?,
            tail: take(fields, "tail")?,
            settled: take(fields, "settled")?,
            granted: take(fields, "granted")?,
            guarded: take(fields, "guarded")?,
            rules_version: take(fields, "rules_version")?,
            rules_count: take(fields, "rules_count")?,
            declared: take(fields, "declared")?,
            continues: take(fields, "continues")?,
            entries: take(fields, "entries")?,
            stamps: to_stamps(take(fields, "stamps")?),
            parents: take::<Vec<_>>(fields, "parents")?.into_iter().map(parent).collect(),
            has_adopted: take(fields, "has_adopted")?,
            adopted: serde_json::from_str(&take::<String>(fields, "adopted")?).ok(),
            replicas: take::<Vec<_>>(fields, "replicas")?.into_iter().map(replica).collect(),
        })
    }
}

fn to_stamps(pairs: Vec<(Vec<u8>, u64)>) -> Stamps {
    let stamp = |(id, stamp): (Vec<u8>, u64)| Some((NamespaceId(u64::from_le_bytes(id.try_into().ok()?)), stamp));
    pairs.into_iter().filter_map(stamp).collect()
}

fn take<T: FromRedisValue>(fields: &mut HashMap<String, Value>, name: &str) -> Result<T, Failure> {
    let value = fields.remove(name).and_then(|value| T::from_redis_value(value).ok());
    value.ok_or_else(|| Failure::Refused(format!("the lease's renewal gave no valid `{name}`")))
}

pub struct Control {
    redis: Arc<Redis>,
    replica_id: String,
}

impl Control {
    pub fn new(redis: Arc<Redis>, replica_id: &str) -> Self {
        Self { redis, replica_id: replica_id.into() }
    }

    /// Asks for a renewal of the lease, and reads what is new.
    pub async fn sync(&self, connection: &Connection, report: RenewalReport<'_>) -> Result<SyncReply, Failure> {
        let (epoch, cursor) = report.position.map_or(("", 0), |from| (&*from.epoch, from.cursor));
        let knows_adopted = report.position.is_some_and(|from| !from.adopted.is_empty());
        let mut command = self.command(&SYNC);
        command.arg(&self.replica_id).arg(self.redis.names().settled_channel()).arg(epoch).arg(cursor);
        command.arg(report.cursor).arg(report.caught_up_at_ms);
        command.arg(ENTRIES_PER_COMMAND).arg(report.digest).arg(knows_adopted);
        SyncReply::from_fields(connection.run(&SYNC, &command).await?)
    }

    pub async fn publish_adopted(&self, connection: &Connection, position: &Position) -> Result<(), Failure> {
        let text = serde_json::to_string(&*position.adopted).expect("the keys are numbers");
        connection.run(&ADOPT, self.command(&ADOPT).arg(&*position.epoch).arg(text)).await
    }

    /// Returns the last entry's place, or `None` if the declarations are no longer those of `rules_version`.
    pub async fn append(
        &self,
        connection: &Connection,
        rules_version: &str,
        changes: &Changes,
    ) -> Result<Option<Mark>, Failure> {
        let mut last = Err(Failure::Refused("nothing to append".into()));
        for entries in changes.to_entries().chunks(ENTRIES_PER_COMMAND) {
            let mut command = self.command(&APPEND);
            command.arg(self.redis.names().appended_channel()).arg(rules_version).arg(entries);
            match connection.run(&APPEND, &command).await? {
                Some(reply) => last = Ok(Some(Mark::from_reply(reply))),
                None => return Ok(None),
            }
        }
        last
    }

    pub async fn declarations(&self, connection: &Connection) -> Result<Published, Failure> {
        let (version, texts): (String, Vec<String>) =
            connection.run(&DECLARATIONS, &self.command(&DECLARATIONS)).await?;
        let sets = texts.iter().map(|text| Declarations::from_text(text)).collect::<Result<_, _>>();
        let sets =
            sets.map_err(|error| Failure::Refused(format!("a replica's declarations are not valid: {error}")))?;
        Ok(Published { version, sets })
    }

    /// Publishes a set of declarations, and appends `changes` with it. Returns the log's end, or `None` if the other
    /// sets are no longer those of `rules_version`.
    pub async fn declare(
        &self,
        connection: &Connection,
        rules_version: &str,
        digest: &str,
        text: &str,
        changes: &Changes,
    ) -> Result<Option<Mark>, Failure> {
        let mut command = self.command(&DECLARE);
        command.arg(self.redis.names().appended_channel()).arg(rules_version);
        command.arg(digest).arg(text).arg(changes.to_entries());
        Ok(connection.run::<Option<_>>(&DECLARE, &command).await?.map(Mark::from_reply))
    }

    /// The `config-epoch` goes into a field of its own. As part of `node`, it would make versions that do not know it
    /// and versions that do end each other's epochs without end.
    pub async fn replace_epoch(&self, connection: &Connection, epoch: &str, config_epoch: u64) -> Result<(), Failure> {
        connection.run(&REPLACE, self.command(&REPLACE).arg(epoch).arg(config_epoch)).await
    }

    pub async fn leave(&self, connection: &Connection) -> Result<(), Failure> {
        let mut command = self.command(&LEAVE);
        command.arg(&self.replica_id).arg(self.redis.names().settled_channel());
        connection.run(&LEAVE, &command).await
    }

    /// Any script may find the log lost, so each brings a name for a new epoch.
    fn command(&self, script: &Script) -> Cmd {
        let mut command = script.command(1);
        command.arg(self.redis.names().control()).arg(format!("{:016x}", fastrand::u64(..)));
        command
    }
}
