//! One policy at work. A changed policy gets a new `Namespace`, so nothing of the old one's is served.

use super::Tiers;
use super::bloom::Bloom;
use super::flight::{Flights, Goal, Seat};
use super::key_watch::{BigKeys, HotKeys};
use super::refresh::Refreshing;
use super::rules::{self, Action};
use super::stats::Stats;
use crate::fence::{Trust, View};
use crate::key::{Key, NamespaceId};
use crate::l1::{Partition, Resident};
use crate::l2::Section;
use crate::origin::{Origin, Source};
use crate::policy::Policy;
use crate::status;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub struct Namespace {
    pub id: NamespaceId,
    pub policy: Arc<Policy>,
    pub tiers: Arc<Tiers>,
    pub partition: Partition,
    pub section: Arc<Section>,
    pub source: Source,
    pub flights: Flights,
    pub refreshing: Refreshing,
    pub bloom: Bloom,
    pub hot_keys: HotKeys,
    pub big_keys: BigKeys,
    pub stats: Arc<Stats>,
    /// Ends its background work when the policy is replaced or the gateway stops.
    pub retired: CancellationToken,
}

impl Namespace {
    pub fn new(
        policy: Policy,
        origin: &Arc<Origin>,
        stats: Arc<Stats>,
        tiers: Arc<Tiers>,
        retired: CancellationToken,
    ) -> Self {
        let policy = Arc::new(policy);
        Self {
            id: NamespaceId::of(&policy.namespace),
            tiers,
            partition: Partition::unique(),
            section: Arc::new(Section::new(policy.clone(), origin.identity())),
            source: origin.source(policy.clone(), stats.queries.clone()),
            flights: Flights::default(),
            refreshing: Refreshing::default(),
            bloom: Bloom::default(),
            hot_keys: HotKeys::default(),
            big_keys: BigKeys::default(),
            stats,
            retired,
            policy,
        }
    }

    pub fn start(self: Arc<Self>, warm_ups: &TaskTracker) {
        if self.policy.cache_only {
            return;
        }
        let retired = || self.retired.clone();
        let namespace = self.clone();
        tokio::spawn(retired().run_until_cancelled_owned(async move { namespace.source.verify().await }));
        tokio::spawn(retired().run_until_cancelled_owned(self.clone().keep_bloom_built()));
        warm_ups.spawn(retired().run_until_cancelled_owned(self.clone().warm_at_start()));
    }

    /// Whether the key's own invalidation is known to be enough for it.
    pub fn is_plain(&self, key: &Key) -> bool {
        self.source.spellings().is_some_and(|spellings| spellings.is_plain(&self.policy.key, key))
    }

    pub fn view(&self) -> View<'_> {
        self.tiers.fence.view(self.id)
    }

    #[inline]
    pub fn read_l1(&self, view: &View, key: &Key) -> Option<Arc<Resident>> {
        self.policy.l1_enabled.then(|| self.tiers.l1.get(self.partition, key, view.now))?
    }

    /// The entry, if it needs neither a load nor a refresh.
    pub fn read_settled_l1(&self, view: &View, key: &Key, require_fresh: bool) -> Option<(Arc<Resident>, Trust)> {
        let resident = self.read_l1(view, key)?;
        let trust = view.trust(key.fold_hash(), resident.generation);
        let action = rules::on_entry(&self.policy, &resident.entry, trust, view.now, require_fresh);
        matches!(action, Action::Serve(_)).then_some((resident, trust))
    }

    /// Starts or joins a load for each key that needs one, with nobody waiting for the rows.
    pub fn load_ahead<'a>(self: &Arc<Self>, keys: impl Iterator<Item = &'a Key>) -> Vec<Option<Seat>> {
        let (mut gate, view) = (self.gate(), self.view());
        keys.map(|key| self.read_settled_l1(&view, key, true).is_none().then(|| gate.seat(&view, key, Goal::Fresh)))
            .collect()
    }

    pub fn status(&self) -> status::NamespaceStatus {
        status::NamespaceStatus {
            name: self.policy.namespace.clone(),
            origin: self.policy.origin.clone(),
            bloom: self.policy.bloom.as_ref().map(|_| self.bloom.status(&self.view())),
            hot_keys: self.hot_keys.list(&self.policy.key),
            big_keys: self.big_keys.list(&self.policy.key),
            ..self.stats.snapshot()
        }
    }
}
