//! One policy at work. A changed policy gets a new `Namespace`, which takes over the old one's `Store` if it can.

use super::followed::FollowedNamespace;
use super::key_watch::HotKeys;
use super::loader::{L2Access, Loader};
use super::refresh::Refresher;
use super::source::Source;
use super::stats::Stats;
use super::store::Store;
use crate::config::RefreshConfig;
use crate::policy::Policy;
use crate::status::NamespaceStatus;
use std::sync::Arc;

pub struct Namespace {
    policy: Arc<Policy>,
    store: Arc<Store>,
    loader: Arc<Loader>,
    refresher: Arc<Refresher>,
    hot_keys: HotKeys,
    stats: Arc<Stats>,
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
        let loader = Loader::new(policy.clone(), store.clone(), source, l2);
        let refresher = Refresher::new(refresh, policy.clone(), loader.clone());
        Self { policy, store, loader, refresher, hot_keys: HotKeys::default(), stats }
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
            big_keys: self.store.big_keys(&self.policy.key),
            ..self.stats.snapshot()
        }
    }
}
