//! Invalidations that a shard of a cluster could not take. They are sent once it answers again, and until then this
//! replica reads nothing from it. None of them was acknowledged, so the lease and the other shards go on.

use super::REMEMBERED_KEYS;
use crate::coherence::Changes;
use crate::l2::L2;
use crate::redis::{Shard, ShardSet};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Deferred(BTreeMap<Shard, Changes>);

impl Deferred {
    /// Takes the keys of the shards that are `down` out of `changes`.
    pub fn take_from(&mut self, changes: &mut Changes, down: ShardSet, l2: &L2) {
        let taken = changes.take_keys(|key| down.contains(l2.shard_of(key)));
        if taken.is_empty() {
            return;
        }
        for (namespace, key) in taken.keys() {
            self.0.entry(l2.shard_of(key)).or_default().add_keys(namespace, [key.clone()]);
        }
        while self.0.values().map(|deferred| deferred.keys().count()).sum::<usize>() > REMEMBERED_KEYS {
            let largest = self.0.values_mut().max_by_key(|deferred| deferred.keys().count()).expect("there are keys");
            largest.shrink_to(largest.keys().count() - 1);
        }
        l2.bypass(self.shards());
    }

    /// What can be sent now. It stays deferred until `forget_sent`.
    pub fn sendable(&self, down: ShardSet) -> Changes {
        let mut changes = Changes::default();
        self.0.iter().filter(|(shard, _)| !down.contains(**shard)).for_each(|(_, deferred)| changes.merge(deferred));
        changes
    }

    /// `down` is as `sendable` was given it.
    pub fn forget_sent(&mut self, down: ShardSet, l2: &L2) {
        self.0.retain(|shard, _| down.contains(*shard));
        l2.bypass(self.shards());
    }

    pub fn count(&self) -> usize {
        self.0.values().map(Changes::len).sum()
    }

    fn shards(&self) -> ShardSet {
        self.0.keys().copied().collect()
    }
}
