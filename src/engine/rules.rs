//! The serving rules. Nothing else picks a `Freshness`.

use super::call::Accepts;
use crate::answer::Freshness;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::error::Error;
use crate::fence::Trust;
use crate::policy::Policy;
use std::time::Duration;

/// The range, the pattern and a Bloom filter that is in use rule a key out whatever the cache holds.
pub const RULED_OUT: Freshness = Freshness::Fresh;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Serve(Freshness),
    ServeAndRefresh(Freshness),
    Load,
}

#[inline(always)]
pub fn on_entry(policy: &Policy, entry: &Entry, trust: Trust, now: Moment, accepts: Accepts) -> Action {
    let alive = now <= entry.expires_at(policy);
    match trust {
        Trust::Verified if alive && entry.is_due_for_refresh(policy, now) => Action::ServeAndRefresh(Freshness::Fresh),
        Trust::Verified if alive => Action::Serve(Freshness::Fresh),
        Trust::Void => Action::Load,
        Trust::Verified if !accepts.stale => Action::Load,
        Trust::Unverified { .. } if !accepts.unverified => Action::Load,
        _ if !entry.is_within(policy, policy.max_stale, now) => Action::Load,
        Trust::Verified => Action::ServeAndRefresh(Freshness::Stale),
        Trust::Unverified { good_at } => {
            let in_doubt = now.since(good_at.max(entry.read_at));
            if in_doubt >= policy.unverified_for {
                Action::Load
            } else if in_doubt >= refresh_turn(policy, entry) || !alive {
                Action::ServeAndRefresh(Freshness::Unverified)
            } else {
                Action::Serve(Freshness::Unverified)
            }
        }
    }
}

