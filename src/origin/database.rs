//! An origin as the rest of the gateway sees it.

use super::catalog::{self, KeyedTable};
use super::connect;
use super::counters::QueryCounters;
use super::lookup;
use super::pool::ConnectionPool;
use super::runtime::off_thread;
use super::source::Source;
use crate::config::OriginConfig;
use crate::follow::log::Datum;
use crate::policy::Policy;
use crate::status;
use std::sync::Arc;

/// One database, with its connections, limits and breaker.
pub struct Origin {
    identity: String,
    pool: Arc<ConnectionPool>,
}

impl Origin {
    /// Connects only when first asked. The error is for a person, and holds no password.
    pub fn new(name: &str, config: &OriginConfig) -> Result<Arc<Self>, String> {
        let address = connect::Address::parse(config).map_err(|error| format!("origin `{name}`: {error}"))?;
        Ok(Arc::new(Self { identity: address.identity(), pool: ConnectionPool::new(name, config, address) }))
    }

    /// Which database this is, without the password: part of each entry's fingerprint.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    pub fn source(self: &Arc<Self>, policy: Arc<Policy>, counters: Arc<QueryCounters>) -> Source {
        Source::new(self.pool.clone(), policy, counters)
    }

    pub fn status(&self) -> status::OriginStatus {
        self.pool.status()
    }

    /// Connects once. The error is for a person.
    pub async fn reach(&self) -> Result<(), String> {
        let pool = self.pool.clone();
        off_thread(async move { pool.slot().await.connection().await.map(drop).map_err(|failure| failure.cause) }).await
    }

    /// `written` may have a schema before a dot, and any letter case that leaves no doubt. The error is for a person.
    pub async fn table(&self, written: &str) -> Result<KeyedTable, String> {
        let (pool, written) = (self.pool.clone(), written.to_owned());
        off_thread(async move { catalog::table(&pool, &written).await }).await.map_err(|failure| failure.in_full())
    }

    /// The rows of one of the follower's reverse queries, which must limit their number. The error holds no value.
    pub async fn look_up(&self, sql: Arc<str>, values: Vec<Datum>) -> Result<Vec<Vec<Datum>>, String> {
        let pool = self.pool.clone();
        off_thread(async move { lookup::run(&pool, &sql, &values).await }).await.map_err(|failure| failure.cause)
    }

    /// Closes the idle connections.
    pub async fn close(&self) {
        let pool = self.pool.clone();
        off_thread(async move { pool.close().await }).await;
    }
}
