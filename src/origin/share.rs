//! Keeps slow namespaces from taking all of an origin's connections, or all of its rate limit.
//!
//! Three quarters of each are common, and go to namespaces in the order in which they ask. The rest is a reserve. From
//! that a namespace may run one query at a time, and none while its last query was slow.

use super::rate::release_in_a_second;
use crate::config::OriginConfig;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

fn common_part(all: usize) -> usize {
    (all * 3 / 4).max(1)
}

pub async fn acquire(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_owned().await.expect("the semaphore is never closed")
}

/// What all of an origin's namespaces compete for.
pub struct Common {
    connections: Arc<Semaphore>,
    rate: Option<Arc<Semaphore>>,
}

impl Common {
    pub fn new(config: &OriginConfig) -> Self {
        let part_of = |all| Arc::new(Semaphore::new(common_part(all)));
        let rate = config.max_queries_per_second.map(|rate| part_of(rate as usize));
        Self { connections: part_of(config.max_connections), rate }
    }

    pub async fn connection(&self) -> OwnedSemaphorePermit {
        acquire(&self.connections).await
    }
}

/// One namespace's rights.
pub struct Share {
    /// `max_concurrent_loads`.
    queries: Arc<Semaphore>,
    most_queries: usize,
    reserved_connections: Arc<Semaphore>,
    reserved_rate: Arc<Semaphore>,
    slow_after: Duration,
    is_slow: watch::Sender<bool>,
}

/// The right to run one query.
pub struct Turn {
    _query: OwnedSemaphorePermit,
    _connection: OwnedSemaphorePermit,
    rate: Option<OwnedSemaphorePermit>,
}

impl Share {
    pub fn new(config: &OriginConfig, max_concurrent_loads: Option<usize>) -> Self {
        let common = common_part(config.max_connections);
        let most_queries = max_concurrent_loads.unwrap_or(common).clamp(1, config.max_connections);
        // A policy that asks for more than is common gets that from the reserve.
        let reserved = most_queries.saturating_sub(common).max(1);
        Self {
            queries: Arc::new(Semaphore::new(most_queries)),
            most_queries,
            reserved_connections: Arc::new(Semaphore::new(reserved)),
            reserved_rate: Arc::new(Semaphore::new(reserved)),
            slow_after: config.timeout / 4,
            is_slow: watch::Sender::new(false),
        }
    }

    pub fn most_queries(&self) -> usize {
        self.most_queries
    }

    pub fn is_in_use(&self) -> bool {
        self.queries.available_permits() < self.most_queries
    }

    pub async fn turn(&self, common: &Common) -> Turn {
        let query = acquire(&self.queries).await;
        let connection = self.either(&common.connections, &self.reserved_connections).await;
        let rate = match &common.rate {
            Some(rate) => Some(self.either(rate, &self.reserved_rate).await),
            None => None,
        };
        Turn { _query: query, _connection: connection, rate }
    }

    pub fn end(&self, turn: Turn, took: Duration) {
        let is_slow = took >= self.slow_after;
        self.is_slow.send_replace(is_slow);
        // The query counts against the rate limit for another second, in which its successor must not take more.
        if is_slow && let Some(rate) = turn.rate {
            release_in_a_second(rate);
        }
    }

    async fn either(&self, common: &Arc<Semaphore>, reserved: &Arc<Semaphore>) -> OwnedSemaphorePermit {
        let from_reserve = async {
            loop {
                let _ = self.is_slow.subscribe().wait_for(|is_slow| !is_slow).await;
                let permit = acquire(reserved).await;
                // The query that has just given it back may have been slow.
                if !*self.is_slow.borrow() {
                    return permit;
                }
            }
        };
        tokio::select! {
            biased;
            permit = acquire(common) => permit,
            permit = from_reserve => permit,
        }
    }
}
