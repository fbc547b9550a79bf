//! Some whole transactions on their way: the visibility gate, the reverse queries, and the invalidations.

use super::coverage::Covered;
use super::effects::Touched;
use super::log::{Cause, Commit, LogControl, Problem};
use crate::clock::Moment;
use crate::engine::{Engine, FollowStats, MAX_INVALIDATE_KEYS};
use crate::key::Key;
use crate::origin::Origin;
use futures_util::future::join_all;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};

const MOST_COMMITS: usize = 10_000;
const LONGEST_GATE: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Round {
    /// By the namespace's position among those covered.
    pub touched: BTreeMap<usize, Touched>,
    /// Namespaces that are no longer covered, and are invalidated whole.
    pub dropped: Vec<String>,
    pub commits: Vec<Commit>,
}

/// Where a round's changes go.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub engine: &'a Engine,
    pub origin: &'a Arc<Origin>,
    pub replica_lag: Duration,
    pub covered: &'a [Covered],
    pub control: &'a dyn LogControl,
    pub stats: &'a FollowStats,
}

impl Round {
    /// The log is then left unread until this round has started.
    pub fn is_full(&self) -> bool {
        self.commits.len() >= MOST_COMMITS || self.touched.values().any(Touched::is_large)
    }

    /// Returns once all of it is final on every replica, with when its last reverse query ended, if it had any.
    pub async fn apply(mut self, to: Destination<'_>) -> Result<Option<Moment>, Problem> {
        self.touched.retain(|_, touched| !touched.is_empty());
        // Before the commits are visible, a reload would cache the old rows again. That holds too for those that
        // touch nothing, since a later flush must find them visible.
        let gate = timeout(LONGEST_GATE, to.control.wait_until_visible(&self.commits)).await;
        gate.map_err(|_| Problem("the origin's `url` still does not show what was committed a minute ago".into()))??;

        let namespaces =
            self.touched.into_iter().map(|(position, touched)| invalidate(to, &to.covered[position], touched));
        let dropped = self.dropped.iter().map(|namespace| until_final(to.engine, namespace, None));
        let (looked_up, _) = tokio::join!(join_all(namespaces), join_all(dropped));
        Ok(looked_up.into_iter().max().flatten())
    }
}

async fn invalidate(to: Destination<'_>, covered: &Covered, touched: Touched) -> Option<Moment> {
    let (namespace, needs_lookup) = (&covered.namespace, touched.needs_lookup());
    if needs_lookup && !to.replica_lag.is_zero() {
        // Behind a load balancer, the gate has asked only one of the servers that the query may reach.
        sleep(to.replica_lag).await;
    }
    let keys = match &covered.effects {
        Some(effects) => touched.into_keys(effects, to.origin).await,
        None => Err(Cause::Statement),
    };
    let looked_up_at = needs_lookup.then(Moment::now);
    let are_plain = |keys: Vec<Key>| to.engine.are_plain_in(namespace, &keys).then_some(keys);
    match keys.and_then(|keys| are_plain(keys).ok_or(Cause::UnusualSpelling)) {
        Ok(keys) => {
            join_all(keys.chunks(MAX_INVALIDATE_KEYS).map(|keys| until_final(to.engine, namespace, Some(keys)))).await;
        }
        Err(cause) => {
            if to.stats.count_drop(namespace, cause.name()) {
                tracing::info!(namespace, cause = cause.name(), "a followed change invalidated a whole namespace");
            }
            until_final(to.engine, namespace, None).await;
        }
    }
    looked_up_at
}

/// It goes on trying, which holds the watermark back for as long as Redis refuses.
async fn until_final(engine: &Engine, namespace: &str, keys: Option<&[Key]>) {
    while engine.invalidate_changed(namespace, keys).await.is_err() {
        sleep(RETRY_AFTER).await;
    }
}
