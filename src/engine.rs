//! The gateway without its transport: answers keys from the tiers, and invalidates them.

mod bloom;
mod flight;
mod get;
mod invalidator;
mod key_watch;
mod load;
mod namespace;
mod refresh;
mod rules;
mod spans;
mod stats;
mod warm;

pub use get::Call;

use crate::answer::Answer;
use crate::clock::Moment;
use crate::coherence::Record;
use crate::config::Config;
use crate::error::{CallError, Error};
use crate::fence::Fence;
use crate::key::{Key, NamespaceId, Spellings};
use crate::l1::L1;
use crate::l2::L2;
use crate::origin::Origin;
use crate::policy::Policy;
use crate::redis::Redis;
use crate::status;
use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use invalidator::{Invalidator, Target};
use namespace::Namespace;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub const MAX_GET_KEYS: usize = 1_000;
pub const MAX_INVALIDATE_KEYS: usize = 10_000;

/// Of key queries at a time, for Bloom filters and for warm-up each.
const SCANS: usize = 2;

/// What all namespaces share.
struct Tiers {
    fence: Arc<Fence>,
    l1: L1,
    l2: Option<Arc<L2>>,
    refreshes: refresh::Pool,
    bloom_scans: Semaphore,
    warm_ups: Semaphore,
    /// Cancelled once the first try for a lease has ended. Loads before that could use no L2.
    joined: CancellationToken,
}

#[derive(Default)]
struct Catalog {
    namespaces: foldhash::HashMap<NamespaceId, Arc<Namespace>>,
}

