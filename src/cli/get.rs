//! `cachegate get`.

use super::client::ConnectionOptions;
use super::output::{label, print_line, printable};
use crate::pb::{BatchGetRequest, GetResponse};

#[derive(clap::Args)]
pub struct Args {
    /// The namespace, which is its policy file's name
    namespace: String,
    /// A composite key is a JSON array or object. Give none for a query without parameters
    #[arg(value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<String>,
    /// Fail rather than take a stale or unverified answer
    #[arg(long)]
    require_fresh: bool,
    /// Take the policy's fallback if the origin cannot be asked
    #[arg(long)]
    allow_fallback: bool,
    /// Print each whole answer as a line of JSON, with its key, tier, freshness and age
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: ConnectionOptions,
}

pub async fn run(args: Args) -> Result<(), String> {
    let Args { namespace, keys, require_fresh, allow_fallback, json, target } = args;
    let (client, keys) = (target.client()?, if keys.is_empty() { vec![String::new()] } else { keys });
    let request = client.request(BatchGetRequest { namespace, keys: keys.clone(), require_fresh, allow_fallback });
    let answers = client.cache().batch_get(request).await.map_err(|status| client.describe(status))?;
    keys.iter().zip(answers.into_inner().results).try_for_each(|(key, answer)| show(key, &answer, json))
}

fn show(key: &str, answer: &GetResponse, json: bool) -> Result<(), String> {
    let GetResponse { found, age_ms, .. } = *answer;
    let (tier, freshness) = (label(answer.tier().as_str_name()), label(answer.freshness().as_str_name()));
    // The row is passed on as text, so that no digit of a large number is lost.
    let row = if found { &answer.json } else { "null" };
    if json {
        let key = serde_json::Value::from(key);
        return print_line(format!(
            r#"{{"key":{key},"found":{found},"tier":"{tier}","freshness":"{freshness}","age_ms":{age_ms},"row":{row}}}"#
        ));
    }
    print_line(row)?;
    let outcome = if found { "found" } else { "no such row" };
    eprintln!("# {}: {outcome}, from {tier}, {freshness}, {age_ms} ms old", printable(key));
    Ok(())
}
