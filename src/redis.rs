//! Connections to Redis in each topology, and every key name.

mod connection;
mod endpoint;
mod link;
mod names;
mod probe;
mod sentinel;
mod url;

pub use connection::{Connection, Failure, Script, info_field};
pub use link::Link;
pub use names::{Kind, Names, SHARDS, Shard};

use crate::config::{RedisConfig, Topology};
use endpoint::{Credentials, Endpoint};
use link::Target;
use redis::aio::PubSub;
use sentinel::Sentinels;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

#[derive(Clone)]
enum Servers {
    Standalone(Endpoint),
    /// The endpoint has the data nodes' credentials, and gets its address from the Sentinels.
    Sentinel(Arc<Sentinels>, Endpoint),
    Cluster(Vec<Endpoint>),
}

/// What all connections share.
struct Shared {
    timeout: Duration,
    errors: AtomicU64,
    /// Set once `redis.url` has led to a server of another topology.
    wrong_topology: OnceLock<&'static str>,
}

pub struct Redis {
    pub names: Names,
    pub read_from_replicas: bool,
    servers: Servers,
    shared: Arc<Shared>,
}

impl Redis {
    /// Connects to nothing yet.
    pub fn new(config: &RedisConfig) -> Result<Self, String> {
        url::check(&config.topology)?;
        let shared =
            Arc::new(Shared { timeout: config.timeout, errors: AtomicU64::new(0), wrong_topology: OnceLock::new() });
        let endpoints = |urls: &[_], credentials| -> Result<Vec<_>, String> {
            urls.iter().map(|url| Endpoint::new(url, credentials, config.tls.as_ref())).collect()
        };
        let data = Credentials { username: config.username.as_deref(), password: config.password.as_ref() };
        let servers = match &config.topology {
            Topology::Standalone { url } => Servers::Standalone(Endpoint::new(url, data, config.tls.as_ref())?),
            Topology::Cluster { urls } => Servers::Cluster(endpoints(urls, data)?),
            Topology::Sentinel { master, urls, username, password } => {
                let sentinels =
                    endpoints(urls, Credentials { username: username.as_deref(), password: password.as_ref() })?;
                let node = sentinels[0].with_only(data);
                Servers::Sentinel(Arc::new(Sentinels::new(master, sentinels, &shared)), node)
            }
        };
        let names = Names::new(&config.prefix, matches!(servers, Servers::Cluster(_)));
        Ok(Self { names, read_from_replicas: config.read_from_replicas, servers, shared })
    }

    /// A connection of its own to the primary, or to the cluster.
    pub fn link(&self) -> Link {
        Link::new(Target::Primary(self.servers.clone()), &self.shared)
    }

    /// A connection of its own to one of the primary's replicas.
    pub fn replica_link(&self) -> Link {
        Link::new(Target::Replica(self.servers.clone()), &self.shared)
    }

    /// Fails unless the node is still the primary. Sentinel's failover leaves the old one writable for seconds.
    /// Returns Sentinel's `config-epoch`, or `None` in the other topologies.
    pub async fn confirm_primary(&self, connection: &Connection) -> Result<Option<u64>, Failure> {
        let Servers::Sentinel(sentinels, _) = &self.servers else { return Ok(None) };
        let primary = sentinels.primary().await?;
        if Some(&primary.address) == connection.address() {
            return Ok(Some(primary.config_epoch));
        }
        Err(connection.discard("Sentinel names another primary"))
    }

    pub async fn subscribe(&self, channels: &[&str]) -> Result<PubSub, Failure> {
        let subscribe = async {
            let mut pubsub = self.servers.some_node().await?.client()?.get_async_pubsub().await?;
            pubsub.subscribe(channels).await?;
            Ok(pubsub)
        };
        tokio::time::timeout(link::CONNECT_TIMEOUT, subscribe).await.unwrap_or_else(|_| Err(Failure::timeout()))
    }

    pub fn timeout(&self) -> Duration {
        self.shared.timeout
    }

    /// What to change in the config, if a connection has shown that waiting for Redis will not help.
    pub fn wrong_topology(&self) -> Option<&'static str> {
        self.shared.wrong_topology.get().copied()
    }

    pub fn errors(&self) -> u64 {
        self.shared.errors.load(Relaxed)
    }
}

impl Servers {
    /// The primary, or any node of a cluster.
    async fn some_node(&self) -> Result<Endpoint, Failure> {
        Ok(match self {
            Self::Standalone(endpoint) => endpoint.clone(),
            Self::Sentinel(sentinels, node) => node.at(sentinels.primary().await?.address),
            Self::Cluster(seeds) => seeds[fastrand::usize(..seeds.len())].clone(),
        })
    }
}
