//! What the cache holds for a key, and what the origin has now. Looking caches nothing.

use super::namespace::Namespace;
use crate::answer::{Freshness, Tier};
use crate::clock::Moment;
use crate::entry::{Entry, Value};
use crate::error::Error;
use crate::fence::Trust;
use crate::key::Key;
use crate::origin::Purpose;
use futures_util::StreamExt;
use std::time::Duration;

const BUSY_PAUSE: Duration = Duration::from_millis(100);

/// Something that a Get could answer with.
pub struct CachedCopy {
    pub tier: Tier,
    pub freshness: Freshness,
    pub value: Value,
    pub read_at: Moment,
}

#[derive(Default)]
pub struct Copies {
    pub found: Vec<CachedCopy>,
    pub l2_is_unreadable: bool,
}

/// What the origin had for a key, without the row itself.
#[derive(Clone, Copy)]
pub struct OriginRead {
    digest: u64,
    pub began: Moment,
    pub took: Duration,
}

impl CachedCopy {
    /// A copy that was loaded after the reading began may rightly be newer.
    pub fn contradicts(&self, reading: &OriginRead) -> bool {
        self.read_at <= reading.began && self.value.digest() != reading.digest
    }
}

pub async fn cached(namespace: &Namespace, key: &Key) -> Copies {
    let (policy, store, loader) = (namespace.policy(), namespace.store(), namespace.loader());
    let in_l2 = match loader.l2() {
        Some(l2) => l2.peek(key).await,
        None => Ok(None),
    };
    let view = store.view();
    let copy = |tier, entry: &Entry, trust| {
        let freshness = match trust {
            Trust::Void => return None,
            _ if !entry.is_within(policy, policy.longest_grace(), view.now) => return None,
            _ if view.now > entry.expires_at(policy) => Freshness::Stale,
            Trust::Unverified { .. } => Freshness::Unverified,
            Trust::Verified => Freshness::Fresh,
        };
        let value = if entry.value.size() > policy.max_value_size { Value::Oversized } else { entry.value.clone() };
        Some(CachedCopy { tier, freshness, value, read_at: entry.read_at })
    };
    let l1 = store.get(policy, key, view.now).and_then(|it| copy(Tier::L1, &it.entry, view.trust(&it.generation)));
    let filter = namespace.ruled_out_by_filter(&view, key).map(|age| CachedCopy {
        tier: Tier::Filter,
        freshness: Freshness::Fresh,
        value: Value::Absent,
        read_at: view.now - age,
    });
    // Nothing is vouched for while the follower is behind.
    let trust_in_l2 = if view.is_leased() { Trust::Verified } else { Trust::Unverified { good_at: Moment::LONG_AGO } };
    let l2 = in_l2.as_ref().ok().and_then(|entry| copy(Tier::L2, entry.as_ref()?, trust_in_l2));
    Copies { found: [l1, filter, l2].into_iter().flatten().collect(), l2_is_unreadable: in_l2.is_err() }
}

/// Gives `each` every key once. It takes at most half of the origin's limits, and waits for them as long as it takes.
pub async fn read_origin(
    namespace: &Namespace,
    mut keys: Vec<Key>,
    mut each: impl FnMut(Key, Result<(OriginRead, Value), Error>),
) {
    if namespace.policy().cache_only {
        return keys.into_iter().for_each(|key| each(key, Err(Error::CacheOnly)));
    }
    while !keys.is_empty() {
        let asked = std::mem::take(&mut keys);
        let mut replies = namespace.loader().source().fetch(Purpose::Recheck, asked.clone());
        while let Some(fetched) = replies.next().await {
            let (began, took) = (fetched.began, fetched.began.elapsed());
            for (index, result) in fetched.results {
                let key = asked[index].clone();
                match result {
                    Err(Error::OriginBusy) => keys.push(key),
                    _ => each(key, result.map(|value| (OriginRead { digest: value.digest(), began, took }, value))),
                }
            }
        }
        if !keys.is_empty() {
            tokio::time::sleep(BUSY_PAUSE).await;
        }
    }
}
