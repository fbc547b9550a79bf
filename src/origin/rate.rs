//! `max_queries_per_second`.

use super::runtime::RUNTIME;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A permit comes back one second after its query was answered. The query reached the database before that, so
/// the limit holds in every one-second window there, whatever the network delays. A bucket would allow twice it.
pub struct Rate(Option<Arc<Semaphore>>);

/// The right to send one query. Drop it once the database has answered.
pub struct RatePermit(Option<OwnedSemaphorePermit>);

impl Rate {
    pub fn new(per_second: Option<u32>) -> Self {
        Self(per_second.map(|permits| Arc::new(Semaphore::new(permits as usize))))
    }

    pub async fn permit(&self) -> RatePermit {
        match &self.0 {
            Some(permits) => RatePermit(permits.clone().acquire_owned().await.ok()),
            None => RatePermit(None),
        }
    }
}

impl Drop for RatePermit {
    fn drop(&mut self) {
        if let Some(permit) = self.0.take() {
            release_in_a_second(permit);
        }
    }
}

pub fn release_in_a_second(permit: OwnedSemaphorePermit) {
    RUNTIME.spawn(async move {
        tokio::time::sleep(Duration::from_secs(1)).await;
        drop(permit);
    });
}
