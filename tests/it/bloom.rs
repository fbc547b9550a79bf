//! Keys that do not exist. The history checker races inserts against rebuilds.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, PRODUCT, shop_config};
use crate::support::process::eventually;
use crate::support::shop::{Shop, fresh, lease_becomes, read};
use cachegate::pb::Tier;

const BLOOM: &str = "bloom: {keys_query: SELECT id FROM product}\n";

async fn the_filter_answers_for_absent_keys_only(database: Database) {
    database.create_products(1_000).await;
    let gateway = Gateway::start(&shop_config(&database.url()), &[("product", &format!("{PRODUCT}{BLOOM}"))]).await;
    gateway.filter_in_use("product").await;
    assert!(gateway.batch_get("product", 1..=1_000).await.unwrap().iter().all(|answer| answer.found));
    let mut passed = 0;
    for start in (2_000..22_000).step_by(1_000) {
        let answers = gateway.batch_get("product", start..start + 1_000).await.unwrap();
        assert!(answers.iter().all(|answer| !answer.found));
        passed += answers.iter().filter(|answer| answer.tier() != Tier::Filter).count();
    }
    assert!(passed <= 40, "{passed} of 20,000 absent keys passed");
}

on_each_database!(the_filter_answers_for_absent_keys_only);

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_key_outside_the_range_makes_no_query() {
    let shop = Shop::open().await;
    let policy = PRODUCT.replace("type: int", "type: int, min: 5, max: 9");
    let gateway = Gateway::start(&shop.origin(), &[("product", &policy)]).await;
    let before = shop.database.queries().await;
    assert_eq!([read(&gateway, 4).await, read(&gateway, 10).await], [fresh("", Tier::Filter), fresh("", Tier::Filter)]);
    assert_eq!(shop.database.queries().await, before);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn an_invalidated_key_is_ruled_out_on_no_replica() {
    let shop = Shop::open().await;
    let (writer, (reader, proxy)) = (shop.replica(BLOOM).await, shop.replica_behind_proxy(BLOOM).await);
    reader.filter_in_use("product").await;
    shop.rename(5_000, "by key").await;
    writer.invalidate("product", [5_000]).await.unwrap();
    assert_eq!(read(&reader, 5_000).await.0, "by key");

    shop.rename(5_001, "by namespace").await;
    writer.invalidate_namespace("product").await.unwrap();
    assert_eq!(read(&reader, 5_001).await.0, "by namespace");

    reader.filter_in_use("product").await;
    proxy.blackhole();
    shop.rename(5_002, "unheard").await;
    writer.invalidate("product", [5_002]).await.unwrap();
    assert_eq!(read(&reader, 5_002).await.0, "unheard");

    shop.rename(5_003, "lost with the log").await;
    writer.invalidate("product", [5_003]).await.unwrap();
    shop.redis.run("FLUSHALL").await;
    proxy.heal();
    lease_becomes(&reader, true).await;
    assert_eq!(read(&reader, 5_003).await.0, "lost with the log");
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_row_inserted_behind_a_running_scan_is_found() {
    let shop = Shop::open().await;
    // A key whose bytes, as MariaDB sends them, the gate can look for.
    shop.rename(u64::from_le_bytes(*b"lastscan"), "marker").await;
    shop.gate.hold_replies_containing("lastscan");
    let gateway = shop.replica(BLOOM).await;
    shop.gate.reply_held().await;
    shop.rename(5_000, "inserted").await;
    gateway.invalidate("product", [5_000]).await.unwrap();
    shop.gate.release();
    gateway.filter_in_use("product").await;
    assert_eq!(read(&gateway, 5_000).await, fresh("inserted", Tier::Origin));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_row_inserted_silently_appears_even_if_rebuilds_fail() {
    let shop = Shop::open().await;
    shop.database.execute("CREATE VIEW ids AS SELECT id FROM product").await;
    let gateway = shop.replica("absent_ttl: 1s\nbloom: {keys_query: SELECT id FROM ids, rebuild_every: 1s}").await;
    for (id, breakage) in [(5_000, "DO 0"), (5_001, "DROP VIEW ids")] {
        gateway.filter_in_use("product").await;
        shop.database.execute(breakage).await;
        shop.rename(id, "silent").await;
        eventually("the row appears", async || read(&gateway, id).await.0 == "silent").await;
    }
}
