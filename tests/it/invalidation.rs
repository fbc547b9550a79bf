//! Promise 1, an acknowledged invalidation is final: a forced race for each safeguard in `src/coherence/README.md`.

use crate::support::gateway::{Gateway, LONG_UNVERIFIED, PRODUCT};
use crate::support::process::eventually;
use crate::support::shop::{Shop, fresh, lease_becomes, name, read, request};
use cachegate::key::Folded;
use cachegate::pb::{self, Freshness, Tier};
use std::time::{Duration, Instant};

async fn assert_not_vouched_for(gateway: &Gateway, id: u64) {
    let (name, _, freshness) = read(gateway, id).await;
    assert_eq!((name, freshness), (format!("product {id}"), Freshness::Unverified));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_load_held_across_an_invalidate_reaches_neither_l1_nor_l2() {
    let shop = Shop::open().await;
    let (holder, other) = (shop.replica("").await, shop.replica("").await);
    // Redis has the fill's script from here on, so a fill that it records has run.
    read(&holder, 100).await;
    shop.redis.filled("product", 100).await;
    shop.redis.record_commands().await;
    for (id, whole) in [(7, false), (8, true)] {
        let held = shop.hold_load(&holder, id).await;
        shop.rename(id, "new").await;
        let invalidated =
            if whole { other.invalidate_namespace("product").await } else { other.invalidate("product", [id]).await };
        invalidated.unwrap();
        shop.gate.release();
        assert_eq!(name(&held.await.unwrap()), format!("product {id}"));
        let row = format!("product {id}");
        eventually("the held fill has run", async || !shop.redis.senders_of(&row).await.is_empty()).await;

        assert_eq!(read(&other, id).await, fresh("new", Tier::Origin));
        assert_eq!(read(&holder, id).await, fresh("new", Tier::L2));
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_later_caller_does_not_get_the_held_loads_row() {
    let shop = Shop::open().await;
    for (id, redis) in [(7, shop.redis.config()), (8, String::new())] {
        let gateway = shop.replica_with(&redis, "").await;
        let held = shop.hold_load(&gateway, id).await;
        shop.rename(id, "new").await;
        gateway.invalidate("product", [id]).await.unwrap();
        let before = shop.database.queries().await;
        // The query for the second key shows that the call has met the held load.
        let (later, ()) = tokio::join!(gateway.batch_get("product", [id, 100]), async {
            eventually("the later call loads", async || shop.database.queries().await > before).await;
            shop.gate.release();
        });
        assert_eq!(name(&later.unwrap()[0]), "new");
        assert_eq!(name(&held.await.unwrap()), format!("product {id}"));
        assert_eq!(read(&gateway, id).await, fresh("new", Tier::L1));
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn l2_is_cleared_before_any_replica_hears() {
    let shop = Shop::open().await;
    let ((writer, proxy), reader) = (shop.replica_behind_proxy("").await, shop.replica("").await);
    writer.age_the_epoch("product").await;
    read(&reader, 7).await;
    shop.redis.filled("product", 7).await;
    shop.rename(7, "new").await;

    // Only the first of the Invalidate's two steps gets to run. Each reply has an integer, unlike that to a PING.
    proxy.hold_replies_containing(":");
    let (invalidated, ()) = tokio::join!(writer.invalidate("product", [7]), async {
        eventually("one step has taken effect", async || {
            let deleted = !shop.redis.call::<bool>("EXISTS cachegate:e:product:7").await;
            read(&reader, 7).await.1 != Tier::L1 || deleted
        })
        .await;
        proxy.release();
    });
    invalidated.unwrap();
    assert_eq!(read(&reader, 7).await.0, "new");
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn invalidate_outwaits_the_lease_of_a_replica_that_is_cut_off() {
    let shop = Shop::open().await;
    let (writer, (cut_off, proxy)) = (shop.replica("").await, shop.replica_behind_proxy(LONG_UNVERIFIED).await);
    writer.age_the_epoch("product").await;
    read(&cut_off, 7).await;
    shop.rename(7, "new").await;
    proxy.blackhole();
    writer.invalidate("product", [7]).await.unwrap();
    assert_not_vouched_for(&cut_off, 7).await;

    proxy.heal();
    lease_becomes(&cut_off, true).await;
    assert_eq!(read(&cut_off, 7).await, fresh("new", Tier::Origin));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_lease_does_not_count_until_the_log_is_applied() {
    let shop = Shop::open().await;
    let (writer, (behind, proxy)) = (shop.replica("").await, shop.replica_behind_proxy(LONG_UNVERIFIED).await);
    // A key whose hash in the log is text that the proxy can look for.
    let hash = |id: u64| Folded::of(&id.to_string()).hash().to_le_bytes();
    let id = (1..=1_000).find(|id| hash(*id).is_ascii()).unwrap();
    read(&behind, id).await;
    shop.rename(id, "new").await;
    behind.process.pause();
    // More entries than one renewal returns.
    for _ in 0..200 {
        writer.invalidate("product", [0]).await.unwrap();
    }
    writer.invalidate("product", [id]).await.unwrap();

    proxy.hold_replies_containing(str::from_utf8(&hash(id)).unwrap());
    behind.process.resume();
    proxy.reply_held().await;
    assert_not_vouched_for(&behind, id).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_new_epoch_outwaits_the_leases_that_redis_forgot() {
    let shop = Shop::open().await;
    let (writer, (forgotten, proxy)) = (shop.replica("").await, shop.replica_behind_proxy(LONG_UNVERIFIED).await);
    read(&forgotten, 7).await;
    shop.rename(7, "new").await;
    proxy.blackhole();
    shop.redis.run("FLUSHALL").await;
    writer.invalidate("product", [7]).await.unwrap();
    assert_not_vouched_for(&forgotten, 7).await;

    proxy.heal();
    lease_becomes(&forgotten, true).await;
    assert_not_vouched_for(&forgotten, 7).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_replica_that_fell_behind_the_ring_starts_over() {
    let shop = Shop::open().await;
    let (writer, behind) = (shop.replica("").await, shop.replica(LONG_UNVERIFIED).await);
    read(&behind, 7).await;
    shop.rename(7, "new").await;
    behind.process.pause();
    writer.invalidate("product", [7]).await.unwrap();
    for _ in 0..52 {
        writer.invalidate("product", 10_000..20_000).await.unwrap();
    }
    behind.process.resume();
    lease_becomes(&behind, true).await;
    assert_eq!(behind.status().await.redis.unwrap().resets, 1);
    assert_not_vouched_for(&behind, 7).await;
    let insisting = behind.get_with(pb::GetRequest { require_fresh: true, ..request(7) }).await.unwrap();
    assert_eq!((name(&insisting), insisting.freshness()), ("new".into(), Freshness::Fresh));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn an_old_snapshot_brings_no_deleted_entry_back() {
    let mut shop = Shop::open().await;
    let gateway = shop.replica("l1: {enabled: false}").await;
    read(&gateway, 7).await;
    shop.redis.filled("product", 7).await;
    shop.redis.run("SAVE").await;
    shop.rename(7, "new").await;
    gateway.invalidate("product", [7]).await.unwrap();
    shop.redis.restart().await;
    shop.redis.filled("product", 7).await;
    eventually("L2 answers again", async || {
        let (name, tier, _) = read(&gateway, 7).await;
        assert_eq!(name, "new");
        tier == Tier::L2
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_replica_that_shuts_down_gives_its_lease_up() {
    let shop = Shop::open().await;
    let mut gateway = shop.replica("").await;
    let id = gateway.status().await.replica_id;
    let is_member = async || {
        let members: Vec<u8> = shop.redis.call("HGET cachegate:control members").await;
        String::from_utf8_lossy(&members).contains(&id)
    };
    assert!(is_member().await);
    gateway.process.terminate();
    gateway.process.exited().await;
    assert!(!is_member().await);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn every_spelling_that_the_database_matches_is_invalidated() {
    let shop = Shop::open().await;
    let table = "CREATE TABLE tag (id VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY, name TEXT)";
    shop.database.execute(&format!("{table}; INSERT INTO tag VALUES ('TEST', 'old')")).await;
    let policy = "origin: shop\nquery: SELECT name FROM tag WHERE id = :key\nkey: {type: string}";
    let gateway = Gateway::start(&(shop.origin() + &shop.redis.config()), &[("tag", policy)]).await;
    for expected in ["old", "new"] {
        let answers = gateway.batch_get("tag", ["test", "tést ", "TEST"]).await.unwrap();
        assert_eq!(answers.iter().map(name).collect::<Vec<_>>(), [expected; 3]);
        shop.database.execute("UPDATE tag SET name = 'new'").await;
        gateway.invalidate("tag", ["Test"]).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_read_of_a_trailing_origin_does_not_outlast_the_invalidate() {
    const LAG: Duration = Duration::from_secs(3);
    let shop = Shop::open().await;
    let gateway = shop.replica_with(&format!("    replica_lag: {LAG:?}\n{}", shop.redis.config()), "").await;
    let began = Instant::now();
    let (invalidated, ()) = tokio::join!(gateway.invalidate("product", [7]), async {
        // The write reaches this origin only after the Invalidate began, and after a read.
        assert_eq!(read(&gateway, 7).await.0, "product 7");
        shop.rename(7, "new").await;
    });
    invalidated.unwrap();
    assert!(began.elapsed() >= LAG);
    assert_eq!(read(&gateway, 7).await.0, "new");
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn an_old_replica_applies_the_rules_of_a_new_ones_policies() {
    let shop = Shop::open().await;
    let config = shop.origin() + &shop.redis.config();
    let old = Gateway::start(&config, &[("stock", PRODUCT), ("product", PRODUCT)]).await;
    old.age_the_epoch("product").await;
    let product = "origin: shop\nquery: SELECT UPPER(name) AS name FROM product WHERE id = :key\nkey: {type: int}\n\
                   invalidate_with: [{namespace: stock, scope: key}]";
    let home = "origin: shop\nquery: SELECT name FROM product WHERE id = 7\n\
                invalidate_with: [{namespace: product, scope: all}]";
    let new = Gateway::start(&config, &[("stock", PRODUCT), ("product", product), ("home", home)]).await;
    let names = async || [read(&new, 7).await.0, name(&new.get("home", "").await.unwrap())];
    assert_eq!(read(&old, 7).await.0, "product 7");
    assert_eq!(names().await, ["PRODUCT 7", "product 7"]);
    read(&new, 8).await;

    shop.rename(7, "one").await;
    old.invalidate("stock", [7]).await.unwrap();
    assert_eq!(names().await, ["ONE", "one"]);
    assert_eq!((read(&old, 7).await.0, read(&new, 8).await.1), ("one".into(), Tier::L1));

    shop.rename(7, "two").await;
    old.invalidate_namespace("stock").await.unwrap();
    assert_eq!(names().await, ["TWO", "two"]);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn an_invalidate_goes_on_when_its_caller_gives_up() {
    let shop = Shop::open().await;
    let gateway = shop.replica_with(&format!("    replica_lag: 2s\n{}", shop.redis.config()), "").await;
    read(&gateway, 7).await;
    shop.rename(7, "new").await;
    let mut request = gateway.request(pb::InvalidateRequest { namespace: "product".into(), keys: vec!["7".into()] });
    request.set_timeout(Duration::from_millis(500));
    gateway.cache().invalidate(request).await.unwrap_err();
    eventually("the key is invalidated", async || read(&gateway, 7).await.0 == "new").await;
}
