//! SQL: limits, then the breaker, then a batch, then JSON.

mod answers;
mod binding;
mod breaker;
mod catalog;
mod cell;
mod check;
mod connect;
mod driver;
mod equality;
mod failure;
mod load;
mod plan;
mod pool;
mod queue;
mod rate;
mod scan;
mod source;

pub use catalog::Table;
pub use equality::of_mysql_collation as equality_of_mysql_collation;
pub use source::{Fetched, QueryCounters, Source};

use crate::config::OriginConfig;
use crate::policy::Policy;
use crate::status;
use pool::Pool;
use std::sync::{Arc, LazyLock};
use tokio::runtime::Runtime;

/// All work on origins runs here, so that a huge row or a long scan never holds up a thread that serves hits.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("origin").enable_all().build().expect("the origins' threads start")
});

/// Runs `work` on the origins' threads. Dropping the future stops it.
async fn off_thread<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let ended = tokio_util::task::AbortOnDropHandle::new(RUNTIME.spawn(work)).await;
    ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// One database, with its connections, limits and breaker.
pub struct Origin {
    identity: String,
    pool: Arc<Pool>,
}

impl Origin {
    /// Connects only when first asked. The error is for a person, and holds no password.
    pub fn new(name: &str, config: &OriginConfig) -> Result<Arc<Self>, String> {
        let address = connect::Address::parse(config).map_err(|error| format!("origin `{name}`: {error}"))?;
        Ok(Arc::new(Self { identity: address.identity(), pool: Pool::new(name, config, address) }))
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

    /// Closes the idle connections.
    pub async fn close(&self) {
        let pool = self.pool.clone();
        off_thread(async move { pool.close().await }).await;
    }
}
