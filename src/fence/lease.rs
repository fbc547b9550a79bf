//! The lease, which shows that this replica has heard of every acknowledged invalidation.

use crate::clock::{AtomicMoment, Moment};
use crate::position::Position;
use arc_swap::ArcSwapOption;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::{Notify, futures::Notified};

/// A constant of the protocol: every replica must wait out the same lease.
pub const LEASE: Duration = Duration::from_secs(2);

/// A replica ends its own lease this much early, to allow for clocks that differ by up to 2% in rate.
const DRIFT: Duration = Duration::from_millis(40);

pub struct Fence {
    /// Counts gaps in the log and new epochs, across which invalidations may have been missed.
    era: AtomicU32,
    previous_era_good_at: AtomicMoment,
    era_began: Notify,
    lease_until: AtomicMoment,
    position: ArcSwapOption<Position>,
    advanced: Notify,
    doubted: Notify,
}

impl Fence {
    /// For a replica that has yet to get a lease.
    pub fn unleased() -> Self {
        Self {
            era: AtomicU32::new(0),
            previous_era_good_at: AtomicMoment::new(Moment::LONG_AGO),
            era_began: Notify::new(),
            lease_until: AtomicMoment::new(Moment::LONG_AGO),
            position: ArcSwapOption::empty(),
            advanced: Notify::new(),
            doubted: Notify::new(),
        }
    }

    /// For a single process without Redis, which sees every invalidation.
    pub fn alone() -> Self {
        Self { lease_until: AtomicMoment::new(Moment::NEVER), ..Self::unleased() }
    }

    pub fn is_leased(&self) -> bool {
        Moment::now() < self.lease_until()
    }

    /// `asked` is from before the renewal was sent, so the lease ends here no later than in Redis. Returns that end.
    pub fn renew(&self, asked: Moment) -> Moment {
        let until = asked + (LEASE - DRIFT);
        self.lease_until.set(until);
        until
    }

    pub fn stop_vouching(&self) {
        self.lease_until.set(self.lease_until().min(Moment::now()));
    }

    pub fn position(&self) -> Option<Arc<Position>> {
        self.position.load_full()
    }

    /// Call it before voiding what the new entries name, so that a load which notes a new generation also reads L2 by
    /// the new stamps.
    pub fn advance(&self, position: Position) {
        self.position.store(Some(Arc::new(position)));
        self.advanced.notify_waiters();
    }

    /// Has Redis asked at once, and returns the position that follows from its answer. `None` if there is none by the
    /// time that the lease has only `spare` left.
    pub async fn check_position(&self, spare: Duration) -> Option<Arc<Position>> {
        let (began, give_up_at) = (Moment::now(), self.lease_until() - spare);
        if give_up_at <= began {
            return None;
        }
        self.doubted.notify_one();
        loop {
            let advanced = self.advanced.notified();
            if let Some(position) = self.position().filter(|position| position.clock.asked >= began) {
                return Some(position);
            }
            tokio::time::timeout_at(give_up_at.into(), advanced).await.ok()?;
        }
    }

    /// Calls `ask_redis` whenever `check_position` needs it.
    pub async fn on_doubt(&self, ask_redis: impl Fn()) -> Infallible {
        loop {
            self.doubted.notified().await;
            ask_redis();
        }
    }

    /// From now on, nothing that was loaded before is vouched for.
    pub fn begin_era(&self) {
        self.previous_era_good_at.set(self.lease_until().min(Moment::now()));
        self.era.fetch_add(1, SeqCst);
        self.era_began.notify_waiters();
    }

    pub(super) fn lease_until(&self) -> Moment {
        self.lease_until.get()
    }

    pub(super) fn era(&self) -> u32 {
        self.era.load(SeqCst)
    }

    pub(super) fn previous_era_good_at(&self) -> Moment {
        self.previous_era_good_at.get()
    }

    pub(super) fn next_era(&self) -> Notified<'_> {
        self.era_began.notified()
    }
}
