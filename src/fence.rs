//! The generations and the lease: what this replica may vouch for. `docs/consistency.md` has the protocol.

use crate::clock::{AtomicMoment, Moment};
use crate::key::NamespaceId;
use crate::position::Position;
use arc_swap::ArcSwapOption;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::{Notify, futures::Notified};

/// A constant of the protocol: every replica must wait out the same lease.
pub const LEASE: Duration = Duration::from_secs(2);

/// A replica ends its own lease this much early, to allow for clocks that differ by up to 2% in rate.
const DRIFT: Duration = Duration::from_millis(40);

/// A fixed table. Keys that share a counter void each other, which costs a load and is safe.
struct Counters(Box<[AtomicU32]>);

impl Counters {
    fn new(bits: u32) -> Self {
        Self((0..1 << bits).map(|_| AtomicU32::new(0)).collect())
    }

    fn of(&self, hash: u64) -> &AtomicU32 {
        &self.0[hash as usize & (self.0.len() - 1)]
    }
}

/// The counters as a load noted them before it read anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation {
    whole: NamespaceGeneration,
    key: u32,
    /// Of all of the namespace's keys together. `None` for a plain spelling, which only its own fold voids.
    any_key: Option<u32>,
}

impl Generation {
    pub fn of_plain_spelling(self) -> Self {
        Self { any_key: None, ..self }
    }
}

/// The part of a generation that all keys of a namespace share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamespaceGeneration {
    /// Counts gaps in the log and new epochs, across which invalidations may have been missed.
    era: u32,
    namespace: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// No acknowledged invalidation is newer.
    Verified,
    /// None was newer at `good_at`, but one may have been missed since.
    Unverified { good_at: Moment },
    /// It has been invalidated.
    Void,
}

pub struct Fence {
    keys: Counters,
    any_key: Counters,
    namespaces: Counters,
    era: AtomicU32,
    previous_era_good_at: AtomicMoment,
    lease_until: AtomicMoment,
    position: ArcSwapOption<Position>,
    voided: Notify,
}

impl Fence {
    /// For a replica that has yet to get a lease.
    pub fn unleased() -> Self {
        Self {
            keys: Counters::new(18),
            any_key: Counters::new(14),
            namespaces: Counters::new(14),
            era: AtomicU32::new(0),
            previous_era_good_at: AtomicMoment::new(Moment::LONG_AGO),
            lease_until: AtomicMoment::new(Moment::LONG_AGO),
            position: ArcSwapOption::empty(),
            voided: Notify::new(),
        }
    }

    /// For a single process without Redis, which sees every invalidation.
    pub fn alone() -> Self {
        Self { lease_until: AtomicMoment::new(Moment::NEVER), ..Self::unleased() }
    }

    /// The order matters. A process can pause between any two reads, and a lease that was renewed
    /// meanwhile speaks only for counters that are read after it.
    pub fn view(&self, namespace: NamespaceId) -> View<'_> {
        let now = Moment::now();
        let lease_until = self.lease_until.get();
        let whole =
            NamespaceGeneration { era: self.era.load(SeqCst), namespace: self.namespaces.of(namespace.0).load(SeqCst) };
        View { fence: self, namespace, now, lease_until, whole }
    }

    pub fn is_leased(&self) -> bool {
        Moment::now() < self.lease_until.get()
    }

    /// `asked` is from before the renewal was sent, so the lease ends here no later than in Redis.
    pub fn renew(&self, asked: Moment) {
        self.lease_until.set(asked + (LEASE - DRIFT));
    }

    pub fn stop_vouching(&self) {
        self.lease_until.set(self.lease_until.get().min(Moment::now()));
    }

    pub fn position(&self) -> Option<Arc<Position>> {
        self.position.load_full()
    }

    /// Comes before the bumps that it covers, so that a load which notes a new counter also reads by the new stamps.
    pub fn advance(&self, position: Position) {
        self.position.store(Some(Arc::new(position)));
    }

    pub fn void_key(&self, namespace: NamespaceId, fold_hash: u64) {
        self.key_counter(namespace, fold_hash).fetch_add(1, SeqCst);
        self.any_key.of(namespace.0).fetch_add(1, SeqCst);
    }

    pub fn void_namespace(&self, namespace: NamespaceId) {
        self.namespaces.of(namespace.0).fetch_add(1, SeqCst);
        self.voided.notify_waiters();
    }

    pub fn begin_era(&self) {
        self.previous_era_good_at.set(self.lease_until.get().min(Moment::now()));
        self.era.fetch_add(1, SeqCst);
        self.voided.notify_waiters();
    }

    /// Completes when some `NamespaceGeneration` next changes.
    pub fn voided(&self) -> Notified<'_> {
        self.voided.notified()
    }

    fn key_counter(&self, namespace: NamespaceId, fold_hash: u64) -> &AtomicU32 {
        self.keys.of(namespace.0 ^ fold_hash)
    }
}

