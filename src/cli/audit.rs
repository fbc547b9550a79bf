//! `cachegate audit`.

use super::client::ConnectionOptions;
use super::output::{CommandError, counted, print_line, printable, progress_bar};
use crate::engine::MAX_AUDIT_KEYS;
use crate::pb::{AuditRequest, AuditResponse};
use tonic::Status;

#[derive(clap::Args)]
pub struct Args {
    /// The namespace, which needs the `read` grant beside `admin`
    namespace: String,
    /// How many cached keys to compare
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=MAX_AUDIT_KEYS as i64))]
    keys: u32,
    #[command(flatten)]
    target: ConnectionOptions,
}

pub async fn run(args: Args) -> Result<(), CommandError> {
    let client = args.target.client().map_err(CommandError::not_compared)?;
    let request = client.request_without_deadline(AuditRequest { namespace: args.namespace, keys: args.keys });
    let audit = async {
        let (mut reports, mut last) = (client.admin().audit(request).await?.into_inner(), AuditResponse::default());
        let bar = progress_bar(0, "[{bar:40}] {pos} of {len} keys");
        while let Some(report) = reports.message().await? {
            bar.set_length(report.total);
            bar.set_position(report.compared);
            last = report;
        }
        Ok::<_, Status>(last)
    };
    let result = audit.await.map_err(|status| CommandError::not_compared(client.describe(status)))?;
    for key in &result.outdated_keys {
        print_line(format!("outdated: {}", printable(key)))?;
    }
    let compared = counted(result.compared, "cached key", "cached keys");
    print_line(format!("compared {compared} with the database: {} outdated", result.outdated))?;
    if result.outdated > 0 {
        Err("rows have changed without an invalidation; `cachegate explain` shows how".to_owned().into())
    } else if !result.incomplete.is_empty() {
        Err(CommandError::not_compared(result.incomplete))
    } else {
        Ok(())
    }
}
