//! Commands and scripts under a timeout, on one node or on a cluster.

use super::cluster::{Cluster, first_key};
use super::context::Context;
use super::endpoint::{Endpoint, NodeAddress};
use super::failure::Failure;
use super::script::Script;
use crate::clock::{AtomicMoment, Moment};
use bb8_redis::RedisConnectionManager;
use bb8_redis::bb8::ManageConnection;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Cmd, FromRedisValue, Pipeline, RedisResult, ServerErrorKind, Value};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// Under the shortest `timeout` that Redis can be given, and over the time between renewals of the lease.
const IDLE: Duration = Duration::from_millis(900);

#[derive(Clone)]
enum Transport {
    Node(MultiplexedConnection),
    Cluster(Arc<Cluster>),
}

struct State {
    address: Option<NodeAddress>,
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

    /// A failure does not break it: the connections to the nodes break, one by one.
    pub(super) fn to_cluster(cluster: Cluster, context: &Arc<Context>) -> Self {
        Self::new(Transport::Cluster(Arc::new(cluster)), None, context)
    }

    fn new(transport: Transport, address: Option<NodeAddress>, context: &Arc<Context>) -> Self {
        let state = State { address, answered_at: AtomicMoment::new(Moment::now()), context: context.clone() };
        Self { transport, state: Arc::new(state), broken: Arc::default() }
    }

    /// Connections with the same flag all count as broken once one of them is.
    pub(super) fn with_broken_flag(self, broken: Arc<AtomicBool>) -> Self {
        Self { broken, ..self }
    }

    pub async fn send<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        self.parse(self.request(command).await?)
    }

    /// Runs a command from `Script::command`, sending the source along if the node does not have it.
    pub async fn run<T: FromRedisValue>(&self, script: &Script, command: &Cmd) -> Result<T, Failure> {
        match self.request(command).await? {
            Value::ServerError(error) if error.kind() == Some(ServerErrorKind::NoScript) => {
                self.send(&script.with_source(command)).await
            }
            reply => self.parse(reply),
        }
    }

    /// Not for a cluster, where the commands might need different nodes.
    pub async fn pipeline<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<T, Failure> {
        let Transport::Node(mut node) = self.transport.clone() else { unreachable!("a pipeline on a cluster") };
        self.parse(self.guard(pipeline.query_async::<Value>(&mut node)).await?)
    }

    /// `INFO` from the node that holds `key`.
    pub async fn info(&self, key: &str, sections: &[&str]) -> Result<String, Failure> {
        self.send_to_holder(key, redis::cmd("INFO").arg(sections)).await
    }

    /// Sends a command that names no key to the node that holds `key`.
    pub async fn send_to_holder<T: FromRedisValue>(&self, key: &str, command: &Cmd) -> Result<T, Failure> {
        let Transport::Cluster(cluster) = &self.transport else { return self.send(command).await };
        self.parse(cluster.request(key.as_bytes(), command).await?)
    }

    /// Has the link connect anew.
    pub fn discard(&self, why: &str) -> Failure {
        self.broken.store(true, Relaxed);
        Failure::Unreachable(why.into())
    }

    /// Finds out whether Redis or a firewall has dropped an idle connection, before a command fails on it.
    pub(super) async fn ping_if_idle(&self) {
        let Transport::Node(node) = &self.transport else { return };
        if self.is_broken() || Moment::now().since(self.state.answered_at.get()) < IDLE {
            return;
        }
        let (mut node, ping) = (node.clone(), redis::cmd("PING"));
        // The other half of the caller's time is for a new connection.
        let reply = tokio::time::timeout(self.state.context.timeout() / 2, ping.exec_async(&mut node)).await;
        match reply.map(|reply| reply.map_err(Failure::from)) {
            Ok(Ok(()) | Err(Failure::Refused(_))) => self.state.answered_at.set(Moment::now()),
            Ok(Err(Failure::Unreachable(_))) | Err(_) => self.broken.store(true, Relaxed),
        }
    }

    pub(super) fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }

    pub(super) fn address(&self) -> Option<&NodeAddress> {
        self.state.address.as_ref()
    }

    /// The reply may be an error.
    async fn request(&self, command: &Cmd) -> Result<Value, Failure> {
        match &self.transport {
            Transport::Node(_) => self.request_from_node(command, false).await,
            Transport::Cluster(cluster) => cluster.request(first_key(command), command).await,
        }
    }

    /// `is_asked` if another node has sent the command here with ASK.
    pub(super) async fn request_from_node(&self, command: &Cmd, is_asked: bool) -> Result<Value, Failure> {
        let Transport::Node(mut node) = self.transport.clone() else { unreachable!("a cluster within a cluster") };
        if !is_asked {
            return self.guard(node.req_packed_command(command)).await;
        }
        // Together, since ASKING holds only for the connection's next command.
        let mut pipeline = Pipeline::with_capacity(2);
        pipeline.cmd("ASKING").add_command(command.clone());
        Ok(self.guard(node.req_packed_commands(&pipeline, 0, 2)).await?.pop().unwrap_or(Value::Nil))
    }

    async fn guard<T>(&self, request: impl Future<Output = RedisResult<T>>) -> Result<T, Failure> {
        match tokio::time::timeout(self.state.context.timeout(), request).await {
            Ok(Ok(reply)) => {
                self.state.answered_at.set(Moment::now());
                Ok(reply)
            }
            Ok(Err(error)) => Err(self.failed(error.into())),
            Err(_) => Err(self.failed(Failure::timeout())),
        }
    }

    fn parse<T: FromRedisValue>(&self, reply: Value) -> Result<T, Failure> {
        let parsed: RedisResult<T> = match reply {
            Value::ServerError(error) => Err(error.into()),
            value => T::from_redis_value(value).map_err(Into::into),
        };
        parsed.map_err(|error| self.failed(error.into()))
    }

    fn failed(&self, failure: Failure) -> Failure {
        self.state.context.count_error();
        if let (Failure::Unreachable(_), Transport::Node(_)) = (&failure, &self.transport) {
            self.broken.store(true, Relaxed);
        }
        failure
    }
}

/// The value of one `name:value` line of `INFO`.
pub fn info_field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}
