//! Warm-up. It uses the ordinary load path, so replicas share the reading and lifetimes are jittered.

use super::namespace::Namespace;
use crate::error::Error;
use crate::key::{Key, Parsed};
use crate::l2::KEYS_PER_COMMAND;
use crate::policy::WarmPolicy;
use crate::status::WarmProgress;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;

/// The keys are read first, so that no connection is held while the rows load.
const MAX_KEYS: usize = 1_000_000;

/// Few, to leave the origin's connections to callers.
const CHUNKS_AT_ONCE: usize = 2;

/// Keys that a limit refused are tried again, until this many tries in a row have loaded none.
const BUSY_TRIES: u32 = 30;
const BUSY_PAUSE: Duration = Duration::from_millis(100);

impl Namespace {
    /// Returns when it is done or out of time. The gateway serves either way.
    pub async fn warm_at_start(self: Arc<Self>) {
        let Some(policy) = &self.policy.warm else { return };
        let namespace = &self.policy.namespace;
        match tokio::time::timeout(policy.timeout, self.warm(policy, drop)).await {
            Ok(Ok(WarmProgress { loaded, failed, .. })) => tracing::info!(namespace, loaded, failed, "warmed up"),
            Ok(Err(error)) => tracing::warn!(namespace, %error, "warm-up failed"),
            Err(_) => tracing::warn!(namespace, "warm-up was cut short by warm.timeout"),
        }
    }

    pub fn warm_on_request(self: Arc<Self>) -> Result<BoxStream<'static, Result<WarmProgress, Error>>, Error> {
        let policy = self.policy.warm.clone().ok_or(Error::NoWarmQuery)?;
        if self.policy.cache_only {
            return Err(Error::CacheOnly);
        }
        let (sender, mut receiver) = mpsc::channel(1);
        // A task of its own, so that a client which reads nothing does not keep a turn for ever.
        tokio::spawn(async move {
            let report = |progress| _ = sender.try_send(Ok(progress));
            tokio::select! {
                result = self.warm(&policy, report) => drop(sender.send(result).await),
                () = sender.closed() => {}
            }
        });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }

    async fn warm(self: &Arc<Self>, policy: &WarmPolicy, report: impl Fn(WarmProgress)) -> Result<WarmProgress, Error> {
        self.tiers.joined.cancelled().await;
        let _turn = self.tiers.warm_ups.acquire().await;
        let keys = self.keys_to_warm(policy).await?;
        let mut progress = WarmProgress { total: keys.len() as u64, loaded: 0, failed: 0 };
        report(progress);
        let starts = stream::iter((0..keys.len()).step_by(KEYS_PER_COMMAND));
        let chunks = starts.map(|start| self.warm_chunk(&keys[start..keys.len().min(start + KEYS_PER_COMMAND)]));
        let mut chunks = chunks.buffer_unordered(CHUNKS_AT_ONCE);
        while let Some((loaded, failed)) = chunks.next().await {
            progress = WarmProgress { loaded: progress.loaded + loaded, failed: progress.failed + failed, ..progress };
            report(progress);
        }
        Ok(progress)
    }

    async fn keys_to_warm(&self, policy: &WarmPolicy) -> Result<Vec<Key>, Error> {
        let keys = Arc::new(Mutex::new(Vec::new()));
        let (found, own) = (keys.clone(), self.policy.clone());
        let collect = move |key: Key| {
            let mut found = found.lock();
            if let Ok(Parsed::Admitted(key)) = own.key.parse(key.as_str().as_bytes()) {
                found.push(key);
            }
            if found.len() < MAX_KEYS {
                return ControlFlow::Continue(());
            }
            tracing::warn!(namespace = own.namespace, "warm-up takes only the first {MAX_KEYS} keys");
            ControlFlow::Break(())
        };
        self.source.scan_keys(&policy.keys_query, policy.timeout, collect).await?;
        Ok(std::mem::take(&mut keys.lock()))
    }

    /// How many were loaded, and how many failed.
    async fn warm_chunk(self: &Arc<Self>, keys: &[Key]) -> (u64, u64) {
        let (mut left, mut loaded, mut idle_tries): (Vec<_>, _, _) = (keys.iter().collect(), 0, 0);
        while idle_tries < BUSY_TRIES {
            idle_tries += 1;
            let seats = self.load_ahead(left.iter().copied());
            for (key, seat) in std::mem::take(&mut left).into_iter().zip(seats) {
                let error = if let Some(seat) = seat { seat.flight.landed().await.error } else { None };
                match error {
                    None => (loaded, idle_tries) = (loaded + 1, 0),
                    Some(Error::OriginBusy) => left.push(key),
                    Some(_) => {}
                }
            }
            if left.is_empty() {
                break;
            }
            tokio::time::sleep(BUSY_PAUSE).await;
        }
        (loaded, keys.len() as u64 - loaded)
    }
}
