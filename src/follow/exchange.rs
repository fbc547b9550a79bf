//! Carries each replica's asks for a barrier to the follower, and its answers back.
//!
//! An answer states only what is already final on every replica, so it may travel by any way and be lost.

use crate::redis::{Failure, Link, Redis};
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

const RETRY_AFTER: Duration = Duration::from_millis(200);
/// Asks and answers never pause for this long while the subscription works.
const LONGEST_SILENCE: Duration = Duration::from_secs(3);
const MOST_REPLICAS: usize = 10_000;

/// By replica, the number of its latest ask.
pub type Asks = BTreeMap<String, u64>;

/// All that had committed before these asks were made is invalidated, in the namespaces of these policies.
#[derive(Clone, Serialize, Deserialize)]
pub struct Confirmation {
    pub asks: Asks,
    pub covered: Vec<u64>,
    /// Of the invalidation log. Fleets in other databases of the same Redis share the channel.
    pub epoch: String,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Ask(Asks),
    Confirmation(Confirmation),
}

pub struct Exchange {
    replica: String,
    channel: Option<Channel>,
    /// For the follower, should this replica be it.
    asks: Mutex<Asks>,
    asked: Notify,
}

struct Channel {
    redis: Arc<Redis>,
    link: Link,
    name: String,
}

impl Exchange {
    pub fn new(redis: Option<&Arc<Redis>>, origin: &str, replica: &str) -> Self {
        let channel = redis.map(|redis| Channel {
            link: redis.link(1),
            name: redis.names().follower(origin),
            redis: redis.clone(),
        });
        Self { replica: replica.into(), channel, asks: Mutex::default(), asked: Notify::new() }
    }

    pub async fn ask(&self, number: u64, is_follower: bool) {
        let ask = Asks::from([(self.replica.clone(), number)]);
        self.note(ask.clone());
        if !is_follower {
            self.publish(&Message::Ask(ask)).await;
        }
    }

    /// Waits for asks, and takes all that there are.
    pub async fn asks(&self) -> Asks {
        loop {
            let asks = std::mem::take(&mut *self.asks.lock());
            if !asks.is_empty() {
                return asks;
            }
            self.asked.notified().await;
        }
    }

    /// Tells the other replicas, if any of them asked.
    pub async fn confirm(&self, confirmation: Confirmation) {
        if confirmation.asks.keys().any(|replica| *replica != self.replica) {
            self.publish(&Message::Confirmation(confirmation)).await;
        }
    }

    pub async fn listen(&self, confirmed: impl Fn(&Confirmation)) -> Infallible {
        let Some(channel) = &self.channel else { return std::future::pending().await };
        loop {
            if let Err(failure) = self.relay(channel, &confirmed).await {
                tracing::debug!(%failure, "the subscription to the follower's channel ended");
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn relay(&self, channel: &Channel, confirmed: impl Fn(&Confirmation)) -> Result<(), Failure> {
        let (mut sink, mut messages) = channel.redis.subscribe(&[&channel.name]).await?.split();
        loop {
            match tokio::time::timeout(LONGEST_SILENCE, messages.next()).await {
                Ok(Some(message)) => match serde_json::from_slice(message.get_payload_bytes()) {
                    Ok(Message::Ask(asks)) => self.note(asks),
                    Ok(Message::Confirmation(confirmation)) => confirmed(&confirmation),
                    // From another version.
                    Err(_) => {}
                },
                Err(_) if matches!(tokio::time::timeout(LONGEST_SILENCE, sink.ping()).await, Ok(Ok(()))) => {}
                _ => return Err(Failure::Unreachable("the connection ended".into())),
            }
        }
    }

    fn note(&self, new: Asks) {
        let mut asks = self.asks.lock();
        // Only the follower takes them, and replicas come and go. Those that are still there ask again.
        if asks.len() >= MOST_REPLICAS {
            asks.clear();
        }
        asks.extend(new);
        self.asked.notify_one();
    }

    async fn publish(&self, message: &Message) {
        let Some(Channel { link, name, .. }) = &self.channel else { return };
        let mut command = redis::cmd("PUBLISH");
        command.arg(name).arg(serde_json::to_vec(message).expect("text and numbers can be written"));
        if let Err(failure) = async { link.connection().await?.send::<()>(&command).await }.await {
            tracing::debug!(%failure, "a message to or from the follower was lost");
        }
    }
}
