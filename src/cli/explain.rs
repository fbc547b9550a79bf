//! `cachegate explain`.

use super::client::ConnectionOptions;
use super::output::{CommandError, print, printable};
use crate::pb::{ExplainRequest, ExplainResponse, Row};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// The namespace, which needs the `read` grant beside `admin`
    namespace: String,
    /// Give none for a query without parameters
    #[arg(allow_negative_numbers = true)]
    key: Option<String>,
    #[command(flatten)]
    target: ConnectionOptions,
}

pub async fn run(args: Args) -> Result<(), CommandError> {
    let client = args.target.client().map_err(CommandError::not_compared)?;
    let request = client.request(ExplainRequest { namespace: args.namespace, key: args.key.unwrap_or_default() });
    let reply = client.admin().explain(request).await;
    let found = reply.map_err(|status| CommandError::not_compared(client.describe(status)))?.into_inner();
    print(describe(&found).iter().map(|line| printable(line) + "\n").collect::<String>())?;
    if found.cached.iter().any(|copy| copy.differs) {
        Err("the cache differs from the database".to_owned().into())
    } else if !found.origin_failure.is_empty() {
        Err(CommandError::not_compared(found.origin_failure))
    } else if found.l2_unreadable {
        Err(CommandError::not_compared("L2 cannot be read"))
    } else {
        Ok(())
    }
}

fn describe(found: &ExplainResponse) -> Vec<String> {
    let hash = if found.shown_as == found.key { String::new() } else { format!(", shown as {}", found.shown_as) };
    let mut lines = vec![format!("key       {}{hash}", found.key)];
    if found.ruled_out {
        lines.push("It is outside the policy's range or pattern, so it is absent without a query.".into());
        return lines;
    }
    for (tier, name) in [("l1", "L1"), ("filter", "filter"), ("l2", "L2")] {
        let holds = match found.cached.iter().find(|copy| copy.tier == tier) {
            Some(copy) => {
                let (age, mark) = (Duration::from_millis(copy.age_ms), if copy.differs { ", DIFFERS" } else { "" });
                format!("{}  ({}, {age:?} old{mark})", row(copy.row.as_ref()), copy.freshness)
            }
            None if tier == "filter" => continue,
            None if tier == "l2" && found.l2_unreadable => "unknown".into(),
            None => "nothing".into(),
        };
        lines.push(format!("{name:10}{holds}"));
    }
    lines.push(match &found.origin {
        Some(now) => {
            format!("database  {}  (the query took {:?})", row(Some(now)), Duration::from_micros(found.query_us))
        }
        None => "database  unknown".into(),
    });
    lines
}

fn row(row: Option<&Row>) -> &str {
    match row {
        Some(row) if row.too_large => "over max_value_size",
        Some(row) if !row.json.is_empty() => &row.json,
        _ => "no row",
    }
}
