//! SQL.
#![allow(unused)]

use crate::{clock::Moment, config::OriginConfig, entry::Value, error::Error, key::Key, pb, policy::Policy};
use futures_util::stream::BoxStream;
use std::{sync::Arc, time::Duration};

/// One database, with its connections, limits and breaker.
pub struct Origin;

impl Origin {
    /// Connects only when first asked. The error is for a person, and holds no password.
    pub fn new(name: &str, config: &OriginConfig) -> Result<Arc<Self>, String> {
        unimplemented!()
    }
    /// Which database this is, without the password: part of each entry's fingerprint.
    pub fn identity(&self) -> &str {
        unimplemented!()
    }
    pub fn source(self: &Arc<Self>, policy: Arc<Policy>, counters: Arc<QueryCounters>) -> Source {
        unimplemented!()
    }
    pub fn status(&self) -> pb::OriginStatus {
        unimplemented!()
    }
    pub async fn close(&self) {}
}

/// Outlives a change of policy, so that the metrics do not restart.
#[derive(Default)]
pub struct QueryCounters;

impl QueryCounters {
    pub fn snapshot(&self) -> pb::QueryCounts {
        unimplemented!()
    }
}

/// The keys that one query, or one refusal, settled.
pub struct Fetched {
    /// Taken before the query was sent, and after `fetch` was called.
    pub began: Moment,
    /// By index into the keys given to `fetch`.
    pub results: Vec<(usize, Result<Value, Error>)>,
}

/// One policy's query on its origin.
pub struct Source;

impl Source {
    /// Yields each key's result exactly once, in bounded time. Keys of concurrent calls share queries.
    pub fn fetch(&self, keys: Vec<Key>) -> BoxStream<'static, Fetched> {
        unimplemented!()
    }
    /// Logs what the origin has against the query, if it can be reached. Run once when a policy is applied.
    pub async fn verify(&self) {}
    pub async fn count_keys(&self, keys_query: &str, timeout: Duration) -> Result<u64, Error> {
        unimplemented!()
    }
    /// Streams the keys to `each`, until it breaks. `Ok` means that no row was missed.
    pub async fn scan_keys(
        &self,
        keys_query: &str,
        timeout: Duration,
        each: impl FnMut(Key) -> std::ops::ControlFlow<()> + Send + 'static,
    ) -> Result<(), Error> {
        unimplemented!()
    }
}
