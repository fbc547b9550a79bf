//! Finds the node to connect to, in each topology.

use super::connection::{Connection, info_field};
use super::context::Context;
use super::endpoint::{Credentials, Endpoint, NodeAddress};
use super::failure::Failure;
use super::sentinel::Sentinels;
use super::slots::Slots;
use crate::config::{RedisConfig, Topology};
use std::sync::Arc;

pub enum Servers {
    Standalone(Endpoint),
    /// The endpoint has the data nodes' credentials, and gets its address from the Sentinels.
    Sentinel(Sentinels, Endpoint),
    Cluster(Arc<Slots>),
}

impl Servers {
    pub fn new(config: &RedisConfig, context: &Arc<Context>) -> Result<Self, String> {
        let endpoints = |urls: &[_], credentials| -> Result<Vec<_>, String> {
            urls.iter().map(|url| Endpoint::new(url, credentials, config.tls.as_ref())).collect()
        };
        let data = Credentials { username: config.username.as_deref(), password: config.password.as_ref() };
        Ok(match &config.topology {
            Topology::Standalone { url } => Self::Standalone(Endpoint::new(url, data, config.tls.as_ref())?),
            Topology::Cluster { urls } => Self::Cluster(Slots::new(endpoints(urls, data)?, context)?),
            Topology::Sentinel { master, urls, username, password } => {
                let sentinels =
                    endpoints(urls, Credentials { username: username.as_deref(), password: password.as_ref() })?;
                let node = sentinels[0].with_only(data);
                Self::Sentinel(Sentinels::new(master, sentinels, context), node)
            }
        })
    }

    /// The primary. In a cluster, that of `key`.
    pub async fn primary(&self, key: &str) -> Result<Endpoint, Failure> {
        Ok(match self {
            Self::Standalone(endpoint) => endpoint.clone(),
            Self::Sentinel(sentinels, node) => node.at(sentinels.primary().await?.address),
            Self::Cluster(slots) => slots.nodes().endpoint(&slots.owner(key.as_bytes()).await?),
        })
    }

    /// Not for a cluster.
    pub async fn connect_to_primary(self: Arc<Self>, context: Arc<Context>) -> Result<Connection, Failure> {
        let connection = Connection::to_node(&self.primary("").await?, &context).await?;
        if let Self::Standalone(_) = &*self {
            require_standalone(&connection, &context).await?;
        }
        Ok(connection)
    }

    pub async fn connect_to_replica(self: Arc<Self>, context: Arc<Context>) -> Result<Connection, Failure> {
        let primary = self.primary("").await?;
        let connection = Connection::to_node(&primary, &context).await?;
        let info: String = connection.send(redis::cmd("INFO").arg("replication")).await?;
        let replica = fastrand::choice(online_replicas(&info));
        let replica = replica.ok_or_else(|| Failure::Unreachable("the primary has no replica".into()))?;
        Connection::to_node(&primary.at(replica), &context).await
    }
}

/// A cluster's node would grant a lease, and then refuse every command that names several keys.
async fn require_standalone(connection: &Connection, context: &Context) -> Result<(), Failure> {
    let info: String = connection.send(redis::cmd("INFO").arg("server")).await?;
    // The second name is Valkey's.
    let problem = match info_field(&info, "redis_mode").or_else(|| info_field(&info, "server_mode")) {
        Some("cluster") => "`redis.url` names a node in cluster mode; write `cluster: {urls: [URL]}` in its place",
        Some("sentinel") => {
            "`redis.url` names a Sentinel; write `sentinel: {master: NAME, urls: [URL, ...]}` in its place"
        }
        _ => return Ok(()),
    };
    context.note_wrong_topology(problem);
    Err(Failure::Unreachable(problem.into()))
}

/// From lines such as `slave0:ip=10.0.0.2,port=6379,state=online,offset=1,lag=0`.
fn online_replicas(info: &str) -> Vec<NodeAddress> {
    let replica = |line: &str| {
        let (host, rest) = line.strip_prefix("slave")?.split_once(":ip=")?.1.split_once(",port=")?;
        Some((host.to_owned(), rest.split_once(",state=online")?.0.parse().ok()?))
    };
    info.lines().filter_map(replica).collect()
}
