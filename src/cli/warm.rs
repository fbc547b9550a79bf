//! `cachegate warm`.

use super::client::ConnectionOptions;
use super::output::{counted, print_line, progress_bar};
use crate::pb::{WarmRequest, WarmResponse};
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Args {
    /// The namespace, whose policy has a `warm.keys_query`
    namespace: String,
    #[command(flatten)]
    target: ConnectionOptions,
}

pub async fn run(args: Args) -> Result<(), String> {
    let (client, began) = (args.target.client()?, Instant::now());
    let bar = progress_bar(0, "{spinner} [{bar:40}] {human_pos}/{human_len} keys, {eta} left");
    bar.enable_steady_tick(Duration::from_millis(100));
    let request = client.request_without_deadline(WarmRequest { namespace: args.namespace });
    let mut reports = client.admin().warm(request).await.map_err(|status| client.describe(status))?.into_inner();
    let mut last = WarmResponse::default();
    while let Some(report) = reports.message().await.map_err(|status| client.describe(status))? {
        bar.set_length(report.total);
        bar.set_position(report.loaded + report.failed);
        last = report;
    }
    bar.finish_and_clear();
    let (total, seconds) = (counted(last.total, "key", "keys"), began.elapsed().as_secs_f64());
    print_line(format!("warmed {} of {total} in {seconds:.1} s", last.loaded))?;
    match last.total.saturating_sub(last.loaded) {
        0 => Ok(()),
        missed => Err(format!("{} could not be loaded; see the gateway's log", counted(missed, "key", "keys"))),
    }
}
