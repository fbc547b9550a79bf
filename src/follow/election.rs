//! Picks the replica that follows an origin, and keeps its progress for the next one.
//!
//! Two followers at once would only do the same work twice, since each confirms no more than it has invalidated.

use super::coverage::Progress;
use crate::clock::{AtomicMoment, Moment};
use crate::redis::{Failure, Link, Redis, Script};
use parking_lot::Mutex;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// How long the others wait for a follower that has died.
pub const TERM: Duration = Duration::from_secs(2);
pub const RENEW_EVERY: Duration = Duration::from_millis(250);

static HOLD: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", &[include_str!("hold.lua")]));

pub struct Election {
    replica: String,
    /// With the name of the origin's key. Without Redis, this replica is always the follower.
    redis: Option<(Link, String)>,
    held_until: AtomicMoment,
    /// As it was last stored.
    progress: Mutex<Progress>,
}

impl Election {
    pub fn new(redis: Option<&Arc<Redis>>, origin: &str, replica: &str) -> Self {
        let redis = redis.map(|redis| (redis.link(1), redis.names().follower(origin)));
        Self {
            replica: replica.into(),
            redis,
            held_until: AtomicMoment::new(Moment::LONG_AGO),
            progress: Mutex::default(),
        }
    }

    pub fn is_held(&self) -> bool {
        Moment::now() < self.held_until.get()
    }

    /// Returns once this replica is the follower, with the progress of the last one.
    pub async fn win(&self) -> Progress {
        while !self.hold(TERM, None).await.unwrap_or(false) {
            tokio::time::sleep(RENEW_EVERY).await;
        }
        self.progress.lock().clone()
    }

    /// Stays the follower for another term, and stores `progress`. False if another replica has taken over.
    pub async fn renew(&self, progress: Option<&Progress>) -> Result<bool, Failure> {
        self.hold(TERM, progress).await
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self) {
        if self.is_held() {
            // If it fails, the term runs out.
            let _ = self.hold(Duration::ZERO, None).await;
        }
        self.held_until.set(Moment::LONG_AGO);
    }

    async fn hold(&self, term: Duration, progress: Option<&Progress>) -> Result<bool, Failure> {
        let asked = Moment::now();
        let stored = match &self.redis {
            None => Some(progress.cloned().unwrap_or_else(|| self.progress.lock().clone())),
            Some((link, key)) => {
                let text = progress.map(|it| serde_json::to_string(it).expect("text and numbers can be written"));
                let mut command = HOLD.command(1);
                command.arg(key).arg(&self.replica).arg(term.as_millis() as u64).arg(text.unwrap_or_default());
                let stored: Option<String> = link.connection().await?.run(&HOLD, &command).await?;
                // What cannot be read is no position, which costs the namespaces their cache.
                stored.map(|text| serde_json::from_str(&text).unwrap_or_default())
            }
        };
        self.held_until.set(if stored.is_some() { asked + term } else { Moment::LONG_AGO });
        Ok(stored.map(|stored| *self.progress.lock() = stored).is_some())
    }
}
