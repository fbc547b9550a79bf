//! One policy's query on its origin.

use super::batch::{FetchRequest, Fetched};
use super::counters::QueryCounters;
use super::dispatcher::Dispatcher;
use super::policy_query::PolicyQuery;
use super::pool::ConnectionPool;
use super::queue::MOST_TIMEOUTS;
use super::recheck::{NamespaceHalf, Purpose};
use super::runtime::off_thread;
use super::share::Share;
use super::{check, scan};
use crate::clock::Moment;
use crate::error::Error;
use crate::key::{Key, Spellings};
use crate::policy::Policy;
use futures_util::stream::{self, BoxStream, StreamExt};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;

pub struct Source {
    query: Arc<PolicyQuery>,
    misses: Arc<Dispatcher>,
    /// A queue of their own, so that no miss waits behind them.
    rechecks: Arc<Dispatcher>,
}

impl Source {
    pub(super) fn new(pool: Arc<ConnectionPool>, policy: Arc<Policy>, counters: Arc<QueryCounters>) -> Self {
        let query = Arc::new(PolicyQuery::new(pool, policy, counters));
        let share = Arc::new(Share::new(query.pool().config(), query.policy().max_concurrent_loads));
        let half = NamespaceHalf::new(share.most_queries());
        let misses = Dispatcher::new(query.clone(), share.clone(), None);
        Self { misses, rechecks: Dispatcher::new(query.clone(), share, Some(half)), query }
    }

    /// Yields each key's result exactly once, in bounded time. Keys of concurrent calls share queries.
    pub fn fetch(&self, keys: Vec<Key>) -> BoxStream<'static, Fetched> {
        self.fetch_for(Purpose::Miss, keys)
    }

    /// As `fetch`, within the part of the limits that `purpose` may take.
    pub fn fetch_for(&self, purpose: Purpose, keys: Vec<Key>) -> BoxStream<'static, Fetched> {
        let (reply, replies) = mpsc::unbounded_channel();
        let count = keys.len();
        let deadline = Moment::now() + self.query.pool().config().timeout.saturating_mul(MOST_TIMEOUTS);
        let call = FetchRequest { reply, keys: keys.into_iter().enumerate().collect(), deadline };
        match purpose {
            Purpose::Miss => self.misses.submit(call),
            Purpose::Recheck => self.rechecks.submit(call),
            Purpose::RecheckAtOnce => self.rechecks.submit_at_once(call),
        }
        let next = |(mut replies, left): (mpsc::UnboundedReceiver<Fetched>, usize)| async move {
            let fetched = if left > 0 { replies.recv().await? } else { return None };
            let left = left - fetched.results.len();
            Some((fetched, (replies, left)))
        };
        stream::unfold((replies, count), next).boxed()
    }

    /// Which spellings of a key are plain. `None` until the origin has been asked.
    pub fn spellings(&self) -> Option<Arc<Spellings>> {
        self.query.spellings()
    }

    /// What the origin says against preparing the policy's queries. Nothing if it cannot be reached.
    pub async fn rejections(&self) -> Vec<String> {
        off_thread(check::rejections(self.query.clone())).await
    }

    /// Whatever keeps the origin from running them, its being down included. Being slow is no objection.
    pub async fn objections(&self) -> Vec<String> {
        off_thread(check::objections(self.query.clone())).await
    }

    /// `Ok` has the reason if misses are not batched; `Err` has every problem.
    pub async fn check(&self) -> Result<Option<String>, Vec<String>> {
        off_thread(check::check(self.query.clone())).await
    }

    pub async fn count_keys(&self, keys_query: &str, timeout: Duration) -> Result<u64, Error> {
        off_thread(scan::count_keys(self.query.clone(), keys_query.into(), timeout)).await
    }

    /// Streams the keys to `each`, until it breaks. `Ok` means that no row was missed.
    pub async fn scan_keys(
        &self,
        keys_query: &str,
        timeout: Duration,
        each: impl FnMut(Key) -> ControlFlow<()> + Send + 'static,
    ) -> Result<(), Error> {
        off_thread(scan::scan_keys(self.query.clone(), keys_query.into(), timeout, each)).await
    }
}
