//! What a namespace's queries add to the metrics.

use crate::status;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Outlives a change of policy, so that the metrics do not restart.
#[derive(Default)]
pub struct QueryCounters {
    sent: AtomicU64,
    failed: AtomicU64,
    slow: AtomicU64,
    shed: AtomicU64,
}

impl QueryCounters {
    pub fn snapshot(&self) -> status::QueryCounts {
        let [sent, failed, slow, shed] = [&self.sent, &self.failed, &self.slow, &self.shed].map(|it| it.load(Relaxed));
        status::QueryCounts { sent, failed, slow, shed }
    }

    pub(super) fn count_sent(&self) {
        self.sent.fetch_add(1, Relaxed);
    }

    pub(super) fn count_failed(&self) {
        self.failed.fetch_add(1, Relaxed);
    }

    pub(super) fn count_slow(&self) {
        self.slow.fetch_add(1, Relaxed);
    }

    pub(super) fn count_shed(&self, keys: usize) {
        self.shed.fetch_add(keys as u64, Relaxed);
    }
}
