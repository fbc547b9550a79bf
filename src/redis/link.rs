//! A multiplexed connection that bb8 opens on demand and replaces when it breaks.

use super::connection::{Connection, Failure, Transport, info_field};
use super::endpoint::{Address, Endpoint, cluster_client};
use super::{Servers, Shared};
use bb8_redis::RedisConnectionManager;
use bb8_redis::bb8::{ManageConnection, Pool};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// Connecting goes on in the background, so it may take longer than any caller waits.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) enum Target {
    Primary(Servers),
    Replica(Servers),
    Sentinel(Endpoint),
}

pub struct Link {
    pool: Pool<Manager>,
    /// bb8 lets its callers wait out their time when connecting fails. This tells them at once, and why.
    refusals: watch::Sender<Failure>,
    shared: Arc<Shared>,
}

impl Link {
    pub(super) fn new(target: Target, shared: &Arc<Shared>) -> Self {
        let refusals = watch::Sender::new(Failure::timeout());
        let pool = Pool::builder()
            .max_size(1)
            .connection_timeout(shared.timeout)
            .retry_connection(false)
            .max_lifetime(None)
            .idle_timeout(None)
            .build_unchecked(Manager { target, refusals: refusals.clone(), shared: shared.clone() });
        Self { pool, refusals, shared: shared.clone() }
    }

    /// Clones pipeline their commands, so the pool has its connection back at once.
    pub async fn connection(&self) -> Result<Connection, Failure> {
        let mut refusals = self.refusals.subscribe();
        let connection = tokio::select! {
            biased;
            pooled = self.pool.get() => pooled.map(|pooled| pooled.clone()).map_err(|_| Failure::timeout()),
            _ = refusals.changed() => Err(refusals.borrow().clone()),
        };
        connection.inspect_err(|_| self.shared.count_error())
    }
}

struct Manager {
    target: Target,
    refusals: watch::Sender<Failure>,
    shared: Arc<Shared>,
}

impl Manager {
    async fn open(&self) -> Result<Connection, Failure> {
        match &self.target {
            Target::Primary(Servers::Cluster(seeds)) => {
                let cluster = cluster_client(seeds, self.shared.timeout)?.get_async_connection().await?;
                Ok(Connection::new(Transport::Cluster(cluster), None, &self.shared))
            }
            Target::Primary(Servers::Standalone(endpoint)) => {
                let connection = self.open_node(endpoint).await?;
                self.require_standalone(&connection).await?;
                Ok(connection)
            }
            Target::Sentinel(endpoint) => self.open_node(endpoint).await,
            Target::Primary(servers) => self.open_node(&servers.some_node().await?).await,
            Target::Replica(servers) => {
                let primary = servers.some_node().await?;
                let info: String = self.open_node(&primary).await?.send(redis::cmd("INFO").arg("replication")).await?;
                let replica = fastrand::choice(online_replicas(&info));
                let replica = replica.ok_or_else(|| Failure::Unreachable("the primary has no replica".into()))?;
                self.open_node(&primary.at(replica)).await
            }
        }
    }

    /// A cluster's node would grant a lease, and then refuse every command that names several keys.
    async fn require_standalone(&self, connection: &Connection) -> Result<(), Failure> {
        let info: String = connection.send(redis::cmd("INFO").arg("server")).await?;
        // The second name is Valkey's.
        let problem = match info_field(&info, "redis_mode").or_else(|| info_field(&info, "server_mode")) {
            Some("cluster") => "`redis.url` names a node in cluster mode; write `cluster: {urls: [URL]}` in its place",
            Some("sentinel") => {
                "`redis.url` names a Sentinel; write `sentinel: {master: NAME, urls: [URL, ...]}` in its place"
            }
            _ => return Ok(()),
        };
        self.shared.wrong_topology.get_or_init(|| problem);
        Err(Failure::Unreachable(problem.into()))
    }

    async fn open_node(&self, endpoint: &Endpoint) -> Result<Connection, Failure> {
        let mut node = RedisConnectionManager::new(endpoint.client()?.get_connection_info().clone())?.connect().await?;
        // In place of the library's 500 ms. `Connection` has the timeout that counts.
        node.set_response_timeout(self.shared.timeout * 2);
        Ok(Connection::new(Transport::Node(node), endpoint.address(), &self.shared))
    }
}

impl ManageConnection for Manager {
    type Connection = Connection;
    type Error = Failure;

    async fn connect(&self) -> Result<Connection, Failure> {
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, self.open()).await;
        opened.unwrap_or_else(|_| Err(Failure::timeout())).inspect_err(|failure| {
            self.refusals.send_replace(failure.clone());
        })
    }

    async fn is_valid(&self, connection: &mut Connection) -> Result<(), Failure> {
        connection.ping_if_idle().await;
        if connection.is_broken() { Err(Failure::Unreachable("the connection broke".into())) } else { Ok(()) }
    }

    fn has_broken(&self, connection: &mut Connection) -> bool {
        connection.is_broken()
    }
}

/// From lines such as `slave0:ip=10.0.0.2,port=6379,state=online,offset=1,lag=0`.
fn online_replicas(info: &str) -> Vec<Address> {
    let replica = |line: &str| {
        let (host, rest) = line.strip_prefix("slave")?.split_once(":ip=")?.1.split_once(",port=")?;
        Some((host.to_owned(), rest.split_once(",state=online")?.0.parse().ok()?))
    };
    info.lines().filter_map(replica).collect()
}
