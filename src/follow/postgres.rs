//! PostgreSQL's change log: logical replication with `pgoutput`.
//!
//! An open log has four connections. At `follow.url`, one streams and one writes markers. At the origin's own URL, one
//! is the visibility gate and one watches the catalog.

mod catalog;
mod client;
mod decoder;
mod digest;
mod frames;
mod gate;
mod marker;
mod position;
mod requirements;
mod routines;
mod rows;
mod session;
mod slot;
mod stream;
mod table;
mod writers;

use super::catalog::{Catalog, SqlNames};
use super::log::{Commit, Database, Log, LogControl, LogPosition, Problem};
use crate::config::OriginConfig;
use crate::origin::PostgresServer;
use client::ReplicationClient;
use decoder::Decoder;
use digest::CatalogWatch;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use gate::Gate;
use marker::Markers;
use position::{Lsn, PositionSource, WalPosition};
use requirements::ServerFacts;
use session::PostgresSession;
use slot::ReplicationSlot;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// `fleet` names the replicas that take turns to follow it, or is `None` without Redis. It connects to nothing yet.
pub fn database(origin: &OriginConfig, fleet: Option<&str>) -> Result<Arc<dyn Database>, String> {
    let follow = origin.follow.as_ref().ok_or("the origin is not followed")?;
    let loads = PostgresServer::parse(origin.url.expose(), origin.password.as_ref())?;
    let primary = PostgresServer::parse(follow.url.expose(), follow.password.as_ref())
        .map_err(|error| format!("`follow.url`: {error}"))?;
    Ok(Arc::new(Postgres {
        lasting_slot: fleet.map(|fleet| ReplicationSlot::lasting(fleet, &loads, &follow.publication)),
        loads: Arc::new(loads),
        primary: Arc::new(primary),
        publication: follow.publication.clone(),
        is_stuck: Arc::default(),
    }))
}

struct Postgres {
    /// Where loads read, which may be a standby or a pooler.
    loads: Arc<PostgresServer>,
    primary: Arc<PostgresServer>,
    publication: String,
    /// Without Redis there is no position to resume from, so each log has a temporary slot.
    lasting_slot: Option<ReplicationSlot>,
    /// The server failed to decode its log, and would fail at the same place again.
    is_stuck: Arc<AtomicBool>,
}

impl Database for Postgres {
    fn problems(&self) -> BoxFuture<'_, Result<Vec<Problem>, Problem>> {
        async move { Ok(self.examine(&PostgresSession::new(&self.primary), &PostgresSession::new(&self.loads)).await?.1) }.boxed()
    }

    fn catalog<'a>(&'a self, names: &'a SqlNames) -> BoxFuture<'a, Result<Catalog, Problem>> {
        async move { Ok(catalog::read(&PostgresSession::new(&self.loads), names, &self.publication).await?.catalog) }
            .boxed()
    }

    fn open<'a>(
        &'a self,
        catalog: &'a Catalog,
        resume: Option<&'a LogPosition>,
    ) -> BoxFuture<'a, Result<Log, Problem>> {
        self.open_log(catalog, resume).boxed()
    }
}

impl Postgres {
    async fn examine(
        &self,
        primary: &PostgresSession,
        loads: &PostgresSession,
    ) -> Result<(ServerFacts, Vec<Problem>), Problem> {
        let facts = ServerFacts::read(primary, &self.publication, self.lasting_slot.as_ref()).await?;
        let mut problems = facts.problems(&self.publication, self.lasting_slot.is_some());
        problems.extend(facts.difference_from(loads).await?);
        Ok((facts, problems))
    }

    async fn open_log(&self, catalog: &Catalog, resume: Option<&LogPosition>) -> Result<Log, Problem> {
        let (primary, loads) = (PostgresSession::new(&self.primary), PostgresSession::new(&self.loads));
        let (facts, problems) = self.examine(&primary, &loads).await?;
        if !problems.is_empty() {
            let sentences: Vec<_> = problems.into_iter().map(|problem| problem.0).collect();
            return Err(Problem(sentences.join("; ")));
        }
        let watch = CatalogWatch::start(loads, catalog, &self.publication).await?;
        let mut client = ReplicationClient::connect(&self.primary).await?;
        let source = PositionSource::new(&client.history().await?, &facts, catalog);
        let slot = self.lasting_slot.clone().unwrap_or_else(ReplicationSlot::temporary);
        let kept_from = slot.prepare(&primary, &mut client).await?;

        let now = marker::write_unaddressed(&primary).await?;
        let resume = resume.and_then(WalPosition::parse).filter(|position| {
            let is_kept = kept_from.is_some_and(|kept_from| (kept_from..=now).contains(&position.lsn));
            is_kept && position.source.log == source.log && !self.is_stuck.load(Ordering::Relaxed)
        });
        let start = resume.map_or(now, |position| position.lsn);
        let mut opened_at = now;
        // Whoever first followed these tables has waited already, so a long transaction delays no take-over.
        if resume.is_none_or(|position| position.source.tables != source.tables) {
            writers::wait_for_open_ones(&primary, &watch.reading().relation_oids()).await?;
            opened_at = marker::write_unaddressed(&primary).await?;
        }
        slot.start(&primary, &mut client, start, &self.publication).await?;
        self.is_stuck.store(false, Ordering::Relaxed);

        let control = Arc::new(WalControl {
            primary,
            gate: Gate::new(PostgresSession::new(&self.loads), opened_at),
            markers: Markers::new(),
            slot,
            source,
            released: AtomicU64::new(0),
            retained_bytes: parking_lot::Mutex::new(None),
        });
        let decoder = Decoder::new(watch.reading(), control.markers.clone(), source, start);
        let events = stream::start(client, decoder, watch, control.clone(), self.is_stuck.clone());
        Ok(Log { is_resumed: resume.is_some(), events, control })
    }
}

struct WalControl {
    primary: PostgresSession,
    gate: Gate,
    markers: Markers,
    slot: ReplicationSlot,
    source: PositionSource,
    /// An `Lsn`. The server ignores 0.
    released: AtomicU64,
    retained_bytes: parking_lot::Mutex<Option<u64>>,
}

impl WalControl {
    fn released(&self) -> Lsn {
        Lsn(self.released.load(Ordering::Relaxed))
    }

    /// Reads what may change at the primary while the log is open.
    async fn poll_primary(&self) -> Result<(), Problem> {
        let state = self.slot.state(&self.primary).await?;
        *self.retained_bytes.lock() = state.and_then(|state| state.retained_bytes);
        requirements::refuse_synchronous(&self.primary).await
    }
}

impl LogControl for WalControl {
    fn barrier(&self, id: u64) -> BoxFuture<'_, Result<(), Problem>> {
        self.markers.write(&self.primary, id).boxed()
    }

    fn wait_until_visible<'a>(&'a self, commits: &'a [Commit]) -> BoxFuture<'a, Result<(), Problem>> {
        self.gate.wait(commits).boxed()
    }

    fn release(&self, position: &LogPosition) {
        if let Some(position) = WalPosition::parse(position).filter(|position| position.source.log == self.source.log) {
            self.released.fetch_max(position.lsn.0, Ordering::Relaxed);
        }
    }

    fn retained_bytes(&self) -> Option<u64> {
        *self.retained_bytes.lock()
    }
}
