//! Warm-up. It uses the ordinary load path, so replicas share the reading and lifetimes are jittered.

use super::inbox::Outcome;
use super::namespace::Namespace;
use super::progress::{self, Reports};
use crate::error::Error;
use crate::key::{Key, Parsed};
use crate::l2::KEYS_PER_COMMAND;
use crate::policy::WarmPolicy;
use crate::status::WarmProgress;
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

/// The keys are read first, so that no connection is held while the rows load.
const MAX_KEYS: usize = 1_000_000;

/// Few, to leave the origin's connections to callers.
const CHUNKS_AT_ONCE: usize = 2;

/// Keys that a limit refused are tried again, until this many tries in a row have loaded none.
const BUSY_TRIES: u32 = 30;
const BUSY_PAUSE: Duration = Duration::from_millis(100);

/// Returns when it is done or out of time. The gateway serves either way. `turns` limits how many run at a time.
pub async fn at_start(namespace: &Arc<Namespace>, turns: &Semaphore) {
    let Some(policy) = &namespace.policy().warm else { return };
    let warmed = tokio::time::timeout(policy.timeout, warm(namespace, policy, turns, drop)).await;
    let namespace = &namespace.policy().namespace;
    match warmed {
        Ok(Ok(WarmProgress { loaded, failed, .. })) => tracing::info!(namespace, loaded, failed, "warmed up"),
        Ok(Err(error)) => tracing::warn!(namespace, %error, "warm-up failed"),
        Err(_) => tracing::warn!(namespace, "warm-up was cut short by warm.timeout"),
    }
}

/// Goes on for as long as the stream is kept.
pub fn on_request(namespace: Arc<Namespace>, turns: Arc<Semaphore>) -> Result<Reports<WarmProgress>, Error> {
    let policy = namespace.policy().warm.clone().ok_or(Error::NoWarmQuery)?;
    if namespace.policy().cache_only {
        return Err(Error::CacheOnly);
    }
    Ok(progress::watch(|report| async move { warm(&namespace, &policy, &turns, report).await }))
}

async fn warm(
    namespace: &Arc<Namespace>,
    policy: &WarmPolicy,
    turns: &Semaphore,
    report: impl Fn(WarmProgress),
) -> Result<WarmProgress, Error> {
    let _turn = turns.acquire().await;
    let keys = keys_to_warm(namespace, policy).await?;
    let mut progress = WarmProgress { total: keys.len() as u64, loaded: 0, failed: 0 };
    report(progress);
    let chunks: Vec<_> = keys.chunks(KEYS_PER_COMMAND).map(|chunk| warm_chunk(namespace, chunk)).collect();
    let mut chunks = stream::iter(chunks).buffer_unordered(CHUNKS_AT_ONCE);
    while let Some(chunk) = chunks.next().await {
        progress.loaded += chunk.loaded;
        progress.failed += chunk.failed;
        report(progress);
    }
    Ok(progress)
}

async fn keys_to_warm(namespace: &Arc<Namespace>, policy: &WarmPolicy) -> Result<Vec<Key>, Error> {
    let keys = Arc::new(Mutex::new(Vec::new()));
    let (found, scanned) = (keys.clone(), namespace.clone());
    let collect = move |key: Key| {
        let mut found = found.lock();
        if let Ok(Parsed::Admitted(key)) = scanned.policy().key.parse(key.as_str().as_bytes()) {
            found.push(key);
        }
        if found.len() < MAX_KEYS {
            return ControlFlow::Continue(());
        }
        tracing::warn!(namespace = scanned.policy().namespace, "warm-up takes only the first {MAX_KEYS} keys");
        ControlFlow::Break(())
    };
    namespace.loader().source().scan_keys(&policy.keys_query, policy.timeout, Box::new(collect)).await?;
    Ok(std::mem::take(&mut keys.lock()))
}

async fn warm_chunk(namespace: &Namespace, keys: &[Key]) -> WarmProgress {
    let (mut left, mut loaded, mut idle_tries) = (keys.to_vec(), 0, 0);
    while idle_tries < BUSY_TRIES {
        idle_tries += 1;
        let mut refused = Vec::new();
        for arrival in namespace.loader().fill(&left).await {
            match arrival.outcome {
                Outcome::Failed(Error::OriginBusy) => refused.push(left[arrival.position].clone()),
                Outcome::Failed(_) => {}
                _ => (loaded, idle_tries) = (loaded + 1, 0),
            }
        }
        if refused.is_empty() {
            break;
        }
        left = refused;
        tokio::time::sleep(BUSY_PAUSE).await;
    }
    let total = keys.len() as u64;
    WarmProgress { total, loaded, failed: total - loaded }
}
