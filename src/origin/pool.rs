//! An origin's connections. sqlx's pool pings on each acquire and release, and a dead socket keeps its place there.

mod timed;

pub use timed::TimedConnection;

use super::breaker::{Breaker, Transition};
use super::connect::Address;
use super::driver::Connection;
use super::failure::{Failure, Fault};
use super::rate::{Rate, RatePermit};
use super::recheck::OriginHalf;
use super::room::KeptBuffer;
use super::runtime::RUNTIME;
use super::share::Common;
use crate::clock::Moment;
use crate::config::OriginConfig;
use crate::status;
use crate::telemetry::Throttle;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;
use timed::no_answer;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tracing::{info, warn};

/// Firewalls forget a quiet connection after a few minutes, and tell neither end.
const MAX_IDLE: Duration = Duration::from_secs(60);
/// How long a connection that holds a WAL waits for the query that was next in line.
const HAND_OVER: Duration = Duration::from_millis(5);
/// So that connections follow a host name that has moved.
const MAX_AGE: Duration = Duration::from_secs(600);
/// How long the pool does with one connection fewer, after the server had no room for it.
const EXHAUSTED_PAUSE: Duration = Duration::from_secs(1);

pub struct ConnectionPool {
    name: String,
    config: OriginConfig,
    breaker: Breaker,
    rate: Rate,
    common: Common,
    for_rechecks: OriginHalf,
    /// Key scans are long, so they get only some of the connections.
    scans: Semaphore,
    /// Queries in the namespaces' queues.
    waiting: AtomicUsize,
    address: Address,
    slots: Arc<Semaphore>,
    /// How many of the slots are set aside, because the server had no room for their connections.
    set_aside: AtomicUsize,
    /// The last one in is the first out, so that a few connections hold the prepared statements.
    idle: Mutex<Vec<Pooled>>,
    unreachable_log: Throttle,
}

/// What is fixed when a connection is opened.
#[derive(Clone, Copy, PartialEq)]
struct ConnectionLimits {
    /// Of each query.
    time: Duration,
    /// How far a driver may read ahead.
    rows_ahead: usize,
}

struct Pooled {
    connection: Connection,
    limits: ConnectionLimits,
    opened: Moment,
    released: Option<Moment>,
    buffer: KeptBuffer,
}

impl Pooled {
    fn is_worn(&self) -> bool {
        self.opened.elapsed() > MAX_AGE || self.has_idled_for(MAX_IDLE) || self.connection.is_outdated()
    }

    fn has_idled_for(&self, time: Duration) -> bool {
        self.released.is_some_and(|at| at.elapsed() >= time)
    }
}

