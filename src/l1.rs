//! The in-process cache, on moka.
//!
//! moka holds the entries, weighs them, and evicts the least recently used. `front` makes hits cheap, and `probation`
//! keeps a scan from pushing out the rows in use.

mod front;
mod probation;
#[cfg(test)]
mod tests;

use crate::clock::{AtomicMoment, Moment};
use crate::entry::{Entry, Value};
use crate::fence::Generation;
use crate::key::Key;
use crate::prefetch::prefetch_bytes;
use crate::status;
use front::Front;
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;
use probation::Probation;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// What an entry costs beside its key and JSON: the `Resident`, moka's nodes, probation's notes and the allocator's rounding.
const OVERHEAD_BYTES: u64 = 560;

const PREFETCHED_ROW_BYTES: usize = 512;

/// moka weighs lazily, a few hundred writes late, which is too late for entries of this size.
const WEIGH_AT_ONCE_BYTES: u64 = 32 << 10;

/// The front hides reads from moka. To keep moka's order of last use about right, it is told of an entry's next read
/// whenever this time has passed, or the capacity divided by `REPORTS_PER_TURNOVER` has been inserted.
const REPORT_EVERY: Duration = Duration::from_secs(5);
const REPORTS_PER_TURNOVER: u64 = 8;

/// One policy's share of L1. A changed policy gets a new one, and the old entries age out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition(u64);

impl Partition {
    pub fn unique() -> Self {
        Self(fastrand::u64(..))
    }

    fn slot(self, key: &Key) -> u64 {
        self.0 ^ key.exact_hash()
    }
}

/// In this order, since the bucket tells where the entry is.
#[derive(Clone, Copy)]
pub enum PrefetchStep {
    Bucket,
    Entry,
}

pub struct Resident {
    pub entry: Entry,
    pub generation: Generation,
    key: Key,
    was_read: AtomicBool,
    /// When moka must next be told of a read: at this time, or once `Area::inserted_bytes` reaches the count below.
    report_at: AtomicMoment,
    report_at_bytes: AtomicU64,
}

impl Resident {
    /// Starts to bring in the memory that a reply will wait for: the row's beginning, and its reference count.
    pub fn prefetch(&self) {
        self.generation.prefetch();
        if let Value::Rows(json) = &self.entry.value {
            prefetch_bytes(json.as_ptr(), json.len().min(PREFETCHED_ROW_BYTES));
            black_box(json.is_unique());
        }
    }

    fn weight(&self) -> u64 {
        OVERHEAD_BYTES + (self.key.as_str().len() + self.entry.value.size()) as u64
    }
}

/// A part of L1 with a capacity of its own.
struct Area {
    cache: moka::sync::Cache<u64, Arc<Resident>, foldhash::fast::RandomState>,
    capacity: u64,
    /// Since the start. It tells how far an entry has moved towards eviction.
    inserted_bytes: AtomicU64,
}

impl Area {
    fn new(capacity: u64) -> Self {
        let cache = moka::sync::Cache::builder()
            .max_capacity(capacity)
            .weigher(|_, resident: &Arc<Resident>| u32::try_from(resident.weight()).unwrap_or(u32::MAX))
            .eviction_policy(EvictionPolicy::lru())
            .build_with_hasher(Default::default());
        Self { cache, capacity, inserted_bytes: AtomicU64::new(0) }
    }

    /// Reads from moka, which thereby learns of the use.
    fn get(&self, slot: u64, now: Moment) -> Option<Arc<Resident>> {
        let resident = self.cache.get(&slot)?;
        resident.report_at.set(now + REPORT_EVERY);
        resident.report_at_bytes.store(self.next_report_at_bytes(), Relaxed);
        Some(resident)
    }

    /// Unlike a read, a miss costs moka no bookkeeping.
    fn peek(&self, slot: u64) -> Option<Arc<Resident>> {
        self.cache.contains_key(&slot).then(|| self.cache.get(&slot))?
    }

    fn next_report_at_bytes(&self) -> u64 {
        self.inserted_bytes.load(Relaxed) + self.capacity / REPORTS_PER_TURNOVER
    }

    #[inline]
    fn is_report_due(&self, resident: &Resident, now: Moment) -> bool {
        now >= resident.report_at.get() || self.inserted_bytes.load(Relaxed) >= resident.report_at_bytes.load(Relaxed)
    }

    /// Errs towards yes, since moka's size lags and rows differ in weight.
    fn is_too_full_for(&self, weight: u64) -> bool {
        self.cache.weighted_size() + weight.max(self.capacity / 64) > self.capacity
    }
}

