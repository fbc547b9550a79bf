//! A shared load records when its stages ran, and each sampled caller emits its own spans from that.

use crate::clock::Moment;
use crate::entry::Value;
use crate::error::Error;
use crate::telemetry::{Stage, Trace};

/// What a tier said. The keys of a batch share one span for each tier, which shows the last of these that any key had.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Saw {
    Hit,
    Absent,
    Found,
    Stale,
    Miss,
    Error,
}

impl Saw {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Absent => "absent",
            Self::Found => "found",
            Self::Stale => "stale",
            Self::Miss => "miss",
            Self::Error => "error",
        }
    }
}

#[derive(Clone, Copy)]
struct Visit {
    began: Moment,
    ended: Moment,
    saw: Saw,
}

/// When L2 and the origin were consulted, and what they said.
#[derive(Clone, Copy, Default)]
pub struct Visits {
    l2: Option<Visit>,
    origin: Option<Visit>,
}

impl Visits {
    pub fn note_l2(&mut self, began: Moment, ended: Moment, saw: Saw) {
        self.l2 = Some(Visit { began: self.l2.map_or(began, |first| first.began), ended, saw });
    }

    pub fn prolong_l2(&mut self, ended: Moment) {
        self.l2 = self.l2.map(|visit| Visit { ended, ..visit });
    }

    pub fn note_origin(&mut self, began: Moment, ended: Moment, result: &Result<Value, Error>) {
        let saw = match result {
            Ok(Value::Rows(_)) => Saw::Found,
            Ok(Value::Absent) => Saw::Absent,
            Ok(Value::Oversized) | Err(_) => Saw::Error,
        };
        self.origin = Some(Visit { began, ended, saw });
    }

    pub fn merge(&mut self, other: Self) {
        let both = |one: Visit, other: Visit| Visit {
            began: one.began.min(other.began),
            ended: one.ended.max(other.ended),
            saw: one.saw.max(other.saw),
        };
        self.l2 = self.l2.into_iter().chain(other.l2).reduce(both);
        self.origin = self.origin.into_iter().chain(other.origin).reduce(both);
    }

    pub fn emit(self, trace: &Trace, namespace: &str, key: Option<&str>, call_began: Moment) {
        for (stage, visit) in [(Stage::L2, self.l2), (Stage::Origin, self.origin)] {
            if let Some(Visit { began, ended, saw }) = visit {
                // A caller that joined late waited only for the rest.
                trace.stage(stage, namespace, saw.name(), key, began.max(call_began), ended.max(call_began));
            }
        }
    }
}
