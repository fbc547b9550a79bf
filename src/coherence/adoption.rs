//! Works out which L2 entries of earlier epochs still count after a failover.
//!
//! Deletes precede their log entry in one replication stream, so a copy has every delete up to its tail. A replica
//! whose lease still runs has applied every acknowledged entry beyond that, and so knows which keys to leave out.

use super::control::Parent;
use crate::key::NamespaceId;
use crate::position::{Ancestor, Position, RedisClock};
use std::collections::{HashMap, HashSet, VecDeque};

const MOST_ANCESTORS: usize = 8;
/// In `RecentKeys`, and in all ancestors together.
const MOST_KEYS: usize = 16_384;

/// The keys of the last log entries that this replica applied.
pub struct RecentKeys {
    /// Each with its entry's number.
    keys: VecDeque<(u64, NamespaceId, u64)>,
    /// It has all keys of the entries after this one.
    complete_after: u64,
}

impl RecentKeys {
    pub fn after(entry: u64) -> Self {
        Self { keys: VecDeque::new(), complete_after: entry }
    }

    pub fn push(&mut self, entry: u64, namespace: NamespaceId, fold_hash: u64) {
        if self.keys.len() == MOST_KEYS
            && let Some((forgotten, ..)) = self.keys.pop_front()
        {
            self.complete_after = forgotten;
        }
        self.keys.push_back((entry, namespace, fold_hash));
    }

    /// `None` if some may be missing.
    fn beyond(&self, tail: u64) -> Option<HashMap<NamespaceId, HashSet<u64>>> {
        let mut keys = HashMap::<_, HashSet<_>>::new();
        for (_, namespace, fold_hash) in self.keys.iter().filter(|(entry, ..)| *entry > tail) {
            keys.entry(*namespace).or_default().insert(*fold_hash);
        }
        (tail >= self.complete_after).then_some(keys)
    }
}

/// The copies through which Redis's data came from the epoch that a replica was in to the present one.
pub struct Descent<'a> {
    /// Of the replica's epoch.
    pub copy: &'a Parent,
    /// Of epochs that it never saw.
    between: &'a [Parent],
}

impl<'a> Descent<'a> {
    pub fn find(parents: &'a [Parent], epoch: &str) -> Option<Self> {
        let index = parents.iter().position(|parent| parent.epoch == epoch)?;
        Some(Self { copy: &parents[index], between: &parents[..index] })
    }

    /// The namespaces that were invalidated in entries which a replica at `cursor` can no longer read.
    pub fn voided_after(&self, cursor: u64) -> impl Iterator<Item = NamespaceId> {
        let unread = self.copy.stamps.iter().filter(move |(_, stamp)| **stamp > cursor);
        unread.map(|(namespace, _)| *namespace).chain(self.voided_between())
    }

    fn voided_between(&self) -> impl Iterator<Item = NamespaceId> {
        self.between.iter().flat_map(|parent| parent.stamps.keys().copied())
    }

    /// The epoch of `before`, and those that it had adopted. `clock` is the present node's.
    pub fn adopt(&self, before: &Position, recent: &RecentKeys, clock: RedisClock) -> Vec<Ancestor> {
        let Some(lost_keys) = recent.beyond(self.copy.tail) else { return Vec::new() };
        let mut stamps = self.copy.stamps.clone();
        for (namespace, stamp) in before.stamps.iter() {
            let latest = stamps.entry(*namespace).or_default();
            *latest = (*stamp).max(*latest);
        }
        let parent = Ancestor {
            epoch: before.epoch.to_string(),
            node: before.node.to_string(),
            stamps,
            voided: self.voided_between().collect(),
            lost_keys,
            clock_shift_ms: clock.ahead_of(before.clock),
        };

        let mut ancestors = vec![parent.clone()];
        for mut older in before.adopted.iter().take(MOST_ANCESTORS - 1).cloned() {
            older.voided.extend(parent.stamps.keys().chain(&parent.voided));
            older.clock_shift_ms += parent.clock_shift_ms;
            ancestors.push(older);
        }
        while ancestors.iter().flat_map(|it| it.lost_keys.values()).map(HashSet::len).sum::<usize>() > MOST_KEYS {
            ancestors.pop();
        }
        ancestors
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Moment;
    use crate::position::Stamps;
    use std::sync::Arc;
    use std::time::Duration;

    fn copy(epoch: &str, stamps: Stamps) -> Parent {
        Parent { epoch: epoch.into(), tail: 0, rules_count: 0, stamps }
    }

    fn position(epoch: &str, clock: RedisClock, adopted: Vec<Ancestor>) -> Position {
        let (node, stamps, adopted) = ("node".into(), Arc::default(), Arc::new(adopted));
        Position { epoch: epoch.into(), node, cursor: 0, stamps, clock, adopted, failed_over_at: Moment::LONG_AGO }
    }

    #[test]
    fn entries_keep_their_age_across_nodes_whose_clocks_differ() {
        let now = Moment::now();
        let clock = |millis| RedisClock { millis, asked: now, answered: now };
        let mut current = position("first", clock(900_000), Vec::new());
        for millis in [500_000, 700_000] {
            let parents = [copy(&current.epoch, Stamps::new())];
            let descent = Descent::find(&parents, &current.epoch).unwrap();
            current = position("next", clock(millis), descent.adopt(&current, &RecentKeys::after(0), clock(millis)));
        }
        let age = now.since(current.clock.set_back(current.adopted[1].clock_shift_ms).to_local(890_000));
        assert!((Duration::from_secs(10)..Duration::from_millis(10_010)).contains(&age), "{age:?}");
    }

    #[test]
    fn a_namespace_that_an_unseen_epoch_invalidated_is_void_in_both_tiers() {
        let (voided, other, now) = (NamespaceId(1), NamespaceId(2), Moment::now());
        let clock = RedisClock { millis: 0, asked: now, answered: now };
        let parents = [copy("unseen", [(voided, 1)].into()), copy("own", Stamps::new())];
        let descent = Descent::find(&parents, "own").unwrap();
        assert_eq!(descent.voided_after(5).collect::<Vec<_>>(), [voided]);
        let adopted = descent.adopt(&position("own", clock, Vec::new()), &RecentKeys::after(0), clock);
        let next = position("next", clock, adopted);
        assert_eq!([voided, other].map(|namespace| next.ancestors_for(namespace, 7).count()), [0, 1]);
    }
}