/// How long an entry is in doubt before it is refreshed. All fall into doubt at once, so each takes its own turn, early
/// enough for the refresh to end within `unverified_for`.
fn refresh_turn(policy: &Policy, entry: &Entry) -> Duration {
    const EARLIEST: f64 = 0.1;
    const LATEST: f64 = 0.8;
    policy.unverified_for.mul_f64((LATEST * f64::from(entry.draw) / 256.0).max(EARLIEST))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Degraded {
    /// Serve the entry that was at hand.
    Held(Freshness),
    Fallback(Freshness),
    Fail,
}

pub fn on_failure(
    policy: &Policy,
    held: Option<(&Entry, Trust)>,
    error: Error,
    now: Moment,
    accepts: Accepts,
) -> Degraded {
    let usable = held.filter(|(entry, _)| entry.is_within(policy, policy.longest_grace(), now));
    match usable.map(|(_, trust)| trust) {
        Some(Trust::Verified) if accepts.stale => Degraded::Held(Freshness::Stale),
        Some(Trust::Unverified { .. }) if accepts.unverified && policy.unverified_for > Duration::ZERO => {
            Degraded::Held(Freshness::Unverified)
        }
        _ if accepts.fallback && policy.fallback.is_some() && error.is_origin_unavailable() => {
            Degraded::Fallback(Freshness::Fallback)
        }
        _ => Degraded::Fail,
    }
}

/// Whether the call would rather get this entry as UNVERIFIED than queue for the origin.
pub fn spares_the_queue(policy: &Policy, entry: &Entry, trust: Trust, now: Moment, accepts: Accepts) -> bool {
    on_failure(policy, Some((entry, trust)), Error::OriginBusy, now, accepts) == Degraded::Held(Freshness::Unverified)
}

#[cfg(test)]
mod tests {
    use super::Action::{Load, Serve, ServeAndRefresh};
    use super::Degraded::{Fail, Fallback, Held};
    use super::*;
    use crate::entry::Value;
    use crate::key::KeyRules;
    use Freshness::{Fresh, Stale, Unverified};
    use Trust::{Verified, Void};

    fn at(seconds: u64) -> Moment {
        Moment::LONG_AGO + Duration::from_secs(1_000 + seconds)
    }

    fn doubted(since: u64) -> Trust {
        Trust::Unverified { good_at: at(since) }
    }

    /// Rows live 300 s and absence 30 s. Doubt is borne for 5 s, with a refresh from 2 s on.
    fn mutex() -> Policy {
        Policy { jitter: 0.0, fallback: Some("{}".into()), ..Policy::new("n", "o", "q", KeyRules::default()) }
    }

    fn entries() -> (Entry, Entry) {
        let entry = |value| Entry { value, read_at: at(0), draw: 128 };
        (entry(Value::Rows("{}".into())), entry(Value::Absent))
    }

    #[test]
    fn what_an_entry_leads_to() {
        let (mutex, (row, absent)) = (mutex(), entries());
        let logical = Policy { max_stale: Duration::from_secs(100), ..mutex.clone() };
        let forever = Policy { max_stale: Duration::MAX, ..mutex.clone() };
        let strict = Policy { unverified_for: Duration::ZERO, ..mutex.clone() };
        let ahead = Policy { refresh_ahead: 0.2, ..mutex.clone() };
        let cases = [
            (&ahead, &row, Verified, 239, false, Serve(Fresh)),
            (&ahead, &row, Verified, 241, true, ServeAndRefresh(Fresh)),
            (&ahead, &row, Verified, 301, false, Load),
            (&ahead, &absent, Verified, 25, false, ServeAndRefresh(Fresh)),
            (&mutex, &row, Verified, 300, true, Serve(Fresh)),
            (&mutex, &row, Verified, 301, false, Load),
            (&mutex, &absent, Verified, 31, false, Load),
            (&logical, &row, Void, 0, false, Load),
            (&logical, &row, Verified, 400, false, ServeAndRefresh(Stale)),
            (&logical, &row, Verified, 400, true, Load),
            (&logical, &row, Verified, 401, false, Load),
            (&logical, &absent, Verified, 31, false, Load),
            (&forever, &row, Verified, 1 << 30, false, ServeAndRefresh(Stale)),
            (&mutex, &row, doubted(10), 11, false, Serve(Unverified)),
            (&mutex, &row, doubted(10), 11, true, Load),
            (&mutex, &row, doubted(10), 12, false, ServeAndRefresh(Unverified)),
            (&mutex, &row, doubted(10), 15, false, Load),
            (&mutex, &row, Trust::Unverified { good_at: Moment::LONG_AGO }, 1, false, Serve(Unverified)),
            (&mutex, &row, doubted(300), 301, false, Load),
            (&logical, &row, doubted(300), 301, false, ServeAndRefresh(Unverified)),
            (&strict, &row, doubted(10), 10, false, Load),
        ];
        for (index, (policy, entry, trust, now, require_fresh, action)) in cases.into_iter().enumerate() {
            let accepts = if require_fresh { Accepts::ONLY_FRESH } else { Accepts::ANY_ROW };
            assert_eq!(on_entry(policy, entry, trust, at(now), accepts), action, "case {index}");
        }
        let unmarked = Accepts { unverified: false, ..Accepts::ANY_ROW };
        assert_eq!(on_entry(&logical, &row, Verified, at(400), unmarked), ServeAndRefresh(Stale));
        assert_eq!(on_entry(&logical, &row, doubted(10), at(11), unmarked), Load);
    }

    #[test]
    fn what_a_failure_leads_to() {
        let (mutex, (row, absent)) = (mutex(), entries());
        let lenient = Policy { stale_if_error: Duration::from_secs(100), ..mutex.clone() };
        let strict = Policy { unverified_for: Duration::ZERO, fallback: None, ..mutex.clone() };
        let (plain, down) = (Accepts::ANY_ROW, Error::OriginDown);
        let (easy, fresh) = (Accepts { fallback: true, ..plain }, Accepts::ONLY_FRESH);
        let cases = [
            (&mutex, Some((&row, Verified)), down, 301, plain, Fail),
            (&lenient, Some((&row, Verified)), down, 400, easy, Held(Stale)),
            (&lenient, Some((&row, Verified)), down, 400, fresh, Fail),
            (&lenient, Some((&row, Verified)), down, 401, easy, Fallback(Freshness::Fallback)),
            (&lenient, Some((&row, Void)), down, 1, plain, Fail),
            (&lenient, Some((&absent, Verified)), down, 31, plain, Fail),
            (&mutex, Some((&row, doubted(0))), down, 299, plain, Held(Unverified)),
            (&mutex, Some((&row, doubted(0))), down, 299, Accepts { unverified: false, ..plain }, Fail),
            (&strict, Some((&row, doubted(0))), down, 1, easy, Fail),
            (&mutex, None, Error::QueryRejected, 0, easy, Fail),
            (&mutex, None, Error::OriginBusy, 0, easy, Fallback(Freshness::Fallback)),
        ];
        for (index, (policy, held, error, now, accepts, degraded)) in cases.into_iter().enumerate() {
            assert_eq!(on_failure(policy, held, error, at(now), accepts), degraded, "case {index}");
        }
    }

    #[test]
    fn jitter_only_shortens_a_lifetime() {
        let policy = Policy { jitter: 0.5, ..mutex() };
        let ends = [0, 255].map(|draw| Entry { draw, ..entries().0 }.expires_at(&policy));
        assert_eq!(ends, [at(300), at(150)]);
    }
}
