//! Tokio's clock, which tests can pause, as a number that fits an atomic and can lie before the process began.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;
use tokio::time::Instant;

static ZERO: LazyLock<Instant> = LazyLock::new(|| std::time::Instant::now().into());

/// A point on this process's monotonic clock. Arithmetic saturates, so `Duration::MAX` means forever.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(i64);

impl Moment {
    pub const LONG_AGO: Self = Self(i64::MIN);
    pub const NEVER: Self = Self(i64::MAX);

    pub fn now() -> Self {
        Self(nanos(ZERO.elapsed()))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// `self + duration.mul_f64(share)`, without the divisions that would slow each hit.
    #[inline]
    pub fn after_share_of(self, duration: Duration, share: f64) -> Self {
        Self(self.0.saturating_add((nanos(duration) as f64 * share) as i64))
    }

    pub fn elapsed(self) -> Duration {
        Self::now().since(self)
    }
}

fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

/// For timers, to which any moment of the past is as good as the process's start.
impl From<Moment> for Instant {
    fn from(moment: Moment) -> Self {
        *ZERO + moment.since(Moment(0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

#[derive(Debug)]
pub struct AtomicMoment(AtomicI64);

impl AtomicMoment {
    pub fn new(moment: Moment) -> Self {
        Self(AtomicI64::new(moment.0))
    }

    pub fn get(&self) -> Moment {
        Moment(self.0.load(Ordering::SeqCst))
    }

    pub fn set(&self, moment: Moment) {
        self.0.store(moment.0, Ordering::SeqCst);
    }
}
