//! A small table of shortcuts to entries that were read lately, since a moka read costs more than the rest of a hit.
//!
//! It holds weak references, so what moka evicts is freed.

use crate::prefetch::{prefetch, prefetch_bytes};
use parking_lot::{Mutex, MutexGuard};
use std::sync::{Arc, Weak};

/// A weak reference keeps an evicted entry's own 128 bytes, so a bucket can cost a twentieth of this.
const CAPACITY_PER_BUCKET: u64 = 8 << 10;
const MOST_BUCKETS: u64 = 1 << 18;

/// As many as fit in one cache line beside the lock.
const WAYS: usize = 3;

/// What an `Arc` keeps before its value.
const COUNTS_BYTES: usize = 2 * size_of::<usize>();

pub struct Front<T>(Box<[CacheLine<T>]>);

#[repr(align(64))]
struct CacheLine<T>(Mutex<Bucket<T>>);

/// Newest first.
pub struct Bucket<T>([(u64, Weak<T>); WAYS]);

impl<T> Front<T> {
    pub fn new(l1_capacity: u64) -> Self {
        let buckets = (l1_capacity / CAPACITY_PER_BUCKET).clamp(1, MOST_BUCKETS);
        let empty = || Bucket(std::array::from_fn(|_| (0, Weak::new())));
        Self((0..buckets).map(|_| CacheLine(Mutex::new(empty()))).collect())
    }

    pub fn lock(&self, hash: u64) -> MutexGuard<'_, Bucket<T>> {
        self.bucket(hash).lock()
    }

    pub fn prefetch(&self, hash: u64) {
        prefetch(self.bucket(hash));
    }

    /// Starts to bring in the entry itself, and the counts before it.
    pub fn prefetch_entry(&self, hash: u64) {
        if let Some((_, entry)) = self.lock(hash).0.iter().find(|way| way.0 == hash) {
            prefetch_bytes(entry.as_ptr().cast::<u8>().wrapping_sub(COUNTS_BYTES), COUNTS_BYTES + size_of::<T>());
        }
    }

    fn bucket(&self, hash: u64) -> &Mutex<Bucket<T>> {
        &self.0[(((hash >> 32) * self.0.len() as u64) >> 32) as usize].0
    }
}

impl<T> Bucket<T> {
    pub fn get(&self, hash: u64) -> Option<Arc<T>> {
        self.0.iter().find(|way| way.0 == hash)?.1.upgrade()
    }

    pub fn set(&mut self, hash: u64, target: Option<&Arc<T>>) {
        match (self.0.iter().position(|way| way.0 == hash), target) {
            (way, Some(target)) => {
                self.0[..=way.unwrap_or(WAYS - 1)].rotate_right(1);
                self.0[0] = (hash, Arc::downgrade(target));
            }
            (Some(way), None) => self.0[way].1 = Weak::new(),
            (None, None) => {}
        }
    }
}
