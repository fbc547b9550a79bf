//! Reading entries, from a node that is known not to have gone back in time.

use super::Session;
use super::format::{self, Found, Seen};
use crate::clock::Moment;
use crate::key::Key;
use crate::position::RedisClock;
use crate::redis::{Failure, Kind, Link, Script, info_field};
use redis::{Cmd, Value};
use std::sync::LazyLock;
use std::time::Duration;

static READ_SHARD: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", &[include_str!("read_shard.lua")]));
static READ_REPLICA: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", &[include_str!("read_replica.lua")]));

/// How long reads go to the primary after a replica has failed.
const REPLICA_PAUSE: Duration = Duration::from_secs(5);

impl Session {
    /// One result for each key. Only a load's first read may go to a Redis replica, which can lack a recent fill.
    pub async fn read(&mut self, keys: &[&Key], first: bool) -> Result<Vec<(Seen, Found)>, Failure> {
        let position = self.position.clone();
        let (node, values) = if self.l2.redis.names.clustered {
            let asked = Moment::now();
            let (node, values, millis) = self.watched(self.read_shard(keys)).await?;
            self.node_clock = RedisClock { millis, asked, answered: Moment::now() };
            (node, values)
        } else {
            let from_replica = if first { self.read_replica(keys).await } else { None };
            let values = match from_replica {
                Some(values) => values,
                None => self.watched(self.read_primary(keys)).await?,
            };
            (position.node.to_string(), values)
        };
        let values = match values {
            Value::Array(values) if values.len() == keys.len() => values,
            _ => return Err(Failure::Refused("MGET gave no value for each key".into())),
        };
        let section = &self.section;
        self.signature = format::signature(section.fingerprint, &section.policy, section.id, &position, &node);
        let (codec, now) = (self.codec(), Moment::now());
        let decode = |(key, value): (&&Key, Value)| match value {
            Value::BulkString(stored) => (Seen::of(&stored), codec.decode(key, stored, now).unwrap_or(Found::Nothing)),
            _ => (Seen::default(), Found::Nothing),
        };
        Ok(keys.iter().zip(values).map(decode).collect())
    }

    /// No script, since passing values through Lua is slow. A replication ID never comes back once it has
    /// changed, so the one reported after the MGET held during it.
    async fn read_primary(&self, keys: &[&Key]) -> Result<Value, Failure> {
        let mut mget = Cmd::with_capacity(keys.len() + 1, keys.len() * 40);
        self.add_names(mget.arg("MGET"), Kind::Entry, keys.iter().copied());
        let mut pipeline = redis::Pipeline::with_capacity(2);
        pipeline.add_command(mget).cmd("INFO").arg("replication");
        let connection = self.l2.link.connection().await?;
        let (values, info): (Value, String) = connection.pipeline(&pipeline).await?;
        if info_field(&info, "role") == Some("master")
            && info_field(&info, "master_replid") == Some(&self.position.node)
        {
            return Ok(values);
        }
        Err(connection.discard("this Redis node is not the one that holds the log"))
    }

    async fn read_shard(&self, keys: &[&Key]) -> Result<(String, Value, u64), Failure> {
        let mut command = READ_SHARD.command(keys.len());
        self.add_names(&mut command, Kind::Entry, keys.iter().copied());
        self.l2.link.connection().await?.run(&READ_SHARD, &command).await
    }

    async fn read_replica(&self, keys: &[&Key]) -> Option<Value> {
        let link = self.l2.replica.as_ref().filter(|_| self.l2.replica_paused_until.get() <= Moment::now())?;
        match self.read_if_caught_up(link, keys).await {
            Ok(values) => (values != Value::Nil).then_some(values),
            Err(failure) => {
                tracing::debug!(%failure, "reading from a Redis replica failed");
                self.l2.replica_paused_until.set(Moment::now() + REPLICA_PAUSE);
                None
            }
        }
    }

    async fn read_if_caught_up(&self, link: &Link, keys: &[&Key]) -> Result<Value, Failure> {
        let mut command = READ_REPLICA.command(1 + keys.len());
        self.add_names(command.arg(&self.l2.redis.names.control), Kind::Entry, keys.iter().copied());
        command.arg(&*self.position.epoch).arg(self.position.cursor);
        link.connection().await?.run(&READ_REPLICA, &command).await
    }
}
