//! The engine's background tasks. One that panics fails the replica, which would otherwise go on without it.

use futures_util::FutureExt;
use std::panic::AssertUnwindSafe;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Default)]
pub struct Tasks {
    running: TaskTracker,
    stopping: CancellationToken,
    /// The name of a task that has panicked.
    failed: watch::Sender<Option<&'static str>>,
}

impl Tasks {
    /// A token that ends some of the tasks, and that `stop` cancels too.
    pub fn group(&self) -> CancellationToken {
        self.stopping.child_token()
    }

    pub fn spawn(&self, name: &'static str, group: &CancellationToken, work: impl Future + Send + 'static) {
        let (work, failed) = (group.clone().run_until_cancelled_owned(work), self.failed.clone());
        self.running.spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                failed.send_replace(Some(name));
            }
        });
    }

    /// Returns the name of a task that has panicked, once one has.
    pub async fn failed(&self) -> &'static str {
        let mut failed = self.failed.subscribe();
        failed.wait_for(Option::is_some).await.ok().and_then(|name| *name).unwrap_or_default()
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.running.close();
        self.running.wait().await;
    }
}
