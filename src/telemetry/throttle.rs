//! Keeps a repeated log line from flooding the log.

use crate::clock::Moment;
use parking_lot::Mutex;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(10);

/// Admits one line in ten seconds: `if let Some(suppressed) = THROTTLE.admit() { warn!(suppressed, "...") }`.
#[derive(Debug)]
pub struct Throttle(Mutex<(Moment, u64)>);

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new((Moment::LONG_AGO, 0)))
    }

    /// If a line is due, how many were held back since the last.
    pub fn admit(&self) -> Option<u64> {
        self.admit_at(Moment::now())
    }

    fn admit_at(&self, now: Moment) -> Option<u64> {
        let (due, suppressed) = &mut *self.0.lock();
        if now < *due {
            *suppressed += 1;
            return None;
        }
        *due = now + INTERVAL;
        Some(std::mem::take(suppressed))
    }
}

impl Default for Throttle {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_the_lines_it_held_back() {
        let (throttle, start) = (Throttle::new(), Moment::now());
        let admitted = [0, 1, 9, 10, 11, 60].map(|second| throttle.admit_at(start + Duration::from_secs(second)));
        assert_eq!(admitted, [Some(0), None, None, Some(2), None, Some(1)]);
    }
}
