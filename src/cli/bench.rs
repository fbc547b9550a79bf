//! `cachegate bench`.

mod keys;
mod tally;

use super::client::{Client, ConnectionOptions, is_transient, positive_duration};
use super::output::{print, progress_bar};
use crate::engine::MAX_GET_KEYS;
use crate::pb::{BatchGetRequest, GetRequest, GetResponse};
use clap::value_parser;
use keys::Keys;
use parking_lot::Mutex;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use tally::Tally;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::{Code, Status};

#[derive(clap::Args)]
pub struct Args {
    /// The namespace to read. Its misses reach the real origin
    namespace: String,
    #[command(flatten)]
    keys: keys::Args,
    /// Keys in each call; more than 1 uses BatchGet
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_GET_KEYS as i64))]
    batch: u32,
    /// The most calls in flight
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(1..=100_000))]
    concurrency: u32,
    /// The connections that share them
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=10_000))]
    connections: u32,
    /// Start this many calls a second, in place of as many as are answered
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// How long to run; Ctrl-C ends it early, with a report
    #[arg(long, default_value = "10s", value_parser = positive_duration)]
    duration: Duration,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: ConnectionOptions,
}

struct Run {
    namespace: String,
    keys: Keys,
    batch: u64,
    rate: Option<u32>,
    began: Instant,
    ends: Instant,
    calls_begun: AtomicU64,
    tally: Mutex<Tally>,
}

pub async fn run(args: Args) -> Result<(), String> {
    let keys = args.keys.load()?;
    let clients = (0..args.connections.min(args.concurrency)).map(|_| args.target.client());
    let clients = clients.collect::<Result<Vec<_>, _>>()?;
    for client in &clients {
        // A call without keys makes the connection and warms nothing.
        if let Some(status) = call(client, &args.namespace, Vec::new()).await.err().filter(would_fail_every_call) {
            return Err(client.describe(status));
        }
    }
    let began = Instant::now();
    let run = Arc::new(Run {
        namespace: args.namespace,
        keys,
        batch: args.batch.into(),
        rate: args.rate,
        began,
        ends: began + args.duration,
        calls_begun: AtomicU64::new(0),
        tally: Mutex::default(),
    });
    let callers = clients.iter().cycle().take(args.concurrency as usize);
    show_progress(&run, callers.map(|client| run.clone().caller(client.clone())).collect()).await?;

    let tally = run.tally.lock();
    let report = tally.report(began.elapsed());
    print(if args.json { report.json() } else { report.text() })?;
    tally.first_failure().map_or(Ok(()), |cause| Err(format!("some calls failed; the first: {cause}")))
}

fn would_fail_every_call(status: &Status) -> bool {
    let refused = [Code::NotFound, Code::Unauthenticated, Code::PermissionDenied, Code::Unimplemented];
    status.source().is_some() || is_transient(status) || refused.contains(&status.code())
}

/// Returns when the callers have ended, or on a signal.
async fn show_progress(run: &Run, callers: JoinSet<()>) -> Result<(), String> {
    let interrupted = super::serve::shutdown_on_signal()?;
    let bar = progress_bar((run.ends - run.began).as_millis() as u64, "[{bar:40}] {elapsed}, {msg}");
    let mut ended = std::pin::pin!(interrupted.run_until_cancelled(callers.join_all()));
    while timeout(Duration::from_millis(200), &mut ended).await.is_err() {
        let elapsed = run.began.elapsed();
        bar.set_position(elapsed.as_millis() as u64);
        bar.set_message(format!("{:.0} calls/s", run.tally.lock().calls() as f64 / elapsed.as_secs_f64()));
    }
    Ok(())
}

impl Run {
    async fn caller(self: Arc<Self>, client: Client) {
        let mut random = fastrand::Rng::new();
        loop {
            let number = self.calls_begun.fetch_add(1, Ordering::Relaxed);
            let positions = number * self.batch..(number + 1) * self.batch;
            let keys: Vec<_> = positions.map_while(|position| self.keys.pick(position, &mut random)).collect();
            if keys.is_empty() {
                return;
            }
            let Some(began) = self.turn(number).await else { return };
            match call(&client, &self.namespace, keys).await {
                Ok(answers) => self.tally.lock().answered(began.elapsed(), &answers),
                Err(status) => self.tally.lock().failed(began.elapsed(), status, &client),
            }
        }
    }

    /// Waits until this call is due, and returns the moment from which its latency counts.
    async fn turn(&self, number: u64) -> Option<Instant> {
        let now = Instant::now();
        let due = self.rate.map_or(now, |rate| self.began + Duration::from_secs(number) / rate);
        if due <= now {
            // A call that had to wait for a free caller counts that wait, or a stall would hide its own victims.
            return (now < self.ends).then_some(due);
        }
        sleep_until(due.min(self.ends)).await;
        (due < self.ends).then(Instant::now)
    }
}

async fn call(client: &Client, namespace: &str, keys: Vec<String>) -> Result<Vec<GetResponse>, Status> {
    let namespace = namespace.to_owned();
    match <[String; 1]>::try_from(keys) {
        Ok([key]) => {
            let request = client.request(GetRequest { namespace, key, ..Default::default() });
            Ok(vec![client.cache().get(request).await?.into_inner()])
        }
        Err(keys) => {
            let request = client.request(BatchGetRequest { namespace, keys, ..Default::default() });
            Ok(client.cache().batch_get(request).await?.into_inner().results)
        }
    }
}
