//! This replica as a member of the fleet: it publishes its declarations, reads the log, and renews its lease for as
//! long as it keeps up.

use super::control::{Control, Mark, RenewalReport, SyncReply};
use super::declarations::Declarations;
use super::log::{Changes, Record};
use super::reader::{LogReader, ReplyOutcome};
use super::rules::{Rules, SharedRules};
use super::settlement::{LONGEST_WAIT, PrimaryProgress, Receipt, Settlement};
use super::usage;
use super::wake::{self, News};
use crate::clock::Moment;
use crate::fence::{Fence, LEASE};
use crate::position::RedisClock;
use crate::redis::{Connection, Failure, Link, Redis};
use crate::status::RedisStatus;
use crate::telemetry::Throttle;
use parking_lot::Mutex;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

/// Several renewals may fail before the lease lapses.
const RENEW_EVERY: Duration = LEASE.checked_div(5).unwrap();
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// While an Invalidate waits: no message tells of a lease that lapses.
const POLL_EVERY: Duration = Duration::from_millis(20);

/// This replica's declarations, as Redis has taken them.
struct Declared {
    declarations: Arc<Declarations>,
    digest: String,
    /// The log's end at that time. Entries up to it may have been appended without them.
    at: Mark,
}

enum Next {
    /// There is a cursor to report, or more to read.
    AtOnce,
    WhenWoken,
}

pub struct Coherence {
    redis: Arc<Redis>,
    control: Control,
    fence: Arc<Fence>,
    rules: Arc<SharedRules>,
    /// Its own, so that a renewal never queues behind entries.
    link: Link,
    wake: Notify,
    /// It has a receiver while an Invalidate waits.
    settled: watch::Sender<PrimaryProgress>,
    /// The epoch of the last append, or of the last try that was repeated.
    sent_under: Mutex<Arc<str>>,
    remembered: AtomicUsize,
    joined: CancellationToken,
    status: Mutex<RedisStatus>,
}

impl Coherence {
    pub fn new(redis: Arc<Redis>, fence: Arc<Fence>, rules: Arc<SharedRules>, replica_id: &str) -> Self {
        Self {
            control: Control::new(redis.clone(), replica_id),
            link: redis.link(1),
            redis,
            fence,
            rules,
            wake: Notify::new(),
            settled: watch::Sender::new(PrimaryProgress::none()),
            sent_under: Mutex::default(),
            remembered: AtomicUsize::new(0),
            joined: CancellationToken::new(),
            status: Mutex::default(),
        }
    }

    /// `apply` voids what a record names. `invalidate_later` is given each namespace that must be invalidated once
    /// more when its lag has passed.
    pub async fn run(&self, apply: impl Fn(Record), invalidate_later: impl Fn(&str)) -> Infallible {
        let hear = |news| {
            if news == News::Appended || self.settled.receiver_count() > 0 {
                self.wake.notify_one();
            }
        };
        tokio::select! {
            never = self.keep_in_step(LogReader::new(&self.fence, apply), invalidate_later) => never,
            never = wake::listen(&self.redis, hear) => never,
            never = self.fence.on_doubt(|| self.wake.notify_one()) => never,
            never = usage::watch(&self.redis, &self.link, &self.status) => never,
        }
    }