/// The fence for one namespace at one moment. It holds for any call that began by then.
#[derive(Clone, Copy)]
pub struct View<'a> {
    fence: &'a Fence,
    namespace: NamespaceId,
    lease_until: Moment,
    pub now: Moment,
    pub whole: NamespaceGeneration,
}

impl View<'_> {
    pub fn is_leased(&self) -> bool {
        self.now < self.lease_until
    }

    pub fn generation(&self, fold_hash: u64) -> Generation {
        let key = self.fence.key_counter(self.namespace, fold_hash).load(SeqCst);
        Generation { whole: self.whole, key, any_key: Some(self.fence.any_key.of(self.namespace.0).load(SeqCst)) }
    }

    #[inline]
    pub fn trust(&self, fold_hash: u64, noted: Generation) -> Trust {
        let current = self.generation(fold_hash);
        let any_key_moved = noted.any_key.is_some() && noted.any_key != current.any_key;
        if noted.key != current.key || any_key_moved || noted.whole.namespace != current.whole.namespace {
            return Trust::Void;
        }
        match current.whole.era.wrapping_sub(noted.whole.era) {
            0 if self.is_leased() => Trust::Verified,
            0 => Trust::Unverified { good_at: self.lease_until },
            1 => Trust::Unverified { good_at: self.fence.previous_era_good_at.get() },
            _ => Trust::Unverified { good_at: Moment::LONG_AGO },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHOP: NamespaceId = NamespaceId(1);

    #[test]
    fn an_invalidation_voids_its_key_or_namespace_and_no_other() {
        let fence = Fence::alone();
        let other = NamespaceId(2 << 8);
        let noted = fence.view(SHOP).generation(7).of_plain_spelling();
        fence.void_key(SHOP, 8);
        fence.void_key(other, 7);
        fence.void_namespace(other);
        assert_eq!(fence.view(SHOP).trust(7, noted), Trust::Verified);
        fence.void_key(SHOP, 7);
        assert_eq!(fence.view(SHOP).trust(7, noted), Trust::Void);

        let noted = fence.view(SHOP).generation(7);
        fence.void_namespace(SHOP);
        assert_eq!(fence.view(SHOP).trust(7, noted), Trust::Void);
    }

    #[test]
    fn only_a_running_lease_in_the_same_era_verifies() {
        let fence = Fence::unleased();
        let noted = fence.view(SHOP).generation(7);
        let asked = Moment::now() - LEASE;
        fence.renew(asked);
        let lapsed = Trust::Unverified { good_at: asked + (LEASE - DRIFT) };
        assert_eq!(fence.view(SHOP).trust(7, noted), lapsed);

        fence.begin_era();
        fence.renew(Moment::NEVER);
        assert_eq!(fence.view(SHOP).trust(7, noted), lapsed);
        assert_eq!(fence.view(SHOP).trust(7, fence.view(SHOP).generation(7)), Trust::Verified);
    }
}
