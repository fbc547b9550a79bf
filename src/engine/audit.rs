//! Holds a sample of a namespace's cached keys against the origin.

use super::copies::{self, OriginRead};
use super::namespace::Namespace;
use super::progress::Reporter;
use crate::answer::Freshness;
use crate::error::Error;
use crate::key::Key;
use crate::status::AuditProgress;
use futures_util::stream::{self, StreamExt};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub const MAX_AUDIT_KEYS: usize = 100_000;
const LISTED_KEYS: usize = 100;
const KEYS_PER_QUERY: usize = 128;
/// Few, since each may hold a large row from L2.
const LOOKS_AT_ONCE: usize = 8;

/// How long a writer, or the follower, may take from its commit to its invalidation.
const TIME_TO_INVALIDATE: Duration = Duration::from_secs(1);

/// A key counts as outdated if it differs, and still does once an invalidation under this `replica_lag` would have come.
pub async fn audit(
    namespace: &Arc<Namespace>,
    most_keys: usize,
    replica_lag: Duration,
    report: Reporter<AuditProgress>,
) -> Result<AuditProgress, Error> {
    let mut progress = AuditProgress::default();
    let keys = sample(namespace, most_keys, &mut progress).await;
    progress.total = keys.len() as u64;
    let mut suspects = Vec::new();
    for some in keys.chunks(KEYS_PER_QUERY) {
        report(progress.clone());
        let mut readings = Vec::new();
        let note = |key, result: Result<_, Error>| match result {
            Ok((reading, _)) => readings.push((key, reading)),
            Err(error) => progress.incomplete = error.to_string(),
        };
        copies::read_origin(namespace, some.into(), note).await;
        progress.compared += readings.len() as u64;
        suspects.extend(differing(namespace, readings, &mut progress).await);
    }
    if !suspects.is_empty() {
        tokio::time::sleep(TIME_TO_INVALIDATE + replica_lag).await;
        let outdated = differing(namespace, suspects, &mut progress).await;
        progress.outdated = outdated.len() as u64;
        progress.outdated_keys = outdated.iter().take(LISTED_KEYS).map(|(key, _)| key.as_str().into()).collect();
    }
    Ok(progress)
}

/// From this replica's L1, and from L2 if that has too few.
async fn sample(namespace: &Arc<Namespace>, most: usize, progress: &mut AuditProgress) -> Vec<Key> {
    let walked = namespace.clone();
    let in_l1 = tokio::task::spawn_blocking(move || walked.store().sample(walked.policy(), most)).await;
    let mut keys = BTreeSet::from_iter(in_l1.unwrap_or_default());
    if let Some(access) = namespace.loader().l2().filter(|_| keys.len() < most) {
        match access.l2.some_keys(&access.section, most).await {
            Ok(in_l2) => {
                for key in in_l2 {
                    if keys.len() < most && !keys.contains(&key) && is_unexpired(namespace, &key).await {
                        keys.insert(key);
                    }
                }
            }
            Err(why) if keys.is_empty() => progress.incomplete = format!("L2's keys cannot be listed: {why}"),
            Err(_) => {}
        }
    }
    keys.into_iter().collect()
}

async fn is_unexpired(namespace: &Namespace, key: &Key) -> bool {
    copies::cached(namespace, key).await.found.iter().any(|copy| copy.freshness != Freshness::Stale)
}

/// Those of the readings that an unexpired copy contradicts.
async fn differing(
    namespace: &Namespace,
    readings: Vec<(Key, OriginRead)>,
    progress: &mut AuditProgress,
) -> Vec<(Key, OriginRead)> {
    let look = |(key, reading): (Key, OriginRead)| async move { (copies::cached(namespace, &key).await, key, reading) };
    let (mut looks, mut differing) = (stream::iter(readings).map(look).buffered(LOOKS_AT_ONCE), Vec::new());
    while let Some((copies, key, reading)) = looks.next().await {
        if copies.l2_is_unreadable {
            progress.incomplete = "L2 cannot be read".into();
        }
        if copies.found.iter().any(|copy| copy.freshness != Freshness::Stale && copy.contradicts(&reading)) {
            differing.push((key, reading));
        }
    }
    differing
}
