//! The configured Redis: its key names, and links to it.

use super::cluster::Cluster;
use super::connection::Connection;
use super::context::Context;
use super::failure::Failure;
use super::link::{CONNECT_TIMEOUT, Link};
use super::names::{Names, SHARDS, Shard, ShardSet};
use super::servers::Servers;
use super::{probe, url};
use crate::config::RedisConfig;
use redis::aio::PubSub;
use std::sync::Arc;
use std::time::Duration;

pub struct Redis {
    names: Names,
    read_from_replicas: bool,
    servers: Arc<Servers>,
    context: Arc<Context>,
}

impl Redis {
    /// Connects to nothing yet.
    pub fn new(config: &RedisConfig) -> Result<Self, String> {
        url::check(&config.topology)?;
        let context = Arc::new(Context::new(config.timeout));
        let servers = Servers::new(config, &context)?;
        let names = Names::new(&config.prefix, matches!(servers, Servers::Cluster(_)));
        Ok(Self { names, read_from_replicas: config.read_from_replicas, servers: Arc::new(servers), context })
    }

    pub fn names(&self) -> &Names {
        &self.names
    }

    /// That many connections of its own to the primary, or to each primary of the cluster.
    pub fn link(&self, connections: u32) -> Link {
        if let Servers::Cluster(slots) = &*self.servers {
            let cluster = Cluster::new(slots.clone(), connections, self.timeout());
            let connection = Connection::to_cluster(cluster, &self.context);
            return Link::new(1, &self.context, move || std::future::ready(Ok(connection.clone())));
        }
        let (servers, context) = (self.servers.clone(), self.context.clone());
        Link::new(connections, &self.context, move || servers.clone().connect_to_primary(context.clone()))
    }

    /// That many connections of its own to the primary's replicas. `None` without `read_from_replicas`.
    pub fn replica_link(&self, connections: u32) -> Option<Link> {
        let (servers, context) = (self.servers.clone(), self.context.clone());
        let open = move || servers.clone().connect_to_replica(context.clone());
        self.read_from_replicas.then(|| Link::new(connections, &self.context, open))
    }

    /// The shards that are on the same node as this one, itself among them.
    pub fn shards_beside(&self, shard: Shard) -> ShardSet {
        let Servers::Cluster(slots) = &*self.servers else { return ShardSet::from_iter([shard]) };
        let owner = |shard| slots.known_owner(self.names.unused_key(shard).as_bytes());
        (0..SHARDS).map(Shard).filter(|other| *other == shard || owner(*other) == owner(shard)).collect()
    }

    /// Fails unless the node is still the primary. Sentinel's failover leaves the old one writable for seconds.
    /// Returns Sentinel's `config-epoch`, or `None` in the other topologies.
    pub async fn confirm_primary(&self, connection: &Connection) -> Result<Option<u64>, Failure> {
        let Servers::Sentinel(sentinels, _) = &*self.servers else { return Ok(None) };
        let primary = sentinels.primary().await?;
        if Some(&primary.address) == connection.address() {
            return Ok(Some(primary.config_epoch));
        }
        Err(connection.discard("Sentinel names another primary"))
    }

    pub async fn subscribe(&self, channels: &[&str]) -> Result<PubSub, Failure> {
        let subscribe = async {
            // In a cluster any node would do, but the log's is the only one that the replica cannot do without.
            let mut pubsub = self.servers.primary(self.names.control()).await?.client()?.get_async_pubsub().await?;
            pubsub.subscribe(channels).await?;
            Ok(pubsub)
        };
        tokio::time::timeout(CONNECT_TIMEOUT, subscribe).await.unwrap_or_else(|_| Err(Failure::timeout()))
    }

    pub fn timeout(&self) -> Duration {
        self.context.timeout()
    }

    /// What to change in the config, if a connection has shown that waiting for Redis will not help.
    pub fn wrong_topology(&self) -> Option<&'static str> {
        self.context.wrong_topology()
    }

    pub fn errors(&self) -> u64 {
        self.context.errors()
    }

    /// Tries what the gateway needs, and returns the server's name and version.
    pub async fn probe(&self) -> Result<String, Failure> {
        probe::probe(&self.link(1).connection().await?, &self.names).await
    }
}