impl ConnectionPool {
    pub fn new(name: &str, config: &OriginConfig, address: Address) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            config: config.clone(),
            breaker: Breaker::new(config.breaker.failures),
            rate: Rate::new(config.max_queries_per_second),
            common: Common::new(config),
            for_rechecks: OriginHalf::new(config),
            scans: Semaphore::new((config.max_connections / 8).max(1)),
            waiting: AtomicUsize::new(0),
            address,
            slots: Arc::new(Semaphore::new(config.max_connections)),
            set_aside: AtomicUsize::new(0),
            idle: Mutex::default(),
            unreachable_log: Throttle::new(),
        })
    }

    pub fn config(&self) -> &OriginConfig {
        &self.config
    }

    pub fn common(&self) -> &Common {
        &self.common
    }

    pub fn for_rechecks(&self) -> &OriginHalf {
        &self.for_rechecks
    }

    pub fn is_breaker_open(&self) -> bool {
        self.breaker.is_open()
    }

    pub async fn rate_permit(&self) -> RatePermit {
        self.rate.permit().await
    }

    /// The right to take a slot for long.
    pub async fn scan_turn(&self) -> (SemaphorePermit<'_>, OwnedSemaphorePermit) {
        let turn = self.scans.acquire().await.expect("the semaphore is never closed");
        (turn, self.common.connection().await)
    }

    /// A namespace's queue has gone from `before` to `now` queries.
    pub fn note_waiting(&self, before: usize, now: usize) {
        self.waiting.fetch_add(now, Relaxed);
        self.waiting.fetch_sub(before, Relaxed);
    }

    pub async fn slot(self: &Arc<Self>) -> Slot {
        let permit = self.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
        Slot {
            pool: self.clone(),
            pooled: self.idle.lock().pop(),
            limits: self.limits_for_loads(),
            clean: true,
            permit: Some(permit),
        }
    }

    pub fn status(&self) -> status::OriginStatus {
        let unused = self.slots.available_permits() + self.set_aside.load(Relaxed);
        status::OriginStatus {
            name: self.name.clone(),
            follow: None,
            breaker_open: self.breaker.is_open(),
            connections_in_use: self.config.max_connections.saturating_sub(unused) as u64,
            max_connections: self.config.max_connections as u64,
            waiting: self.waiting.load(Relaxed) as u64,
        }
    }

    pub async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        futures_util::future::join_all(idle.into_iter().map(|pooled| pooled.connection.close())).await;
    }

    /// Any row of a policy's query may be large.
    fn limits_for_loads(&self) -> ConnectionLimits {
        ConnectionLimits { time: self.config.timeout, rows_ahead: 1 }
    }

    /// One that holds a WAL is kept only for a waiting query, which would otherwise open the file and parse its whole
    /// schema again.
    fn keep_idle(self: &Arc<Self>, pooled: Pooled) {
        let holds_a_wal = pooled.connection.holds_a_wal();
        if holds_a_wal && self.waiting.load(Relaxed) == 0 {
            return;
        }
        self.idle.lock().push(Pooled { released: Some(Moment::now()), ..pooled });
        if holds_a_wal {
            let pool = self.clone();
            RUNTIME.spawn(async move {
                tokio::time::sleep(HAND_OVER).await;
                pool.idle.lock().retain(|pooled| !pooled.has_idled_for(HAND_OVER));
            });
        }
    }

    async fn connect(self: &Arc<Self>, limits: ConnectionLimits) -> Result<Pooled, Failure> {
        // Or they would keep a replaced file on the disk.
        self.idle.lock().retain(|pooled| !pooled.connection.is_outdated());
        let began = Moment::now();
        let opened = self.open(limits).await;
        let is_down = opened.as_ref().is_err_and(|failure| failure.fault != Fault::Exhausted);
        if is_down && self.breaker.failed(began, Moment::now()) == Transition::Flipped {
            warn!(origin = self.name, "the origin's breaker opened");
            tokio::spawn(probe(Arc::downgrade(self), self.config.breaker.probe_every));
        }
        opened
    }

    async fn open(&self, limits: ConnectionLimits) -> Result<Pooled, Failure> {
        let connecting = self.address.connect(limits.time, limits.rows_ahead);
        let Failure { fault, cause, .. } = match tokio::time::timeout(self.config.timeout, connecting).await {
            Ok(Ok(connection)) => {
                self.answered();
                return Ok(Pooled {
                    connection,
                    limits,
                    opened: Moment::now(),
                    released: None,
                    buffer: KeptBuffer::default(),
                });
            }
            Ok(Err(failure)) => failure,
            Err(_) => Failure::new(Fault::Silent, no_answer(self.config.timeout)),
        };
        if let Some(suppressed) = self.unreachable_log.admit() {
            warn!(origin = self.name, cause, suppressed, "cannot connect to the origin");
        }
        if fault == Fault::Exhausted {
            self.answered();
        }
        let fault = if fault == Fault::Exhausted { fault } else { Fault::Unreachable };
        Err(Failure::new(fault, format!("cannot connect: {cause}")))
    }

    /// Keeps a slot out of use for a while, so that loads queue for the connections that the server does allow.
    fn set_aside(self: &Arc<Self>, permit: Option<OwnedSemaphorePermit>) {
        let (pool, Some(permit)) = (self.clone(), permit) else { return };
        pool.set_aside.fetch_add(1, Relaxed);
        tokio::spawn(async move {
            tokio::time::sleep(EXHAUSTED_PAUSE).await;
            pool.set_aside.fetch_sub(1, Relaxed);
            drop(permit);
        });
    }

    fn answered(&self) {
        if self.breaker.succeeded() == Transition::Flipped {
            info!(origin = self.name, "the origin's breaker closed");
        }
    }
}

