//! A slow key, a slow namespace and a slow reader harm nobody else.

use super::{Namespace, PRODUCT, behind_proxy, filler, origin, policy, product};
use crate::support::database::Database;
use crate::support::process::eventually;
use cachegate::config::{Driver, OriginConfig};
use cachegate::entry::Value;
use cachegate::error::Error;
use cachegate::key::KeyType;
use cachegate::origin::Fetched;
use cachegate::policy::Policy;
use futures_util::StreamExt;
use futures_util::future::join_all;
use std::time::Duration;

on_each_database!(large_rows_wait_until_earlier_ones_are_taken, a_long_chain_of_terms_is_served);
on_each_server!(
    batches_shrink_until_they_end_in_time,
    a_key_that_hangs_fails_no_other,
    a_query_that_hangs_is_not_sent_for_each_key,
    hanging_namespaces_leave_a_connection,
    hanging_namespaces_leave_some_of_the_rate,
    namespaces_that_timed_out_stay_out_of_the_reserve,
);

const TIMEOUT: Duration = Duration::from_secs(1);

/// A batched namespace in which each row takes `seconds`, an expression of `id`.
async fn sleepy(database: &Database, seconds: &str) -> Namespace {
    database.create_products(300).await;
    // In a view, because a query that calls an unknown function is not batched.
    let view = match database.driver {
        Driver::MySql => format!("ALGORITHM = MERGE VIEW sleepy AS SELECT id, IF(SLEEP({seconds}), '', name) AS name"),
        _ => format!("VIEW sleepy AS SELECT id, name || pg_sleep({seconds})::text AS name"),
    };
    database.execute(&format!("CREATE {view} FROM product")).await;
    let origin = origin(&OriginConfig { timeout: TIMEOUT, ..database.origin_config() });
    let things = Namespace::on(&origin, policy(&PRODUCT.replace("product", "sleepy"), KeyType::Int));
    assert_eq!(things.source.check().await, Ok(None));
    things
}

async fn batches_shrink_until_they_end_in_time(database: Database) {
    let things = sleepy(&database, "0.02").await;
    let expected: Vec<_> = (1..=256).map(product).collect();
    assert_eq!(things.fetch(1..=256).await, expected);
    let before = things.counts();
    assert_eq!(things.fetch(1..=256).await, expected);
    assert_eq!(things.counts().failed, before.failed, "the size is remembered");
    assert!(things.counts().sent - before.sent < 64, "keys still share queries");
}

async fn a_key_that_hangs_fails_no_other(database: Database) {
    let things = sleepy(&database, "CASE id WHEN 13 THEN 600 ELSE 0 END").await;
    let expected: Vec<_> = (1..=256).map(|id| if id == 13 { Err(Error::OriginTimeout) } else { product(id) }).collect();
    assert_eq!(things.fetch(1..=256).await, expected);
    let before = things.counts().sent;
    assert_eq!(things.fetch(21..=276).await, (21..=276).map(product).collect::<Vec<_>>());
    assert_eq!(things.counts().sent - before, 1, "fast keys keep their batch size");
}

async fn a_query_that_hangs_is_not_sent_for_each_key(database: Database) {
    let things = sleepy(&database, "600").await;
    assert_eq!(things.fetch(1..=256).await, vec![Err(Error::OriginTimeout); 256]);
    assert!(things.counts().sent < 64, "{:?}", things.counts());
}

async fn hanging_namespaces_leave_a_connection(database: Database) {
    assert_unaffected_by_three(database, 16, None, 12).await;
}

async fn hanging_namespaces_leave_some_of_the_rate(database: Database) {
    assert_unaffected_by_three(database, 64, Some(20), 16).await;
}

