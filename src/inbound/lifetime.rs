//! When a connection is asked to leave, and when it is closed.

use super::memory::Growth;
use crate::clock::Moment;
use crate::config::ConnectionsConfig;
use std::time::Duration;

/// For the TLS handshake, and again for the protocol's own.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client may sit on memory that others need.
pub const PATIENCE_WHEN_SCARCE: Duration = Duration::from_secs(2);
/// How often a connection in use is looked at.
pub const TICK: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(60);
/// A client that takes less of its replies than this, within the patience shown, counts as not reading.
const PROGRESS_BYTES: usize = 32 << 10;
/// Once it is asked to leave: how long a client without calls has to do so, and how long calls may go on.
const QUIET_GRACE: Duration = Duration::from_secs(2);
const GRACE: Duration = Duration::from_mins(5);
/// In place of `GRACE`, for a connection that has grown while growth is over its limit.
const SHORT_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default)]
pub struct Observed {
    pub greeted: bool,
    /// A call is running, or has begun since the last look.
    pub has_calls: bool,
    pub has_unsent: bool,
    pub sent: usize,
    pub is_in_the_way: bool,
    pub growth: Growth,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Look again after a `TICK`.
    Watch,
    /// Look again after this long, or once a call begins.
    Rest(Duration),
    AskToLeave,
    Close,
    CloseStalled,
}

pub struct Lifetime {
    max_idle: Duration,
    opened_at: Moment,
    retires_at: Moment,
    used_at: Moment,
    progressed_at: Moment,
    sent: usize,
    leaving_since: Option<Moment>,
}

impl Lifetime {
    pub fn new(limits: &ConnectionsConfig, now: Moment) -> Self {
        // Up to a fifth shorter, so that connections made together do not all come back together.
        let retires_at = now + (limits.max_age - limits.max_age.mul_f64(fastrand::f64() / 5.0));
        let max_idle = limits.max_idle;
        Self { max_idle, opened_at: now, retires_at, used_at: now, progressed_at: now, sent: 0, leaving_since: None }
    }

    pub fn retire(&mut self) {
        self.retires_at = Moment::LONG_AGO;
    }

    /// A rest has ended. Nothing was unsent during it.
    pub fn resume(&mut self, now: Moment) {
        self.progressed_at = now;
    }

    pub fn judge(&mut self, seen: Observed, now: Moment) -> Verdict {
        if !seen.has_unsent || seen.sent.wrapping_sub(self.sent) >= PROGRESS_BYTES {
            (self.progressed_at, self.sent) = (now, seen.sent);
        }
        let patience = if seen.is_in_the_way { PATIENCE_WHEN_SCARCE } else { PATIENCE };
        if now.since(self.progressed_at) >= patience {
            return Verdict::CloseStalled;
        }
        let in_use = seen.has_calls || seen.has_unsent;
        if in_use {
            self.used_at = now;
        }
        if let Some(since) = self.leaving_since {
            let grace = if seen.growth == Growth::OverLimit { SHORT_GRACE } else { GRACE };
            let is_over = now.since(since.max(self.used_at)) >= QUIET_GRACE || now.since(since) >= grace;
            return if is_over { Verdict::Close } else { Verdict::Watch };
        }
        let greet_by = if seen.greeted { Moment::NEVER } else { self.opened_at + HANDSHAKE_TIMEOUT };
        let leave_at = self.retires_at.min(self.used_at + self.max_idle).min(greet_by);
        let must_free_memory = match seen.growth {
            Growth::None | Growth::Affordable => false,
            Growth::Scarce => !in_use,
            Growth::OverLimit => true,
        };
        if now < leave_at && !must_free_memory {
            return if in_use || seen.growth != Growth::None {
                Verdict::Watch
            } else {
                Verdict::Rest(leave_at.since(now))
            };
        }
        self.leaving_since = Some(now);
        if seen.greeted { Verdict::AskToLeave } else { Verdict::Close }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: Observed = Observed {
        greeted: true,
        has_calls: false,
        has_unsent: false,
        sent: 0,
        is_in_the_way: false,
        growth: Growth::None,
    };
    const BUSY: Observed = Observed { has_calls: true, ..IDLE };

    /// What happens, and in which second, to a connection that looks like `seen(second)`.
    fn fate(seen: impl Fn(usize) -> Observed) -> Vec<(usize, Verdict)> {
        let (max_idle, max_age) = (Duration::from_secs(100), Duration::from_secs(1000));
        let start = Moment::now();
        let mut lifetime = Lifetime::new(&ConnectionsConfig { max: 1, max_streams: 1, max_idle, max_age }, start);
        let mut events = Vec::new();
        for second in 0.. {
            match lifetime.judge(seen(second), start + Duration::from_secs(second as u64)) {
                Verdict::Watch | Verdict::Rest(_) => {}
                Verdict::AskToLeave => events.push((second, Verdict::AskToLeave)),
                last => {
                    events.push((second, last));
                    break;
                }
            }
        }
        events
    }

    #[test]
    fn silent_and_idle_connections_are_closed() {
        assert_eq!(fate(|_| Observed::default()), [(10, Verdict::Close)]);
        assert_eq!(fate(|_| IDLE), [(100, Verdict::AskToLeave), (102, Verdict::Close)]);
        assert_eq!(fate(|second| if second <= 50 { BUSY } else { IDLE })[0], (150, Verdict::AskToLeave));
    }

    #[test]
    fn ages_are_spread_below_the_maximum_and_calls_get_a_grace() {
        fastrand::seed(1);
        let fates: Vec<_> = (0..100).map(|_| fate(|_| BUSY)).collect();
        assert!(fates.iter().all(|fate| fate[1] == (fate[0].0 + 300, Verdict::Close)));
        let ages = || fates.iter().map(|fate| fate[0].0);
        assert!((800..820).contains(&ages().min().unwrap()) && (980..=1000).contains(&ages().max().unwrap()));
    }

    #[test]
    fn grown_connections_leave_as_memory_runs_out_and_idle_ones_first() {
        let grown = |growth, seen| fate(|_| Observed { growth, ..seen });
        assert_eq!(grown(Growth::Affordable, IDLE)[0], (100, Verdict::AskToLeave));
        assert_eq!(grown(Growth::Scarce, IDLE), [(0, Verdict::AskToLeave), (2, Verdict::Close)]);
        assert!(grown(Growth::Scarce, BUSY)[0].0 >= 800);
        assert_eq!(grown(Growth::OverLimit, BUSY), [(0, Verdict::AskToLeave), (5, Verdict::Close)]);
    }

    #[test]
    fn only_a_client_that_stops_reading_is_stalled() {
        let unread = Observed { has_unsent: true, ..IDLE };
        assert_eq!(fate(|_| unread), [(60, Verdict::CloseStalled)]);
        let unread = Observed { is_in_the_way: true, ..unread };
        assert_eq!(fate(|second| Observed { sent: second * 100, ..unread }), [(2, Verdict::CloseStalled)]);
        assert_eq!(fate(|second| Observed { sent: second * 20_000, ..unread })[0].1, Verdict::AskToLeave);
    }
}
