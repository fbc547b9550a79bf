//! Makes an invalidation final: wait out the origin's lag, delete in L2, append to the log, wait for every replica.
//!
//! One loop sends all that is queued, so concurrent calls share round trips and outlive their callers.

mod deferred;
mod queue;

pub use queue::Target;

use crate::clock::Moment;
use crate::coherence::{Changes, Coherence, Declarations, Receipt, Record, Rules, Settlement, SharedRules};
use crate::error::Error;
use crate::fence::Fence;
use crate::key::NamespaceId;
use crate::l2::L2;
use crate::policy::Policy;
use crate::redis::{Failure, Link, Redis, ShardSet};
use crate::status::RedisStatus;
use crate::telemetry::Throttle;
use deferred::Deferred;
use parking_lot::Mutex;
use queue::{Queue, RequestBatch};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

/// Beyond this many, keys that Redis could not take are remembered as their whole namespace.
const REMEMBERED_KEYS: usize = 10_000;
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub struct Invalidator {
    rules: Arc<SharedRules>,
    queue: Queue,
    deferred: Mutex<Deferred>,
    fleet: Option<Fleet>,
}

/// The other replicas, reached through Redis.
struct Fleet {
    coherence: Coherence,
    l2: Arc<L2>,
    /// Carries the deletes and appends of invalidations.
    link: Link,
}

impl Invalidator {
    /// Give it both `redis` and `l2`, or neither.
    pub fn new(redis: Option<Arc<Redis>>, l2: Option<Arc<L2>>, fence: Arc<Fence>, replica_id: &str) -> Self {
        assert_eq!(redis.is_some(), l2.is_some(), "L2 lives in Redis");
        let rules = Arc::<SharedRules>::default();
        let fleet = redis.zip(l2).map(|(redis, l2)| Fleet {
            link: redis.link(1),
            l2,
            coherence: Coherence::new(redis, fence, rules.clone(), replica_id),
        });
        Self { rules, queue: Queue::new(), deferred: Mutex::default(), fleet }
    }

