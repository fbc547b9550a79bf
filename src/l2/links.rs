//! L2's connections, and the breakers that keep loads away from those that do not answer.

use crate::clock::{AtomicMoment, Moment};
use crate::redis::{Failure, Link, Redis, SHARDS, Shard, ShardSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// How long loads go past a shard that did not answer. Once the lease has lapsed they do not try at all.
const SHARD_PAUSE: Duration = Duration::from_secs(1);
/// How long reads go to the primary after a replica has failed.
const REPLICA_PAUSE: Duration = Duration::from_secs(5);

/// One task drives each connection, and so uses at most one core. Commands that share one also share system calls,
/// here and in Redis, so there are no more of them than that calls for.
const THREADS_PER_CONNECTION: usize = 2;
const MOST_CONNECTIONS: usize = 16;

pub struct Links {
    redis: Arc<Redis>,
    entries: Link,
    /// Apart, so that small values do not queue behind the pieces of large ones.
    pieces: Link,
    replica: Option<Link>,
    replica_paused_until: AtomicMoment,
    shard_paused_until: [AtomicMoment; SHARDS],
    /// Shards that may hold an entry which this replica could not delete.
    bypassed: [AtomicBool; SHARDS],
}

impl Links {
    pub fn new(redis: Arc<Redis>) -> Self {
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        let connections = threads.div_ceil(THREADS_PER_CONNECTION).min(MOST_CONNECTIONS) as u32;
        Self {
            entries: redis.link(connections),
            pieces: redis.link(1),
            replica: redis.replica_link(connections),
            replica_paused_until: AtomicMoment::new(Moment::LONG_AGO),
            shard_paused_until: std::array::from_fn(|_| AtomicMoment::new(Moment::LONG_AGO)),
            bypassed: Default::default(),
            redis,
        }
    }

    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    /// Two commands may take different connections. Where their order matters, await the first.
    pub fn entries(&self) -> &Link {
        &self.entries
    }

    pub fn pieces(&self) -> &Link {
        &self.pieces
    }

    pub fn replica(&self) -> Option<&Link> {
        self.replica.as_ref().filter(|_| self.replica_paused_until.get() <= Moment::now())
    }

    pub fn note_replica_failure(&self, failure: &Failure) {
        tracing::debug!(%failure, "reading from a Redis replica failed");
        self.replica_paused_until.set(Moment::now() + REPLICA_PAUSE);
    }

    pub fn is_paused(&self, shard: Shard) -> bool {
        Moment::now() < self.shard_paused_until[shard.0].get() || self.bypassed[shard.0].load(SeqCst)
    }

    pub fn bypass(&self, shards: ShardSet) {
        for (index, is_bypassed) in self.bypassed.iter().enumerate() {
            is_bypassed.store(shards.contains(Shard(index)), SeqCst);
        }
    }

    /// Opens the shard's breaker if Redis did not answer.
    pub fn note_failure(&self, shard: Shard, failure: &Failure) {
        tracing::debug!(%failure, "an L2 command failed");
        if matches!(failure, Failure::Unreachable(_)) {
            self.shard_paused_until[shard.0].set(Moment::now() + SHARD_PAUSE);
        }
    }
}
