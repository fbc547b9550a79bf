//! The task that turns a binlog into batches of events, places barriers among them, and watches the catalog.

use super::binlog::Binlog;
use super::decoder::Decoder;
use super::gate::Gate;
use super::position::BinlogPlace;
use super::session::Sessions;
use super::{catalog, problems};
use crate::follow::catalog::Catalog;
use crate::follow::log::{Commit, Event, Problem};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// Ten heartbeats.
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// How often to look for changes that the binlog does not show, such as a setting or a grant.
const POLL: Duration = Duration::from_secs(10);

/// A batch ends with the binlog's event that reaches either of these.
const BATCH_EVENTS: usize = 1024;
const BATCH_BYTES: usize = 256 * 1024;

pub struct PlacedBarrier {
    pub id: u64,
    pub place: BinlogPlace,
}

pub struct Reader {
    pub binlog: Binlog,
    pub decoder: Decoder,
    pub asked: mpsc::Receiver<PlacedBarrier>,
    pub gate: Arc<Gate>,
    pub catalog: Catalog,
    pub loads: Arc<Sessions>,
}

impl Reader {
    pub fn start(self, log: Arc<Sessions>) -> BoxStream<'static, Result<Vec<Event>, Problem>> {
        let (sender, batches) = mpsc::channel(1);
        let polling = poll(log, self.loads.clone(), self.catalog.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let Err(problem) = tokio::select! {
                ended = self.read(&sender) => ended,
                ended = polling => ended,
            };
            problem
        }));
        let batches = stream::unfold(batches, |mut batches| async move { Some((Ok(batches.recv().await?), batches)) });
        let end = task.map(|ended| Err(ended.unwrap_or_else(|_| Problem("the binlog could not be decoded".into()))));
        batches.chain(stream::once(end)).boxed()
    }

    async fn read(mut self, sender: &mpsc::Sender<Vec<Event>>) -> Result<Infallible, Problem> {
        // A replica may only now apply DDL from before the binlog was opened.
        confirm_catalog(&self.gate, &self.loads, &self.catalog, &[]).await?;
        let mut barrier: Option<PlacedBarrier> = None;
        let mut last_heard = Instant::now();
        loop {
            let mut has_heard = false;
            tokio::select! {
                biased;
                Some(asked) = self.asked.recv(), if barrier.is_none() => barrier = Some(asked),
                event = self.binlog.next() => {
                    self.decoder.take_in(&event?);
                    self.read_what_has_arrived(barrier.as_ref())?;
                    has_heard = true;
                }
                () = tokio::time::sleep_until(last_heard + MAX_SILENCE) => {
                    return Err(Problem(format!("the server has sent no binlog or heartbeat for {MAX_SILENCE:?}")));
                }
            }
            if let Some(commit) = self.decoder.take_ddl() {
                send(sender, self.decoder.take_events()).await?;
                confirm_catalog(&self.gate, &self.loads, &self.catalog, &[commit]).await?;
            }
            if let Some(reached) = barrier.take_if(|barrier| self.decoder.has_passed(barrier.place)) {
                self.decoder.add_barrier(reached.id);
            }
            send(sender, self.decoder.take_events()).await?;
            if has_heard {
                last_heard = Instant::now();
            }
        }
    }

    fn read_what_has_arrived(&mut self, barrier: Option<&PlacedBarrier>) -> Result<(), Problem> {
        let mut bytes = 0;
        while bytes < BATCH_BYTES && self.decoder.event_count() < BATCH_EVENTS && !self.decoder.has_ddl() {
            if barrier.is_some_and(|barrier| self.decoder.has_passed(barrier.place)) {
                break;
            }
            let Some(event) = self.binlog.next().now_or_never().transpose()? else { break };
            bytes += event.data().len();
            self.decoder.take_in(&event);
        }
        Ok(())
    }
}

async fn send(sender: &mpsc::Sender<Vec<Event>>, events: Vec<Event>) -> Result<(), Problem> {
    if events.is_empty() {
        // A long run of other tables' rows must not keep the thread to itself.
        tokio::task::coop::consume_budget().await;
        return Ok(());
    }
    sender.send(events).await.map_err(|_| Problem("the binlog is closed".into()))
}

async fn confirm_catalog(gate: &Gate, loads: &Sessions, catalog: &Catalog, after: &[Commit]) -> Result<(), Problem> {
    gate.wait(after).await?;
    let mut session = loads.take().await?;
    catalog::confirm(&mut session, catalog).await?;
    loads.keep(session);
    Ok(())
}

/// Its sessions are new, since an old one keeps a privilege that was revoked.
async fn poll(log: Arc<Sessions>, loads: Arc<Sessions>, catalog: Catalog) -> Result<Infallible, Problem> {
    loop {
        tokio::time::sleep(POLL).await;
        let mut log_session = log.connect().await?;
        let mut loads_session = loads.connect().await?;
        problems::refuse_any(&mut log_session, &loads_session).await?;
        catalog::confirm(&mut loads_session, &catalog).await?;
        log_session.close().await;
        loads_session.close().await;
        // The server closes a session that is idle for long, as the gate's is when nobody writes.
        let mut kept = loads.take().await?;
        kept.bytes("DO 0").await?;
        loads.keep(kept);
    }
}
