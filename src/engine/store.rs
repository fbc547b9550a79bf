//! What a replica has at hand for one namespace. It lasts for as long as the policy's rows mean the same.

use super::bloom::Bloom;
use super::key_watch::BigKeys;
use crate::clock::{AtomicMoment, Moment};
use crate::entry::{Entry, Value};
use crate::fence::{Generation, Generations, NamespaceGeneration, Trust, View};
use crate::key::{Key, Spellings};
use crate::l1::{L1, Partition, PrefetchStep, Resident};
use crate::policy::Policy;
use crate::status::BigKey;
use arc_swap::ArcSwapOption;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Store {
    l1: Arc<L1>,
    partition: Partition,
    generations: Generations,
    bloom: Bloom,
    big_keys: BigKeys,
    /// As the origin last told them.
    spellings: ArcSwapOption<Spellings>,
    /// A row that was found too large before this may fit now.
    limit_raised_at: AtomicMoment,
    /// Leans towards the largest of the rows that were loaded lately. Zero until one has been.
    typical_row: AtomicUsize,
}

impl Store {
    pub fn new(l1: Arc<L1>, generations: Generations) -> Self {
        Self {
            l1,
            partition: Partition::unique(),
            generations,
            bloom: Bloom::default(),
            big_keys: BigKeys::default(),
            spellings: ArcSwapOption::empty(),
            limit_raised_at: AtomicMoment::new(Moment::LONG_AGO),
            typical_row: AtomicUsize::new(0),
        }
    }

    pub fn view(&self) -> View<'_> {
        self.generations.view()
    }

    #[inline]
    pub fn view_at(&self, now: Moment) -> View<'_> {
        self.generations.view_at(now)
    }

    /// Starts to bring in the memory that `get` will wait for.
    #[inline]
    pub fn prefetch(&self, policy: &Policy, key: &Key, step: PrefetchStep) {
        if policy.l1_enabled {
            self.l1.prefetch(self.partition, key, step);
        }
    }

    /// The caller judges the entry's age and generation.
    #[inline]
    pub fn get(&self, policy: &Policy, key: &Key, now: Moment) -> Option<Arc<Resident>> {
        if !policy.l1_enabled {
            return None;
        }
        let resident = self.l1.get(self.partition, key, now)?;
        let Entry { value, read_at, .. } = &resident.entry;
        let may_fit_now = matches!(value, Value::Oversized) && *read_at <= self.limit_raised_at.get();
        (!may_fit_now).then_some(resident)
    }

    /// Keeps a loaded entry, unless its key has been invalidated since `generation`. Returns the entry that it
    /// replaces, if no invalidation has reached that.
    pub fn put(
        &self,
        policy: &Policy,
        key: &Key,
        entry: &Entry,
        generation: Generation,
        view: &View,
    ) -> Option<Arc<Resident>> {
        let typical = self.typical_row.load(Relaxed);
        self.typical_row.store(entry.value.size().max(typical - typical / 16).max(1), Relaxed);
        self.big_keys.note(key, entry, &generation, policy, view);
        if !policy.l1_enabled || view.trust(&generation) == Trust::Void {
            return None;
        }
        let replaced = self.l1.insert(self.partition, key.clone(), entry.clone(), generation, view.now)?;
        (view.trust(&replaced.generation) == Trust::Verified).then_some(replaced)
    }

    /// Up to `most` keys whose entry in L1 has neither expired nor been invalidated. It walks all of L1.
    pub fn sample(&self, policy: &Policy, most: usize) -> Vec<Key> {
        let view = self.view();
        let is_current =
            |it: &Resident| view.now <= it.entry.expires_at(policy) && view.trust(&it.generation) != Trust::Void;
        self.l1.sample(self.partition, most, |resident| policy.l1_enabled && is_current(resident))
    }

    pub fn void_key(&self, fold_hash: u64) {
        self.generations.void_key(fold_hash);
        self.bloom.admit(fold_hash);
    }

    pub fn void_all(&self) {
        self.generations.void_all();
    }

    /// Returns once all that was noted under `whole` is void, or no longer vouched for.
    pub async fn outdated(&self, whole: NamespaceGeneration) {
        self.generations.outdated(whole).await;
    }

    pub fn note_raised_limit(&self) {
        self.limit_raised_at.set(Moment::now());
    }

    pub fn note_spellings(&self, told: Arc<Spellings>) {
        if self.spellings.load().as_ref().is_none_or(|known| !Arc::ptr_eq(known, &told)) {
            self.spellings.store(Some(told));
        }
    }

    /// `None` until the origin has been reached.
    pub fn spellings(&self) -> Option<Arc<Spellings>> {
        self.spellings.load_full()
    }

    /// The size to expect of the next row, if one has been loaded.
    pub fn typical_row(&self) -> Option<usize> {
        Some(self.typical_row.load(Relaxed)).filter(|size| *size > 0)
    }

    pub fn generations(&self) -> &Generations {
        &self.generations
    }

    pub fn bloom(&self) -> &Bloom {
        &self.bloom
    }

    pub fn big_keys(&self, policy: &Policy) -> Vec<BigKey> {
        self.big_keys.list(policy, &self.view())
    }
}