pub struct L1 {
    rows: Area,
    /// Apart from `rows`, so that a flood of absent keys can push out only other absent keys.
    absent: Area,
    front: Front<Resident>,
    probation: Mutex<Probation>,
}

impl L1 {
    pub fn new(capacity: u64) -> Self {
        let for_absent = capacity / 16;
        let for_rows = capacity - for_absent;
        Self {
            rows: Area::new(for_rows),
            absent: Area::new(for_absent),
            front: Front::new(capacity),
            probation: Mutex::new(Probation::new(for_rows)),
        }
    }

    /// Starts to bring in the memory that `get` will wait for.
    #[inline]
    pub fn prefetch(&self, partition: Partition, key: &Key, step: PrefetchStep) {
        match step {
            PrefetchStep::Bucket => self.front.prefetch(partition.slot(key)),
            PrefetchStep::Entry => self.front.prefetch_entry(partition.slot(key)),
        }
    }

    /// The caller judges the entry's age and generation.
    #[inline]
    pub fn get(&self, partition: Partition, key: &Key, now: Moment) -> Option<Arc<Resident>> {
        let slot = partition.slot(key);
        let mut bucket = self.front.lock(slot);
        let resident = match bucket.get(slot) {
            Some(resident) if !self.area_of(&resident.entry).is_report_due(&resident, now) => resident,
            _ => {
                let found = self.rows.get(slot, now).or_else(|| self.absent.get(slot, now));
                bucket.set(slot, found.as_ref());
                found?
            }
        };
        resident.was_read.store(true, Relaxed);
        (resident.key == *key).then_some(resident)
    }

    /// Returns what it replaces.
    pub fn insert(
        &self,
        partition: Partition,
        key: Key,
        entry: Entry,
        generation: Generation,
        now: Moment,
    ) -> Option<Arc<Resident>> {
        let slot = partition.slot(&key);
        let (home, other) = if entry.has_rows() { (&self.rows, &self.absent) } else { (&self.absent, &self.rows) };
        let at_home = home.peek(slot);
        let is_new_row = entry.has_rows() && at_home.is_none();
        let resident = Arc::new(Resident {
            entry,
            generation,
            key,
            was_read: AtomicBool::new(false),
            report_at: AtomicMoment::new(now + REPORT_EVERY),
            report_at_bytes: AtomicU64::new(home.next_report_at_bytes()),
        });
        let weight = resident.weight();
        let mut to_drop = Vec::new();
        if is_new_row {
            to_drop = self.probation.lock().add(slot, &resident, home.is_too_full_for(weight));
        }
        // Before the insert, or moka would make room by evicting a row that is in use.
        for slot in &to_drop {
            self.rows.cache.invalidate(slot);
        }
        if !to_drop.contains(&slot) {
            home.cache.insert(slot, resident.clone());
            home.inserted_bytes.fetch_add(weight, Relaxed);
        }
        let in_other = other.peek(slot);
        if in_other.is_some() {
            other.cache.invalidate(&slot);
        }
        // After the insert: a reader holds this lock from its moka read until it has filled the front.
        self.front.lock(slot).set(slot, Some(&resident));
        if weight >= WEIGH_AT_ONCE_BYTES {
            home.cache.run_pending_tasks();
        }
        at_home.or(in_other).filter(|replaced| replaced.key == resident.key)
    }

    /// Up to `most` of the partition's keys, drawn evenly from those whose entry is `wanted`. It walks all of L1.
    pub fn sample(&self, partition: Partition, most: usize, wanted: impl Fn(&Resident) -> bool) -> Vec<Key> {
        let all = self.rows.cache.iter().chain(self.absent.cache.iter());
        let own = all.filter(|(slot, resident)| **slot == partition.slot(&resident.key) && wanted(resident));
        fastrand::choose_multiple(own.map(|(_, resident)| resident.key.clone()), most)
    }

    pub fn status(&self) -> status::L1Status {
        let caches = [&self.rows.cache, &self.absent.cache];
        caches.iter().for_each(|cache| cache.run_pending_tasks());
        status::L1Status {
            entries: caches.iter().map(|cache| cache.entry_count()).sum(),
            bytes: caches.iter().map(|cache| cache.weighted_size()).sum(),
            capacity_bytes: self.rows.capacity + self.absent.capacity,
        }
    }

    #[inline]
    fn area_of(&self, entry: &Entry) -> &Area {
        if entry.has_rows() { &self.rows } else { &self.absent }
    }
}
