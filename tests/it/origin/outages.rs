//! A whole gateway keeps its origin's limits, and its hits, when Redis or the database fails.

use super::{assert_rate_at_most, timed_query};
use crate::support::database::Database;
use crate::support::gateway::{Gateway, PRODUCT, shop_config};
use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use crate::support::redis::Redis;
use cachegate::pb::Tier;
use futures_util::future::join_all;
use parking_lot::Mutex;
use std::collections::HashSet;
use std::time::Instant;
use tonic::Code;
use tonic_types::StatusExt;

on_each_server!(
    limits_hold_while_keys_expire_together_and_redis_dies,
    hits_outlast_an_outage_and_misses_return_after_it
);

async fn limits_hold_while_keys_expire_together_and_redis_dies(database: Database) {
    const KEYS: u64 = 2000;
    const PER_SECOND: usize = 10;
    const CONNECTIONS: usize = 3;
    database.create_products(KEYS).await;
    let (mut redis, proxy) = (Redis::start().await, Proxy::start(database.port()).await);
    let limits = format!("    max_queries_per_second: {PER_SECOND}\n    max_connections: {CONNECTIONS}\n");
    let config = shop_config(&database.url_through(proxy.port())) + &limits + &redis.config();
    let policy =
        format!("origin: shop\nquery: {}\nkey: {{type: int}}\nttl: 1s\njitter: 0%", timed_query(database.driver));
    let gateway = Gateway::start(&config, &[("product", &policy)]).await;

    let (rows, began) = (Mutex::new(HashSet::new()), Instant::now());
    let read_until = async |queries: usize| {
        let reader = async |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            while rows.lock().len() < queries {
                let keys: Vec<_> = (0..20).map(|_| random.u64(1..=KEYS)).collect();
                let answers = gateway.batch_get("product", keys).await.unwrap();
                rows.lock().extend(answers.into_iter().map(|answer| answer.json));
            }
        };
        join_all((0..16).map(reader)).await;
    };
    let kill_redis = async {
        eventually("keys have been expiring", async || rows.lock().len() > 2 * PER_SECOND).await;
        redis.process.kill();
    };
    tokio::join!(read_until(5 * PER_SECOND), kill_redis);

    assert_rate_at_most(PER_SECOND, rows.into_inner());
    // A refresh's query may show in no answer.
    assert!(database.queries().await <= PER_SECOND as u64 * (began.elapsed().as_secs() + 1));
    assert!(proxy.connections() <= CONNECTIONS);
}

async fn hits_outlast_an_outage_and_misses_return_after_it(mut database: Database) {
    database.create_products(9).await;
    let proxy = Proxy::start(database.port()).await;
    let config = shop_config(&database.url_through(proxy.port())).replace("30s", "1s");
    let gateway = Gateway::start(&config, &[("product", PRODUCT)]).await;
    let breaker_open = async || gateway.status().await.origins[0].breaker_open;
    let miss = async |key: u64| {
        let status = gateway.get("product", key).await.unwrap_err();
        assert_eq!(status.code(), Code::Unavailable);
        status.get_details_error_info().unwrap().reason
    };
    eventually("it serves", async || gateway.get("product", 1).await.is_ok()).await;

    for (missed, outage) in (2..).zip(["stopped", "frozen", "blackholed"]) {
        match outage {
            "stopped" => database.stop(),
            "frozen" => database.freeze(),
            _ => proxy.blackhole(),
        }
        eventually("the breaker opens", async || miss(missed).await == "BREAKER_OPEN").await;
        assert!(breaker_open().await);
        assert_eq!(gateway.get("product", 1).await.unwrap().tier(), Tier::L1, "{outage}");
        match outage {
            "stopped" => database.restart().await,
            "frozen" => database.thaw(),
            _ => proxy.heal(),
        }
        eventually("the breaker closes with no call's help", async || !breaker_open().await).await;
        let found = async || gateway.get("product", missed).await.is_ok_and(|answer| answer.found);
        eventually("the failed key is served", found).await;
    }
}