    /// Returns once there is a lease, or a try for one has failed. An error is a mistake in the config.
    pub async fn joined(&self) -> Result<(), &'static str> {
        self.joined.cancelled().await;
        self.redis.wrong_topology().map_or(Ok(()), Err)
    }

    /// Has changed declarations published at once, and not at the next renewal.
    pub fn publish_soon(&self) {
        self.wake.notify_one();
    }

    /// No renewal counts while this replica has invalidations that Redis has not taken.
    pub fn set_remembered(&self, count: usize) {
        if self.remembered.swap(count, SeqCst) > 0 && count == 0 {
            self.wake.notify_one();
        }
    }

    /// `connection` is the one that carried the deletes, so that both reached the same primary. `None` means that
    /// `rules` were outdated: start over with the current ones.
    pub async fn append(
        &self,
        connection: &Connection,
        changes: &Changes,
        rules: &Rules,
    ) -> Result<Option<Receipt>, Failure> {
        let Some(mark) = self.control.append(connection, &rules.published().version, changes).await? else {
            self.read_declarations(connection).await?;
            return Ok(None);
        };
        self.wake.notify_one();
        self.redis.confirm_primary(connection).await?;
        *self.sent_under.lock() = mark.epoch.clone();
        Ok(Some(Receipt { mark, confirmed: Moment::now() }))
    }

    /// Whether a failover explains why an invalidation could not be sent, so that it is worth another try. True at
    /// most once in an epoch. While Redis is away, it waits for as long as the lease runs.
    pub async fn has_failed_over(&self) -> bool {
        let Some(position) = self.fence.check_position(Duration::ZERO).await else { return false };
        std::mem::replace(&mut *self.sent_under.lock(), position.epoch.clone()) != position.epoch
    }

    pub async fn wait_until_settled(&self, receipt: &Receipt) -> Settlement {
        let mut settled = self.settled.subscribe();
        if settled.borrow().judge(receipt) == Settlement::Unknown {
            // This replica looks more often, and listens for reports, only while somebody waits.
            self.wake.notify_one();
        }
        let told = settled.wait_for(|progress| progress.judge(receipt) != Settlement::Unknown);
        match tokio::time::timeout_at((receipt.confirmed + LONGEST_WAIT).into(), told).await {
            Ok(Ok(progress)) => progress.judge(receipt),
            _ => Settlement::Unknown,
        }
    }

    /// Spares others from waiting for this replica's lease. Call it only once `run` has stopped.
    pub async fn leave(&self) {
        self.fence.stop_vouching();
        let left = async { self.control.leave(&self.link.connection().await?).await };
        if let Err(failure) = left.await {
            tracing::info!(%failure, "the lease could not be given up, and will lapse");
        }
    }

    pub fn status(&self) -> RedisStatus {
        let remembered_invalidations = self.remembered.load(SeqCst) as u64;
        let (leased, errors) = (self.fence.is_leased(), self.redis.errors());
        RedisStatus { leased, errors, remembered_invalidations, ..self.status.lock().clone() }
    }

    async fn keep_in_step(
        &self,
        mut reader: LogReader<'_, impl Fn(Record)>,
        invalidate_later: impl Fn(&str),
    ) -> Infallible {
        let (mut declared, mut reported_down, began) = (None, false, Moment::now());
        loop {
            let result = self.step(&mut reader, &mut declared, &invalidate_later).await;
            let leased = self.fence.is_leased();
            if leased || result.is_err() || began.elapsed() > LEASE {
                self.joined.cancel();
            }
            if leased && std::mem::take(&mut reported_down) {
                tracing::info!("Redis is back, and this replica has a lease again");
            }
            match result {
                Ok(Next::AtOnce) => {}
                Ok(Next::WhenWoken) => {
                    let pause = if self.settled.receiver_count() > 0 { POLL_EVERY } else { RENEW_EVERY };
                    let _ = tokio::time::timeout(pause, self.wake.notified()).await;
                }
                Err(failure) => {
                    // The cause may change, as when Redis comes up and turns out to refuse the login.
                    static REPEATED: Throttle = Throttle::new();
                    if !leased && (REPEATED.admit().is_some() || !reported_down) {
                        reported_down = true;
                        tracing::warn!(%failure, "no lease from Redis: cached answers are UNVERIFIED and Invalidate fails");
                    }
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// Publishes the declarations if Redis lacks them, and otherwise reads the log and renews the lease.
    ///
    /// The running lease is kept when the policies change. An Invalidate that has not heard of the change waits for
    /// this replica's report or its lease's end, and neither moves until what `publish` appended has been applied.
    async fn step(
        &self,
        reader: &mut LogReader<'_, impl Fn(Record)>,
        declared: &mut Option<Declared>,
        invalidate_later: &impl Fn(&str),
    ) -> Result<Next, Failure> {
        let connection = self.link.connection().await?;
        // Before the declarations are looked at, so that a change which this step misses is younger than the lease.
        let asked = Moment::now();
        let rules = self.rules.current();
        let Some(current) = declared.as_ref().filter(|it| Arc::ptr_eq(&it.declarations, rules.own())) else {
            *declared = self.publish(&connection, invalidate_later).await?;
            return Ok(Next::AtOnce);
        };

        let before = self.fence.position();
        let reported = match &before {
            Some(before) if before.epoch != current.at.epoch || before.cursor >= current.at.number => before.cursor,
            _ => 0,
        };
        let (position, caught_up_at_ms) = (before.as_deref(), reader.caught_up_at_ms());
        let report = RenewalReport { position, cursor: reported, caught_up_at_ms, digest: &current.digest };
        let reply = self.control.sync(&connection, report).await?;
        let clock = RedisClock { millis: reply.now_ms, asked, answered: Moment::now() };
        let config_epoch = self.redis.confirm_primary(&connection).await?.unwrap_or(reply.config_epoch);
        if config_epoch != reply.config_epoch || reader.has_left(&reply.epoch) {
            self.control.replace_epoch(&connection, &reply.epoch, config_epoch).await?;
            return Ok(Next::AtOnce);
        }

        let (outcome, position) = reader.read(&reply, clock);
        let is_in_step = reply.granted && reply.declared && position.cursor == reply.tail;
        if is_in_step && self.remembered.load(SeqCst) == 0 {
            reader.renew(&reply, asked);
        }
        self.settled.send_replace(PrimaryProgress::of(&reply, asked));
        self.note(&reply, outcome);
        if !reply.declared {
            *declared = None;
        } else if reply.rules_version != rules.published().version {
            self.read_declarations(&connection).await?;
        }
        if is_in_step && !reply.has_adopted && !position.adopted.is_empty() {
            self.control.publish_adopted(&connection, &position).await?;
        }
        Ok(if is_in_step && reply.continues && reported == position.cursor { Next::WhenWoken } else { Next::AtOnce })
    }

    /// `None` if the published declarations changed meanwhile.
    async fn publish(
        &self,
        connection: &Connection,
        invalidate_later: &impl Fn(&str),
    ) -> Result<Option<Declared>, Failure> {
        self.read_declarations(connection).await?;
        let rules = self.rules.current();
        let (own, published) = (rules.own(), rules.published());
        let stronger = own.stronger_than(&published.sets.iter().collect::<Vec<_>>());
        let mut changes = Changes::default();
        stronger.iter().for_each(|namespace| changes.add_namespace(namespace));
        let text = own.to_text();
        let digest = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(text.as_bytes()));
        let result =
            self.control.declare(connection, &published.version, &digest, &text, &rules.expand(&changes)).await;

        // The writes behind earlier invalidations may not have reached a trailing origin yet. A script whose reply
        // was lost may have run.
        let may_have_appended = match &result {
            Ok(end) => end.as_ref().is_some_and(|end| end.number > 0),
            Err(_) => true,
        };
        if may_have_appended {
            stronger.into_iter().filter(|namespace| !rules.lag(namespace).is_zero()).for_each(invalidate_later);
        }
        Ok(result?.map(|at| Declared { declarations: own.clone(), digest, at }))
    }

    async fn read_declarations(&self, connection: &Connection) -> Result<(), Failure> {
        self.rules.set_published(self.control.declarations(connection).await?);
        Ok(())
    }

    /// Passes a renewal's news on to the status and the log.
    fn note(&self, reply: &SyncReply, outcome: ReplyOutcome) {
        let (mut status, epoch) = (self.status.lock(), &*reply.epoch);
        status.replicas.clone_from(&reply.replicas);
        epoch.clone_into(&mut status.epoch);
        match outcome {
            ReplyOutcome::Continued => {}
            ReplyOutcome::FailedOver => {
                status.warm_failovers += 1;
                tracing::info!(epoch, "Redis failed over or restarted, and this replica keeps its cache");
            }
            ReplyOutcome::StartedOver => {
                status.resets += 1;
                tracing::warn!(epoch, "Redis lost the log, or this replica fell behind it: L1 starts over");
            }
        }
    }
}
