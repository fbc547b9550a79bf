//! A Bloom filter of the keys that exist, which answers for the others without a query.

use crate::clock::Moment;
use crate::fence::{NamespaceGeneration, View};
use crate::key::Key;
use crate::policy::BloomPolicy;
use crate::status::BloomStatus;
use arc_swap::ArcSwap;
use fastbloom::AtomicBloomFilter;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, MutexGuard};

/// A filter that a scan has filled.
pub struct Built {
    pub filter: Arc<AtomicBloomFilter>,
    pub policy: BloomPolicy,
    /// From before the scan. Once it has changed, inserted keys may have gone unheard of.
    pub generation: NamespaceGeneration,
    pub began: Moment,
    pub took: Duration,
    pub keys: u64,
    /// An unusual spelling may equal any key, so one among the rows leaves nothing to rule out.
    pub all_plain: bool,
}

impl Built {
    pub fn ended(&self) -> Moment {
        self.began + self.took
    }

    fn is_in_use(&self, view: &View) -> bool {
        // A row inserted with no Invalidate must not stay hidden while rebuilds fail.
        let period = self.policy.rebuild_every;
        let overdue_at = self.ended() + period + period.max(self.took * 2);
        self.all_plain && view.is_leased() && view.whole == self.generation && view.now < overdue_at
    }
}

#[derive(Default)]
struct Filters {
    built: Option<Arc<Built>>,
    /// The scan may pass a row's place before the row is inserted, so this one hears of invalidations too.
    building: Option<Arc<AtomicBloomFilter>>,
}

#[derive(Default)]
pub struct Bloom {
    filters: ArcSwap<Filters>,
    builder: Mutex<()>,
}

/// The sole right to replace the filters. A changed policy's builder waits for the old one's to end.
pub struct BloomWriter<'a> {
    filters: &'a ArcSwap<Filters>,
    _sole: MutexGuard<'a, ()>,
}

impl Bloom {
    /// The age of the verdict, if no row has the key's fold.
    pub fn rules_out(&self, view: &View, key: &Key) -> Option<Duration> {
        let filters = self.filters.load();
        let built = filters.built.as_ref().filter(|built| built.is_in_use(view))?;
        (!built.filter.contains_hash(key.fold_hash())).then(|| view.now.since(built.began))
    }

    /// An invalidated key may have just been inserted.
    pub fn admit(&self, fold_hash: u64) {
        let filters = self.filters.load();
        for filter in filters.built.iter().map(|built| &built.filter).chain(&filters.building) {
            filter.insert_hash(fold_hash);
        }
    }

    pub async fn writer(&self) -> BloomWriter<'_> {
        BloomWriter { filters: &self.filters, _sole: self.builder.lock().await }
    }

    pub fn status(&self, view: &View) -> BloomStatus {
        self.filters.load().built.as_ref().map_or_else(Default::default, |built| BloomStatus {
            in_use: built.is_in_use(view),
            keys: built.keys,
            bytes: built.filter.num_bits() as u64 / 8,
            age_ms: view.now.since(built.began).as_millis() as u64,
            build_ms: built.took.as_millis() as u64,
        })
    }
}

impl BloomWriter<'_> {
    pub fn built(&self) -> Option<Arc<Built>> {
        self.filters.load().built.clone()
    }

    pub fn set_built(&self, built: Option<Arc<Built>>) {
        self.filters.store(Arc::new(Filters { built, building: None }));
    }

    pub fn set_building(&self, building: Arc<AtomicBloomFilter>) {
        self.filters.store(Arc::new(Filters { built: self.built(), building: Some(building) }));
    }
}
