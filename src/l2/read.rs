//! Reading entries' bytes, from a node that is known not to have gone back in time.

use super::shard::ShardKeys;
use crate::clock::Moment;
use crate::key::Key;
use crate::position::{Position, RedisClock};
use crate::redis::{Failure, Kind, Script, info_field};
use redis::{Cmd, Value};
use std::sync::{Arc, LazyLock};

static READ_SHARD: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", &[include_str!("read_shard.lua")]));
static READ_REPLICA: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", &[include_str!("read_replica.lua")]));

pub struct Reply {
    /// As MGET returns them.
    pub values: Value,
    /// The replication ID of the primary that holds the keys, which in a cluster is not that of the log.
    pub node: Arc<str>,
    pub node_clock: RedisClock,
}

pub async fn read(shard: &ShardKeys, position: &Position, keys: &[&Key], try_replica: bool) -> Result<Reply, Failure> {
    if shard.links().redis().names().is_clustered() {
        return read_cluster(shard, keys).await;
    }
    let from_replica = if try_replica { read_replica(shard, position, keys).await } else { None };
    let values = match from_replica {
        Some(values) => values,
        None => shard.watched(read_primary(shard, position, keys)).await?,
    };
    Ok(Reply { values, node: position.node.clone(), node_clock: position.clock })
}

/// No script, since passing values through Lua is slow. A replication ID never comes back once it has
/// changed, so the one reported after the MGET held during it.
async fn read_primary(shard: &ShardKeys, position: &Position, keys: &[&Key]) -> Result<Value, Failure> {
    let mut mget = Cmd::with_capacity(keys.len() + 1, keys.len() * 40);
    shard.add_names(mget.arg("MGET"), Kind::Entry, keys.iter().copied());
    let mut pipeline = redis::Pipeline::with_capacity(2);
    pipeline.add_command(mget).cmd("INFO").arg("replication");
    let connection = shard.links().entries().connection().await?;
    let (values, info): (Value, String) = connection.pipeline(&pipeline).await?;
    if info_field(&info, "role") == Some("master") && info_field(&info, "master_replid") == Some(&position.node) {
        return Ok(values);
    }
    Err(connection.discard("this Redis node is not the one that holds the log"))
}

async fn read_cluster(shard: &ShardKeys, keys: &[&Key]) -> Result<Reply, Failure> {
    let mut command = READ_SHARD.command(keys.len());
    shard.add_names(&mut command, Kind::Entry, keys.iter().copied());
    let asked = Moment::now();
    let (node, values, millis): (String, Value, u64) = shard.run(&READ_SHARD, &command).await?;
    Ok(Reply { values, node: node.into(), node_clock: RedisClock { millis, asked, answered: Moment::now() } })
}

/// `None` unless a Redis replica answers that has the log up to `position`.
async fn read_replica(shard: &ShardKeys, position: &Position, keys: &[&Key]) -> Option<Value> {
    let links = shard.links();
    let link = links.replica()?;
    let mut command = READ_REPLICA.command(1 + keys.len());
    shard.add_names(command.arg(links.redis().names().control()), Kind::Entry, keys.iter().copied());
    command.arg(&*position.epoch).arg(position.cursor);
    let reply = async { link.connection().await?.run::<Value>(&READ_REPLICA, &command).await };
    let values = reply.await.inspect_err(|failure| links.note_replica_failure(failure)).ok()?;
    (values != Value::Nil).then_some(values)
}
