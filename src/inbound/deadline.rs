//! A caller's deadline, spent over several waits.

use crate::error::Error;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// Runs `work` for no longer than `left`, and takes the time it took off that.
pub async fn within<T>(left: &mut Option<Duration>, work: impl Future<Output = T>) -> Result<T, Error> {
    let Some(left) = left else { return Ok(work.await) };
    let began = Instant::now();
    let outcome = timeout(*left, work).await;
    *left = left.saturating_sub(began.elapsed());
    outcome.map_err(|_| Error::DeadlineExceeded)
}