pub struct Engine {
    id: String,
    started: Moment,
    tiers: Arc<Tiers>,
    invalidator: Invalidator,
    origins: BTreeMap<String, (Arc<Origin>, Duration)>,
    catalog: ArcSwap<Catalog>,
    /// Held while policies are applied.
    policy_problems: Mutex<Vec<String>>,
    warm_ups: TaskTracker,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Engine {
    /// Starts the background tasks, and waits for neither Redis nor an origin.
    pub fn start(config: &Config, policies: Vec<Policy>) -> Result<Arc<Self>, String> {
        let id = replica_id();
        let redis = config.redis.as_ref().map(Redis::new).transpose()?.map(Arc::new);
        let fence = Arc::new(if redis.is_some() { Fence::unleased() } else { Fence::alone() });
        let l2 = redis.clone().map(|redis| Arc::new(L2::new(redis)));
        let invalidator = Invalidator::new(redis, l2.clone(), fence.clone(), &id);
        let origins = config
            .origins
            .iter()
            .map(|(name, origin)| Origin::new(name, origin).map(|opened| (name.clone(), (opened, origin.replica_lag))));
        let engine = Arc::new(Self {
            id,
            started: Moment::now(),
            origins: origins.collect::<Result<_, _>>()?,
            tiers: Arc::new(Tiers {
                fence,
                l1: L1::new(config.l1_capacity),
                l2,
                refreshes: refresh::Pool::new(config.refresh),
                bloom_scans: Semaphore::new(SCANS),
                warm_ups: Semaphore::new(SCANS),
                joined: CancellationToken::new(),
            }),
            invalidator,
            catalog: ArcSwap::default(),
            policy_problems: Mutex::default(),
            warm_ups: TaskTracker::new(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        engine.apply(policies, Vec::new());
        engine.warm_ups.close();
        engine.tasks.spawn(engine.stopping.clone().run_until_cancelled_owned(engine.clone().run_invalidator()));
        Ok(engine)
    }

    /// Returns once the first try for a lease has ended. Accept calls after it, unless it shows a mistake in the config.
    pub async fn joined(&self) -> Result<(), String> {
        self.invalidator.joined().await
    }

    /// Returns once warm-up has ended or run out of time.
    pub async fn warmed(&self) {
        self.warm_ups.wait().await;
    }

    /// Makes these the policies. Unchanged ones keep their cache. `problems` show in `status`.
    pub fn apply(&self, policies: Vec<Policy>, problems: Vec<String>) {
        let mut policy_problems = self.policy_problems.lock();
        *policy_problems = problems;
        let before = self.catalog.load_full();
        self.invalidator.declare(policies.iter().map(|policy| (policy, self.origins[&policy.origin].1)));
        let (mut namespaces, mut added) = (foldhash::HashMap::default(), Vec::new());
        for policy in policies {
            let id = NamespaceId::of(&policy.namespace);
            let (origin, _) = &self.origins[&policy.origin];
            let namespace = match before.namespaces.get(&id) {
                Some(unchanged) if *unchanged.policy == policy => unchanged.clone(),
                old => {
                    let stats = old.map(|old| old.stats.clone()).unwrap_or_default();
                    let retired = self.stopping.child_token();
                    let new = Arc::new(Namespace::new(policy, origin, stats, self.tiers.clone(), retired));
                    added.push(new.clone());
                    new
                }
            };
            namespaces.insert(id, namespace);
        }
        for (id, old) in &before.namespaces {
            if !namespaces.get(id).is_some_and(|new| Arc::ptr_eq(new, old)) {
                old.retired.cancel();
            }
        }
        self.catalog.store(Arc::new(Catalog { namespaces }));
        // Only now, since a Bloom filter must hear of invalidations from before its scan begins.
        added.into_iter().for_each(|namespace| namespace.start(&self.warm_ups));
    }

    /// Writes one answer for each key. Ready at the first poll when L1 has them all.
    pub async fn get(
        &self,
        namespace: &[u8],
        keys: &[Bytes],
        call: Call<'_>,
        answers: &mut [Answer],
    ) -> Result<(), CallError> {
        check_count(keys, MAX_GET_KEYS)?;
        self.namespace(namespace)?.get(keys, call, answers).await
    }

    /// Loads the keys of the policy's `warm.keys_query` for as long as the stream is kept.
    pub fn warm(&self, namespace: &[u8]) -> Result<BoxStream<'static, Result<status::WarmProgress, Error>>, Error> {
        self.namespace(namespace)?.warm_on_request()
    }

    pub fn status(&self) -> status::Status {
        let mut namespaces: Vec<_> = self.catalog.load().namespaces.values().map(|each| each.status()).collect();
        namespaces.sort_by(|one, other| one.name.cmp(&other.name));
        status::Status {
            version: env!("CARGO_PKG_VERSION").into(),
            replica_id: self.id.clone(),
            uptime_ms: self.started.elapsed().as_millis() as u64,
            l1: self.tiers.l1.status(),
            refresh: self.tiers.refreshes.status(),
            redis: self.invalidator.status(),
            origins: self.origins.values().map(|(origin, _)| origin.status()).collect(),
            namespaces,
            policy_problems: self.policy_problems.lock().clone(),
        }
    }

    /// Stops the background tasks and gives up the lease, within 2 s. Call it after draining.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        let farewell = async {
            self.invalidator.leave().await;
            futures_util::future::join_all(self.origins.values().map(|(origin, _)| origin.close())).await;
        };
        let _ = tokio::time::timeout(Duration::from_secs(2), farewell).await;
    }

    fn namespace(&self, name: &[u8]) -> Result<Arc<Namespace>, Error> {
        let catalog = self.catalog.load();
        let namespace = catalog.namespaces.get(&NamespaceId::of(name));
        namespace.filter(|found| found.policy.namespace.as_bytes() == name).cloned().ok_or(Error::UnknownNamespace)
    }

    async fn run_invalidator(self: Arc<Self>) {
        let joined = async {
            let _ = self.invalidator.joined().await;
            self.tiers.joined.cancel();
        };
        tokio::join!(self.invalidator.run(|record| self.void(record)), joined);
    }

    /// Goes on to its end if the future is dropped, so the caller may put a deadline around it.
    pub async fn invalidate(&self, namespace: &[u8], keys: &[Bytes]) -> Result<(), CallError> {
        check_count(keys, MAX_INVALIDATE_KEYS)?;
        let namespace = self.namespace(namespace)?;
        // A key that this policy rules out is sent too: another replica's policy may admit it.
        let parse = |(index, sent): (usize, &Bytes)| match namespace.policy.key.parse(sent) {
            Ok(parsed) => Ok(parsed.into_key()),
            Err(error) => Err(error.at(index)),
        };
        let keys = keys.iter().enumerate().map(parse).collect::<Result<Vec<_>, _>>()?;
        let are_plain = self.are_plain(&namespace, &keys);
        let target = if are_plain { Target::Keys(keys.iter().map(Key::folded).collect()) } else { Target::Whole };
        self.request(&namespace, target).await
    }

    /// Whether the keys' folds reach every spelling that equals them, here and wherever `scope: key` sends them.
    fn are_plain(&self, source: &Namespace, keys: &[Key]) -> bool {
        let (catalog, rules) = (self.catalog.load(), &source.policy.key);
        self.invalidator.sharing_keys_with(&source.policy.namespace).into_iter().chain([source.id]).all(|id| {
            let known = catalog.namespaces.get(&id).and_then(|namespace| namespace.source.spellings());
            let spellings = known.unwrap_or_else(|| Arc::new(Spellings::assumed(rules)));
            keys.iter().all(|key| spellings.is_plain(rules, key))
        })
    }

    pub async fn invalidate_namespace(&self, namespace: &[u8]) -> Result<(), CallError> {
        self.request(&*self.namespace(namespace)?, Target::Whole).await
    }

    async fn request(&self, namespace: &Namespace, target: Target) -> Result<(), CallError> {
        let result = self.invalidator.invalidate(&namespace.policy.namespace, target).await;
        namespace.stats.count_invalidation(result);
        Ok(result?)
    }

    /// Applies an invalidation to this replica.
    fn void(&self, record: Record) {
        match record {
            Record::Namespace(id) => self.tiers.fence.void_namespace(id),
            Record::Key(id, fold_hash) => {
                self.tiers.fence.void_key(id, fold_hash);
                if let Some(namespace) = self.catalog.load().namespaces.get(&id) {
                    namespace.bloom.admit(fold_hash);
                }
            }
        }
    }
}

fn check_count(keys: &[Bytes], limit: usize) -> Result<(), Error> {
    match keys.len() {
        0 => Err(Error::NoKeys),
        count if count > limit => Err(Error::TooManyKeys { limit }),
        _ => Ok(()),
    }
}

/// The pod's name for people, and a random part so that no two processes ever share a lease.
fn replica_id() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "replica".into());
    format!("{host}-{:012x}", fastrand::u64(..) >> 16)
}
