//! One policy at work. A changed policy gets a new `Namespace`, which takes over the old one's `Store` if it can.

use super::followed::FollowedNamespace;
use super::key_watch::HotKeys;
use super::l2_access::L2Access;
use super::loader::Loader;
use super::refresh::Refresher;
use super::source::Source;
use super::stats::Stats;
use super::store::Store;
use crate::config::RefreshConfig;
use crate::fence::View;
use crate::key::Key;
use crate::policy::Policy;
use crate::status::NamespaceStatus;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

const VERIFY_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub struct Namespace {
    policy: Arc<Policy>,
    store: Arc<Store>,
    loader: Arc<Loader>,
    refresher: Arc<Refresher>,
    hot_keys: HotKeys,
    stats: Arc<Stats>,
    /// What the origin has against the policy's queries.
    rejections: Mutex<Vec<String>>,
}

impl Namespace {
    pub fn new(
        policy: Arc<Policy>,
        store: Arc<Store>,
        source: Box<dyn Source>,
        l2: Option<L2Access>,
        refresh: RefreshConfig,
        stats: Arc<Stats>,
    ) -> Self {
        let loader = Loader::new(policy.clone(), store.clone(), source, l2, stats.clone());
        let refresher = Refresher::new(refresh, policy.clone(), loader.clone());
        Self { policy, store, loader, refresher, hot_keys: HotKeys::default(), stats, rejections: Mutex::default() }
    }

    /// The store, if its rows are also those of the `next` policy.
    pub fn store_for(&self, next: &Policy) -> Option<Arc<Store>> {
        let policy = &self.policy;
        let same_query = (&policy.origin, &policy.query, policy.result) == (&next.origin, &next.query, next.result);
        let parts = |policy: &Policy| {
            policy.key.parts.iter().map(|part| (part.name.clone(), part.kind, part.variant)).collect::<Vec<_>>()
        };
        if !same_query || policy.key.composite != next.key.composite || parts(policy) != parts(next) {
            return None;
        }
        if policy.follow != next.follow {
            return None;
        }
        if next.max_value_size > policy.max_value_size {
            self.store.note_raised_limit();
        }
        Some(self.store.clone())
    }

    /// The age of the verdict, if the Bloom filter says that the key has no row.
    #[inline]
    pub fn ruled_out_by_filter(&self, view: &View, key: &Key) -> Option<Duration> {
        self.policy.bloom.as_ref()?;
        let age = self.store.bloom().rules_out(view, key)?;
        self.loader.is_plain(self.loader.spellings().as_deref(), key).then_some(age)
    }

    /// Has the origin prepare the queries, until it rejects none. A first policy is served whatever it says.
    pub async fn verify(&self) {
        loop {
            let rejections = self.loader.source().rejections().await;
            let known = std::mem::replace(&mut *self.rejections.lock(), rejections.clone());
            for cause in rejections.iter().filter(|cause| !known.contains(cause)) {
                tracing::error!(namespace = self.policy.namespace, cause, "the origin rejects a query");
            }
            if rejections.is_empty() {
                return;
            }
            tokio::time::sleep(VERIFY_AGAIN_AFTER).await;
        }
    }

    pub fn problems(&self) -> Vec<String> {
        self.rejections.lock().iter().map(|cause| format!("namespace `{}`: {cause}", self.policy.namespace)).collect()
    }

    pub fn as_followed(&self) -> FollowedNamespace {
        FollowedNamespace::new(self.policy.clone(), self.store.clone())
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn loader(&self) -> &Arc<Loader> {
        &self.loader
    }

    pub fn refresher(&self) -> &Arc<Refresher> {
        &self.refresher
    }

    pub fn hot_keys(&self) -> &HotKeys {
        &self.hot_keys
    }

    pub fn stats(&self) -> &Arc<Stats> {
        &self.stats
    }

    pub fn status(&self) -> NamespaceStatus {
        NamespaceStatus {
            name: self.policy.namespace.clone(),
            origin: self.policy.origin.clone(),
            bloom: self.policy.bloom.as_ref().map(|_| self.store.bloom().status(&self.store.view())),
            hot_keys: self.hot_keys.list(&self.policy.key),
            big_keys: self.store.big_keys(&self.policy),
            ..self.stats.snapshot()
        }
    }
}
