//! Promise 1 across a failover: a forced race for safeguards 9 to 16 of `src/coherence/README.md`.

use super::{NO_L1, after_epochs, cache, change_identity, open_shop, roll_back};
use crate::support::gateway::{Gateway, PRODUCT};
use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use crate::support::redis::url_of;
use crate::support::shop::{Shop, fresh, lease_becomes, read};
use cachegate::pb::{Freshness, Tier};

async fn log_has_grown(shop: &Shop) {
    eventually("the entry is appended", async || shop.redis.call::<u64>("HGET cachegate:control tail").await > 0).await;
}

async fn members(gateway: &Gateway) -> usize {
    gateway.status().await.redis.unwrap().replicas.len()
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_replica_whose_replies_come_too_late_is_not_renewed() {
    let shop = Shop::open().await;
    let (writer, proxy) = (shop.replica("").await, Proxy::start(shop.redis.port()).await);
    let slow = shop.replica_with(&format!("redis:\n  {}\n", url_of(proxy.port())), "").await;
    eventually("both are members", async || members(&writer).await == 2).await;
    proxy.hold_replies_containing("granted");
    writer.invalidate("product", [7]).await.unwrap();

    // Its requests still reach Redis, each on a new connection.
    let connections = proxy.connections();
    eventually("it has asked again", async || proxy.connections() > connections + 3).await;
    writer.invalidate("product", [7]).await.unwrap();
    assert_eq!(members(&writer).await, 1);
    proxy.heal();
    lease_becomes(&slow, true).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn only_a_reply_that_grants_the_lease_renews_it() {
    let shop = Shop::open().await;
    let (writer, (behind, proxy)) = (shop.replica("").await, shop.replica_behind_proxy("").await);
    let id = behind.status().await.replica_id;
    behind.process.pause();
    writer.invalidate("product", [7]).await.unwrap();
    // The first reply brings the entry. Only the second grants the lease, and so lists the replica as a member.
    proxy.hold_replies_containing(&id);
    behind.process.resume();
    proxy.reply_held().await;
    assert!(!behind.status().await.redis.unwrap().leased);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_replica_whose_lease_has_ended_starts_cold() {
    let shop = open_shop().await;
    let (writer, (late, proxy)) = (shop.replica("").await, shop.replica_behind_proxy("unverified_for: 1h").await);
    cache(&shop, &late, [7]).await;
    proxy.blackhole();
    shop.rename(7, "new").await;
    writer.invalidate("product", [7]).await.unwrap();
    change_identity(&shop.redis).await;
    proxy.heal();
    after_epochs(&late, 1).await;
    assert_eq!(read(&late, 7).await.2, Freshness::Unverified);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn the_new_log_is_read_from_its_start() {
    let shop = open_shop().await;
    let (writer, (reader, proxy)) = (shop.replica("").await, shop.replica_behind_proxy("").await);
    cache(&shop, &reader, [7]).await;
    shop.rename(7, "new").await;
    proxy.blackhole();
    change_identity(&shop.redis).await;
    let (invalidated, ()) = tokio::join!(writer.invalidate("product", [7]), async {
        log_has_grown(&shop).await;
        proxy.heal();
    });
    invalidated.unwrap();
    assert_eq!(read(&reader, 7).await, fresh("new", Tier::Origin));
    assert_eq!(after_epochs(&reader, 1).await, (1, 0));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn an_invalidate_whose_entry_is_lost_starts_over() {
    let shop = open_shop().await;
    let (writer, (reader, proxy)) = (shop.replica("").await, shop.replica_behind_proxy("").await);
    cache(&shop, &reader, [7]).await;
    shop.rename(7, "new").await;
    shop.redis.run("SAVE").await;
    proxy.blackhole();
    let (invalidated, ()) = tokio::join!(writer.invalidate("product", [7]), async {
        log_has_grown(&shop).await;
        roll_back(&shop.redis).await;
        proxy.heal();
    });
    invalidated.unwrap();
    assert_eq!(read(&reader, 7).await, fresh("new", Tier::Origin));
    assert_eq!(after_epochs(&reader, 1).await, (1, 0));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn an_append_whose_deletes_were_lost_is_refused() {
    let shop = open_shop().await;
    let ((writer, proxy), reader) = (shop.replica_behind_proxy("").await, shop.replica(NO_L1).await);
    writer.invalidate("product", [0]).await.unwrap();
    cache(&shop, &reader, [7]).await;
    shop.rename(7, "new").await;
    shop.redis.run("SAVE").await;
    // The reply to the deletes.
    proxy.hold_replies_containing(":1\r\n");
    let (invalidated, ()) = tokio::join!(writer.invalidate("product", [7]), async {
        eventually("the entry is deleted", async || !shop.redis.call::<bool>("EXISTS cachegate:e:product:7").await)
            .await;
        roll_back(&shop.redis).await;
        proxy.release();
    });
    invalidated.unwrap();
    assert_eq!(read(&reader, 7).await, fresh("new", Tier::Origin));
    assert_eq!(after_epochs(&reader, 1).await, (1, 0));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn keys_whose_deletes_were_lost_are_not_adopted_from_any_epoch() {
    let shop = open_shop().await;
    let gateway = shop.replica(NO_L1).await;
    cache(&shop, &gateway, [7, 8, 9, 10]).await;
    for (epochs, id) in [(1, 7), (2, 8)] {
        shop.redis.run("SAVE").await;
        shop.rename(id, "new").await;
        gateway.invalidate("product", [id]).await.unwrap();
        roll_back(&shop.redis).await;
        assert_eq!(after_epochs(&gateway, epochs).await, (epochs, 0));
    }
    assert_eq!(read(&gateway, 7).await, fresh("new", Tier::Origin));
    assert_eq!(read(&shop.replica("").await, 8).await, fresh("new", Tier::Origin));
    assert_eq!(read(&gateway, 9).await, fresh("product 9", Tier::L2));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn nothing_is_adopted_if_more_keys_were_lost_than_are_remembered() {
    let shop = open_shop().await;
    let gateway = shop.replica(NO_L1).await;
    cache(&shop, &gateway, [7]).await;
    shop.redis.run("SAVE").await;
    shop.rename(7, "new").await;
    for keys in [7..8, 10_000..20_000, 20_000..30_000] {
        gateway.invalidate("product", keys).await.unwrap();
    }
    roll_back(&shop.redis).await;
    assert_eq!(after_epochs(&gateway, 1).await, (1, 0));
    assert_eq!(read(&gateway, 7).await, fresh("new", Tier::Origin));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_namespace_stays_invalidated_whichever_epoch_logged_it() {
    let shop = open_shop().await;
    let gateway = shop.replica(NO_L1).await;
    let rename_all = async |name: &str| {
        shop.database.execute(&format!("UPDATE product SET name = '{name}'")).await;
        gateway.invalidate_namespace("product").await.unwrap();
    };
    cache(&shop, &gateway, [7]).await;
    shop.redis.run("SAVE").await;
    rename_all("lost").await;
    roll_back(&shop.redis).await;
    after_epochs(&gateway, 1).await;
    assert_eq!(read(&gateway, 7).await, fresh("lost", Tier::Origin));

    cache(&shop, &gateway, [8, 9]).await;
    change_identity(&shop.redis).await;
    after_epochs(&gateway, 2).await;
    rename_all("later").await;
    assert_eq!(read(&gateway, 8).await, fresh("later", Tier::Origin));

    change_identity(&shop.redis).await;
    assert_eq!(after_epochs(&gateway, 3).await, (3, 0));
    assert_eq!(read(&gateway, 9).await, fresh("later", Tier::Origin));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_namespace_that_the_parent_invalidated_is_voided_though_its_entry_was_never_read() {
    let shop = open_shop().await;
    let (mut writer, (reader, proxy)) = (shop.replica("").await, shop.replica_behind_proxy("").await);
    cache(&shop, &reader, [7]).await;
    shop.rename(7, "new").await;
    proxy.blackhole();
    tokio::select! {
        _ = writer.invalidate_namespace("product") => panic!("the reader has not reported"),
        () = log_has_grown(&shop) => {}
    }
    writer.process.kill();
    change_identity(&shop.redis).await;
    proxy.heal();
    assert_eq!(after_epochs(&reader, 1).await, (1, 0));
    assert_eq!(read(&reader, 7).await, fresh("new", Tier::Origin));
}

async fn replica_with_a_rule(shop: &Shop) -> Gateway {
    let product = format!("{PRODUCT}invalidate_with: [{{namespace: stock, scope: key}}]");
    Gateway::start(&(shop.origin() + &shop.redis.config()), &[("stock", PRODUCT), ("product", &product)]).await
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_new_rule_voids_adopted_entries() {
    let shop = open_shop().await;
    let config = shop.origin() + &shop.redis.config();
    let gateway = Gateway::start(&config, &[("stock", PRODUCT), ("product", PRODUCT)]).await;
    cache(&shop, &gateway, [7]).await;
    shop.rename(7, "new").await;
    gateway.invalidate("stock", [7]).await.unwrap();
    change_identity(&shop.redis).await;
    assert_eq!(after_epochs(&gateway, 1).await, (1, 0));
    assert_eq!(read(&replica_with_a_rule(&shop).await, 7).await, fresh("new", Tier::Origin));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_copy_with_older_declarations_means_a_cold_start() {
    let shop = open_shop().await;
    let _first = shop.replica("").await;
    shop.redis.run("SAVE").await;
    let gateway = replica_with_a_rule(&shop).await;
    roll_back(&shop.redis).await;
    assert_eq!(after_epochs(&gateway, 1).await, (0, 1));
}
