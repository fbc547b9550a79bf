//! How far this replica knows an origin's changes to be applied, and so whether it vouches for the followed namespaces.
//!
//! It numbers its asks, and notes on its own clock when it made each. So no time passes between replicas.

use super::exchange::{Confirmation, Exchange};
use crate::clock::Moment;
use crate::engine::FollowedNamespace;
use crate::error::Error;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

/// While the last ask is unanswered, since it or its answer may be lost.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
const MOST_ASKS_KEPT: usize = 1 << 16;

pub struct Watermark {
    /// `max_lag` plus `replica_lag`: how long after an ask its confirmation counts.
    lag_allowed: Duration,
    ask_every: Duration,
    state: Mutex<State>,
    /// The number of the latest ask that has been confirmed.
    confirmed: watch::Sender<u64>,
    is_wanted: Notify,
}

#[derive(Default)]
struct State {
    namespaces: Vec<Watched>,
    asked: u64,
    /// When each unconfirmed ask was made, oldest first.
    unconfirmed: VecDeque<(u64, Moment)>,
}

struct Watched {
    namespace: FollowedNamespace,
    digest: u64,
    /// The latest ask that was confirmed for its policy.
    confirmed: u64,
}

impl Watermark {
    pub fn new(max_lag: Duration, replica_lag: Duration) -> Arc<Self> {
        let ask_every = (max_lag / 5).min(Duration::from_secs(1));
        let (state, confirmed, is_wanted) = Default::default();
        Arc::new(Self { lag_allowed: max_lag + replica_lag, ask_every, state, confirmed, is_wanted })
    }

    pub fn lag_allowed(&self) -> Duration {
        self.lag_allowed
    }

    /// Takes the origin's followed namespaces, each with its policy's digest.
    pub fn watch(&self, namespaces: impl Iterator<Item = (FollowedNamespace, u64)>) {
        let watched = namespaces.map(|(namespace, digest)| Watched { namespace, digest, confirmed: 0 });
        self.state.lock().namespaces = watched.collect();
        self.is_wanted.notify_one();
    }

    pub fn follows(&self, namespace: Option<&str>) -> bool {
        self.state.lock().namespaces.iter().any(|watched| watched.is(namespace))
    }

    pub async fn keep_asking(&self, exchange: &Exchange, is_follower: impl Fn() -> bool) -> Infallible {
        loop {
            let number = self.number_an_ask();
            exchange.ask(number, is_follower()).await;
            let is_wanted = timeout(ASK_AGAIN_AFTER.min(self.ask_every), self.is_wanted.notified()).await.is_ok();
            if !is_wanted && *self.confirmed.borrow() >= number {
                let _ = timeout(self.ask_every.saturating_sub(ASK_AGAIN_AFTER), self.is_wanted.notified()).await;
            }
        }
    }

    fn number_an_ask(&self) -> u64 {
        let mut state = self.state.lock();
        state.asked += 1;
        let ask = (state.asked, Moment::now());
        if state.unconfirmed.len() == MOST_ASKS_KEPT {
            state.unconfirmed.pop_front();
        }
        state.unconfirmed.push_back(ask);
        ask.0
    }

    /// Returns when the ask was made, unless it is another replica's or a later one has been confirmed.
    pub fn take(&self, confirmation: &Confirmation, replica: &str) -> Option<Moment> {
        let number = *confirmation.asks.get(replica)?;
        let mut state = self.state.lock();
        while state.unconfirmed.pop_front_if(|(earlier, _)| *earlier < number).is_some() {}
        let (_, asked_at) = state.unconfirmed.pop_front_if(|(next, _)| *next == number)?;
        for watched in &mut state.namespaces {
            if confirmation.covered.binary_search(&watched.digest).is_ok() {
                watched.namespace.vouch_until(asked_at + self.lag_allowed);
                watched.confirmed = number;
            } else {
                watched.namespace.stop_vouching();
            }
        }
        drop(state);
        self.confirmed.send_replace(number);
        Some(asked_at)
    }

    /// Returns once an ask that was made after this call is confirmed, for the namespace or for all that are followed.
    pub async fn sync(&self, namespace: Option<&str>) -> Result<(), Error> {
        let mut confirmed = self.confirmed.subscribe();
        let next = self.state.lock().asked + 1;
        self.is_wanted.notify_one();
        let is_covered = |_: &u64| {
            let state = self.state.lock();
            state.namespaces.iter().filter(|watched| watched.is(namespace)).all(|watched| watched.confirmed >= next)
        };
        let covered =
            timeout(self.lag_allowed, confirmed.wait_for(|number| *number >= next && is_covered(number))).await;
        covered.map(drop).map_err(|_| Error::SyncUnconfirmed)
    }
}

impl Watched {
    /// `None` stands for any.
    fn is(&self, namespace: Option<&str>) -> bool {
        namespace.is_none_or(|name| name == self.namespace.policy().namespace)
    }
}
