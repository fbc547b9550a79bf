//! L2's connections and its memory.

use crate::support::gateway::PRODUCT;
use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use crate::support::redis::{Redis, redis_config, url_of};
use crate::support::sqlite::{shop, sized_row};
use cachegate::clock::Moment;
use cachegate::entry::{Entry, Value};
use cachegate::key::{Key, KeyValue};
use cachegate::l2::{Found, L2, Section, Seen};
use cachegate::pb::Tier;
use cachegate::position::{Position, RedisClock};
use std::collections::HashSet;
use std::sync::Arc;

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
    // Only the files are read. Nothing listens.
    let (_database, setup) =
        shop(&format!("{}listen: 127.0.0.1:1\nadmin_listen: 127.0.0.1:2\n", redis_config(&url_of(proxy.port())))).await;
    let (config, policies) = cachegate::config::load(&setup.folder().join("cachegate.yaml")).unwrap();
    let l2 = L2::new(Arc::new(cachegate::redis::Redis::new(&config.redis.unwrap()).unwrap()));
    let policy = Arc::new(policies[0].clone());
    let keys: Vec<_> = (0..12).map(|id| policy.key.join(&[KeyValue::Int(id)])).collect();
    let keys: Vec<_> = keys.iter().collect();

    let (asked, (seconds, micros)) = (Moment::now(), redis.call::<(u64, u64)>("TIME").await);
    let clock = RedisClock { millis: seconds * 1000 + micros / 1000, asked, answered: Moment::now() };
    let node = redis.info("master_replid").await.into();
    let (stamps, adopted, failed_over_at) = (Arc::default(), Arc::default(), Moment::LONG_AGO);
    let position = Position { epoch: "test".into(), node, cursor: 0, stamps, clock, adopted, failed_over_at };
    let section = Arc::new(Section::new(policy, "shop"));
    let mut session = l2.session(&section, l2.shard(keys[0]), Arc::new(position)).unwrap();
    let misses = session.read(&keys, true).await.unwrap();
    let claims: Vec<_> = keys.iter().zip(misses).map(|(key, (seen, _))| (*key, seen)).collect();
    let (token, _) = session.claim(&claims).await.unwrap();
    let entry = Entry { value: Value::Rows(sized_row(2 << 20).into()), read_at: asked, draw: 0 };
    session.fill(&token, keys.iter().map(|key| ((*key).clone(), Some(entry.clone()))).collect()).await;

    let found = session.read(&keys, true).await.unwrap();
    let fetch = async |(key, (_, found)): (&&Key, (Seen, Found))| match found {
        Found::Large(large) => session.fetch_large(key, large).await.unwrap().value == entry.value,
        _ => false,
    };
    redis.record_commands().await;
    // LZ4 leaves the start of a value as it is.
    proxy.hold_replies_containing(r#"{"text":"#);
    let (exact, ()) = tokio::join!(futures_util::future::join_all(keys.iter().zip(found).map(fetch)), async {
        proxy.reply_held().await;
        // Two of them would be just over the room.
        assert_eq!(redis.senders_of("cachegate:p:").await.len(), 1);
        proxy.release();
    });
    assert_eq!(exact, [true; 12]);
}
