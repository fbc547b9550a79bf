//! One replica's engine: its namespaces, and what they share.

use super::background::Background;
use super::call::{Call, Get, MayRead};
use super::followed::{FollowStats, FollowedNamespace};
use super::invalidator::{Invalidator, Target};
use super::l2_access::L2Access;
use super::namespace::Namespace;
use super::namespaces::Namespaces;
use super::progress::Reports;
use super::row_memory::{RowMemory, RowRoom};
use super::source::Source;
use super::store::Store;
use super::{audit, explain, get};
use crate::answer::KeyResult;
use crate::clock::Moment;
use crate::coherence::Record;
use crate::config::{Config, RefreshConfig};
use crate::error::{CallError, Error};
use crate::fence::{Fence, Generations};
use crate::key::{Key, NamespaceId};
use crate::l1::L1;
use crate::l2::{L2, Section};
use crate::origin::{self, Origin, QueryCounters};
use crate::policy::Policy;
use crate::redis::Redis;
use crate::status::{AuditProgress, Explanation, OriginStatus, Phase, RefreshStatus, Status, WarmProgress};
use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

pub const MAX_GET_KEYS: usize = 1_000;
pub const MAX_INVALIDATE_KEYS: usize = 10_000;

/// Gives a policy its source.
pub type OpenSource = Box<dyn Fn(&Arc<Origin>, Arc<Policy>, Arc<QueryCounters>) -> Box<dyn Source> + Send + Sync>;

pub struct Engine {
    id: String,
    started: Moment,
    fence: Arc<Fence>,
    l1: Arc<L1>,
    l2: Option<Arc<L2>>,
    redis: Option<Arc<Redis>>,
    invalidator: Arc<Invalidator>,
    row_memory: Arc<RowMemory>,
    /// Each with its `replica_lag`.
    origins: BTreeMap<String, (Arc<Origin>, Duration)>,
    /// By origin, for those that are followed.
    follow_stats: BTreeMap<String, Arc<FollowStats>>,
    open_source: OpenSource,
    refresh: RefreshConfig,
    namespaces: ArcSwap<Namespaces>,
    applied: Mutex<AppliedPolicies>,
    phase: Mutex<Phase>,
    background: Background,
}

/// Locked while policies are applied.
#[derive(Default)]
struct AppliedPolicies {
    problems: Vec<String>,
    /// Each ends its namespace's background work.
    task_groups: HashMap<NamespaceId, CancellationToken>,
}

impl Engine {
    /// Starts the background tasks, and waits for neither Redis nor an origin.
    pub fn start(config: &Config, policies: Vec<Policy>) -> Result<Arc<Self>, String> {
        Self::start_with(
            config,
            policies,
            Box::new(|origin, policy, counters| Box::new(origin.source(policy, counters))),
        )
    }

    pub(super) fn start_with(
        config: &Config,
        policies: Vec<Policy>,
        open_source: OpenSource,
    ) -> Result<Arc<Self>, String> {
        let id = replica_id();
        let redis = config.redis.as_ref().map(Redis::new).transpose()?.map(Arc::new);
        let fence = Arc::new(if redis.is_some() { Fence::unleased() } else { Fence::alone() });
        let l2 = redis.clone().map(|redis| Arc::new(L2::new(redis)));
        let mut origins = BTreeMap::new();
        for (name, origin) in &config.origins {
            origins.insert(name.clone(), (Origin::new(name, origin)?, origin.replica_lag));
        }
        let followed = config.origins.iter().filter(|(_, origin)| origin.follow.is_some());
        let engine = Arc::new(Self {
            invalidator: Arc::new(Invalidator::new(redis.clone(), l2.clone(), fence.clone(), &id)),
            id,
            started: Moment::now(),
            fence,
            l1: Arc::new(L1::new(config.l1_capacity)),
            l2,
            row_memory: Arc::new(RowMemory::new(config.l1_capacity)),
            redis,
            origins,
            follow_stats: followed.map(|(name, _)| (name.clone(), Arc::default())).collect(),
            open_source,
            refresh: config.refresh,
            namespaces: ArcSwap::default(),
            applied: Mutex::default(),
            phase: Mutex::default(),
            background: Background::default(),
        });
        engine.apply(policies, Vec::new());
        let running = engine.clone();
        let invalidating = async move { running.invalidator.run(|record| running.void(record)).await };
        engine.background.keep_running("invalidation", invalidating);
        Ok(engine)
    }

    /// Returns once the first try for a lease has ended. Accept calls after it, unless it shows a mistake in the config.
    pub async fn joined(&self) -> Result<(), String> {
        self.invalidator.joined().await
    }

    /// Returns once warm-up has ended or run out of time.
    pub async fn warmed(&self) {
        self.background.warmed().await;
    }

