//! Scans a namespace's keys into its Bloom filter, at start, on a schedule, and after the filter was voided.

use super::bloom::{BloomWriter, Built};
use super::namespace::Namespace;
use crate::clock::Moment;
use crate::error::Error;
use crate::key::Key;
use crate::policy::BloomPolicy;
use fastbloom::AtomicBloomFilter;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout_at};

const RETRY_AFTER: Duration = Duration::from_secs(5);

/// The rest before a voided filter is built again. It doubles for as long as filters last less than `WORTH_A_SCAN`.
const FIRST_REST: Duration = Duration::from_millis(250);
const WORTH_A_SCAN: Duration = Duration::from_secs(30);

/// A filter that would need more is built at this size, and lets more absent keys through.
const MAX_BYTES: usize = 512 << 20;

/// `scans` limits how many namespaces scan at a time.
pub async fn keep_built(namespace: &Arc<Namespace>, scans: &Semaphore) {
    let (store, wanted) = (namespace.store(), &namespace.policy().bloom);
    let writer = store.bloom().writer().await;
    writer.set_built(writer.built().filter(|built| Some(&built.policy) == wanted.as_ref()));
    let Some(policy) = wanted.as_ref().filter(|_| !namespace.policy().cache_only) else { return };
    // The random parts keep replicas, and namespaces, from scanning together.
    let up_to_twice = |time: Duration| time.mul_f32(1.0 + fastrand::f32());
    let mut rest = FIRST_REST;
    loop {
        if let Some(built) = writer.built() {
            let period = policy.rebuild_every.mul_f32(1.0 - fastrand::f32() / 4.0);
            let is_voided = timeout_at((built.ended() + period).into(), store.outdated(built.generation)).await.is_ok();
            if !is_voided || built.ended().elapsed() >= WORTH_A_SCAN {
                rest = FIRST_REST;
            }
            if is_voided {
                sleep(up_to_twice(rest.max(built.took * 2)).min(period)).await;
                rest = policy.rebuild_every.min(rest * 2);
            }
        }
        while let Err(error) = build(namespace, policy, &writer, scans).await {
            writer.set_built(writer.built());
            tracing::warn!(namespace = namespace.policy().namespace, %error, "the Bloom filter could not be built");
            sleep(up_to_twice(RETRY_AFTER.min(policy.rebuild_every))).await;
        }
    }
}

async fn build(
    namespace: &Arc<Namespace>,
    policy: &BloomPolicy,
    writer: &BloomWriter<'_>,
    scans: &Semaphore,
) -> Result<(), Error> {
    let _turn = scans.acquire().await;
    let (source, began) = (namespace.loader().source(), Moment::now());
    let mut expected = match writer.built() {
        Some(previous) => previous.keys,
        None => source.count_keys(&policy.keys_query, policy.timeout).await?,
    };
    loop {
        // Room for what is inserted and invalidated before the next build.
        let planned = expected + expected / 4 + 1_000;
        let bits = fastbloom::optimal_size(planned as usize, policy.false_positive_rate).min(MAX_BYTES * 8);
        let filter = Arc::new(AtomicBloomFilter::with_num_bits(bits).expected_items(planned as usize));
        writer.set_building(filter.clone());
        let generation = namespace.store().view().whole;
        let (keys, all_plain) = scan_into(&filter, namespace, policy).await?;
        if keys <= planned {
            let (policy, took) = (policy.clone(), began.elapsed());
            writer.set_built(Some(Arc::new(Built { filter, policy, generation, began, took, keys, all_plain })));
            return Ok(());
        }
        expected = keys;
    }
}

/// Returns how many keys there are, and whether all have plain spellings.
async fn scan_into(
    filter: &Arc<AtomicBloomFilter>,
    namespace: &Arc<Namespace>,
    policy: &BloomPolicy,
) -> Result<(u64, bool), Error> {
    let tally = Arc::new((AtomicU64::new(0), AtomicBool::new(true)));
    let (filter, scanned, counting) = (filter.clone(), namespace.clone(), tally.clone());
    let mut spellings = None;
    let insert = move |key: Key| {
        let ((keys, all_plain), loader, policy) = (&*counting, scanned.loader(), scanned.policy());
        // The origin has told them by the time it sends a key.
        let spellings = spellings.get_or_insert_with(|| loader.spellings());
        if !loader.is_plain(spellings.as_deref(), &key) && all_plain.swap(false, Relaxed) {
            let (namespace, key) = (&policy.namespace, policy.key.display(&key));
            tracing::warn!(namespace, key, "the Bloom filter is not used: a row's key has an unusual spelling");
        }
        filter.insert_hash(key.fold_hash());
        keys.fetch_add(1, Relaxed);
        ControlFlow::Continue(())
    };
    namespace.loader().source().scan_keys(&policy.keys_query, policy.timeout, Box::new(insert)).await?;
    Ok((tally.0.load(Relaxed), tally.1.load(Relaxed)))
}
