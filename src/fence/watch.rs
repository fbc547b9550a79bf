//! A flag for each key that is cached or being loaded, which its invalidation raises.
//!
//! An invalidation so reaches every spelling of its key and no other key, and costs no memory of its own.

use foldhash::HashMap;
use parking_lot::Mutex;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

/// A table of fewer places is not worth shrinking.
const SMALL_TABLE: usize = 1 << 14;

/// By the hash of the key's fold.
#[derive(Default)]
pub struct Watches(Mutex<HashMap<u64, Weak<Watch>>>);

/// Shared by the loads and entries of one fold, and out of the table once the last of them is gone.
pub struct Watch {
    is_void: AtomicBool,
    fold_hash: u64,
    watches: Arc<Watches>,
}

impl Watches {
    pub fn watch(self: &Arc<Self>, fold_hash: u64) -> Arc<Watch> {
        let mut table = self.0.lock();
        let listed = table.entry(fold_hash).or_default();
        listed.upgrade().unwrap_or_else(|| {
            let watch = Arc::new(Watch { is_void: AtomicBool::new(false), fold_hash, watches: self.clone() });
            *listed = Arc::downgrade(&watch);
            watch
        })
    }

    /// Later loads of the key get a new watch.
    pub fn void(&self, fold_hash: u64) {
        let mut table = self.0.lock();
        let Some(watch) = table.remove(&fold_hash).and_then(|listed| listed.upgrade()) else { return };
        watch.is_void.store(true, SeqCst);
        // First, since dropping the watch may take the lock.
        drop(table);
    }
}

impl Watch {
    #[inline]
    pub fn is_void(&self) -> bool {
        self.is_void.load(SeqCst)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut table = self.watches.0.lock();
        // A newer watch may have taken its place.
        if let Entry::Occupied(listed) = table.entry(self.fold_hash)
            && listed.get().strong_count() == 0
        {
            listed.remove();
        }
        if table.capacity() > SMALL_TABLE.max(8 * table.len()) {
            table.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_holds_only_watches_that_are_in_use() {
        let watches = Arc::<Watches>::default();
        let (old, spelling) = (watches.watch(7), watches.watch(7));
        watches.void(7);
        let new = watches.watch(7);
        assert_eq!([&old, &spelling, &new].map(|watch| watch.is_void()), [true, true, false]);
        drop((old, spelling));
        watches.void(7);
        assert!(new.is_void(), "the old watch left the new one in the table");

        drop((0..100_000).map(|fold_hash| watches.watch(fold_hash)).collect::<Vec<_>>());
        let table = watches.0.lock();
        assert!(table.is_empty() && table.capacity() <= SMALL_TABLE);
    }
}
