//! Entries and fill tokens in Redis.

mod fill;
mod format;
mod pieces;
mod read;

pub use fill::{Claim, TOKEN_LIFE, Token};
pub use format::{Found, Seen, Split};

use crate::clock::{AtomicMoment, Moment};
use crate::key::{Folded, Key, NamespaceId};
use crate::policy::Policy;
use crate::position::{Position, RedisClock};
use crate::redis::{Connection, Failure, Kind, Link, Redis, SHARDS, Shard};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use redis::Cmd;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

/// With `format::INLINE_BYTES`, this keeps a command and its reply to about 512 KiB.
pub const KEYS_PER_COMMAND: usize = 128;

/// How long loads go past a shard that did not answer. Once the lease has lapsed they do not try at all.
const BREAKER_PAUSE: Duration = Duration::from_secs(1);

pub struct L2 {
    redis: Arc<Redis>,
    link: Link,
    /// For the pieces of big values, so that small ones do not queue behind them.
    bulk: Link,
    bulk_bytes: Semaphore,
    replica: Option<Link>,
    replica_paused_until: AtomicMoment,
    paused_until: [AtomicMoment; SHARDS],
}

impl L2 {
    pub fn new(redis: Arc<Redis>) -> Self {
        Self {
            link: redis.link(),
            bulk: redis.link(),
            bulk_bytes: Semaphore::new(pieces::BYTES_IN_FLIGHT),
            replica: redis.read_from_replicas.then(|| redis.replica_link()),
            replica_paused_until: AtomicMoment::new(Moment::LONG_AGO),
            paused_until: std::array::from_fn(|_| AtomicMoment::new(Moment::LONG_AGO)),
            redis,
        }
    }

    pub fn shard(&self, key: &Key) -> Shard {
        self.redis.names.shard(key.fold_hash())
    }

    pub fn is_breaker_open(&self) -> bool {
        (0..SHARDS).any(|shard| self.is_paused(Shard(shard)))
    }

    fn is_paused(&self, shard: Shard) -> bool {
        Moment::now() < self.paused_until[shard.0].get()
    }

    /// `None` while the shard's breaker is open. The caller holds a lease, and took `position` after checking it.
    pub fn session(self: &Arc<Self>, section: &Arc<Section>, shard: Shard, position: Arc<Position>) -> Option<Session> {
        (!self.is_paused(shard)).then(|| Session {
            l2: self.clone(),
            section: section.clone(),
            shard,
            node_clock: position.clock,
            position,
            signature: 0,
        })
    }

    /// Deletes entries and voids their fill tokens, whatever policy or format wrote them.
    pub async fn delete<'a>(
        &self,
        connection: &Connection,
        keys: impl Iterator<Item = (&'a str, &'a Folded)>,
    ) -> Result<(), Failure> {
        let names = &self.redis.names;
        let mut shards = BTreeMap::<Shard, Vec<String>>::new();
        for (namespace, key) in keys {
            let shard = names.shard(key.hash());
            let name = |kind| names.namer(kind, shard, namespace).name(key).to_owned();
            // The token goes first, so that no fill can slip in where they are deleted one at a time.
            shards.entry(shard).or_default().extend([Kind::Token, Kind::Entry, Kind::Pieces].map(name));
        }
        let chunks = shards.values().flat_map(|names| names.chunks(3 * KEYS_PER_COMMAND));
        let deletions: Vec<_> = chunks.map(|names| self.unlink(connection, names)).collect();
        stream::iter(deletions).buffer_unordered(SHARDS).try_collect().await
    }

    async fn unlink(&self, connection: &Connection, names: &[String]) -> Result<(), Failure> {
        match connection.send(redis::cmd("UNLINK").arg(names)).await {
            // A slot that is being migrated takes only commands of one key.
            Err(Failure::Refused(_)) if self.redis.names.clustered => {
                for name in names {
                    connection.send::<()>(redis::cmd("UNLINK").arg(name)).await?;
                }
                Ok(())
            }
            result => result,
        }
    }
}

/// One policy's share of L2.
pub struct Section {
    policy: Arc<Policy>,
    id: NamespaceId,
    fingerprint: u64,
}

impl Section {
    pub fn new(policy: Arc<Policy>, origin_identity: &str) -> Self {
        let fingerprint = format::fingerprint(&policy, origin_identity);
        Self { id: NamespaceId::of(&policy.namespace), fingerprint, policy }
    }
}

/// A read of some keys of one shard, and the claims and fills that follow it under the same signature.
#[derive(Clone)]
pub struct Session {
    l2: Arc<L2>,
    section: Arc<Section>,
    shard: Shard,
    position: Arc<Position>,
    /// Of the node that holds the keys, which in a cluster is not that of the log.
    node_clock: RedisClock,
    /// Set by `read`, which learns the node.
    signature: u64,
}

impl Session {
    fn codec(&self) -> format::Codec<'_> {
        format::Codec { signature: self.signature, clock: self.position.clock, policy: &self.section.policy }
    }

    fn add_names<'a>(&self, command: &mut Cmd, kind: Kind, keys: impl IntoIterator<Item = &'a Key>) {
        let mut namer = self.l2.redis.names.namer(kind, self.shard, &self.section.policy.namespace);
        for key in keys {
            command.arg(namer.name(&key.folded()));
        }
    }

    /// Opens the breaker if Redis does not answer.
    async fn watched<T>(&self, request: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        request.await.inspect_err(|failure| {
            tracing::debug!(%failure, "an L2 command failed");
            if matches!(failure, Failure::Unreachable(_)) {
                self.l2.paused_until[self.shard.0].set(Moment::now() + BREAKER_PAUSE);
            }
        })
    }
}
