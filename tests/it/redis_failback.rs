//! A Redis node comes back with an outdated log, and the `master_replid` that it had before.

use crate::support::gateway::Gateway;
use crate::support::process::eventually;
use crate::support::redis::{Sentinels, redis_config};
use crate::support::shop::{Shop, fresh, lease_becomes, read};
use cachegate::pb::Tier;

async fn epochs_left(gateway: &Gateway) -> u64 {
    let status = gateway.status().await.redis.unwrap();
    status.resets + status.warm_failovers
}

async fn changed_epoch(gateway: &Gateway, left_before: u64) {
    eventually("the replica is in a new epoch", async || epochs_left(gateway).await > left_before).await;
    lease_becomes(gateway, true).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn sentinel_fails_over_and_back_before_the_first_primary_is_demoted() {
    let (shop, sentinels) = tokio::join!(Shop::open(), Sentinels::start());
    let (config, first) = (redis_config(&sentinels.topology()), &sentinels.nodes[0]);
    for node in &sentinels.nodes {
        // Sentinel demotes a node by this command, and a busy machine may give it the time to.
        node.run("ACL SETUSER default -slaveof").await;
    }
    let mut gateway = shop.replica_with(&config, "").await;
    assert_eq!(read(&gateway, 7).await, fresh("product 7", Tier::Origin));
    first.filled("product", 7).await;
    let replid = first.info("master_replid").await;

    sentinels.nodes[1].run("REPLICAOF NO ONE").await;
    sentinels.announce(1, 1).await;
    changed_epoch(&gateway, 0).await;
    shop.rename(7, "new").await;
    eventually("an Invalidate succeeds", async || gateway.invalidate("product", [7]).await.is_ok()).await;

    // No replica that saw the failover is left to remember it.
    gateway.process.kill();
    sentinels.announce(0, 2).await;
    gateway.restart().await;
    lease_becomes(&gateway, true).await;
    assert_eq!(read(&gateway, 7).await, fresh("new", Tier::Origin));
    assert_eq!(first.info("master_replid").await, replid);
    // Versions that do not know the config-epoch would end an epoch with anything else here.
    assert_eq!(first.call::<String>("HGET cachegate:control node").await, replid);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_replica_does_not_return_to_an_epoch_that_it_left() {
    let shop = Shop::open().await;
    let gateway = shop.replica("").await;
    read(&gateway, 7).await;
    shop.redis.filled("product", 7).await;
    shop.redis.run("COPY cachegate:e:product:7 old-entry").await;
    shop.redis.run("RENAME cachegate:control old-control").await;
    changed_epoch(&gateway, 0).await;
    shop.rename(7, "new").await;
    gateway.invalidate("product", [7]).await.unwrap();

    shop.redis.run("RENAME old-entry cachegate:e:product:7").await;
    shop.redis.run("RENAME old-control cachegate:control").await;
    changed_epoch(&gateway, 1).await;
    assert_eq!(read(&gateway, 7).await, fresh("new", Tier::Origin));
}
