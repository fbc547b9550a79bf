//! A shared load records when its stages ran, and each sampled caller emits its own spans from that.

use super::flight::{Landing, Seat, Visit};
use super::namespace::Namespace;
use crate::clock::Moment;
use crate::telemetry::{Stage, Trace};

/// The keys of a batch share one span for each tier, whose outcome is the last of these that any key had.
const OUTCOMES: [&str; 6] = ["hit", "absent", "found", "stale", "miss", "error"];

impl Namespace {
    pub fn emit_spans<'a>(&self, trace: &Trace, began: Moment, seats: impl Iterator<Item = &'a Seat>) {
        let flights: Vec<_> = seats.map(|seat| &seat.flight).collect();
        let key = if let ([flight], true) = (&flights[..], self.policy.key.visible) {
            Some(flight.key.as_str())
        } else {
            None
        };
        let emit = |stage, visit: fn(&Landing) -> Option<Visit>| {
            if let Some(visit) = flights.iter().filter_map(|flight| visit(flight.landing()?)).reduce(merge) {
                // A caller that joined late waited only for the rest.
                let (from, to) = (visit.began.max(began), visit.ended.max(began));
                trace.stage(stage, &self.policy.namespace, visit.outcome, key, from, to);
            }
        };
        emit(Stage::L2, |landing| landing.l2);
        emit(Stage::Origin, |landing| landing.origin);
    }
}

fn merge(one: Visit, other: Visit) -> Visit {
    let rank = |outcome: &&str| OUTCOMES.iter().position(|known| known == outcome);
    let outcome = std::cmp::max_by_key(one.outcome, other.outcome, rank);
    Visit { began: one.began.min(other.began), ended: one.ended.max(other.ended), outcome }
}
