//! `max_queries_per_second`.

use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A token comes back one second after its query was answered. The query reached the database before that, so
/// the limit holds in every one-second window there, whatever the network delays. A bucket would allow twice it.
pub struct Rate(Option<Arc<Semaphore>>);

/// The right to send one query. Drop it once the database has answered.
pub struct Token(Option<OwnedSemaphorePermit>);

impl Rate {
    pub fn new(per_second: Option<u32>) -> Self {
        Self(per_second.map(|tokens| Arc::new(Semaphore::new(tokens as usize))))
    }

    pub async fn token(&self) -> Token {
        match &self.0 {
            Some(tokens) => Token(tokens.clone().acquire_owned().await.ok()),
            None => Token(None),
        }
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        if let Some(permit) = self.0.take() {
            super::RUNTIME.spawn(async move {
                tokio::time::sleep(Duration::from_secs(1)).await;
                drop(permit);
            });
        }
    }
}
