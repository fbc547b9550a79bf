//! Keeps reads of entries in doubt to half of each of an origin's limits, so that they crowd out no miss.

use super::rate::release_in_a_second;
use super::share::acquire;
use crate::config::OriginConfig;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Why keys are read, which decides how much of the origin they may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Purpose {
    /// Any read but a recheck.
    Miss,
    /// An entry in doubt is read again in the background. It waits its turn within half of the limits.
    Recheck,
    /// The same for a caller, who would rather have that entry than wait. It is refused if there is no room at once.
    RecheckAtOnce,
}

/// A limit of one cannot be halved. Without any recheck, an entry would stay in doubt for its whole lifetime.
fn half_of(limit: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new((limit / 2).max(1)))
}

/// What the rechecks of all of an origin's namespaces share.
pub struct OriginHalf {
    connections: Arc<Semaphore>,
    rate: Option<Arc<Semaphore>>,
}

impl OriginHalf {
    pub fn new(config: &OriginConfig) -> Self {
        let rate = config.max_queries_per_second.map(|rate| half_of(rate as usize));
        Self { connections: half_of(config.max_connections), rate }
    }
}

/// Half of the queries that one namespace may run at a time.
pub struct NamespaceHalf(Arc<Semaphore>);

impl NamespaceHalf {
    pub fn new(most_queries: usize) -> Self {
        Self(half_of(most_queries))
    }

    pub async fn turn(&self, origin: &OriginHalf) -> RecheckTurn {
        let (query, connection) = (acquire(&self.0).await, acquire(&origin.connections).await);
        let rate = match &origin.rate {
            Some(rate) => Some(acquire(rate).await),
            None => None,
        };
        RecheckTurn { _query: query, _connection: connection, rate }
    }
}

/// The right to compete with misses for one query.
pub struct RecheckTurn {
    _query: OwnedSemaphorePermit,
    _connection: OwnedSemaphorePermit,
    rate: Option<OwnedSemaphorePermit>,
}

impl RecheckTurn {
    /// For a turn that was used. Its query counts against the rate for another second.
    pub fn end(self) {
        if let Some(rate) = self.rate {
            release_in_a_second(rate);
        }
    }
}
