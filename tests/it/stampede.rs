//! Promise 2, one miss makes one query, counted at the database.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, PRODUCT, shop_config};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::shop::{Shop, fresh, name, read, request, spawn_get};
use cachegate::l2::TOKEN_LIFE;
use cachegate::pb::Tier;
use futures_util::future::join_all;
use std::time::{Duration, Instant};

async fn misses_share_queries(database: Database) {
    database.create_products(2_000).await;
    let redis = Redis::start().await;
    for config in [String::new(), redis.config()] {
        let gateway = Gateway::start(&(shop_config(&database.url()) + &config), &[("product", PRODUCT)]).await;
        let mut before = database.queries().await;
        let mut queries = async || {
            let now = database.queries().await;
            now - std::mem::replace(&mut before, now)
        };

        let answers = join_all((0..500).map(|_| spawn_get(&gateway, 7))).await;
        assert!(answers.into_iter().all(|answer| name(&answer.unwrap()) == "product 7"));
        assert_eq!(queries().await, 1);

        let answers = gateway.batch_get("product", 1_000..1_500).await.unwrap();
        assert!((1_000..1_500).zip(&answers).all(|(id, answer)| name(answer) == format!("product {id}")));
        assert!((1..=10).contains(&queries().await));

        for _ in 0..1_000 {
            assert!(!gateway.get("product", 9_999).await.unwrap().found);
        }
        assert_eq!(queries().await, 1);
    }
}

on_each_server!(misses_share_queries);

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn three_replicas_share_one_query_however_slow_it_is() {
    let shop = Shop::open().await;
    for (id, policy) in [(7, "rebuild: mutex"), (8, "rebuild: logical_expire")] {
        let replicas = join_all((0..3).map(|_| shop.replica(policy))).await;
        let before = shop.database.queries().await;
        shop.gate.hold_replies_containing(&format!("product {id}"));
        let gets: Vec<_> = replicas.iter().cycle().take(500).map(|replica| spawn_get(replica, id)).collect();
        shop.gate.reply_held().await;
        let (held_at, renewals) = (Instant::now(), shop.redis.calls("pexpire").await);
        let outlived = async || held_at.elapsed() > TOKEN_LIFE && shop.redis.calls("pexpire").await > renewals;
        eventually("the token has outlived its first life", outlived).await;
        shop.gate.release();
        assert!(join_all(gets).await.into_iter().all(|answer| name(&answer.unwrap()) == format!("product {id}")));
        assert_eq!(shop.database.queries().await - before, 1);
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_holder_that_dies_is_replaced() {
    let shop = Shop::open().await;
    let (mut holder, other) = (shop.replica("").await, shop.replica("").await);
    shop.hold_load(&holder, 7).await.abort();
    holder.process.kill();
    let life_left: u64 = shop.redis.call("PTTL cachegate:t:product:7").await;
    assert!(life_left <= 3_000);
    shop.gate.release();
    assert_eq!(read(&other, 7).await, fresh("product 7", Tier::Origin));
    // It fills only if it took the token over, and did not merely give up waiting.
    shop.redis.filled("product", 7).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_first_caller_that_gives_up_fails_no_other() {
    let shop = Shop::open().await;
    let gateway = shop.replica("").await;
    let before = shop.database.queries().await;
    shop.hold_load(&gateway, 7).await.abort();
    let mut impatient = gateway.request(request(7));
    impatient.set_timeout(Duration::from_millis(50));
    let second = spawn_get(&gateway, 7);
    gateway.cache().get(impatient).await.unwrap_err();
    shop.gate.release();
    assert_eq!(name(&second.await.unwrap()), "product 7");
    assert_eq!(shop.database.queries().await - before, 1);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_failed_query_is_neither_cached_nor_absent() {
    let shop = Shop::open().await;
    let gateway = shop.replica("").await;
    shop.database.execute("RENAME TABLE product TO away").await;
    assert_eq!(gateway.get("product", 7).await.unwrap_err().code(), tonic::Code::FailedPrecondition);
    shop.database.execute("RENAME TABLE away TO product").await;
    assert_eq!(read(&gateway, 7).await, fresh("product 7", Tier::Origin));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_key_that_is_invalidated_all_the_time_starves_no_reader() {
    let shop = Shop::open().await;
    let slow = "origin: shop\nquery: SELECT name, SLEEP(0.05) AS slept FROM product WHERE id = :key\nkey: {type: int}";
    let (config, policies) = (shop.origin() + &shop.redis.config(), [("product", slow)]);
    let replicas = join_all((0..3).map(|_| Gateway::start(&config, &policies))).await;
    replicas[0].invalidate("product", [7]).await.unwrap();
    let invalidate = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(1));
        let ticks = futures_util::stream::poll_fn(|context| ticks.poll_tick(context).map(Some));
        let once = async |_| replicas[0].invalidate("product", [7]).await.unwrap();
        futures_util::StreamExt::for_each_concurrent(ticks, 16, once).await;
    };
    let readers = join_all(replicas.iter().cycle().take(12).map(async |replica| {
        for _ in 0..10 {
            assert_eq!(read(replica, 7).await.0, "product 7");
        }
    }));
    tokio::select! {
        () = invalidate => unreachable!("the ticks never end"),
        done = tokio::time::timeout(crate::support::process::PATIENCE, readers) => drop(done.expect("no reader starves")),
    }
    assert!(replicas[0].namespace_status("product").await.invalidations > 50);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_load_that_skips_the_read_of_a_cold_l2_still_finds_what_is_there() {
    let shop = Shop::open().await;
    let (filler, reader) = (shop.replica("").await, shop.replica("").await);
    let mut ids = 200..1_000;
    eventually("a filled key is claimed without a read", async || {
        let id = ids.next().expect("a load in time to skip the read");
        read(&filler, id).await;
        shop.redis.filled("product", id).await;
        shop.redis.record_commands().await;
        reader.batch_get("product", (0..16).map(|n| 10_000 + id * 16 + n)).await.unwrap();
        assert_eq!(read(&reader, id).await, fresh(&format!("product {id}"), Tier::L2));
        !shop.redis.senders_of(&format!("cachegate:t:product:{id}")).await.is_empty()
    })
    .await;
}
