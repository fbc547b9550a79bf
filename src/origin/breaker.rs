//! Stops misses from waiting on an origin that is down.
//!
//! Only failures to connect count. A query that fails or goes unanswered just loses its connection, and the next
//! connect tells whether the origin or the query was at fault. So no caller, key or query can open the breaker.

use crate::clock::Moment;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// Failures that each take a whole timeout open it after this long, however few they are.
const STEADY_FAILURE: Duration = Duration::from_secs(5);

pub struct Breaker {
    threshold: u32,
    open: AtomicBool,
    /// How many failures in a row, and when the first of them began.
    streak: Mutex<Option<(u32, Moment)>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Transition {
    Flipped,
    Unchanged,
}

impl Breaker {
    pub fn new(threshold: u32) -> Self {
        Self { threshold, open: AtomicBool::new(false), streak: Mutex::new(None) }
    }

    pub fn is_open(&self) -> bool {
        self.open.load(Relaxed)
    }

    pub fn succeeded(&self) -> Transition {
        let mut streak = self.streak.lock();
        *streak = None;
        self.set(false)
    }

    pub fn failed(&self, began: Moment, ended: Moment) -> Transition {
        let mut streak = self.streak.lock();
        let (count, since) = streak.get_or_insert((0, began));
        *count = count.saturating_add(1);
        let steady = *count > 1 && ended.since(*since) >= STEADY_FAILURE;
        if *count >= self.threshold || steady { self.set(true) } else { Transition::Unchanged }
    }

    fn set(&self, open: bool) -> Transition {
        if self.open.swap(open, Relaxed) == open { Transition::Unchanged } else { Transition::Flipped }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_on_enough_failures_in_a_row_or_on_a_few_slow_ones() {
        let (breaker, start) = (Breaker::new(4), Moment::now());
        let fail_at = |second| breaker.failed(start, start + Duration::from_secs(second)) == Transition::Flipped;
        assert_eq!([0, 0, 0].map(fail_at), [false; 3]);
        assert_eq!(breaker.succeeded(), Transition::Unchanged);
        assert_eq!([0, 0, 0, 0, 0].map(fail_at), [false, false, false, true, false]);
        assert_eq!(breaker.succeeded(), Transition::Flipped);
        assert_eq!([6, 12].map(fail_at), [false, true]);
    }
}
