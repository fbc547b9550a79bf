//! A bb8 pool of multiplexed connections to one place, which are opened on demand and replaced when they break.

use super::connection::Connection;
use super::context::Context;
use super::failure::Failure;
use bb8_redis::bb8::{ManageConnection, Pool, QueueStrategy};
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::watch;

/// Connecting goes on in the background, so it may take longer than any caller waits.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Link {
    pool: Pool<Manager>,
    /// bb8 lets its callers wait out their time when connecting fails. This tells them at once, and why.
    refusals: watch::Sender<Failure>,
    context: Arc<Context>,
}

impl Link {
    pub(super) fn new<F>(size: u32, context: &Arc<Context>, open: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Connection, Failure>> + Send + 'static,
    {
        let refusals = watch::Sender::new(Failure::timeout());
        let manager =
            Manager { open: Box::new(move || open().boxed()), refusals: refusals.clone(), broken: Mutex::default() };
        let pool = Pool::builder()
            .max_size(size)
            // A connection is never out of the pool for long, so bb8 would see no need for a second one.
            .min_idle((size > 1).then_some(size))
            .queue_strategy(QueueStrategy::Fifo)
            .connection_timeout(context.timeout())
            .retry_connection(false)
            .max_lifetime(None)
            .idle_timeout(None)
            .build_unchecked(manager);
        Self { pool, refusals, context: context.clone() }
    }

    /// Each of the pool's connections in turn. Clones pipeline their commands, so the pool has it back at once.
    pub async fn connection(&self) -> Result<Connection, Failure> {
        let mut refusals = self.refusals.subscribe();
        let connection = tokio::select! {
            biased;
            pooled = self.pool.get() => pooled.map(|pooled| pooled.clone()).map_err(|_| Failure::timeout()),
            _ = refusals.changed() => Err(refusals.borrow().clone()),
        };
        connection.inspect_err(|_| self.context.count_error())
    }
}

struct Manager {
    open: Box<dyn Fn() -> BoxFuture<'static, Result<Connection, Failure>> + Send + Sync>,
    refusals: watch::Sender<Failure>,
    /// Shared by the open connections. What broke one has most likely broken all, and finding that out for each in
    /// turn would cost a timeout each.
    broken: Mutex<Arc<AtomicBool>>,
}

impl ManageConnection for Manager {
    type Connection = Connection;
    type Error = Failure;

    async fn connect(&self) -> Result<Connection, Failure> {
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, (self.open)()).await;
        let connection = opened.unwrap_or_else(|_| Err(Failure::timeout())).inspect_err(|failure| {
            self.refusals.send_replace(failure.clone());
        })?;
        let mut broken = self.broken.lock();
        if broken.load(Relaxed) {
            *broken = Arc::default();
        }
        Ok(connection.with_broken_flag(broken.clone()))
    }

    async fn is_valid(&self, connection: &mut Connection) -> Result<(), Failure> {
        connection.ping_if_idle().await;
        if connection.is_broken() { Err(Failure::Unreachable("the connection broke".into())) } else { Ok(()) }
    }

    fn has_broken(&self, connection: &mut Connection) -> bool {
        connection.is_broken()
    }
}
