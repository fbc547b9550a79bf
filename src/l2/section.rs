//! One policy's share of L2, and the signature that tells its entries from all others.

use crate::clock::{AtomicMoment, Moment};
use crate::entry::Entry;
use crate::key::{KeyType, NamespaceId};
use crate::policy::{Policy, ResultShape};
use crate::position::Stamps;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use xxhash_rust::xxh3::Xxh3;

/// Even under `max_stale: forever`, so that what an old policy or epoch left behind goes away.
const LONGEST_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Two for each shard of a cluster.
const RECENT_SIGNATURES: usize = 64;

/// A read of this many keys that finds nothing shows that L2 is cold, and for this long that is taken to last.
const KEYS_TO_SHOW_COLD: usize = 16;
const COLD_FOR: Duration = Duration::from_millis(50);

pub struct Section {
    policy: Arc<Policy>,
    id: NamespaceId,
    /// Of everything that decides a key's rows. Lifetimes and `max_value_size` are judged on reading.
    fingerprint: u64,
    recent_signatures: Mutex<VecDeque<u64>>,
    cold_until: AtomicMoment,
}

impl Section {
    pub fn new(policy: Arc<Policy>, origin_identity: &str) -> Self {
        let shape = if policy.result == ResultShape::One { "one" } else { "many" };
        let parts = policy.key.parts.iter().flat_map(|part| [part.name.as_str(), part.kind.name()]);
        let fields = [origin_identity, &policy.query, shape].into_iter().chain(parts);
        let fingerprint = hash_all(fields.map(str::as_bytes));
        let (id, cold_until) = (NamespaceId::of(&policy.namespace), AtomicMoment::new(Moment::LONG_AGO));
        Self { id, fingerprint, policy, recent_signatures: Mutex::default(), cold_until }
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Whether keys of one fold can differ in their spelling.
    pub(super) fn has_spellings(&self) -> bool {
        self.policy.key.parts.iter().any(|part| part.kind == KeyType::String)
    }

    pub(super) fn note_read(&self, keys: usize, found_nothing: bool) {
        if found_nothing && keys >= KEYS_TO_SHOW_COLD {
            self.cold_until.set(Moment::now() + COLD_FOR);
        } else if !found_nothing && self.cold_until.get() != Moment::LONG_AGO {
            self.cold_until.set(Moment::LONG_AGO);
        }
    }

    pub(super) fn is_cold(&self) -> bool {
        let cold_until = self.cold_until.get();
        cold_until != Moment::LONG_AGO && Moment::now() < cold_until
    }

    pub(super) fn id(&self) -> NamespaceId {
        self.id
    }

    /// `node` is the replication ID of the node that holds the keys, which no copy from before a rollback can match.
    pub(super) fn signature(&self, epoch: &str, stamps: &Stamps, node: &str) -> u64 {
        let stamp = stamps.get(&self.id).copied().unwrap_or(0);
        let numbers = [self.fingerprint, stamp].map(u64::to_le_bytes);
        hash_all([epoch.as_bytes(), node.as_bytes(), numbers.as_flattened()])
    }

    /// Notes the signature in use, and returns it with those before it.
    pub(super) fn recent_signatures(&self, current: u64) -> Vec<u64> {
        let mut recent = self.recent_signatures.lock();
        if !recent.contains(&current) {
            recent.truncate(RECENT_SIGNATURES - 1);
            recent.push_front(current);
        }
        recent.iter().copied().collect()
    }

    /// How long Redis is to keep the entry.
    pub(super) fn life_ms(&self, entry: &Entry) -> u64 {
        let grace = if entry.has_rows() { self.policy.longest_grace() } else { Duration::ZERO };
        let life = (entry.expires_at(&self.policy) + grace).since(Moment::now());
        life.clamp(Duration::from_millis(1), LONGEST_LIFE).as_millis() as u64
    }
}

fn hash_all<'a>(fields: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = Xxh3::new();
    for field in fields {
        hasher.update(&(field.len() as u64).to_le_bytes());
        hasher.update(field);
    }
    hasher.digest()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::{KeyRules, KeyType};

    #[test]
    fn the_fingerprint_is_pinned() {
        let policy = Policy::new("product", "shop", "SELECT 1", KeyRules::single(KeyType::String));
        assert_eq!(Section::new(Arc::new(policy), "db").fingerprint, 4437442181956370008);
    }
}
