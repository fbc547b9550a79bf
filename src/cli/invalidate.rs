//! `cachegate invalidate`.

use super::client::{Client, ConnectionOptions, is_transient};
use super::output::{counted, print_line};
use crate::config::parse_duration;
use crate::engine::MAX_INVALIDATE_KEYS;
use crate::pb::{InvalidateNamespaceRequest, InvalidateRequest};
use std::time::{Duration, Instant};
use tonic::Status;

#[derive(clap::Args)]
pub struct Args {
    /// The namespace, which is its policy file's name
    namespace: String,
    /// A composite key is a JSON array or object
    #[arg(value_name = "KEY", allow_negative_numbers = true, required_unless_present = "all")]
    keys: Vec<String>,
    /// Invalidate every key of the namespace
    #[arg(long, conflicts_with = "keys")]
    all: bool,
    /// How long to go on trying while the gateway is unreachable or cannot confirm
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    retry_for: Duration,
    #[command(flatten)]
    target: ConnectionOptions,
}

pub async fn run(args: Args) -> Result<(), String> {
    let (client, namespace) = (args.target.client()?, &args.namespace);
    if args.all {
        let request = || client.request(InvalidateNamespaceRequest { namespace: namespace.clone() });
        retry(&client, args.retry_for, async || client.cache().invalidate_namespace(request()).await).await?;
        return print_line(format!("invalidated all of {namespace}"));
    }
    for keys in args.keys.chunks(MAX_INVALIDATE_KEYS) {
        let request = || client.request(InvalidateRequest { namespace: namespace.clone(), keys: keys.into() });
        retry(&client, args.retry_for, async || client.cache().invalidate(request()).await).await?;
        print_line(format!("invalidated {} of {namespace}", counted(keys.len() as u64, "key", "keys")))?;
    }
    Ok(())
}

async fn retry<T>(client: &Client, limit: Duration, call: impl AsyncFn() -> Result<T, Status>) -> Result<(), String> {
    let (began, mut pause, mut reported) = (Instant::now(), Duration::from_millis(50), String::new());
    while let Err(status) = call().await {
        let again = is_transient(&status) && began.elapsed() + pause < limit;
        let cause = client.describe(status);
        if !again {
            return Err(format!("not invalidated: {cause}"));
        }
        if cause != reported {
            eprintln!("retrying for up to {}: {cause}", humantime::format_duration(limit));
            reported = cause;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(1));
    }
    Ok(())
}
