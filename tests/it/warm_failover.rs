//! Promise 4: a planned failover, a quick restart or a backup empties no cache.

mod first_release;
mod safeguards;

use crate::support::gateway::Gateway;
use crate::support::process::eventually;
use crate::support::redis::{Cluster, Redis, Sentinels, redis_config};
use crate::support::shop::{Shop, fresh, lease_becomes, read, spawn_get};
use crate::variants::{PAGES, is_shared, tiers};
use cachegate::key::Folded;
use cachegate::pb::Tier;
use cachegate::redis::{NameKind, Names};
use std::cell::Cell;

const NO_L1: &str = "l1: {enabled: false}\n";

async fn open_shop() -> Shop {
    Shop { redis: Redis::start_with("enable-debug-command yes").await, ..Shop::open().await }
}

/// Redis goes back to the last `SAVE` and takes a new identity, in one step and with no outage.
async fn roll_back(redis: &Redis) {
    let client = redis::Client::open(("127.0.0.1", redis.port())).unwrap();
    let mut steps = redis::pipe();
    steps.atomic().cmd("DEBUG").arg("RELOAD").arg("NOSAVE").cmd("DEBUG").arg("CHANGE-REPL-ID");
    steps.exec(&mut client.get_connection().unwrap()).unwrap();
}

/// Nothing is lost.
async fn change_identity(redis: &Redis) {
    redis.run("DEBUG CHANGE-REPL-ID").await;
}

/// Waits until the replica has seen that many new epochs, and returns how many were warm and how many cold.
async fn after_epochs(gateway: &Gateway, count: u64) -> (u64, u64) {
    let counts = async || gateway.status().await.redis.map(|redis| (redis.warm_failovers, redis.resets)).unwrap();
    eventually("the replica is in the new epoch", async || counts().await.0 + counts().await.1 >= count).await;
    lease_becomes(gateway, true).await;
    counts().await
}

async fn cache(shop: &Shop, gateway: &Gateway, ids: impl IntoIterator<Item = u64>) {
    for id in ids {
        read(gateway, id).await;
        shop.redis.filled("product", id).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_first_replica_and_the_end_of_the_backlog_keep_both_tiers() {
    let shop = Shop::open().await;
    let (with_l1, without) = (shop.replica("").await, shop.replica(NO_L1).await);
    cache(&shop, &with_l1, [7]).await;
    let assert_warm = async |epochs| {
        assert_eq!(after_epochs(&with_l1, epochs).await, (epochs, 0));
        assert_eq!(after_epochs(&without, epochs).await, (epochs, 0));
        assert_eq!(read(&with_l1, 7).await, fresh("product 7", Tier::L1));
        assert_eq!(read(&without, 7).await, fresh("product 7", Tier::L2));
    };
    let mut replica = Redis::start_with(&format!("replicaof 127.0.0.1 {}", shop.redis.port())).await;
    assert_warm(1).await;
    replica.process.kill();
    shop.redis.run("CONFIG SET repl-backlog-ttl 1").await;
    assert_warm(2).await;

    eventually("the adoption is published", async || shop.redis.call("HEXISTS cachegate:control adopted").await).await;
    assert_eq!(read(&shop.replica("").await, 7).await, fresh("product 7", Tier::L2));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn variants_are_adopted_unless_their_groups_invalidation_was_lost() {
    let shop = open_shop().await;
    let gateway = Gateway::start(&(shop.origin() + &shop.redis.config()), &[("pages", PAGES)]).await;
    let keys = ["[1,1]", "[1,2]", "[2,1]", "[2,2]"];
    assert!(is_shared(&gateway, &gateway, "pages", &keys).await);
    shop.redis.run("SAVE").await;
    gateway.invalidate("pages", ["[1]"]).await.unwrap();
    roll_back(&shop.redis).await;
    assert_eq!(after_epochs(&gateway, 1).await, (1, 0));
    assert_eq!(tiers(&gateway, "pages", &keys).await, [Tier::Origin, Tier::Origin, Tier::L2, Tier::L2]);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_miss_and_an_invalidate_wait_for_a_quick_restart() {
    let mut shop = Shop { redis: Redis::start_with("appendonly yes\nappendfsync always").await, ..Shop::open().await };
    let gateway = shop.replica(NO_L1).await;
    cache(&shop, &gateway, [7]).await;
    shop.redis.process.kill();
    let get = spawn_get(&gateway, 7);
    let (invalidated, ()) = tokio::join!(gateway.invalidate("product", [8]), async {
        eventually("both have failed once", async || gateway.status().await.redis.unwrap().errors >= 3).await;
        shop.redis.restart().await;
    });
    invalidated.unwrap();
    assert_eq!(get.await.unwrap().tier(), Tier::L2);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_planned_sentinel_failover_keeps_both_tiers_and_fails_no_invalidate() {
    let (shop, sentinels) = tokio::join!(Shop::open(), Sentinels::start());
    let config = redis_config(&sentinels.topology());
    let (with_l1, without) = (shop.replica_with(&config, "").await, shop.replica_with(&config, NO_L1).await);
    read(&with_l1, 7).await;
    sentinels.nodes[1].filled("product", 7).await;

    let is_over = Cell::new(false);
    let write = async {
        for version in (0..).take_while(|_| !is_over.get()) {
            shop.rename(8, &version.to_string()).await;
            with_l1.invalidate("product", [8]).await.unwrap();
            assert_eq!(read(&without, 8).await.0, version.to_string());
        }
    };
    tokio::join!(write, async {
        sentinels.fail_over_by_hand().await;
        assert_eq!((after_epochs(&with_l1, 1).await, after_epochs(&without, 1).await), ((1, 0), (1, 0)));
        is_over.set(true);
    });
    assert_eq!(read(&with_l1, 7).await, fresh("product 7", Tier::L1));
    assert_eq!(read(&without, 7).await, fresh("product 7", Tier::L2));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_failover_of_the_logs_shard_costs_only_that_shards_l2() {
    let (shop, cluster) = tokio::join!(Shop::open(), Cluster::start());
    let config = redis_config(&cluster.topology());
    let (with_l1, without) = (shop.replica_with(&config, "").await, shop.replica_with(&config, NO_L1).await);
    with_l1.batch_get("product", 1..=30).await.unwrap();
    let tiers = async |gateway: &Gateway| -> Vec<_> {
        gateway.batch_get("product", 1..=30).await.unwrap().iter().map(|answer| answer.tier()).collect()
    };
    eventually("L2 has the entries", async || tiers(&without).await == [Tier::L2; 30]).await;

    let (names, mut expected, mut log_shard) = (Names::new("cachegate", true), Vec::new(), 0);
    let owns =
        async |node: usize, key: &str| cluster.nodes[node].try_call::<()>(&format!("EXISTS {key}")).await.is_ok();
    while !owns(log_shard, names.control()).await {
        log_shard += 1;
    }
    for key in (1..=30).map(|id: u64| Folded::of(&id.to_string())) {
        let mut namer = names.namer(NameKind::Entry, names.shard(key.hash()), "product");
        expected.push(if owns(log_shard, namer.name(&key)).await { Tier::Origin } else { Tier::L2 });
    }
    cluster.nodes[log_shard + 3].run("CLUSTER FAILOVER").await;
    assert_eq!((after_epochs(&with_l1, 1).await, after_epochs(&without, 1).await), ((1, 0), (1, 0)));
    assert_eq!(tiers(&with_l1).await, [Tier::L1; 30]);
    assert_eq!(tiers(&without).await, expected);
}
