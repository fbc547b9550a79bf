//! The task behind an open log. It reads the stream, reports to the server, and polls for what the stream omits.

use super::WalControl;
use super::client::{ReplicationClient, Sender, unexpected};
use super::decoder::Decoder;
use super::digest::CatalogWatch;
use super::frames::{Frames, ServerError};
use crate::follow::log::{Event, Problem};
use bytes::BufMut;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use postgres_protocol::message::frontend::CopyData;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

const EVENTS_IN_BATCH: usize = 1024;
const BATCHES_AHEAD: usize = 2;
/// Each report asks for an answer, so an idle server is not silent.
const REPORT_EVERY: Duration = Duration::from_millis(500);
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const POLL_EVERY: Duration = Duration::from_secs(1);
/// 2000-01-01, from which the protocol counts, since 1970.
const EPOCH: Duration = Duration::from_secs(946_684_800);

type EventBatch = Result<Vec<Event>, Problem>;

pub fn start(
    client: ReplicationClient,
    decoder: Decoder,
    watch: CatalogWatch,
    control: Arc<WalControl>,
    is_stuck: Arc<AtomicBool>,
) -> BoxStream<'static, EventBatch> {
    let (batches, receiver) = mpsc::channel(BATCHES_AHEAD);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let reader = Reader { frames: client.frames, decoder, is_stuck };
        // The first to fail drops the others, which frees the slot even if nobody takes the error.
        let Err(problem) = tokio::select! {
            biased;
            ended = reader.run(&watch, &batches) => ended,
            ended = report(client.sender, &control) => ended,
            ended = poll_catalog(&watch) => ended,
            ended = poll_primary(&control) => ended,
        };
        let _ = batches.send(Err(problem)).await;
    }));
    let next = |(mut receiver, task): (mpsc::Receiver<EventBatch>, AbortOnDropHandle<()>)| async move {
        let batch = receiver.recv().await?;
        Some((batch, (receiver, task)))
    };
    futures_util::stream::unfold((receiver, task), next).fuse().boxed()
}

struct Reader {
    frames: Frames,
    decoder: Decoder,
    is_stuck: Arc<AtomicBool>,
}

impl Reader {
    async fn run(mut self, watch: &CatalogWatch, batches: &mpsc::Sender<EventBatch>) -> Result<Infallible, Problem> {
        loop {
            self.frames.wait(LONGEST_SILENCE).await?;
            let events = self.decode_buffered()?;
            if ends_in_barrier(&events) {
                watch.verify_at(self.decoder.lsn()).await?;
            }
            if !events.is_empty() {
                batches.send(Ok(events)).await.map_err(|_| Problem("the log was closed".into()))?;
            }
            // A stream that never runs dry must not keep the reports from being sent.
            tokio::task::yield_now().await;
        }
    }

    fn decode_buffered(&mut self) -> EventBatch {
        let mut events = Vec::new();
        while events.len() < EVENTS_IN_BATCH
            && !ends_in_barrier(&events)
            && let Some(frame) = self.frames.buffered()
        {
            match frame.tag {
                b'd' => self.decoder.read(frame.body, &mut events).ok_or_else(unexpected)?,
                b'E' => {
                    let error = ServerError::parse(frame.body);
                    // Any but a broken connection, a lack of resources or an operator's doing would come again.
                    let is_passing = ["08", "53", "57"].iter().any(|class| error.code.starts_with(class));
                    self.is_stuck.store(!is_passing, Ordering::Relaxed);
                    return Err(error.problem());
                }
                // CopyDone and CommandComplete.
                b'c' | b'C' => return Err(Problem("the server ended the stream".into())),
                _ => {}
            }
        }
        Ok(events)
    }
}

fn ends_in_barrier(events: &[Event]) -> bool {
    matches!(events.last(), Some(Event::Barrier(_)))
}

/// It goes on while events are not taken, so the server ends only a follower that is paused or cut off.
async fn report(mut sender: Sender, control: &WalControl) -> Result<Infallible, Problem> {
    loop {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH + EPOCH).unwrap_or_default();
        let mut status = vec![b'r'];
        // As written, as flushed and as applied.
        for _ in 0..3 {
            status.put_u64(control.released().0);
        }
        status.put_u64(now.as_micros() as u64);
        status.put_u8(1);
        sender.send(|message| CopyData::new(status.as_slice()).map(|data| data.write(message))).await?;
        tokio::time::sleep(REPORT_EVERY).await;
    }
}

async fn poll_catalog(watch: &CatalogWatch) -> Result<Infallible, Problem> {
    loop {
        tokio::time::sleep(POLL_EVERY).await;
        watch.verify().await?;
    }
}

async fn poll_primary(control: &WalControl) -> Result<Infallible, Problem> {
    loop {
        control.poll_primary().await?;
        tokio::time::sleep(POLL_EVERY).await;
    }
}
