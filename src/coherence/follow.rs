//! Follows the log, and renews the lease for as long as it keeps up.

use super::epochs::LeftEpochs;
use super::log::{self, Record};
use super::{Coherence, Rules, Settled, control_script};
use crate::clock::Moment;
use crate::fence::LEASE;
use crate::key::NamespaceId;
use crate::position::{Position, RedisClock};
use crate::redis::{Failure, Script};
use crate::status;
use crate::telemetry::Throttle;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use tokio_util::sync::CancellationToken;

static SYNC: LazyLock<Script> = LazyLock::new(|| control_script(include_str!("sync.lua")));

/// Several renewals may fail before the lease lapses.
const RENEW_EVERY: Duration = LEASE.checked_div(5).unwrap();
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// While an Invalidate waits: no message tells of a lease that lapses.
const POLL_EVERY: Duration = Duration::from_millis(20);
const USAGE_EVERY: Duration = Duration::from_secs(5);

type Stamps = Vec<(Vec<u8>, u64)>;
type Replicas = Vec<(String, u64, u64)>;
/// As the last line of `sync.lua` has it.
type Reply = (String, String, u64, u64, u64, u64, u64, bool, Vec<Vec<u8>>, Stamps, Replicas);

/// This replica's rules as the control key holds them.
#[derive(Default)]
struct Declared {
    rules: Arc<Rules>,
    text: String,
    digest: String,
    known_to_redis: bool,
}

impl Declared {
    fn new(rules: Arc<Rules>) -> Self {
        let text = rules.to_text();
        let digest = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(text.as_bytes()));
        Self { rules, text, digest, known_to_redis: false }
    }
}

enum Next {
    /// There is a cursor to report, or more to read.
    AtOnce,
    WhenWoken,
}

impl Coherence {
    /// `apply` voids what a record names. `tried` is cancelled once there is a lease, or a try for one has failed.
    pub async fn follow(&self, apply: impl Fn(Record), tried: &CancellationToken) -> Infallible {
        tokio::select! {
            never = self.keep_in_step(apply, tried) => never,
            never = self.listen() => never,
            never = self.watch_usage() => never,
        }
    }

    async fn keep_in_step(&self, apply: impl Fn(Record), tried: &CancellationToken) -> Infallible {
        let (mut declared, mut reported_down) = (Declared::default(), false);
        let mut left = LeftEpochs::default();
        loop {
            let result = self.sync(&mut declared, &mut left, &apply).await;
            let leased = self.fence.is_leased();
            if leased || result.is_err() {
                tried.cancel();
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

    async fn sync(
        &self,
        declared: &mut Declared,
        left: &mut LeftEpochs,
        apply: &impl Fn(Record),
    ) -> Result<Next, Failure> {
        let rules = self.conditions.lock().rules.clone();
        if !Arc::ptr_eq(&rules, &declared.rules) {
            *declared = Declared::new(rules);
        }
        let before = self.fence.position();
        let (old_epoch, old_cursor) = before.as_ref().map_or(("", 0), |before| (&*before.epoch, before.cursor));
        let mut command = self.command(&SYNC);
        command.arg(&self.id).arg(&self.redis.names.settled_channel).arg(old_epoch).arg(old_cursor);
        command.arg(log::ENTRIES_PER_COMMAND).arg(&declared.digest);
        command.arg(if declared.known_to_redis { "" } else { &declared.text });

        let connection = self.link.connection().await?;
        let asked = Moment::now();
        let (epoch, node, began_under, millis, tail, settled, rules_stamp, continues, entries, stamps, replicas): Reply =
            connection.run(&SYNC, &command).await?;
        let clock = RedisClock { millis, asked, answered: Moment::now() };
        let config_epoch = self.redis.confirm_primary(&connection).await?.unwrap_or(began_under);
        if began_under != config_epoch || left.contains(&epoch) {
            self.replace_epoch(&connection, &epoch, config_epoch).await?;
            return Ok(Next::AtOnce);
        }
        if let Some(before) = before.as_ref().filter(|before| *before.epoch != *epoch) {
            left.add(before.epoch.clone());
        }

        let (epoch, node): (Arc<str>, _) = (epoch.into(), node.into());
        let stamps = stamps.into_iter().filter_map(|(id, stamp)| Some((namespace_id(&id)?, stamp))).collect();
        let mut position =
            Position { epoch: epoch.clone(), node, cursor: tail, stamps: Arc::new(stamps), rules_stamp, clock };
        match before.as_deref().filter(|_| continues) {
            Some(before) => {
                (position.cursor, position.stamps) = (before.cursor, before.stamps.clone());
                self.apply_entries(&mut position, &entries, apply);
                if rules_stamp != before.rules_stamp {
                    declared.rules.dependents().for_each(|dependent| apply(Record::Namespace(dependent)));
                }
            }
            None => self.start_over(&position, before.is_some()),
        }

        declared.known_to_redis = rules_stamp != 0 || declared.text.is_empty();
        let caught_up = position.cursor == tail && declared.known_to_redis;
        let conditions = self.conditions.lock();
        if caught_up && conditions.remembered == 0 && Arc::ptr_eq(&conditions.rules, &declared.rules) {
            self.fence.renew(asked);
        }
        drop(conditions);

        let replicas =
            replicas.into_iter().map(|(id, lease_left_ms, behind)| status::ReplicaStatus { id, lease_left_ms, behind });
        self.status.lock().replicas = replicas.collect();
        self.settled.send_if_modified(|all| {
            let moved = all.position != settled || all.epoch != epoch;
            *all = Settled { epoch, position: settled };
            moved
        });
        Ok(if caught_up && continues && entries.is_empty() { Next::WhenWoken } else { Next::AtOnce })
    }

    fn apply_entries(&self, position: &mut Position, entries: &[Vec<u8>], apply: &impl Fn(Record)) {
        let parsed: Vec<_> = entries.iter().map(|entry| log::parse_entry(entry)).collect();
        for records in &parsed {
            position.cursor += 1;
            for record in records.iter().flatten() {
                if let Record::Namespace(namespace) = record {
                    Arc::make_mut(&mut position.stamps).insert(*namespace, position.cursor);
                }
            }
        }
        self.fence.advance(position.clone());
        for records in parsed {
            match records {
                Some(records) => records.into_iter().for_each(apply),
                None => self.fence.begin_era(),
            }
        }
    }

    fn start_over(&self, position: &Position, had_position: bool) {
        self.fence.advance(position.clone());
        self.fence.begin_era();
        let mut status = self.status.lock();
        status.epoch = position.epoch.to_string();
        if had_position {
            status.resets += 1;
            tracing::warn!(epoch = status.epoch, "Redis lost the log, or this replica fell behind it: L1 starts over");
        }
    }

    async fn watch_usage(&self) -> Infallible {
        loop {
            let pause = if self.read_usage().await.is_ok() { USAGE_EVERY } else { LEASE };
            tokio::time::sleep(pause).await;
        }
    }
}

fn namespace_id(bytes: &[u8]) -> Option<NamespaceId> {
    Some(NamespaceId(u64::from_le_bytes(bytes.try_into().ok()?)))
}
