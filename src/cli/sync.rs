//! `cachegate sync`.

use super::client::ConnectionOptions;
use super::output::print_line;
use crate::pb::SyncRequest;

#[derive(clap::Args)]
pub struct Args {
    /// Any namespace of the origin; every followed origin when left out
    namespace: Option<String>,
    #[command(flatten)]
    target: ConnectionOptions,
}

pub async fn run(args: Args) -> Result<(), String> {
    let client = args.target.client()?;
    let request = client.request(SyncRequest { namespace: args.namespace.unwrap_or_default() });
    client.cache().sync(request).await.map_err(|status| format!("not synced: {}", client.describe(status)))?;
    print_line("synced")
}
