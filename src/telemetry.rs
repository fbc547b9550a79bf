//! Logs and traces.
#![allow(unused)]

use crate::clock::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    L1,
    L2,
    Origin,
}

/// The span of a sampled call or refresh. It ends when dropped. An unsampled call has none.
pub struct Trace;

impl Trace {
    /// Emits a finished child span. `key` is given only where the policy makes it visible.
    pub fn stage(
        &self,
        stage: Stage,
        namespace: &str,
        outcome: &'static str,
        key: Option<&str>,
        began: Moment,
        ended: Moment,
    ) {
    }
    /// Starts a `cachegate.refresh` span that links to this one.
    pub fn refresh(&self, namespace: &str) -> Trace {
        Trace
    }
}
