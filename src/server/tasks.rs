//! The background tasks without which a replica must not go on.

use futures_util::future::select_all;
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

/// Dropping it stops them all.
#[derive(Default)]
pub struct ServerTasks(Vec<Task>);

struct Task {
    name: &'static str,
    handle: AbortOnDropHandle<()>,
}

impl ServerTasks {
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.0.push(Task { name, handle: AbortOnDropHandle::new(tokio::spawn(task)) });
    }

    /// Runs `work`, and fails as soon as a task ends or panics. There must be at least one.
    pub async fn supervise<T>(&mut self, work: impl Future<Output = T>) -> Result<T, String> {
        let first_to_end = select_all(self.0.iter_mut().map(|task| &mut task.handle));
        let (outcome, index) = tokio::select! {
            biased;
            (outcome, index, _) = first_to_end => (outcome, index),
            done = work => return Ok(done),
        };
        Err(report(self.0.remove(index).name, outcome))
    }

    /// Waits for a task that has been told to stop, unless `supervise` has reported it. It fails if the task panics.
    pub async fn join(&mut self, name: &str) -> Result<(), String> {
        let Some(index) = self.0.iter().position(|task| task.name == name) else { return Ok(()) };
        self.0.remove(index).handle.await.map_err(|error| report(name, Err(error)))
    }
}

fn report(task: &str, outcome: Result<(), JoinError>) -> String {
    let how = if outcome.is_ok() { "ended unexpectedly" } else { "panicked" };
    tracing::error!(task, "a background task {how}, so the replica stops");
    format!("{task} {how}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::future::pending;

    #[tokio::test]
    async fn a_task_that_ends_or_panics_is_named() {
        let mut tasks = ServerTasks::default();
        tasks.spawn("the first", pending());
        assert_eq!(tasks.supervise(async { 7 }).await, Ok(7));
        tasks.spawn("the second", async {});
        assert_eq!(tasks.supervise(pending::<()>()).await.unwrap_err(), "the second ended unexpectedly");
        tasks.spawn("the third", async { panic!() });
        assert_eq!(tasks.supervise(pending::<()>()).await.unwrap_err(), "the third panicked");
        assert_eq!(tasks.join("the third").await, Ok(()));
    }
}
