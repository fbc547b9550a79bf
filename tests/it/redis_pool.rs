//! L2's connections and its memory.

use crate::support::gateway::PRODUCT;
use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use crate::support::redis::{Redis, redis_config, url_of};
use crate::support::sqlite::{shop, sized_row};
use cachegate::pb::Tier;
use std::collections::HashSet;

#[tokio::test]
#[ignore = "needs Redis"]
async fn reads_are_spread_over_a_connection_for_every_two_threads() {
    for (threads, connections) in [("1", 1), ("8", 4)] {
        let redis = Redis::start().await;
        let (_database, setup) = shop(&redis.config()).await;
        let gateway = setup.env("TOKIO_WORKER_THREADS", threads).start().await;
        redis.record_commands().await;
        futures_util::future::try_join_all((1..=200).map(|id| gateway.get("product", id))).await.unwrap();
        let senders: HashSet<_> = redis.senders_of("cachegate:e:").await.into_iter().collect();
        let over_tcp = senders.iter().filter(|sender| sender.starts_with("127.0.0.1:"));
        // On one CPU the gateway has one thread, whatever it is told.
        let one_cpu = std::thread::available_parallelism().unwrap().get() == 1;
        assert_eq!(over_tcp.count(), if one_cpu { 1 } else { connections });
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn one_timeout_replaces_all_of_a_pools_connections() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(redis.port()).await;
    let (_database, setup) = shop(&format!("redis:\n  {}\n  timeout: 500ms\n", url_of(proxy.port()))).await;
    let uncached = format!("{PRODUCT}l1: {{enabled: false}}");
    let gateway = setup.policy("product", &uncached).env("TOKIO_WORKER_THREADS", "32").start().await;
    let from_l2 = async || gateway.get("product", 7).await.unwrap().tier() == Tier::L2;
    eventually("L2 answers", from_l2).await;

    let errors = async || gateway.status().await.redis.unwrap().errors;
    let before = errors().await;
    proxy.silence_connections();
    eventually("L2 answers again", from_l2).await;
    // L2 and the lease each notice once, where the pool has 16 connections.
    assert!(errors().await - before <= 4);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn only_a_few_large_values_are_fetched_at_a_time() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(redis.port()).await;
    let ((_one, filler), (_other, reader)) =
        (shop(&redis.config()).await, shop(&redis_config(&url_of(proxy.port()))).await);
    // The same origin, so that they share entries.
    let config = std::fs::read_to_string(filler.folder().join("cachegate.yaml")).unwrap();
    let reader = reader.file("cachegate.yaml", &config.replace(&url_of(redis.port()), &url_of(proxy.port())));
    let (filler, reader) = (filler.start().await, reader.start().await);
    let sizes = || (1 << 20..).take(12);
    for size in sizes() {
        filler.get("sized", size).await.unwrap();
        redis.filled("sized", size).await;
    }

    redis.record_commands().await;
    // LZ4 leaves the start of a value as it is.
    proxy.hold_replies_containing(r#"{"text":"#);
    let (answers, ()) =
        tokio::join!(futures_util::future::join_all(sizes().map(|size| reader.get("sized", size))), async {
            proxy.reply_held().await;
            eventually("each entry is read", async || redis.senders_of("cachegate:e:sized").await.len() == 12).await;
            assert!(redis.senders_of("cachegate:p:sized").await.len() <= 4);
            proxy.release();
        });
    for (answer, size) in answers.into_iter().map(Result::unwrap).zip(sizes()) {
        assert!(answer.tier() == Tier::L2 && answer.json == sized_row(size));
    }
}
