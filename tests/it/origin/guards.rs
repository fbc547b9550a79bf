//! Each replica's load on an origin is bounded, and only an origin that is down opens its breaker.

use super::{Namespace, PRODUCT, assert_rate_at_most, behind_proxy, origin, policy, product, timed_query};
use crate::support::database::Database;
use crate::support::process::eventually;
use cachegate::config::{Driver, OriginConfig};
use cachegate::error::Error;
use cachegate::key::KeyType;
use cachegate::policy::Policy;
use futures_util::future::join_all;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

on_each_database!(many_unbatchable_keys_all_get_their_turn, slow_and_broken_queries_do_not_open_the_breaker);
on_each_server!(
    the_rate_limit_holds_in_every_second,
    a_slow_namespace_leaves_connections_for_another,
    the_wait_for_a_connection_is_bounded,
    dead_connections_are_replaced,
);

const SHORT: Duration = Duration::from_secs(1);

fn unbatched() -> Policy {
    Policy { batch: false, ..policy(PRODUCT, KeyType::Int) }
}

async fn many_unbatchable_keys_all_get_their_turn(database: Database) {
    database.create_products(1000).await;
    let things = Namespace::new(&database, unbatched());
    assert_eq!(things.fetch(1..=1000).await, (1..=1000).map(product).collect::<Vec<_>>());
}

async fn the_rate_limit_holds_in_every_second(database: Database) {
    const LIMIT: usize = 10;
    database.create_products(100).await;
    let origin = origin(&OriginConfig { max_queries_per_second: Some(LIMIT as u32), ..database.origin_config() });
    let timed = || Namespace::on(&origin, Policy { query: timed_query(database.driver), ..unbatched() });
    let (first, second) = (timed(), timed());
    let answers = join_all([first.fetch(1..=15), second.fetch(1..=15)]).await.concat();
    assert!(assert_rate_at_most(LIMIT, answers.into_iter().map(Result::unwrap)) > 2 * LIMIT);

    // Scans and the retries of a failing batch need tokens too.
    let failing = Namespace::on(&origin, policy(&format!("{PRODUCT} AND id + 9223372036854775807 > 0"), KeyType::Int));
    let (began, before) = (Instant::now(), database.queries().await);
    let scan = |_| first.source.scan_keys("SELECT id FROM product", 60 * SHORT, |_| ControlFlow::Continue(()));
    tokio::join!(failing.fetch(1..=6), join_all((0..10).map(scan)));
    let sent = database.queries().await - before;
    assert!(sent == 21 && began.elapsed() >= 2 * SHORT, "{sent} queries in {:?}", began.elapsed());

    // At this rate, 1,000 keys take five timeouts of 20 s. The rest are refused at once.
    drop(first.fetch(1..=1500));
    assert_eq!(first.counts().shed, 500);
}

async fn a_slow_namespace_leaves_connections_for_another(database: Database) {
    database.create_products(100).await;
    let (proxy, config) = behind_proxy(&database).await;
    let origin = origin(&OriginConfig { max_connections: 4, ..config });
    let slow = Namespace::on(&origin, Policy { query: PRODUCT.replace("name", "'held' AS h"), ..unbatched() });
    proxy.hold_replies_containing("held");
    let held = slow.fetch(1..=50);
    eventually("its share is in use", async || proxy.replies_held() == 3).await;
    assert_eq!(Namespace::on(&origin, unbatched()).fetch(1..=9).await, (1..=9).map(product).collect::<Vec<_>>());
    assert_eq!(origin.status().waiting, 47);

    drop(slow.fetch(0..20_000));
    assert_eq!(slow.counts().shed, 47, "the queue is bounded");
    proxy.release();
    assert!(held.await.iter().all(Result::is_ok));
    assert_eq!(proxy.connections(), 4);
    eventually("the abandoned call is dropped", async || origin.status().waiting == 0).await;
    assert!(database.queries().await < 100);
}

async fn the_wait_for_a_connection_is_bounded(database: Database) {
    database.create_products(100).await;
    let (proxy, config) = behind_proxy(&database).await;
    let things =
        Namespace::on(&origin(&OriginConfig { max_connections: 1, timeout: 2 * SHORT, ..config }), unbatched());
    proxy.hold_replies_containing("product 7");
    // A scan has a longer time limit.
    let scan = things.source.scan_keys("SELECT name FROM product", 60 * SHORT, |_| ControlFlow::Continue(()));
    let miss = async {
        proxy.reply_held().await;
        assert_eq!(things.get(1).await, Err(Error::OriginBusy));
        proxy.release();
    };
    assert_eq!(tokio::join!(scan, miss).0, Ok(()));
}

async fn slow_and_broken_queries_do_not_open_the_breaker(database: Database) {
    database.create_products(1).await;
    let mut config = OriginConfig { timeout: SHORT, slow_query: SHORT / 2, ..database.origin_config() };
    config.breaker.failures = 2;
    let origin = origin(&config);
    let slow = match database.driver {
        Driver::MySql => "SELECT SLEEP(600), :key",
        Driver::Postgres => "SELECT pg_sleep(600), :key",
        Driver::Sqlite => {
            "WITH RECURSIVE up (n) AS (SELECT :key UNION ALL SELECT n + 1 FROM up) SELECT MAX(n) FROM up, product"
        }
    };
    let slow = Namespace::on(&origin, policy(slow, KeyType::Int));
    assert_eq!(slow.fetch(1..=3).await, vec![Err(Error::OriginTimeout); 3]);
    assert_eq!((slow.counts().slow, slow.counts().failed), (3, 3));
    assert_no_query_runs(&database).await;

    let broken = Namespace::on(&origin, policy("SELECT * FROM missing WHERE id = :key", KeyType::Int));
    for key in 0..10 {
        assert_eq!(broken.get(key).await, Err(Error::QueryRejected));
    }
    assert!(!origin.status().breaker_open);
    assert_eq!(Namespace::on(&origin, unbatched()).get(1).await, product(1));
}

async fn assert_no_query_runs(database: &Database) {
    let running = match database.driver {
        Driver::MySql => "information_schema.processlist WHERE info LIKE 'SELECT SLEEP%'",
        Driver::Postgres => "pg_stat_activity WHERE wait_event = 'PgSleep'",
        Driver::Sqlite => {
            // A checkpoint reports `busy` while a query still reads the state before this write.
            database.execute("INSERT INTO product VALUES (2, 'product 2')").await;
            return assert_eq!(database.rows("PRAGMA wal_checkpoint(TRUNCATE)").await[0][0], "0");
        }
    };
    let running = format!("SELECT COUNT(*) FROM {running}");
    eventually("the database ends the queries", async || database.rows(&running).await[0][0] == "0").await;
}

async fn dead_connections_are_replaced(database: Database) {
    database.create_products(100).await;
    let (proxy, config) = behind_proxy(&database).await;
    let things = Namespace::on(&origin(&OriginConfig { timeout: 2 * SHORT, ..config }), unbatched());
    let open_several = || eventually("it serves", async || things.fetch(1..=50).await.iter().all(Result::is_ok));
    open_several().await;
    proxy.cut();
    proxy.heal();
    assert_eq!(things.get(1).await, product(1), "a closed connection fails no call");

    open_several().await;
    proxy.silence_connections();
    assert_eq!(things.get(1).await, Err(Error::OriginTimeout));
    assert_eq!(things.get(1).await, product(1), "silent connections fail one call between them");
}