/// The first hanging namespace runs `first` queries, and the others one each.
async fn assert_unaffected_by_three(
    database: Database,
    max_connections: usize,
    max_queries_per_second: Option<u32>,
    first: usize,
) {
    database.create_products(50).await;
    let (proxy, config) = behind_proxy(&database).await;
    let origin = origin(&OriginConfig { max_connections, max_queries_per_second, ..config });
    let hanging = Policy { batch: false, ..policy(&PRODUCT.replace("name", "'held' AS h"), KeyType::Int) };
    proxy.hold_replies_containing("held");
    let mut held = Vec::new();
    for running in first..first + 3 {
        held.push(Namespace::on(&origin, hanging.clone()).fetch(1..=21));
        eventually("its queries hang", async || proxy.replies_held() >= running).await;
    }
    let healthy = Namespace::on(&origin, policy(PRODUCT, KeyType::Int));
    assert_eq!(healthy.fetch(1..=50).await, (1..=50).map(product).collect::<Vec<_>>());
    assert_eq!(proxy.replies_held(), first + 2);
    proxy.release();
    assert!(join_all(held).await.concat().iter().all(Result::is_ok));
}

async fn namespaces_that_timed_out_stay_out_of_the_reserve(database: Database) {
    database.create_products(1).await;
    let origin = origin(&OriginConfig { max_connections: 8, timeout: TIMEOUT, ..database.origin_config() });
    let sleep = if database.driver == Driver::MySql { "SLEEP" } else { "pg_sleep" };
    let hanging = policy(&format!("SELECT {sleep}(600), :key"), KeyType::Int);
    let hanging: Vec<_> = (0..8).map(|_| Namespace::on(&origin, hanging.clone())).collect();
    let first = join_all(hanging.iter().map(|namespace| namespace.get(1))).await;
    assert_eq!(first, vec![Err(Error::OriginTimeout); 8]);

    let _waiting: Vec<_> = hanging.iter().map(|namespace| namespace.fetch(1..=9)).collect();
    eventually("their queries hang", async || origin.status().connections_in_use >= 6).await;
    assert_eq!(Namespace::on(&origin, policy(PRODUCT, KeyType::Int)).get(1).await, product(1));
    assert!(hanging.iter().all(|namespace| namespace.counts().failed == 1), "it waited for none of them to end");
}

async fn large_rows_wait_until_earlier_ones_are_taken(database: Database) {
    const SIZE: usize = 1 << 20;
    const KEYS: usize = 16;
    database.create_products(KEYS as u64).await;
    let filler = filler(database.driver, SIZE);
    let large = policy(&PRODUCT.replace("name", &format!("{filler} AS filler")), KeyType::Int);
    let keys = (1..=KEYS).map(|id| large.key.parse(id.to_string().as_bytes()).unwrap().into_key());
    let keys: Vec<_> = keys.collect();
    let rows_in = |fetched: &Fetched| {
        fetched.results.iter().filter(|(_, row)| matches!(row, Ok(Value::Rows(json)) if json.len() > SIZE)).count()
    };

    // Reading stops while replies are kept, so the other keys' wait runs out.
    let hasty = origin(&OriginConfig { timeout: 3 * TIMEOUT, ..database.origin_config() });
    let kept: Vec<_> = Namespace::on(&hasty, large.clone()).source.fetch(keys.clone()).collect().await;
    let rows: usize = kept.iter().map(rows_in).sum();
    assert!(rows <= 6, "{rows} rows are in memory");
    assert!(kept.iter().flat_map(|fetched| &fetched.results).any(|(_, row)| *row == Err(Error::OriginBusy)));
    assert_eq!(Namespace::on(&hasty, policy(PRODUCT, KeyType::Int)).get(1).await, product(1));

    drop(kept);
    let taken = Namespace::new(&database, large).source.fetch(keys).map(|fetched| rows_in(&fetched));
    assert_eq!(taken.collect::<Vec<_>>().await.iter().sum::<usize>(), KEYS);
}

async fn a_long_chain_of_terms_is_served(database: Database) {
    database.create_products(2).await;
    // SQLite itself refuses an expression that is deeper than 1,000.
    let terms = if database.driver == Driver::Sqlite { 900 } else { 2000 };
    let others: String = (2..terms).map(|id| format!(" OR id = {id}")).collect();
    let things = Namespace::new(&database, policy(&format!("{PRODUCT} AND (id = 1{others})"), KeyType::Int));
    assert_eq!(things.fetch(1..=2).await, [product(1), product(2)]);
}
