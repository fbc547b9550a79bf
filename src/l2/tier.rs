//! L2 as a whole: sessions for loads, and deletes for invalidations.

use super::large::LargeValues;
use super::links::Links;
use super::listing;
use super::section::Section;
use super::session::ShardSession;
use super::shard::ShardKeys;
use crate::fence::{Fence, LEASE};
use crate::key::{Folded, Key};
use crate::position::Position;
use crate::redis::{Connection, Failure, Link, NameKind, Redis, SHARDS, Shard, ShardSet};
use futures_util::future::{TryFutureExt, join_all};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// With `format::INLINE_BYTES`, this keeps a command and its reply to about 512 KiB.
pub const KEYS_PER_COMMAND: usize = 128;

/// Loads stop waiting for a failover when the lease has this much left, which is about 1 s into an outage.
const LEASE_TO_SPARE: Duration = Duration::from_millis(600);

pub struct L2 {
    links: Arc<Links>,
    large_values: Arc<LargeValues>,
    /// The shards of a cluster on which a delete has failed, until one succeeds.
    down: Mutex<ShardSet>,
}

impl L2 {
    /// Call it on the runtime that will use it, whose threads decide how many connections it has.
    pub fn new(redis: Arc<Redis>) -> Self {
        Self { links: Arc::new(Links::new(redis)), large_values: Arc::new(LargeValues::new()), down: Mutex::default() }
    }

    pub fn shard(&self, key: &Key) -> Shard {
        self.links.redis().names().shard(key.fold_hash())
    }

    pub fn shard_of(&self, key: &Folded) -> Shard {
        self.links.redis().names().shard(key.hash())
    }

    /// Keeps loads away from these shards, and no longer from any other.
    pub fn bypass(&self, shards: ShardSet) {
        self.links.bypass(shards);
    }

    pub fn shards_down(&self) -> ShardSet {
        *self.down.lock()
    }

    /// Tries a delete on each shard that is down, and notes those that take it.
    pub async fn try_shards_down(&self, link: &Link) {
        if self.shards_down() == ShardSet::default() {
            return;
        }
        let Ok(connection) = &link.connection().await else { return };
        let delete = |shard| async move {
            let key = self.links.redis().names().unused_key(shard);
            connection.send::<()>(redis::cmd("UNLINK").arg(key)).await.is_ok().then_some(shard)
        };
        for shard in join_all(self.shards_down().iter().map(delete)).await.into_iter().flatten() {
            self.down.lock().set(shard, false);
        }
    }

    pub fn is_breaker_open(&self) -> bool {
        (0..SHARDS).any(|shard| self.links.is_paused(Shard(shard)))
    }

    /// `None` while the shard's breaker is open. The caller holds a lease, and took `position` after checking it.
    pub fn session(&self, section: &Arc<Section>, shard: Shard, position: Arc<Position>) -> Option<ShardSession> {
        if self.links.is_paused(shard) && !self.has_just_failed_over(&position) {
            return None;
        }
        let keys = ShardKeys::new(self.links.clone(), section.clone(), shard);
        Some(ShardSession::new(keys, self.large_values.clone(), position))
    }

    /// About `wanted` keys that may have an entry. The error is for a person.
    pub async fn some_keys(&self, section: &Section, wanted: usize) -> Result<Vec<Key>, String> {
        if section.policy().key.has_variants() {
            return Err("Redis holds only hashes of variants".into());
        }
        let listed = listing::some_keys(self.links.pieces(), self.links.redis().names(), section.policy(), wanted);
        listed.await.map_err(|failure| failure.to_string())
    }

    /// For a load that could not read L2: whether a failover was the cause and is over. Waiting for that keeps the
    /// misses of a quick restart from the origin.
    pub async fn outwait_failover(&self, fence: &Fence) -> bool {
        if self.links.redis().names().is_clustered() {
            return false;
        }
        let position = fence.check_position(LEASE_TO_SPARE).await;
        position.is_some_and(|position| self.has_just_failed_over(&position))
    }

    /// Then a failure most likely came from a connection to the node before. A cluster's shards fail over one by one.
    fn has_just_failed_over(&self, position: &Position) -> bool {
        !self.links.redis().names().is_clustered() && position.failed_over_at.elapsed() < LEASE
    }

    /// Deletes entries and voids their fill tokens, whatever policy or format wrote them. In a cluster, a shard on
    /// which that fails is among `shards_down` afterwards.
    pub async fn delete<'a>(
        &self,
        connection: &Connection,
        keys: impl Iterator<Item = (&'a str, &'a Folded)>,
    ) -> Result<(), Failure> {
        let names = self.links.redis().names();
        let mut shards = BTreeMap::<Shard, Vec<String>>::new();
        for (namespace, key) in keys {
            let shard = names.shard(key.hash());
            let name = |kind| names.namer(kind, shard, namespace).name(key).to_owned();
            // The token goes first, so that no fill can slip in where they are deleted one at a time.
            shards.entry(shard).or_default().extend([NameKind::Token, NameKind::Entry, NameKind::Pieces].map(name));
        }
        let mut deletions = Vec::new();
        for (&shard, names) in &shards {
            for chunk in names.chunks(3 * KEYS_PER_COMMAND) {
                deletions.push(self.unlink(connection, chunk).inspect_err(move |why| self.note_down(shard, why)));
            }
        }
        stream::iter(deletions).buffer_unordered(SHARDS).try_collect().await
    }

    fn note_down(&self, shard: Shard, failure: &Failure) {
        let redis = self.links.redis();
        if !redis.names().is_clustered() {
            return;
        }
        let shards = match failure {
            // Finding that out for each of the node's shards would cost a timeout each.
            Failure::Unreachable(_) => redis.shards_beside(shard),
            Failure::Refused(_) => ShardSet::from_iter([shard]),
        };
        shards.iter().for_each(|shard| self.down.lock().set(shard, true));
    }

    async fn unlink(&self, connection: &Connection, names: &[String]) -> Result<(), Failure> {
        match connection.send(redis::cmd("UNLINK").arg(names)).await {
            // A slot that is being migrated takes only commands of one key.
            Err(Failure::Refused(_)) if self.links.redis().names().is_clustered() => {
                for name in names {
                    connection.send::<()>(redis::cmd("UNLINK").arg(name)).await?;
                }
                Ok(())
            }
            result => result,
        }
    }
}
