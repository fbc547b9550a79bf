//! The in-process cache, on moka.

mod front;

use crate::clock::{AtomicMoment, Moment};
use crate::entry::{Entry, Value};
use crate::fence::Generation;
use crate::key::Key;
use crate::status;
use front::Front;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// What an entry costs beside its key and JSON: the `Resident`, moka's nodes and the allocator's rounding.
const OVERHEAD_BYTES: usize = 448;

/// moka weighs lazily, a few hundred writes late, which is too late for entries of this size.
const WEIGH_AT_ONCE_BYTES: usize = 32 << 10;

/// So that moka's order of last use stays about right.
const REPORT_EVERY: Duration = Duration::from_secs(5);

type Cache = moka::sync::Cache<u64, Arc<Resident>, foldhash::fast::RandomState>;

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

pub struct Resident {
    pub entry: Entry,
    pub generation: Generation,
    key: Key,
    reads: AtomicU32,
    reported_at: AtomicMoment,
}

impl Resident {
    /// Starts to bring in the memory that a reply will wait for: the row's reference count, and its beginning.
    pub fn prefetch(&self) {
        if let Value::Rows(json) = &self.entry.value {
            black_box((json.is_unique(), json.iter().step_by(64).take(8).fold(0, |sum, byte| sum ^ byte)));
        }
    }

    fn weight(&self) -> usize {
        OVERHEAD_BYTES + self.key.as_str().len() + self.entry.value.size()
    }

    /// moka has to see enough of the reads to know what to keep. A lost count does no harm.
    #[inline]
    fn count_read(&self, now: Moment, crowded: bool) -> Reader {
        let reads = self.reads.load(Relaxed).wrapping_add(1);
        self.reads.store(reads, Relaxed);
        let telling = crowded && (reads <= 8 || reads.is_multiple_of(128));
        if !telling && now < self.reported_at.get() + REPORT_EVERY {
            return Reader::Front;
        }
        self.reported_at.set(now);
        Reader::Moka
    }
}

#[derive(PartialEq)]
enum Reader {
    Front,
    Moka,
}

pub struct L1 {
    rows: Cache,
    /// Apart from `rows`, so that a flood of absent keys can push out only other absent keys.
    absent: Cache,
    front: Front<Resident>,
    /// moka counts reads only once it is half full, since until then it evicts nothing.
    crowded: AtomicBool,
    capacity: u64,
}

impl L1 {
    pub fn new(capacity: u64) -> Self {
        let cache = |bytes| {
            moka::sync::Cache::builder()
                .max_capacity(bytes)
                .weigher(|_, resident: &Arc<Resident>| u32::try_from(resident.weight()).unwrap_or(u32::MAX))
        };
        let for_absent = capacity / 16;
        Self {
            rows: cache(capacity - for_absent).build_with_hasher(Default::default()),
            absent: cache(for_absent)
                .eviction_policy(moka::policy::EvictionPolicy::lru())
                .build_with_hasher(Default::default()),
            front: Front::new(capacity),
            crowded: AtomicBool::new(false),
            capacity,
        }
    }

    /// Starts to bring in the memory that `get` will wait for.
    pub fn prefetch(&self, partition: Partition, key: &Key) {
        self.front.prefetch(partition.slot(key));
    }

    /// The caller judges the entry's age and generation.
    #[inline]
    pub fn get(&self, partition: Partition, key: &Key, now: Moment) -> Option<Arc<Resident>> {
        let slot = partition.slot(key);
        let mut bucket = self.front.lock(slot);
        let resident = match bucket.get(slot) {
            Some(resident) if resident.count_read(now, self.crowded.load(Relaxed)) == Reader::Front => resident,
            _ => {
                let found = self.rows.get(&slot).or_else(|| self.absent.get(&slot));
                bucket.set(slot, found.as_ref());
                found?
            }
        };
        (resident.key == *key).then_some(resident)
    }

    pub fn insert(&self, partition: Partition, key: Key, entry: Entry, generation: Generation, now: Moment) {
        let slot = partition.slot(&key);
        let (home, other) = if entry.has_rows() { (&self.rows, &self.absent) } else { (&self.absent, &self.rows) };
        let reported_at = AtomicMoment::new(now);
        let resident = Resident { entry, generation, key, reads: AtomicU32::new(0), reported_at };
        let weight = resident.weight();
        let resident = Arc::new(resident);
        home.insert(slot, resident.clone());
        if other.contains_key(&slot) {
            other.invalidate(&slot);
        }
        // After the insert: a reader holds this lock from its moka read until it has filled the front.
        self.front.lock(slot).set(slot, Some(&resident));
        self.crowded.store(self.rows.weighted_size() >= self.capacity / 3, Relaxed);
        if weight >= WEIGH_AT_ONCE_BYTES {
            home.run_pending_tasks();
        }
    }

    pub fn status(&self) -> status::L1Status {
        let caches = [&self.rows, &self.absent];
        caches.iter().for_each(|cache| cache.run_pending_tasks());
        status::L1Status {
            entries: caches.iter().map(|cache| cache.entry_count()).sum(),
            bytes: caches.iter().map(|cache| cache.weighted_size()).sum(),
            capacity_bytes: self.capacity,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fence::{Fence, Generations};
    use crate::key::{KeyRules, KeyType, KeyValue};

    const PARTITION: Partition = Partition(1);

    fn key(id: i128) -> Key {
        KeyRules::single(KeyType::Int).join(&[KeyValue::Int(id)])
    }

    fn filler(l1: &L1) -> impl Fn(i128, Value) {
        let generation = Generations::new(Arc::new(Fence::alone())).view().generation(0);
        move |id, value| {
            let entry = Entry { value, read_at: Moment::now(), draw: 0 };
            l1.insert(PARTITION, key(id), entry, generation.clone(), Moment::now());
        }
    }

    fn read(l1: &L1, id: i128) -> Option<Value> {
        l1.get(PARTITION, &key(id), Moment::now()).map(|resident| resident.entry.value.clone())
    }

    #[test]
    fn the_last_insert_wins_however_hot_the_key() {
        let l1 = L1::new(1 << 20);
        let insert = filler(&l1);
        for value in [Value::Rows("1".into()), Value::Rows("2".into()), Value::Absent, Value::Rows("3".into())] {
            insert(7, value.clone());
            (0..50).for_each(|_| assert_eq!(read(&l1, 7), Some(value.clone())));
        }
        assert!(l1.get(Partition(2), &key(7), Moment::now()).is_none());
    }

    #[test]
    fn absent_keys_push_out_no_row() {
        let l1 = L1::new(1 << 20);
        let insert = filler(&l1);
        (0..1_000).for_each(|id| insert(id, Value::Rows("{}".into())));
        for id in 1_000..10_000 {
            (0..3).for_each(|_| drop(read(&l1, id)));
            insert(id, Value::Absent);
        }
        assert!(l1.status().bytes <= 1 << 20);
        assert!((0..1_000).all(|id| read(&l1, id).is_some()));
    }

    #[test]
    fn the_capacity_is_in_bytes() {
        let l1 = L1::new(1 << 20);
        let insert = filler(&l1);
        (0..100).for_each(|id| insert(id, Value::Rows(vec![b'1'; 100_000].into())));
        assert_eq!(l1.status().entries, 9);
    }
}
