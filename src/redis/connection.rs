//! Commands and scripts under a timeout, on one node or on a cluster.

use super::context::Context;
use super::endpoint::{Address, Endpoint, cluster_client};
use super::failure::Failure;
use super::script::Script;
use crate::clock::{AtomicMoment, Moment};
use bb8_redis::RedisConnectionManager;
use bb8_redis::bb8::ManageConnection;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::{Cmd, ErrorKind, FromRedisValue, Pipeline, RedisError, RedisResult, ServerErrorKind, Value};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// Under the shortest `timeout` that Redis can be given, and over the time between renewals of the lease.
const IDLE: Duration = Duration::from_millis(900);

#[derive(Clone)]
enum Transport {
    Node(MultiplexedConnection),
    Cluster(ClusterConnection),
}

struct State {
    address: Option<Address>,
    answered_at: AtomicMoment,
    context: Arc<Context>,
}

#[derive(Clone)]
pub struct Connection {
    transport: Transport,
    state: Arc<State>,
    broken: Arc<AtomicBool>,
}

impl Connection {
    pub(super) async fn to_node(endpoint: &Endpoint, context: &Arc<Context>) -> Result<Self, Failure> {
        let mut node = RedisConnectionManager::new(endpoint.client()?.get_connection_info().clone())?.connect().await?;
        // In place of the library's 500 ms. `guard` has the timeout that counts.
        node.set_response_timeout(context.timeout() * 2);
        Ok(Self::new(Transport::Node(node), endpoint.address(), context))
    }

    pub(super) async fn to_cluster(seeds: &[Endpoint], context: &Arc<Context>) -> Result<Self, Failure> {
        let cluster = cluster_client(seeds, context.timeout())?.get_async_connection().await?;
        Ok(Self::new(Transport::Cluster(cluster), None, context))
    }

    fn new(transport: Transport, address: Option<Address>, context: &Arc<Context>) -> Self {
        let state = State { address, answered_at: AtomicMoment::new(Moment::now()), context: context.clone() };
        Self { transport, state: Arc::new(state), broken: Arc::default() }
    }

    /// Connections with the same flag all count as broken once one of them is.
    pub(super) fn with_broken_flag(self, broken: Arc<AtomicBool>) -> Self {
        Self { broken, ..self }
    }

    pub async fn send<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        self.guard(self.request(command)).await
    }

    /// Runs a command from `Script::command`, sending the source along if the node does not have it.
    pub async fn run<T: FromRedisValue>(&self, script: &Script, command: &Cmd) -> Result<T, Failure> {
        self.guard(async {
            match self.request(command).await {
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                    self.request(&script.with_source(command)).await
                }
                reply => reply,
            }
        })
        .await
    }

    /// Not for a cluster, where the commands might need different nodes.
    pub async fn pipeline<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<T, Failure> {
        let Transport::Node(mut node) = self.transport.clone() else { unreachable!("a pipeline on a cluster") };
        self.guard(pipeline.query_async::<Value>(&mut node)).await
    }

    /// `INFO` from the node that holds `key`.
    pub async fn info(&self, key: &str, sections: &[&str]) -> Result<String, Failure> {
        let mut command = redis::cmd("INFO");
        command.arg(sections);
        let Transport::Cluster(mut cluster) = self.transport.clone() else { return self.send(&command).await };
        let node = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
        self.guard(cluster.route_command(command, RoutingInfo::SingleNode(node))).await
    }

    /// Has the link connect anew.
    pub fn discard(&self, why: &str) -> Failure {
        self.broken.store(true, Relaxed);
        Failure::Unreachable(why.into())
    }

    /// Finds out whether Redis or a firewall has dropped an idle connection, before a command fails on it.
    pub(super) async fn ping_if_idle(&self) {
        // A cluster has a connection to each node, and `request_from_cluster` deals with those.
        let is_cluster = matches!(self.transport, Transport::Cluster(_));
        if is_cluster || self.is_broken() || Moment::now().since(self.state.answered_at.get()) < IDLE {
            return;
        }
        // The other half of the caller's time is for a new connection.
        let reply = tokio::time::timeout(self.state.context.timeout() / 2, self.request(&redis::cmd("PING"))).await;
        match reply.map(|reply| reply.map_err(Failure::from)) {
            Ok(Ok(_) | Err(Failure::Refused(_))) => self.state.answered_at.set(Moment::now()),
            Ok(Err(Failure::Unreachable(_))) | Err(_) => self.broken.store(true, Relaxed),
        }
    }

    pub(super) fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }

    pub(super) fn address(&self) -> Option<&Address> {
        self.state.address.as_ref()
    }

    async fn request(&self, command: &Cmd) -> RedisResult<Value> {
        let reply = match self.transport.clone() {
            Transport::Node(mut node) => node.req_packed_command(command).await,
            Transport::Cluster(cluster) => request_from_cluster(cluster, command).await,
        };
        reply.and_then(error_in_reply)
    }

    async fn guard<T: FromRedisValue>(&self, request: impl Future<Output = RedisResult<Value>>) -> Result<T, Failure> {
        let result = match tokio::time::timeout(self.state.context.timeout(), request).await {
            Ok(reply) => reply.and_then(|value| Ok(T::from_redis_value(value)?)).map_err(Failure::from),
            Err(_) => Err(Failure::timeout()),
        };
        if result.is_ok() {
            self.state.answered_at.set(Moment::now());
        }
        result.inspect_err(|failure| {
            self.state.context.count_error();
            self.broken.fetch_or(matches!(failure, Failure::Unreachable(_)), Relaxed);
        })
    }
}

fn error_in_reply(reply: Value) -> RedisResult<Value> {
    match reply {
        Value::ServerError(error) => Err(error.into()),
        value => Ok(value),
    }
}

/// While the client reopens a connection that was closed, it spends its retries on other nodes, whose idle
/// connections are likely to be closed too. Every command is safe to send twice.
async fn request_from_cluster(mut cluster: ClusterConnection, command: &Cmd) -> RedisResult<Value> {
    const REPEATS: usize = 4;
    const TIME_TO_REOPEN: Duration = Duration::from_millis(5);
    for _ in 0..REPEATS {
        match cluster.req_packed_command(command).await.and_then(error_in_reply) {
            Err(error) if is_being_reopened(&error) => {
                tokio::time::sleep(TIME_TO_REOPEN).await;
            }
            reply => return reply,
        }
    }
    cluster.req_packed_command(command).await
}

/// The client's last try may have met a closed connection, none at all, or a node that does not hold the key.
fn is_being_reopened(error: &RedisError) -> bool {
    let closed = error.is_connection_dropped() && !error.is_connection_refusal();
    closed || matches!(error.kind(), ErrorKind::ClusterConnectionNotFound | ErrorKind::Server(ServerErrorKind::Moved))
}

/// The value of one `name:value` line of `INFO`.
pub fn info_field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}