/// Closes the breaker when the origin is back, at no caller's expense.
async fn probe(pool: Weak<ConnectionPool>, every: Duration) {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + every, every);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let Some(pool) = pool.upgrade().filter(|pool| pool.breaker.is_open()) else { return };
        let mut slot = pool.slot().await;
        slot.retire().await;
        slot.pooled = pool.open(slot.limits).await.ok();
    }
}

/// The right to one connection.
pub struct Slot {
    pool: Arc<ConnectionPool>,
    pooled: Option<Pooled>,
    limits: ConnectionLimits,
    /// False while replies are unread, so that a connection left in the middle of a query is never used again.
    clean: bool,
    /// `None` once a wait for room at the server has run out.
    permit: Option<OwnedSemaphorePermit>,
}

impl Slot {
    /// For many small rows, under another time limit, which takes a connection of its own.
    pub fn for_scan(mut self, limit: Duration) -> Self {
        self.limits = ConnectionLimits { time: limit, rows_ahead: 64 };
        self
    }

    /// Whether the last query went to a connection that had lain idle, and so may have been closed long before.
    pub fn is_reused(&self) -> bool {
        self.pooled.as_ref().is_some_and(|pooled| pooled.released.is_some())
    }

    pub async fn connection(&mut self) -> Result<TimedConnection<'_>, Failure> {
        if self.pool.breaker.is_open() {
            return Err(Failure::new(Fault::BreakerOpen, "the origin cannot be reached"));
        }
        if !std::mem::replace(&mut self.clean, true) {
            self.pooled = None;
        }
        let give_up_at = Moment::now() + self.pool.config.timeout;
        let pooled = loop {
            if self.pooled.as_ref().is_some_and(|pooled| pooled.is_worn() || pooled.limits != self.limits) {
                self.retire().await;
            }
            if let Some(pooled) = self.pooled.take() {
                break pooled;
            }
            match self.pool.connect(self.limits).await {
                Err(failure) if failure.fault == Fault::Exhausted => self.wait_for_room(give_up_at, failure).await?,
                connected => break connected?,
            }
        };
        let connection = &mut self.pooled.insert(pooled).connection;
        Ok(TimedConnection::new(connection, &self.pool, self.limits.time, &mut self.clean))
    }

    /// Trades this slot for the next that comes free, which may bring a connection along.
    async fn wait_for_room(&mut self, give_up_at: Moment, failure: Failure) -> Result<(), Failure> {
        self.pool.set_aside(self.permit.take());
        let mut next = tokio::time::timeout_at(give_up_at.into(), self.pool.slot()).await.map_err(|_| failure)?;
        (self.permit, self.pooled) = (next.permit.take(), next.pooled.take());
        Ok(())
    }

    /// A connection keeps a buffer as large as the largest row that it has read, so it is closed if that is too much.
    pub async fn limit_buffer(&mut self, largest_row: usize) {
        if self.pooled.as_mut().is_some_and(|pooled| !pooled.buffer.try_grow(largest_row)) {
            self.retire().await;
        }
    }

    /// Closes the connection.
    pub async fn retire(&mut self) {
        if let Some(pooled) = self.pooled.take() {
            pooled.connection.close().await;
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let is_reusable = |pooled: &Pooled| self.clean && pooled.limits == self.pool.limits_for_loads();
        if let Some(pooled) = self.pooled.take().filter(is_reusable) {
            self.pool.keep_idle(pooled);
        }
    }
}
