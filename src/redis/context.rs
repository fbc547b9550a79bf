//! What all of a replica's connections to Redis share.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub struct Context {
    timeout: Duration,
    errors: AtomicU64,
    /// Set once `redis.url` has led to a server of another topology.
    wrong_topology: OnceLock<&'static str>,
}

impl Context {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, errors: AtomicU64::new(0), wrong_topology: OnceLock::new() }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn count_error(&self) {
        self.errors.fetch_add(1, Relaxed);
    }

    pub fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    pub fn note_wrong_topology(&self, problem: &'static str) {
        self.wrong_topology.get_or_init(|| problem);
    }

    pub fn wrong_topology(&self) -> Option<&'static str> {
        self.wrong_topology.get().copied()
    }
}
