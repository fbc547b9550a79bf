//! Sends each command to the node of a cluster that holds its key.
//!
//! The library's cluster client holds all commands back while it reads the slots again, and for that it waits for
//! every node. So with it, one node that hangs stops the commands of all.

use super::endpoint::NodeAddress;
use super::failure::Failure;
use super::nodes::Nodes;
use super::slots::{Slots, announced};
use crate::clock::Moment;
use redis::{Arg, Cmd, RedisError, ServerErrorKind, Value};
use std::sync::Arc;
use std::time::Duration;

/// Enough for a node that is gone, then MOVED, then ASK.
const MOST_TRIES: usize = 4;

pub struct Cluster {
    slots: Arc<Slots>,
    nodes: Nodes,
    timeout: Duration,
}

impl Cluster {
    pub fn new(slots: Arc<Slots>, connections_each: u32, timeout: Duration) -> Self {
        Self { nodes: slots.nodes().separate(connections_each), slots, timeout }
    }

    /// The reply may be an error.
    pub async fn request(&self, key: &[u8], command: &Cmd) -> Result<Value, Failure> {
        let give_up_at = Moment::now() + self.timeout;
        let (mut address, mut is_asked) = (self.slots.owner(key).await?, false);
        for _ in 0..MOST_TRIES {
            let node = match self.nodes.connection(&address, |other| self.slots.is_primary(other)).await {
                Ok(node) => node,
                Err(failure) => {
                    (address, is_asked) = (self.successor(key, &address, give_up_at).await.ok_or(failure)?, false);
                    continue;
                }
            };
            let reply = node.request_from_node(command, is_asked).await;
            let reply = reply.inspect_err(|_| self.slots.refresh_in_background())?;
            let Value::ServerError(error) = &reply else { return Ok(reply) };
            if let Some(ServerErrorKind::Moved | ServerErrorKind::ClusterDown | ServerErrorKind::ReadOnly) =
                error.kind()
            {
                self.slots.refresh_in_background();
            }
            let Some(next) = redirection(error.clone().into(), &address) else { return Ok(reply) };
            (address, is_asked) = (next, error.kind() == Some(ServerErrorKind::Ask));
        }
        Err(Failure::Refused("the cluster's nodes disagree on which of them holds a slot".into()))
    }

    /// The node that has taken the key over from one that cannot be reached.
    async fn successor(&self, key: &[u8], gone: &NodeAddress, give_up_at: Moment) -> Option<NodeAddress> {
        let _ = tokio::time::timeout_at(give_up_at.into(), self.slots.refresh()).await;
        self.slots.known_owner(key).filter(|owner| owner != gone)
    }
}

/// Where MOVED or ASK points.
fn redirection(error: RedisError, from: &NodeAddress) -> Option<NodeAddress> {
    let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
    announced(host, port.parse().ok()?, from)
}

/// A script's keys follow its text or hash, and their number. The other commands in use begin with a key.
pub fn first_key(command: &Cmd) -> &[u8] {
    let is_script = matches!(command.args_iter().next(), Some(Arg::Simple(b"EVAL" | b"EVALSHA")));
    match command.args_iter().nth(if is_script { 3 } else { 1 }) {
        Some(Arg::Simple(key)) => key,
        _ => b"",
    }
}