    /// Returns the name of a background task that has died, once one has. The replica must then stop.
    pub async fn failed(&self) -> &'static str {
        self.background.failed().await
    }

    /// Makes these the policies. A namespace keeps its cache unless its rows change. `problems` show in `status`.
    pub fn apply(&self, policies: Vec<Policy>, problems: Vec<String>) {
        let mut applied = self.applied.lock();
        applied.problems = problems;
        self.invalidator.declare(policies.iter().map(|policy| (policy, self.origins[&policy.origin].1)));
        let before = self.namespaces.load_full();
        let (mut namespaces, mut changed) = (Namespaces::default(), Vec::new());
        let mut outdated = std::mem::take(&mut applied.task_groups);
        for policy in policies {
            let id = NamespaceId::of(&policy.namespace);
            let namespace = match before.get(id) {
                Some(same) if **same.policy() == policy => {
                    applied.task_groups.extend(outdated.remove_entry(&id));
                    same.clone()
                }
                old => {
                    let new = Arc::new(self.open_namespace(policy, old.map(|old| &**old)));
                    changed.push((id, new.clone()));
                    new
                }
            };
            namespaces.insert(id, namespace);
        }
        outdated.values().for_each(CancellationToken::cancel);
        self.namespaces.store(Arc::new(namespaces));
        // Only now, since a Bloom filter must hear of invalidations from before its scan begins.
        for (id, namespace) in changed {
            applied.task_groups.insert(id, self.background.start_for(namespace, &self.invalidator));
        }
    }

    fn open_namespace(&self, policy: Policy, old: Option<&Namespace>) -> Namespace {
        let (origin, policy) = (&self.origins[&policy.origin].0, Arc::new(policy));
        let stats = old.map(|old| old.stats().clone()).unwrap_or_default();
        let store = old.and_then(|old| old.store_for(&policy));
        let generations = if self.is_followed(&policy) { Generations::followed } else { Generations::new };
        let store = store.unwrap_or_else(|| Arc::new(Store::new(self.l1.clone(), generations(self.fence.clone()))));
        let source = (self.open_source)(origin, policy.clone(), stats.queries());
        let l2 = self.l2.clone().map(|l2| L2Access {
            l2,
            section: Arc::new(Section::new(policy.clone(), origin.identity())),
            fence: self.fence.clone(),
        });
        Namespace::new(policy, store, source, l2, self.refresh, stats)
    }

    /// Writes one result for each key. Ready at the first poll when L1 has them all. Keep `room` as long as the rows.
    pub async fn get(
        &self,
        gets: &[Get<'_>],
        call: Call<'_>,
        may_read: MayRead<'_>,
        results: &mut [KeyResult],
        room: &mut RowRoom,
    ) -> Result<(), CallError> {
        check_count(gets.len(), MAX_GET_KEYS)?;
        get::get(&self.namespaces.load_full(), gets, call, may_read, results, &self.row_memory, room).await
    }

    pub fn row_memory(&self) -> &Arc<RowMemory> {
        &self.row_memory
    }

    /// Goes on to its end if the future is dropped, so the caller may put a deadline around it.
    pub async fn invalidate(&self, namespace: &[u8], keys: &[&[u8]]) -> Result<(), CallError> {
        check_count(keys.len(), MAX_INVALIDATE_KEYS)?;
        let namespace = self.namespace(namespace)?;
        // A key that this policy rules out is sent too: another replica's policy may admit it.
        let rules = &namespace.policy().key;
        let parse = |(index, sent): (usize, &&[u8])| rules.parse_group(sent).map_err(|error| error.at(index));
        let (keys, folds): (Vec<_>, _) = keys.iter().enumerate().map(parse).collect::<Result<_, _>>()?;
        let target = if self.are_plain(&namespace, &keys) { Target::Keys(folds) } else { Target::Whole };
        Ok(self.invalidate_in(&namespace, target).await?)
    }

    pub async fn invalidate_namespace(&self, namespace: &[u8]) -> Result<(), CallError> {
        Ok(self.invalidate_in(&*self.namespace(namespace)?, Target::Whole).await?)
    }

    async fn invalidate_in(&self, namespace: &Namespace, target: Target) -> Result<(), Error> {
        let result = self.invalidator.invalidate(&namespace.policy().namespace, target).await;
        namespace.stats().count_invalidation(result);
        result
    }

    fn are_plain(&self, source: &Namespace, keys: &[Key]) -> bool {
        let dependents = self.invalidator.sharing_keys_with(&source.policy().namespace);
        self.namespaces.load().are_plain(source, &dependents, keys)
    }

    /// As `invalidate`, for the follower, which has parsed the keys and asked `are_plain_in`. `None` stands for all.
    pub async fn invalidate_changed(&self, namespace: &str, keys: Option<&[Key]>) -> Result<(), Error> {
        let target = keys.map_or(Target::Whole, |keys| Target::Keys(keys.iter().map(Key::folded).collect()));
        self.invalidator.invalidate(namespace, target).await
    }

    pub fn are_plain_in(&self, namespace: &str, keys: &[Key]) -> bool {
        self.namespace(namespace.as_bytes()).is_ok_and(|namespace| self.are_plain(&namespace, keys))
    }

    fn is_followed(&self, policy: &Policy) -> bool {
        policy.follow.is_some() && self.follow_stats.contains_key(&policy.origin)
    }

    /// In the order of their names.
    pub fn followed_namespaces(&self, origin: &str) -> Vec<FollowedNamespace> {
        let namespaces = self.namespaces.load();
        let is_followed_here = |policy: &Policy| policy.origin == origin && self.is_followed(policy);
        let followed = namespaces.sorted().into_iter().filter(|each| is_followed_here(each.policy()));
        followed.map(|namespace| namespace.as_followed()).collect()
    }

    /// `name` is that of an origin with `follow`.
    pub fn followed_origin(&self, name: &str) -> (Arc<Origin>, Arc<FollowStats>) {
        (self.origins[name].0.clone(), self.follow_stats[name].clone())
    }

    pub fn policy(&self, namespace: &[u8]) -> Result<Arc<Policy>, Error> {
        Ok(self.namespaces.load().named(namespace)?.policy().clone())
    }

    pub fn redis(&self) -> Option<&Arc<Redis>> {
        self.redis.as_ref()
    }

    pub fn replica_id(&self) -> &str {
        &self.id
    }

    /// Of the invalidation log. Empty until Redis has answered, and without Redis.
    pub fn epoch(&self) -> String {
        self.fence.position().map(|position| position.epoch.to_string()).unwrap_or_default()
    }

    fn origin_status(&self, origin: &Origin) -> OriginStatus {
        let status = origin.status();
        let follow = self.follow_stats.get(&status.name).map(|stats| {
            let behind = self.followed_namespaces(&status.name).into_iter().filter(|each| !each.is_vouched_for());
            stats.snapshot(behind.map(|each| each.policy().namespace.clone()).collect())
        });
        OriginStatus { follow, ..status }
    }

    /// Applies an invalidation to this replica.
    fn void(&self, record: Record) {
        let (Record::Namespace(id) | Record::Key(id, _)) = record;
        let namespaces = self.namespaces.load();
        let Some(namespace) = namespaces.get(id) else { return };
        namespace.stats().count_drop(record);
        match record {
            Record::Namespace(_) => namespace.store().void_all(),
            Record::Key(_, fold_hash) => namespace.store().void_key(fold_hash),
        }
    }

    /// Loads the keys of the policy's `warm.keys_query` for as long as the stream is kept.
    pub fn warm(&self, namespace: &[u8]) -> Result<Reports<WarmProgress>, Error> {
        self.background.warm(self.namespace(namespace)?)
    }

    pub async fn explain(&self, namespace: &[u8], key: &[u8]) -> Result<Explanation, Error> {
        explain::explain(&*self.namespace(namespace)?, key).await
    }

    /// Compares up to `keys` cached keys with the origin, for as long as the stream is kept.
    pub fn audit(&self, namespace: &[u8], keys: usize) -> Result<Reports<AuditProgress>, Error> {
        check_count(keys, audit::MAX_AUDIT_KEYS)?;
        let namespace = self.namespace(namespace)?;
        let lag = self.invalidator.lag_of(&namespace.policy().namespace);
        Ok(self.background.audit(namespace, keys, lag))
    }

    /// The policy's queries on its origin, apart from any namespace.
    pub fn trial_source(&self, policy: &Policy) -> origin::Source {
        self.origins[&policy.origin].0.source(Arc::new(policy.clone()), Arc::default())
    }

    pub fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    pub fn set_phase(&self, phase: Phase) {
        *self.phase.lock() = phase;
    }

    #[cfg(test)]
    pub(super) fn doubt_everything(&self) {
        self.fence.begin_era();
    }

    pub fn status(&self) -> Status {
        let known = self.namespaces.load();
        let known = known.sorted();
        let busiest = known.iter().map(|each| each.refresher().status()).max_by_key(|each| (each.queued, each.running));
        let mut policy_problems = self.applied.lock().problems.clone();
        policy_problems.extend(known.iter().flat_map(|namespace| namespace.problems()));
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            replica_id: self.id.clone(),
            uptime_ms: self.started.elapsed().as_millis() as u64,
            l1: self.l1.status(),
            refresh: RefreshStatus {
                workers: self.refresh.workers as u64,
                queue_capacity: self.refresh.queue as u64,
                ..busiest.unwrap_or_default()
            },
            redis: self.invalidator.status(),
            origins: self.origins.values().map(|(origin, _)| self.origin_status(origin)).collect(),
            namespaces: known.iter().map(|namespace| namespace.status()).collect(),
            policy_problems,
            phase: self.phase(),
        }
    }

    /// Stops the background tasks and gives up the lease, within 2 s. Call it after draining.
    pub async fn stop(&self) {
        self.background.stop().await;
        let farewell = async {
            self.invalidator.leave().await;
            futures_util::future::join_all(self.origins.values().map(|(origin, _)| origin.close())).await;
        };
        let _ = tokio::time::timeout(Duration::from_secs(2), farewell).await;
    }

    fn namespace(&self, name: &[u8]) -> Result<Arc<Namespace>, Error> {
        self.namespaces.load().named(name).cloned()
    }
}

fn check_count(keys: usize, limit: usize) -> Result<(), Error> {
    match keys {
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
