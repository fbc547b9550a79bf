//! Refreshes of entries that are still being served: one at a time for each key, in a bounded pool.

use super::namespace::Namespace;
use crate::clock::Moment;
use crate::config::RefreshConfig;
use crate::key::Key;
use crate::status;
use crate::telemetry::Trace;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const BACK_OFF: Duration = Duration::from_secs(1);

/// For each namespace. Beyond it, stale entries are served without a refresh until there is room.
const MAX_REFRESHING: usize = 1 << 16;

#[derive(Clone, Copy)]
pub enum Runner {
    Pool,
    Caller,
}

/// A job is the stale keys of one call.
pub struct Pool {
    config: RefreshConfig,
    /// For the jobs that run and those that are queued.
    places: Arc<Semaphore>,
    workers: Semaphore,
}

pub struct Place(OwnedSemaphorePermit);

impl Pool {
    pub fn new(config: RefreshConfig) -> Self {
        let places = Arc::new(Semaphore::new(config.workers + config.queue));
        Self { config, places, workers: Semaphore::new(config.workers) }
    }

    /// `None` when the queue is full.
    pub fn reserve(&self) -> Option<Place> {
        self.places.clone().try_acquire_owned().ok().map(Place)
    }

    pub fn status(&self) -> status::RefreshStatus {
        let (workers, queue_capacity) = (self.config.workers as u64, self.config.queue as u64);
        let running = workers - self.workers.available_permits() as u64;
        let queued = (workers + queue_capacity - self.places.available_permits() as u64).saturating_sub(running);
        status::RefreshStatus { running, workers, queued, queue_capacity }
    }
}

impl Place {
    pub fn run(self, namespace: Arc<Namespace>, refreshes: Vec<Refresh>, trace: Option<Trace>) {
        tokio::spawn(async move {
            let (_place, _worker) = (self.0, namespace.tiers.refreshes.workers.acquire().await);
            let began = Moment::now();
            let seats = namespace.load_ahead(refreshes.iter().map(|refresh| &refresh.key));
            for (mut refresh, seat) in refreshes.into_iter().zip(&seats) {
                if let Some(seat) = seat
                    && seat.flight.landed().await.error.is_some()
                {
                    refresh.back_off();
                }
            }
            if let Some(trace) = trace {
                namespace.emit_spans(&trace, began, seats.iter().flatten());
            }
        });
    }
}

/// For each key, when its next refresh may begin: never while one runs.
#[derive(Default)]
pub struct Refreshing(Mutex<Turns>);

#[derive(Default)]
struct Turns {
    next: foldhash::HashMap<Key, Moment>,
    swept_at: Option<Moment>,
}

/// The sole right to refresh a key, until it is dropped.
pub struct Refresh {
    namespace: Arc<Namespace>,
    key: Key,
    retry_at: Option<Moment>,
}

impl Namespace {
    pub fn begin_refresh(self: &Arc<Self>, key: &Key, now: Moment) -> Option<Refresh> {
        let mut turns = self.refreshing.0.lock();
        if turns.swept_at.is_none_or(|swept_at| now.since(swept_at) > BACK_OFF) {
            turns.next.retain(|_, next| now < *next);
            turns.swept_at = Some(now);
        }
        if turns.next.len() >= MAX_REFRESHING || turns.next.get(key).is_some_and(|next| now < *next) {
            return None;
        }
        turns.next.insert(key.clone(), Moment::NEVER);
        Some(Refresh { namespace: self.clone(), key: key.clone(), retry_at: None })
    }
}

impl Refresh {
    pub fn back_off(&mut self) {
        self.retry_at = Some(Moment::now() + BACK_OFF.mul_f32(1.0 + fastrand::f32()));
    }
}

impl Drop for Refresh {
    fn drop(&mut self) {
        let next = &mut self.namespace.refreshing.0.lock().next;
        match self.retry_at {
            Some(retry_at) => next.insert(self.key.clone(), retry_at),
            None => next.remove(&self.key),
        };
    }
}
