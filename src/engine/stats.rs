//! A namespace's counts. They outlive a change of its policy.

use crate::answer::{Freshness, Tier};
use crate::coherence::Record;
use crate::error::Error;
use crate::origin::QueryCounters;
use crate::status;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const LATENCY_BOUNDS_MICROS: [u64; 17] = [
    5, 25, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000,
];

/// Who runs a refresh.
#[derive(Clone, Copy)]
pub enum Runner {
    Pool,
    Caller,
}

#[derive(Default)]
pub struct Stats {
    queries: Arc<QueryCounters>,
    gets: [[AtomicU64; Freshness::ALL.len()]; Tier::ALL.len()],
    errors: Mutex<HashMap<&'static str, u64>>,
    latency_counts: [AtomicU64; LATENCY_BOUNDS_MICROS.len() + 1],
    latency_nanos: AtomicU64,
    /// By `Runner`.
    refreshes: [AtomicU64; 2],
    invalidations: AtomicU64,
    failed_invalidations: AtomicU64,
    silent_changes: AtomicU64,
    dropped_keys: AtomicU64,
    dropped_whole: AtomicU64,
}

impl Stats {
    pub fn queries(&self) -> Arc<QueryCounters> {
        self.queries.clone()
    }

    pub fn count_calls(&self, calls: usize, took: Duration) {
        let nanos = took.as_nanos() as u64;
        let bucket = LATENCY_BOUNDS_MICROS.iter().take_while(|bound| **bound * 1000 < nanos).count();
        self.latency_counts[bucket].fetch_add(calls as u64, Relaxed);
        self.latency_nanos.fetch_add(nanos * calls as u64, Relaxed);
    }

    /// `count` is of keys for an answer, and of calls for an error.
    pub fn count_results(&self, kind: Result<(Tier, Freshness), Error>, count: usize) {
        match kind {
            Ok((tier, freshness)) => _ = self.gets[tier as usize][freshness as usize].fetch_add(count as u64, Relaxed),
            Err(error) => *self.errors.lock().entry(error.reason()).or_default() += count as u64,
        }
    }

    pub fn count_refreshes(&self, runner: Runner, keys: usize) {
        self.refreshes[runner as usize].fetch_add(keys as u64, Relaxed);
    }

    pub fn count_invalidation(&self, result: Result<(), Error>) {
        (if result.is_ok() { &self.invalidations } else { &self.failed_invalidations }).fetch_add(1, Relaxed);
    }

    pub fn count_silent_change(&self) {
        self.silent_changes.fetch_add(1, Relaxed);
    }

    pub fn count_drop(&self, record: Record) {
        (if let Record::Key(..) = record { &self.dropped_keys } else { &self.dropped_whole }).fetch_add(1, Relaxed);
    }

    pub fn snapshot(&self) -> status::NamespaceStatus {
        let mut gets = Vec::new();
        for (tier, counts) in Tier::ALL.map(Tier::name).into_iter().zip(&self.gets) {
            for (freshness, count) in Freshness::ALL.map(Freshness::name).into_iter().zip(counts) {
                let count = count.load(Relaxed);
                // The usual series exist from the start, so that a rate over them has a zero to begin with.
                if count > 0 || (freshness == "fresh" && tier != "fallback") {
                    gets.push(status::GetCount { tier: tier.into(), freshness: freshness.into(), count });
                }
            }
        }
        status::NamespaceStatus {
            gets,
            errors: self.errors.lock().iter().map(|(reason, count)| ((*reason).into(), *count)).collect(),
            latency: status::Latency {
                upper_bounds_seconds: LATENCY_BOUNDS_MICROS.map(|micros| micros as f64 / 1e6).into(),
                counts: self.latency_counts.iter().map(|count| count.load(Relaxed)).collect(),
                sum_seconds: self.latency_nanos.load(Relaxed) as f64 / 1e9,
            },
            queries: self.queries.snapshot(),
            pool_refreshes: self.refreshes[Runner::Pool as usize].load(Relaxed),
            caller_refreshes: self.refreshes[Runner::Caller as usize].load(Relaxed),
            invalidations: self.invalidations.load(Relaxed),
            failed_invalidations: self.failed_invalidations.load(Relaxed),
            silent_changes: self.silent_changes.load(Relaxed),
            dropped_keys: self.dropped_keys.load(Relaxed),
            dropped_whole: self.dropped_whole.load(Relaxed),
            ..Default::default()
        }
    }
}
