//! The work that no caller waits for: Bloom filters, warm-up, checks of policies, and audits.

use super::invalidator::Invalidator;
use super::namespace::Namespace;
use super::progress::{self, Reports};
use super::tasks::Tasks;
use super::{audit, bloom_builder, warm};
use crate::error::Error;
use crate::status::{AuditProgress, WarmProgress};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Of each kind of work that reads many keys.
const AT_A_TIME: usize = 2;

/// A first follower waits out a lease before it confirms anything.
const FOLLOWER_WAIT: Duration = Duration::from_secs(5);

pub struct Background {
    tasks: Tasks,
    warm_ups: TaskTracker,
    bloom_turns: Arc<Semaphore>,
    warm_up_turns: Arc<Semaphore>,
    audit_turns: Arc<Semaphore>,
}

impl Default for Background {
    fn default() -> Self {
        let [bloom_turns, warm_up_turns, audit_turns] = [(); 3].map(|()| Arc::new(Semaphore::new(AT_A_TIME)));
        Self { tasks: Tasks::default(), warm_ups: TaskTracker::new(), bloom_turns, warm_up_turns, audit_turns }
    }
}

impl Background {
    pub fn keep_running(&self, name: &'static str, task: impl Future<Output: Send> + Send + 'static) {
        self.tasks.spawn(name, &self.tasks.group(), task);
    }

    /// Returns what ends the namespace's work.
    pub fn start_for(&self, namespace: Arc<Namespace>, invalidator: &Arc<Invalidator>) -> CancellationToken {
        let group = self.tasks.group();
        // Loads and scans from before the first try for a lease could use no L2, and would be void after it.
        let (building, joining, turns) = (namespace.clone(), invalidator.clone(), self.bloom_turns.clone());
        self.tasks.spawn("Bloom filter", &group, async move {
            let _ = joining.joined().await;
            building.store().generations().first_up_to_date().await;
            bloom_builder::keep_built(&building, &turns).await;
        });
        if namespace.policy().cache_only {
            return group;
        }
        let (warming, joining, turns) = (namespace.clone(), invalidator.clone(), self.warm_up_turns.clone());
        let warm_up = self.warm_ups.track_future(async move {
            let _ = joining.joined().await;
            // So that a replica is not ready before it can answer FRESH, unless its origin cannot be followed.
            let _ = tokio::time::timeout(FOLLOWER_WAIT, warming.store().generations().first_up_to_date()).await;
            warm::at_start(&warming, &turns).await;
        });
        self.tasks.spawn("warm-up", &group, warm_up);
        self.tasks.spawn("policy check", &group, async move { namespace.verify().await });
        group
    }

    /// Returns once the warm-ups that have been started have ended.
    pub async fn warmed(&self) {
        self.warm_ups.close();
        self.warm_ups.wait().await;
    }

    pub fn warm(&self, namespace: Arc<Namespace>) -> Result<Reports<WarmProgress>, Error> {
        warm::on_request(namespace, self.warm_up_turns.clone())
    }

    pub fn audit(&self, namespace: Arc<Namespace>, keys: usize, replica_lag: Duration) -> Reports<AuditProgress> {
        let turns = self.audit_turns.clone();
        progress::watch(|report| async move {
            let _turn = turns.acquire().await;
            audit::audit(&namespace, keys, replica_lag, report).await
        })
    }

    pub async fn failed(&self) -> &'static str {
        self.tasks.failed().await
    }

    pub async fn stop(&self) {
        self.tasks.stop().await;
    }
}
