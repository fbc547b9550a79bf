//! Pub/sub, which only wakes the follower. A lost message costs time, never an invalidation.

use super::Coherence;
use crate::redis::Failure;
use futures_util::StreamExt;
use std::convert::Infallible;
use std::time::Duration;

const PING_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(500);

impl Coherence {
    pub(super) async fn listen(&self) -> Infallible {
        loop {
            if let Err(failure) = self.relay_messages().await {
                tracing::debug!(%failure, "the subscription ended");
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    async fn relay_messages(&self) -> Result<(), Failure> {
        let names = &self.redis.names;
        let (mut sink, mut messages) =
            self.redis.subscribe(&[&names.appended_channel, &names.settled_channel]).await?.split();
        let relay = async {
            while let Some(message) = messages.next().await {
                if message.get_channel_name() == names.appended_channel || self.settled.receiver_count() > 0 {
                    self.wake.notify_one();
                }
            }
        };
        let ping = async {
            while let Ok(Ok(())) = tokio::time::timeout(PING_EVERY, sink.ping()).await {
                tokio::time::sleep(PING_EVERY).await;
            }
        };
        tokio::select! {
            () = relay => Ok(()),
            () = ping => Ok(()),
        }
    }
}
