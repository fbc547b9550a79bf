//! What is invalidated, and its bytes in the log. Replicas of different versions must agree on them.
//!
//! An entry is `k` and pairs of a namespace's and a folded key's hash, or `n` and namespaces' hashes.
//! Each hash is 8 bytes, little-endian.

use crate::key::{Folded, NamespaceId};
use std::collections::{BTreeMap, BTreeSet};

const RECORDS_PER_ENTRY: usize = 256;

/// At most 512 KiB.
pub const ENTRIES_PER_COMMAND: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    Key(NamespaceId, u64),
    Namespace(NamespaceId),
}

/// Keys and whole namespaces to invalidate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    keys: BTreeMap<String, BTreeSet<Folded>>,
    namespaces: BTreeSet<String>,
}

impl Changes {
    pub fn add_keys(&mut self, namespace: &str, keys: impl IntoIterator<Item = Folded>) {
        if !self.namespaces.contains(namespace) {
            self.keys.entry(namespace.into()).or_default().extend(keys);
        }
    }

    pub fn add_namespace(&mut self, namespace: &str) {
        self.keys.remove(namespace);
        self.namespaces.insert(namespace.into());
    }

    pub fn merge(&mut self, other: &Self) {
        other.namespaces.iter().for_each(|namespace| self.add_namespace(namespace));
        other.keys.iter().for_each(|(namespace, keys)| self.add_keys(namespace, keys.iter().cloned()));
    }

    /// Takes out the keys that `is_taken` picks.
    pub fn take_keys(&mut self, is_taken: impl Fn(&Folded) -> bool) -> Self {
        let mut taken = Self::default();
        self.keys.retain(|namespace, keys| {
            keys.extract_if(.., &is_taken).for_each(|key| taken.add_keys(namespace, [key]));
            !keys.is_empty()
        });
        taken
    }

    /// Keeps at most `limit` keys, by invalidating the namespaces with the most as a whole.
    pub fn shrink_to(&mut self, limit: usize) {
        while self.len() - self.namespaces.len() > limit
            && let Some((largest, _)) = self.keys.iter().max_by_key(|(_, keys)| keys.len())
        {
            self.add_namespace(&largest.clone());
        }
    }

    pub fn len(&self) -> usize {
        self.namespaces.len() + self.keys.values().map(BTreeSet::len).sum::<usize>()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn keys(&self) -> impl Iterator<Item = (&str, &Folded)> {
        self.keys.iter().flat_map(|(namespace, keys)| keys.iter().map(move |key| (namespace.as_str(), key)))
    }

    pub(super) fn keys_by_namespace(&self) -> impl Iterator<Item = (&str, &BTreeSet<Folded>)> {
        self.keys.iter().map(|(namespace, keys)| (namespace.as_str(), keys))
    }

    pub(super) fn whole_namespaces(&self) -> impl Iterator<Item = &str> {
        self.namespaces.iter().map(String::as_str)
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        let keys = self.keys().map(|(namespace, key)| Record::Key(NamespaceId::of(namespace), key.hash()));
        keys.chain(self.namespaces.iter().map(|namespace| Record::Namespace(NamespaceId::of(namespace))))
    }

    pub(super) fn to_entries(&self) -> Vec<Vec<u8>> {
        let (mut keys, mut namespaces) = (Vec::new(), Vec::new());
        for record in self.records() {
            match record {
                Record::Key(namespace, key) => keys.extend([namespace.0, key].map(u64::to_le_bytes)),
                Record::Namespace(namespace) => namespaces.push(namespace.0.to_le_bytes()),
            }
        }
        let keys = keys.chunks(2 * RECORDS_PER_ENTRY).map(|hashes| [b"k", hashes.as_flattened()].concat());
        keys.chain(namespaces.chunks(RECORDS_PER_ENTRY).map(|hashes| [b"n", hashes.as_flattened()].concat())).collect()
    }
}

/// `None` for an entry of a kind that this version does not know.
pub(super) fn parse_entry(entry: &[u8]) -> Option<Vec<Record>> {
    let (kind, hashes) = entry.split_first()?;
    let (hashes, hash) = (hashes.as_chunks().0, u64::from_le_bytes);
    let key = |&[namespace, key]: &[_; 2]| Record::Key(NamespaceId(hash(namespace)), hash(key));
    match kind {
        b'k' => Some(hashes.as_chunks().0.iter().map(key).collect()),
        b'n' => Some(hashes.iter().map(|&namespace| Record::Namespace(NamespaceId(hash(namespace)))).collect()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(count: usize) -> impl Iterator<Item = Folded> {
        (0..count).map(|number| Folded::of(&number.to_string()))
    }

    #[test]
    fn the_layout_is_pinned() {
        let empty_hash = [0xc2, 0x94, 0xd3, 0x38, 0x05, 0x80, 0x06, 0x2d];
        let mut changes = Changes::default();
        changes.add_keys("", [Folded::of("")]);
        assert_eq!(changes.to_entries(), [[&b"k"[..], &empty_hash, &empty_hash].concat()]);
        changes.add_namespace("");
        assert_eq!(changes.to_entries(), [[&b"n"[..], &empty_hash].concat()]);
    }

    #[test]
    fn every_record_comes_back() {
        let mut changes = Changes::default();
        changes.add_keys("product", numbers(1_000));
        changes.add_namespace("stock");
        let read: Vec<_> = changes.to_entries().iter().flat_map(|entry| parse_entry(entry).unwrap()).collect();
        assert_eq!((read.len(), read), (1_001, changes.records().collect()));
    }

    #[test]
    fn too_many_keys_become_their_namespace() {
        let mut changes = Changes::default();
        changes.add_keys("product", numbers(100));
        changes.add_keys("stock", numbers(5));
        changes.shrink_to(10);
        assert_eq!((changes.namespaces.len(), changes.keys["stock"].len(), changes.len()), (1, 5, 6));
    }
}
