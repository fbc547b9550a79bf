//! Promise 4: losing Redis fails no read by itself.

use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use crate::support::redis::url_of;
use crate::support::shop::{Shop, fresh, lease_becomes, name, read, request, spawn_get};
use cachegate::pb::cache_service_client::CacheServiceClient;
use cachegate::pb::{BatchGetRequest, Freshness, GetRequest, Tier};
use futures_util::future::join_all;
use std::time::Duration;
use tonic::Code;

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn gets_go_on_while_redis_is_blackholed_or_dead() {
    let mut shop = Shop::open().await;
    let proxy = Proxy::start(shop.redis.port()).await;
    let gateway = shop.replica_with(&format!("redis:\n  {}\n", url_of(proxy.port())), "").await;
    let mut cold = 0;
    let mut read_until_leased = async |leased| {
        eventually("the lease changes", async || {
            cold += 1;
            assert_eq!(read(&gateway, cold).await.0, if cold <= 1_000 { format!("product {cold}") } else { "".into() });
            assert_eq!(read(&gateway, 1).await.0, "product 1");
            gateway.status().await.redis.unwrap().leased == leased
        })
        .await;
    };
    read_until_leased(true).await;
    proxy.blackhole();
    read_until_leased(false).await;
    proxy.heal();
    read_until_leased(true).await;
    shop.redis.process.kill();
    read_until_leased(false).await;
    shop.redis.restart().await;
    read_until_leased(true).await;
    eventually("L1 is FRESH again", async || read(&gateway, 1).await == fresh("product 1", Tier::L1)).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_claim_that_redis_runs_too_late_leaves_no_token_to_wait_for() {
    let shop = Shop::open().await;
    let proxy = Proxy::start(shop.redis.port()).await;
    let gateway = shop.replica_with(&format!("redis:\n  {}\n  timeout: 2s\n", url_of(proxy.port())), "").await;
    read(&gateway, 1).await;
    shop.redis.filled("product", 1).await;

    // Redis stalls between the read, whose reply has this word, and the claim.
    proxy.hold_replies_containing("master_replid");
    let get = spawn_get(&gateway, 7);
    proxy.reply_held().await;
    shop.redis.process.pause();
    proxy.release();
    assert_eq!(name(&get.await.unwrap()), "product 7");
    shop.redis.process.resume();
    eventually("the claim has run", async || {
        assert!(!shop.redis.call::<bool>("EXISTS cachegate:t:product:7").await);
        shop.redis.call::<String>("INFO errorstats").await.contains("errorstat_LATE")
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn without_a_lease_only_a_new_read_is_fresh() {
    let mut shop = Shop::open().await;
    shop.redis.process.kill();
    let (gateway, strict) = (shop.replica("unverified_for: 1h").await, shop.replica("unverified_for: 0s").await);
    let before = shop.database.queries().await;
    join_all((0..100).map(|_| spawn_get(&gateway, 7))).await;
    assert_eq!(shop.database.queries().await - before, 1);
    assert_eq!(read(&gateway, 7).await, ("product 7".into(), Tier::L1, Freshness::Unverified));

    read(&strict, 7).await;
    shop.rename(7, "new").await;
    assert_eq!(read(&strict, 7).await, fresh("new", Tier::Origin));
    let insisting = gateway.get_with(GetRequest { require_fresh: true, ..request(7) }).await.unwrap();
    assert_eq!((name(&insisting), insisting.freshness()), ("new".into(), Freshness::Fresh));

    shop.redis.restart().await;
    lease_becomes(&gateway, true).await;
    assert_eq!(shop.redis.call::<Vec<String>>("KEYS cachegate:e:*").await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn without_a_lease_a_load_that_ends_while_a_call_looks_in_l1_is_not_repeated() {
    let mut shop = Shop::open().await;
    shop.redis.process.kill();
    let gateway = shop.replica("unverified_for: 1h").await;
    gateway.batch_get("product", 101..1_000).await.unwrap();
    for id in 1..=20 {
        let before = shop.database.queries().await;
        let held = shop.hold_load(&gateway, id).await;
        // No gate reaches inside a look-up. These miss their first key, and then take long over the hits.
        let look_up = async |_| {
            let mut client = CacheServiceClient::new(gateway.endpoint().connect_lazy());
            let keys = [id].into_iter().chain(101..1_000).map(|key| key.to_string()).collect();
            client.batch_get(BatchGetRequest { namespace: "product".into(), keys, ..Default::default() }).await.unwrap()
        };
        let release = async {
            tokio::time::sleep(Duration::from_millis(id)).await;
            shop.gate.release();
        };
        tokio::join!(join_all((0..8).map(look_up)), release);
        held.await.unwrap();
        assert_eq!(shop.database.queries().await - before, 1);
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn doubt_ends_in_a_load_unless_the_origin_is_down_too() {
    let mut shop = Shop::open().await;
    let gateway = shop.replica("unverified_for: 100ms").await;
    gateway.batch_get("product", [7, 8]).await.unwrap();
    shop.redis.process.kill();
    shop.rename(7, "new").await;
    eventually("the row is read again", async || read(&gateway, 7).await.0 == "new").await;
    shop.gate.cut();
    let tried = async || {
        assert_eq!(read(&gateway, 7).await, ("new".into(), Tier::L1, Freshness::Unverified));
        gateway.status().await.origins[0].breaker_open
    };
    eventually("the origin has been given up on", tried).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn an_invalidation_that_redis_missed_is_sent_before_the_lease_counts_again() {
    let shop = Shop::open().await;
    let (other, (gateway, proxy)) = (shop.replica("").await, shop.replica_behind_proxy("").await);
    for (id, extra) in [(7, 0..1), (8, 10_000..20_000)] {
        read(&gateway, id).await;
        read(&other, id).await;
        shop.rename(id, "new").await;
        proxy.cut();
        lease_becomes(&gateway, false).await;
        assert_eq!(gateway.invalidate("product", [id]).await.unwrap_err().code(), Code::Unavailable);
        gateway.invalidate("product", extra.clone()).await.unwrap_err();
        assert_eq!(read(&gateway, id).await, fresh("new", Tier::Origin));
        // Too many keys have become their namespace.
        let remembered = gateway.status().await.redis.unwrap().remembered_invalidations;
        assert_eq!(remembered, if extra.len() == 1 { 2 } else { 1 });

        proxy.heal();
        lease_becomes(&gateway, true).await;
        assert_eq!(gateway.status().await.redis.unwrap().remembered_invalidations, 0);
        eventually("the other replica has heard", async || read(&other, id).await.0 == "new").await;
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_full_redis_serves_hits_and_takes_invalidations() {
    let shop = Shop::open().await;
    let gateway = shop.replica("l1: {enabled: false}").await;
    read(&gateway, 7).await;
    shop.redis.filled("product", 7).await;
    shop.redis.run("CONFIG SET maxmemory 1 maxmemory-policy noeviction").await;
    assert_eq!(read(&gateway, 8).await, fresh("product 8", Tier::Origin));
    assert_eq!(read(&gateway, 7).await, fresh("product 7", Tier::L2));
    shop.rename(7, "new").await;
    gateway.invalidate("product", [7]).await.unwrap();
    assert_eq!(read(&gateway, 7).await, fresh("new", Tier::Origin));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn entries_in_doubt_take_half_of_the_connections_and_no_caller_queues_for_one() {
    let mut shop = Shop::open().await;
    shop.redis.process.kill();
    let limits = format!("    max_connections: 4\n{}", shop.redis.config());
    let gateway = shop.replica_with(&limits, "unverified_for: 1ms\nmax_concurrent_loads: 4").await;
    gateway.batch_get("product", 701..=720).await.unwrap();
    tokio::time::sleep(Duration::from_millis(2)).await;

    shop.gate.hold_replies_containing("product 7");
    let mut held = Vec::new();
    for id in [701, 702] {
        held.push(spawn_get(&gateway, id));
        eventually("the row is being read", async || shop.gate.replies_held() == held.len()).await;
    }
    for id in 703..=720 {
        assert_eq!(read(&gateway, id).await, (format!("product {id}"), Tier::L1, Freshness::Unverified));
    }
    assert_eq!(read(&gateway, 1).await, fresh("product 1", Tier::Origin));
    assert_eq!(shop.gate.replies_held(), 2);
    shop.gate.release();
    for get in held {
        assert_eq!(get.await.unwrap().freshness(), Freshness::Fresh);
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn entries_in_doubt_take_half_of_the_rate() {
    let mut shop = Shop::open().await;
    shop.redis.process.kill();
    let limits = format!("    max_queries_per_second: 10\n{}", shop.redis.config());
    let gateway = shop.replica_with(&limits, "unverified_for: 1ms").await;
    gateway.batch_get("product", 1..=100).await.unwrap();
    let (before, began) = (shop.database.queries().await, std::time::Instant::now());
    for id in 1..=100 {
        assert_eq!(read(&gateway, id).await.0, format!("product {id}"));
    }
    let queries = shop.database.queries().await - before;
    assert!((1..=5 * (began.elapsed().as_secs() + 1)).contains(&queries), "{queries}");
}
