//! An engine without Redis, and the table that all its namespaces read.

use crate::answer::{Answer, Freshness, KeyResult, Tier};
use crate::clock::Moment;
use crate::config;
use crate::engine::source::{EachKey, Source};
use crate::engine::{Accepts, Call, Engine, Get, OnFailure, RowRoom};
use crate::entry::Value;
use crate::error::Error;
use crate::key::{Key, KeyRules, KeyType, KeyValue, Spellings};
use crate::origin::{Fetched, Purpose};
use crate::policy::Policy;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

/// How long a query takes, unless it is slow.
pub const QUERY: Duration = Duration::from_millis(10);
pub const SLOW_QUERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Table {
    /// Any other key up to 100,000 has the row `old`, and the rest have none.
    pub rows: HashMap<u64, Bytes>,
    pub is_down: bool,
    /// At its limits: what cannot wait is refused, and the rest is slow.
    pub is_full: bool,
    pub slow_keys: HashSet<u64>,
    pub slow_namespaces: HashSet<&'static str>,
    pub panics_in_scans: bool,
    /// The number of keys in each query.
    pub queries: Vec<usize>,
    pub purposes: Vec<Purpose>,
    pub scans: usize,
}

struct Scripted {
    table: Arc<Mutex<Table>>,
    policy: Arc<Policy>,
}

impl Source for Scripted {
    /// The rows are read at once, and arrive when the query's time is up.
    fn fetch(&self, purpose: Purpose, keys: Vec<Key>) -> BoxStream<'static, Fetched> {
        let (mut table, began) = (self.table.lock(), Moment::now());
        table.queries.push(keys.len());
        table.purposes.push(purpose);
        let is_refused = table.is_full && purpose == Purpose::RecheckAtOnce;
        let reply = |(index, key): (usize, &Key)| {
            let id = key.as_str().parse().unwrap_or(0);
            let result = match table.rows.get(&id).cloned().or((id <= 100_000).then(|| "old".into())) {
                _ if is_refused => Err(Error::OriginBusy),
                _ if table.is_down => Err(Error::OriginDown),
                Some(row) if row.len() > self.policy.max_value_size => Ok(Value::Oversized),
                Some(row) => Ok(Value::Rows(row)),
                None => Ok(Value::Absent),
            };
            let is_slow = table.slow_keys.contains(&id) || table.slow_namespaces.contains(&*self.policy.namespace);
            let delay = tokio::time::sleep(if is_refused {
                Duration::ZERO
            } else if is_slow || table.is_full {
                SLOW_QUERY
            } else {
                QUERY
            });
            delay.map(move |()| Fetched { began, results: vec![(index, result)], room: Default::default() })
        };
        keys.iter().enumerate().map(reply).collect::<FuturesUnordered<_>>().boxed()
    }

    fn spellings(&self) -> Option<Arc<Spellings>> {
        (!self.table.lock().is_down).then(Arc::default)
    }

    fn rejections(&self) -> BoxFuture<'_, Vec<String>> {
        Box::pin(async { Vec::new() })
    }

    fn count_keys<'a>(&'a self, _: &'a str, _: Duration) -> BoxFuture<'a, Result<u64, Error>> {
        Box::pin(async { Ok(10) })
    }

    fn scan_keys<'a>(&'a self, _: &'a str, _: Duration, mut each: EachKey) -> BoxFuture<'a, Result<(), Error>> {
        let mut table = self.table.lock();
        assert!(!table.panics_in_scans, "as the test asked");
        table.scans += 1;
        let ids: Vec<_> = (1..=10).chain(table.rows.keys().copied()).collect();
        drop(table);
        for id in ids {
            let _ = each(self.policy.key.join(&[KeyValue::Int(id.into())]));
        }
        Box::pin(tokio::time::sleep(QUERY).map(Ok))
    }
}

/// Rows live for five minutes, to the second.
pub fn policy(namespace: &str) -> Policy {
    Policy { jitter: 0.0, ..Policy::new(namespace, "shop", "SELECT :key", KeyRules::single(KeyType::Int)) }
}