    /// Takes all policies, each with the `replica_lag` of its origin. Call it before `run`, and before a changed
    /// policy serves. A namespace that now asks more of an Invalidate is voided soon after; the others keep their cache.
    pub fn declare<'a>(&self, policies: impl IntoIterator<Item = (&'a Policy, Duration)>) {
        let (old, new) = (self.rules.current().own().clone(), Arc::new(Declarations::of(policies)));
        if old == new {
            return;
        }
        self.rules.set_own(new.clone());
        // Keys that were parsed under the old policy may not name the new one's entries.
        self.queue.widen(|namespace| !new.has_same_keys(&old, namespace));
        match &self.fleet {
            Some(fleet) => fleet.coherence.publish_soon(),
            None => {
                // Without L2, a namespace that is new or has other keys starts empty.
                let stronger = new.stronger_than(&[&old]).into_iter();
                stronger.filter(|namespace| new.has_same_keys(&old, namespace)).for_each(|it| self.queue.add_own(it));
            }
        }
    }

    /// The other namespaces in which this one's keys are invalidated too. Some may exist only on other replicas.
    pub fn sharing_keys_with(&self, namespace: &str) -> Vec<NamespaceId> {
        self.rules.current().sharing_keys_with(namespace)
    }

    /// How long an invalidation of this namespace waits before it is sent.
    pub fn lag_of(&self, namespace: &str) -> Duration {
        self.rules.current().lag(namespace)
    }

    /// Once polled, it goes on to its end even if the future is dropped, so the caller may put a deadline around it.
    pub async fn invalidate(&self, namespace: &str, target: Target) -> Result<(), Error> {
        self.queue.add(namespace, target)?.await.unwrap_or(Err(Error::InvalidationUnconfirmed))
    }

    /// All of the background work. `apply` voids what a record names on this replica.
    pub async fn run(&self, apply: impl Fn(Record)) -> Infallible {
        let Some(fleet) = &self.fleet else { return self.keep_applying(apply).await };
        tokio::select! {
            never = fleet.coherence.run(&apply, |namespace| self.queue.add_own(namespace)) => never,
            never = self.keep_sending(fleet, &apply) => never,
            never = Self::keep_trying_shards(fleet) => never,
            never = self.keep_settling(&fleet.coherence) => never,
        }
    }

    /// Returns once the first try for a lease has ended. An error is a mistake in the config.
    pub async fn joined(&self) -> Result<(), String> {
        match &self.fleet {
            Some(fleet) => Ok(fleet.coherence.joined().await?),
            None => Ok(()),
        }
    }

    /// `None` without Redis.
    pub fn status(&self) -> Option<RedisStatus> {
        let fleet = self.fleet.as_ref()?;
        let mut status = RedisStatus { breaker_open: fleet.l2.is_breaker_open(), ..fleet.coherence.status() };
        status.remembered_invalidations += self.deferred.lock().count() as u64;
        Some(status)
    }

    /// Gives the lease up. Call it only once `run` has been dropped.
    pub async fn leave(&self) {
        if let Some(fleet) = &self.fleet {
            fleet.coherence.leave().await;
        }
    }

    /// Without Redis, an invalidation is final once this replica has applied it.
    async fn keep_applying(&self, apply: impl Fn(Record)) -> Infallible {
        loop {
            let rules = self.rules.current();
            let (batch, next_due) = self.queue.take_due(&rules);
            rules.expand(&batch.changes()).records().for_each(&apply);
            batch.answer(Ok(()));
            self.queue.wait(next_due).await;
        }
    }

    async fn keep_sending(&self, fleet: &Fleet, apply: impl Fn(Record)) -> Infallible {
        // What Redis has not taken. It is sent again with each batch.
        let mut remembered = Changes::default();
        loop {
            let rules = self.rules.current();
            let (mut batch, mut next_due) = self.queue.take_due(&rules);
            let down = fleet.l2.shards_down();
            self.defer(&fleet.l2, down, &mut batch, &mut remembered, |failed| {
                rules.expand(failed).records().for_each(&apply);
            });
            let asked = batch.changes();
            let mut owed = self.deferred.lock().sendable(down);
            owed.merge(&remembered);
            owed.merge(&asked);
            if self.deferred.lock().count() > 0 {
                next_due = next_due.min(Moment::now() + RETRY_AFTER);
            }
            if batch.is_empty() && owed.is_empty() {
                fleet.coherence.set_remembered(0);
                self.queue.wait(next_due).await;
                continue;
            }
            let sent = match fleet.send(&owed, &rules).await {
                Ok(None) => {
                    // The new rules may have a longer lag.
                    self.queue.put_back(batch);
                    continue;
                }
                Ok(Some(receipt)) => {
                    // This replica hears of it from the log, as the others do.
                    remembered = Changes::default();
                    self.deferred.lock().forget_sent(down, &fleet.l2);
                    Ok(receipt)
                }
                Err(failure) => {
                    static LOG: Throttle = Throttle::new();
                    if let Some(suppressed) = LOG.admit() {
                        tracing::warn!(%failure, suppressed, "Redis did not take an invalidation, which is kept for later");
                    }
                    if fleet.l2.shards_down().iter().any(|shard| !down.contains(shard)) {
                        // Only the requests that need those shards are to fail.
                        self.queue.put_back(batch);
                        continue;
                    }
                    rules.expand(&asked).records().for_each(&apply);
                    remembered.merge(&asked);
                    remembered.shrink_to(REMEMBERED_KEYS);
                    next_due = next_due.min(Moment::now() + RETRY_AFTER);
                    Err(Error::InvalidationUnconfirmed)
                }
            };
            fleet.coherence.set_remembered(remembered.len());
            match sent {
                Ok(receipt) => self.queue.hold(batch, receipt),
                Err(error) => batch.answer(Err(error)),
            }
            self.queue.wait(next_due).await;
        }
    }

    /// Fails the requests that need a shard which is down, and defers the keys of such shards. The requests' other
    /// keys are sent all the same.
    fn defer(
        &self,
        l2: &L2,
        down: ShardSet,
        batch: &mut RequestBatch,
        remembered: &mut Changes,
        void: impl Fn(&Changes),
    ) {
        if down == ShardSet::default() {
            return;
        }
        let failed = batch.take_with_key(|key| down.contains(l2.shard_of(key)));
        let changes = failed.changes();
        remembered.merge(&changes);
        // The bypass first, so that no load brings the old row back from L2.
        self.deferred.lock().take_from(remembered, down, l2);
        void(&changes);
        failed.answer(Err(Error::InvalidationUnconfirmed));
    }

    /// Apart from `keep_sending`, so that no other shard's invalidations wait for the timeouts.
    async fn keep_trying_shards(fleet: &Fleet) -> Infallible {
        loop {
            tokio::time::sleep(RETRY_AFTER).await;
            fleet.l2.try_shards_down(&fleet.link).await;
        }
    }

    /// Answers each batch that was sent once it is final, and has it sent again if its epoch ends first.
    async fn keep_settling(&self, coherence: &Coherence) -> Infallible {
        loop {
            let settlement = coherence.wait_until_settled(&self.queue.oldest_receipt().await).await;
            let batch = self.queue.take_oldest_held();
            match settlement {
                Settlement::Final => batch.answer(Ok(())),
                Settlement::EpochEnded => self.queue.put_back(batch),
                Settlement::Unknown => batch.answer(Err(Error::InvalidationUnconfirmed)),
            }
        }
    }
}

impl Fleet {
    /// `None` if it must start over, because `rules` turned out to be outdated or Redis has failed over.
    async fn send(&self, changes: &Changes, rules: &Rules) -> Result<Option<Receipt>, Failure> {
        match self.delete_and_append(changes, rules).await {
            Err(_) if self.coherence.has_failed_over().await => Ok(None),
            result => result,
        }
    }

    async fn delete_and_append(&self, changes: &Changes, rules: &Rules) -> Result<Option<Receipt>, Failure> {
        let changes = rules.expand(changes);
        // One connection, and in this order: a replica that has applied the entry must not find the old row in L2.
        let connection = self.link.connection().await?;
        self.l2.delete(&connection, changes.keys()).await?;
        self.coherence.append(&connection, &changes, rules).await
    }
}

#[cfg(test)]
mod tests;
