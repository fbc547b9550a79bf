//! Reading entries' bytes, from a node that is known not to have gone back in time.

use super::place::{Place, entry_field};
use super::shard::ShardKeys;
use crate::clock::Moment;
use crate::key::Key;
use crate::position::{Position, RedisClock};
use crate::redis::{Failure, NameKind, Script, info_field};
use redis::{Cmd, Value};
use std::sync::{Arc, LazyLock};

const READ_VALUES: &str = include_str!("read_values.lua");
static READ_SHARD: LazyLock<Script> =
    LazyLock::new(|| Script::new("no-writes", &[READ_VALUES, include_str!("read_shard.lua")]));
static READ_REPLICA: LazyLock<Script> =
    LazyLock::new(|| Script::new("no-writes", &[READ_VALUES, include_str!("read_replica.lua")]));

pub struct Reply {
    /// As MGET returns them.
    pub values: Value,
    /// The replication ID of the primary that holds the keys, which in a cluster is not that of the log.
    pub node: Arc<str>,
    pub node_clock: RedisClock,
}

pub async fn read(
    shard: &ShardKeys,
    position: &Position,
    place: Place,
    keys: &[&Key],
    try_replica: bool,
) -> Result<Reply, Failure> {
    if shard.links().redis().names().is_clustered() {
        return read_cluster(shard, place, keys).await;
    }
    let from_replica = if try_replica { read_replica(shard, position, place, keys).await } else { None };
    let values = match from_replica {
        Some(values) => values,
        None => shard.watched(read_primary(shard, position, place, keys)).await?,
    };
    Ok(Reply { values, node: position.node.clone(), node_clock: position.clock })
}

/// No script, since passing values through Lua is slow. A replication ID never comes back once it has
/// changed, so the one reported after the MGET held during it.
async fn read_primary(shard: &ShardKeys, position: &Position, place: Place, keys: &[&Key]) -> Result<Value, Failure> {
    let mut pipeline = redis::Pipeline::with_capacity(2);
    match place {
        Place::Own => {
            let mut mget = Cmd::with_capacity(keys.len() + 1, keys.len() * 40);
            shard.add_names(mget.arg("MGET"), NameKind::Entry, keys.iter().copied());
            pipeline.add_command(mget);
        }
        Place::Shared => {
            for key in keys {
                let mut hget = redis::cmd("HGET");
                shard.add_names(&mut hget, NameKind::Pieces, [*key]);
                pipeline.add_command(hget).arg(entry_field(key));
            }
        }
    }
    pipeline.cmd("INFO").arg("replication");
    let mut is_first_try = true;
    loop {
        let connection = shard.links().entries().connection().await?;
        let (values, info): (Value, String) = match place {
            Place::Own => connection.pipeline(&pipeline).await?,
            Place::Shared => {
                let mut replies: Vec<Value> = connection.pipeline(&pipeline).await?;
                let info = replies.pop().and_then(|info| redis::from_redis_value(info).ok());
                (Value::Array(replies), info.unwrap_or_default())
            }
        };
        if info_field(&info, "role") == Some("master") && info_field(&info, "master_replid") == Some(&position.node) {
            return Ok(values);
        }
        let failure = connection.discard("this Redis node is not the one that holds the log");
        // A connection that was idle during a failover still leads to the old primary.
        if !std::mem::take(&mut is_first_try) {
            return Err(failure);
        }
    }
}

async fn read_cluster(shard: &ShardKeys, place: Place, keys: &[&Key]) -> Result<Reply, Failure> {
    let mut command = READ_SHARD.command(keys.len());
    shard.add_names(&mut command, place.entry_kind(), keys.iter().copied());
    keys.iter().for_each(|key| place.add_field(&mut command, key));
    let asked = Moment::now();
    let (node, values, millis): (String, Value, u64) = shard.run(&READ_SHARD, &command).await?;
    Ok(Reply { values, node: node.into(), node_clock: RedisClock { millis, asked, answered: Moment::now() } })
}

/// `None` unless a Redis replica answers that has the log up to `position`.
async fn read_replica(shard: &ShardKeys, position: &Position, place: Place, keys: &[&Key]) -> Option<Value> {
    let links = shard.links();
    let link = links.replica()?;
    let mut command = READ_REPLICA.command(1 + keys.len());
    shard.add_names(command.arg(links.redis().names().control()), place.entry_kind(), keys.iter().copied());
    command.arg(&*position.epoch).arg(position.cursor);
    keys.iter().for_each(|key| place.add_field(&mut command, key));
    let reply = async { link.connection().await?.run::<Value>(&READ_REPLICA, &command).await };
    let values = reply.await.inspect_err(|failure| links.note_replica_failure(failure)).ok()?;
    (values != Value::Nil).then_some(values)
}
