//! Pub/sub, which only wakes replicas. A lost message costs time, never an invalidation.

use crate::redis::{Failure, Redis};
use futures_util::StreamExt;
use std::convert::Infallible;
use std::time::Duration;

const PING_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(PartialEq, Eq)]
pub enum News {
    /// The log has grown, or the declarations have changed.
    Appended,
    /// Every replica has applied more of the log.
    Settled,
}

pub async fn listen(redis: &Redis, hear: impl Fn(News)) -> Infallible {
    loop {
        if let Err(failure) = relay_messages(redis, &hear).await {
            tracing::debug!(%failure, "the subscription ended");
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

async fn relay_messages(redis: &Redis, hear: &impl Fn(News)) -> Result<(), Failure> {
    let (appended, settled) = (redis.names().appended_channel(), redis.names().settled_channel());
    let (mut sink, mut messages) = redis.subscribe(&[appended, settled]).await?.split();
    let relay = async {
        while let Some(message) = messages.next().await {
            hear(if message.get_channel_name() == appended { News::Appended } else { News::Settled });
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
