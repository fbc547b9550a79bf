//! Origins against real databases: on their own, and in `outages` behind a whole gateway.

mod batching;
mod connecting;
mod edges;
mod guards;
mod neighbours;
mod outages;
mod queries;
mod sessions;
mod tls;
mod values;

use crate::support::database::Database;
use crate::support::proxy::Proxy;
use cachegate::config::{Driver, OriginConfig, Secret};
use cachegate::entry::Value;
use cachegate::error::Error;
use cachegate::key::{KeyPart, KeyRules, KeyType};
use cachegate::origin::{Origin, QueryCounters, Source};
use cachegate::policy::{Policy, ResultShape};
use cachegate::status::QueryCounts;
use futures_util::StreamExt;
use std::sync::Arc;

const PRODUCT: &str = "SELECT id, name FROM product WHERE id = :key";

/// JSON, `absent` or `oversized`.
type Answer = Result<String, Error>;

fn answer(text: &str) -> Answer {
    Ok(text.into())
}

fn product(id: impl std::fmt::Display) -> Answer {
    Ok(format!(r#"{{"id":{id},"name":"product {id}"}}"#))
}

fn policy(query: &str, key: KeyType) -> Policy {
    Policy::new("things", "shop", query, KeyRules::single(key))
}

fn many(policy: Policy) -> Policy {
    Policy { result: ResultShape::Many, ..policy }
}

/// The parts are `:n`, an int, and `:s`, a string.
fn composite(query: &str) -> Policy {
    let parts = vec![KeyPart::new("n", KeyType::Int), KeyPart::new("s", KeyType::String)];
    Policy::new("things", "shop", query, KeyRules { parts, composite: true, visible: false })
}

/// Its rows are `{"t":"SECONDS"}`: when the query began, by the database's clock.
fn timed_query(driver: Driver) -> String {
    let clock = match driver {
        Driver::MySql => "UNIX_TIMESTAMP(NOW(6))",
        _ => "date_part('epoch', now())::text",
    };
    format!("SELECT {clock} AS t FROM product WHERE id = :key")
}

/// Takes rows of `timed_query`, and returns how many queries they came from.
fn assert_rate_at_most(per_second: usize, rows: impl IntoIterator<Item = String>) -> usize {
    let mut times: Vec<f64> = rows.into_iter().map(|row| row.split('"').nth(3).unwrap().parse().unwrap()).collect();
    times.sort_by(f64::total_cmp);
    times.dedup();
    assert!(times.windows(per_second + 1).all(|window| window[per_second] - window[0] >= 1.0), "{times:?}");
    times.len()
}

fn origin(config: &OriginConfig) -> Arc<Origin> {
    Origin::new("shop", config).unwrap()
}

async fn behind_proxy(database: &Database) -> (Proxy, OriginConfig) {
    let proxy = Proxy::start(database.port()).await;
    let url = Secret::new(database.url_through(proxy.port()));
    (proxy, OriginConfig { url, ..database.origin_config() })
}

/// The SQL for a text of `size` times `x`.
fn filler(driver: Driver, size: usize) -> String {
    match driver {
        Driver::Sqlite => format!("printf('%.{size}c', 'x')"),
        _ => format!("REPEAT('x', {size})"),
    }
}

struct Namespace {
    source: Source,
    rules: KeyRules,
    counters: Arc<QueryCounters>,
}

impl Namespace {
    fn new(database: &Database, policy: Policy) -> Self {
        Self::on(&origin(&database.origin_config()), policy)
    }

    fn on(origin: &Arc<Origin>, policy: Policy) -> Self {
        let (rules, counters) = (policy.key.clone(), Arc::<QueryCounters>::default());
        Self { source: origin.source(Arc::new(policy), counters.clone()), rules, counters }
    }

    fn counts(&self) -> QueryCounts {
        self.counters.snapshot()
    }

    /// The keys are asked for at once, not when the future is first polled.
    fn fetch<Keys: IntoIterator<Item: ToString>>(&self, keys: Keys) -> impl Future<Output = Vec<Answer>> + use<Keys> {
        let keys = keys.into_iter().map(|key| self.rules.parse(key.to_string().as_bytes()).unwrap().into_key());
        let keys: Vec<_> = keys.collect();
        let mut answers = vec![None; keys.len()];
        let mut replies = self.source.fetch(keys);
        async move {
            while let Some(fetched) = replies.next().await {
                for (index, result) in fetched.results {
                    assert_eq!(answers[index].replace(result.map(text)), None, "key {index} got two results");
                }
            }
            answers.into_iter().map(|answer| answer.expect("each key gets a result")).collect()
        }
    }

    async fn get(&self, key: impl ToString) -> Answer {
        self.fetch([key]).await.remove(0)
    }

    async fn problems(&self) -> String {
        self.source.check().await.expect_err("a problem").join("\n")
    }
}

fn text(value: Value) -> String {
    match value {
        Value::Rows(json) => String::from_utf8(json.into()).unwrap(),
        Value::Absent => "absent".into(),
        Value::Oversized => "oversized".into(),
    }
}
