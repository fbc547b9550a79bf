//! A Bloom filter of the keys that exist, which answers for the others without a query.

use super::namespace::Namespace;
use crate::clock::Moment;
use crate::error::Error;
use crate::fence::{NamespaceGeneration, View};
use crate::key::Key;
use crate::policy::BloomPolicy;
use crate::status;
use arc_swap::ArcSwap;
use fastbloom::AtomicBloomFilter;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A filter that would need more is built at this size, and lets more absent keys through.
const MAX_BYTES: usize = 512 << 20;

struct Built {
    filter: Arc<AtomicBloomFilter>,
    /// From before the scan. Once it has changed, inserted keys may have gone unheard of.
    generation: NamespaceGeneration,
    began: Moment,
    took: Duration,
    /// A row inserted with no Invalidate must not stay hidden while rebuilds fail.
    overdue_at: Moment,
    keys: u64,
    /// An unusual spelling may equal any key, so one among the rows leaves nothing to rule out.
    all_plain: bool,
}

impl Built {
    fn is_in_use(&self, view: &View) -> bool {
        self.all_plain && view.is_leased() && view.whole == self.generation && view.now < self.overdue_at
    }
}

#[derive(Default)]
struct Filters {
    built: Option<Arc<Built>>,
    /// The scan may pass a row's place before the row is inserted, so this one hears of invalidations too.
    building: Option<Arc<AtomicBloomFilter>>,
}

#[derive(Default)]
pub struct Bloom(ArcSwap<Filters>);

impl Bloom {
    /// The age of the verdict, if the key has no row.
    pub fn rules_out(&self, view: &View, key: &Key) -> Option<Duration> {
        let filters = self.0.load();
        let built = filters.built.as_ref().filter(|built| built.is_in_use(view))?;
        (!built.filter.contains_hash(key.fold_hash())).then(|| view.now.since(built.began))
    }

    /// An invalidated key may have just been inserted.
    pub fn admit(&self, fold_hash: u64) {
        let filters = self.0.load();
        for filter in filters.built.iter().map(|built| &built.filter).chain(&filters.building) {
            filter.insert_hash(fold_hash);
        }
    }

    pub fn status(&self, view: &View) -> status::BloomStatus {
        self.0.load().built.as_ref().map_or_else(Default::default, |built| status::BloomStatus {
            in_use: built.is_in_use(view),
            keys: built.keys,
            bytes: built.filter.num_bits() as u64 / 8,
            age_ms: view.now.since(built.began).as_millis() as u64,
            build_ms: built.took.as_millis() as u64,
        })
    }

    fn set(&self, built: Option<Arc<Built>>, building: Option<Arc<AtomicBloomFilter>>) {
        self.0.store(Arc::new(Filters { built, building }));
    }
}

impl Namespace {
    pub async fn keep_bloom_built(self: Arc<Self>) {
        let Some(policy) = &self.policy.bloom else { return };
        self.tiers.joined.cancelled().await;
        loop {
            let previous = self.bloom.0.load().built.clone();
            match self.build_bloom(policy, previous.clone()).await {
                Ok(built) => {
                    let (generation, took) = (built.generation, built.took);
                    self.bloom.set(Some(Arc::new(built)), None);
                    // Random parts keep replicas, and namespaces, from scanning together.
                    let next = policy.rebuild_every.mul_f32(1.0 - fastrand::f32() / 4.0);
                    if tokio::time::timeout(next, self.voided(generation)).await.is_ok() {
                        let rest = (took * 2).max(Duration::from_millis(250)).mul_f32(1.0 + fastrand::f32());
                        tokio::time::sleep(rest.min(next)).await;
                    }
                }
                Err(error) => {
                    self.bloom.set(previous, None);
                    tracing::warn!(namespace = self.policy.namespace, %error, "the Bloom filter could not be built");
                    tokio::time::sleep(RETRY_AFTER.min(policy.rebuild_every).mul_f32(1.0 + fastrand::f32())).await;
                }
            }
        }
    }

    async fn build_bloom(self: &Arc<Self>, policy: &BloomPolicy, previous: Option<Arc<Built>>) -> Result<Built, Error> {
        let _turn = self.tiers.bloom_scans.acquire().await;
        let began = Moment::now();
        let mut expected = match &previous {
            Some(previous) => previous.keys,
            None => self.source.count_keys(&policy.keys_query, policy.timeout).await?,
        };
        loop {
            // Room for what is inserted and invalidated before the next build.
            let planned = expected + expected / 4 + 1_000;
            let bits = fastbloom::optimal_size(planned as usize, policy.false_positive_rate).min(MAX_BYTES * 8);
            let filter = Arc::new(AtomicBloomFilter::with_num_bits(bits).expected_items(planned as usize));
            self.bloom.set(previous.clone(), Some(filter.clone()));
            let generation = self.view().whole;
            let (filling, count) = (filter.clone(), Arc::new(AtomicU64::new(0)));
            let all_plain = Arc::new(AtomicBool::new(true));
            let (counting, judging, namespace) = (count.clone(), all_plain.clone(), self.clone());
            let insert = move |key: Key| {
                if !namespace.is_plain(&key) && judging.swap(false, Relaxed) {
                    let (key, namespace) = (namespace.policy.key.display(&key), &namespace.policy.namespace);
                    tracing::warn!(namespace, key, "the Bloom filter is not used: a row's key has an unusual spelling");
                }
                filling.insert_hash(key.fold_hash());
                counting.fetch_add(1, Relaxed);
                ControlFlow::Continue(())
            };
            self.source.scan_keys(&policy.keys_query, policy.timeout, insert).await?;
            let (keys, took) = (count.load(Relaxed), began.elapsed());
            if keys <= planned {
                let overdue_at = Moment::now() + policy.rebuild_every + policy.rebuild_every.max(took * 2);
                return Ok(Built {
                    filter,
                    generation,
                    began,
                    took,
                    overdue_at,
                    keys,
                    all_plain: all_plain.load(Relaxed),
                });
            }
            expected = keys;
        }
    }

    async fn voided(&self, generation: NamespaceGeneration) {
        loop {
            let voided = self.tiers.fence.voided();
            if self.view().whole != generation {
                return;
            }
            voided.await;
        }
    }
}