pub fn fresh(row: &str, tier: Tier) -> Result<(String, Tier, Freshness), Error> {
    Ok((row.into(), tier, Freshness::Fresh))
}

pub fn stale(row: &str) -> Result<(String, Tier, Freshness), Error> {
    Ok((row.into(), Tier::L1, Freshness::Stale))
}

pub async fn after(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// How a call asks for all its keys.
#[derive(Clone, Copy)]
pub struct Ask {
    pub accepts: Accepts,
    pub timeout: Option<Duration>,
    pub on_failure: OnFailure,
}

impl Default for Ask {
    fn default() -> Self {
        Self { accepts: Accepts::ANY_ROW, timeout: None, on_failure: OnFailure::FailCall }
    }
}

#[derive(Clone)]
pub struct Shop {
    pub engine: Arc<Engine>,
    table: Arc<Mutex<Table>>,
}

impl Shop {
    /// `settings` are further lines of the config.
    pub fn open(settings: &str, policies: impl Into<Vec<Policy>>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("cachegate.yaml");
        std::fs::create_dir(folder.path().join("namespaces")).unwrap();
        std::fs::write(&file, format!("origins: {{shop: {{url: 'sqlite:unused.db'}}}}\n{settings}")).unwrap();
        let (config, table) = (config::load(&file).unwrap().0, Arc::<Mutex<Table>>::default());
        let shared = table.clone();
        let open = Box::new(move |_: &_, policy, _| Box::new(Scripted { table: shared.clone(), policy }) as _);
        Self { engine: Engine::start_with(&config, policies.into(), open).unwrap(), table }
    }

    pub fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    pub fn write(&self, id: u64, row: impl Into<Bytes>) {
        self.table().rows.insert(id, row.into());
    }

    pub async fn call(&self, gets: &[(&str, &str)], ask: Ask) -> Result<Vec<KeyResult>, Error> {
        let Ask { accepts, timeout, on_failure } = ask;
        let gets = gets.iter().map(|(name, key)| Get { namespace: name.as_bytes(), key: key.as_bytes(), accepts });
        let (gets, call): (Vec<_>, _) = (gets.collect(), Call { on_failure, timeout, trace: None });
        let mut results = vec![Ok(Answer::default()); gets.len()];
        let outcome = self.engine.get(&gets, call, &|_| Ok(()), &mut results, &mut RowRoom::None).await;
        outcome.map(|()| results).map_err(|failure| failure.error)
    }

    pub async fn batch(
        &self,
        namespace: &str,
        ids: impl IntoIterator<Item = u64>,
        ask: Ask,
    ) -> Result<Vec<Answer>, Error> {
        let keys = keys(ids);
        let gets: Vec<_> = keys.iter().map(|key| (namespace, key.as_str())).collect();
        self.call(&gets, ask).await?.into_iter().collect()
    }

    /// The row, which is empty for none, and how it was answered.
    pub async fn get_with(&self, namespace: &str, id: u64, ask: Ask) -> Result<(String, Tier, Freshness), Error> {
        let Answer { json, tier, freshness, .. } = self.batch(namespace, [id], ask).await?.remove(0);
        Ok((String::from_utf8(json.unwrap_or_default().into()).unwrap(), tier, freshness))
    }

    pub async fn get(&self, namespace: &str, id: u64) -> Result<(String, Tier, Freshness), Error> {
        self.get_with(namespace, id, Ask::default()).await
    }

    pub async fn invalidate(&self, namespace: &str, ids: impl IntoIterator<Item = u64>) {
        let keys = keys(ids);
        let keys: Vec<_> = keys.iter().map(String::as_bytes).collect();
        self.engine.invalidate(namespace.as_bytes(), &keys).await.unwrap();
    }
}

fn keys(ids: impl IntoIterator<Item = u64>) -> Vec<String> {
    ids.into_iter().map(|id| id.to_string()).collect()
}
