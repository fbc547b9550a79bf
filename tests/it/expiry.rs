//! What happens past an entry's lifetime: both rebuilds, the refresh pool, and degradation.

use crate::support::gateway::Gateway;
use crate::support::process::eventually;
use crate::support::shop::{Shop, fresh, name, read, request, spawn_get};
use cachegate::pb::{Freshness, GetRequest, Tier};
use std::time::Duration;
use tonic::Code;

const TTL: Duration = Duration::from_secs(1);
const LOGICAL: &str = "rebuild: logical_expire\nttl: 1s\nmax_stale: forever\n";

async fn load_and_expire(gateway: &Gateway, ids: impl IntoIterator<Item = u64>) {
    gateway.batch_get("product", ids).await.unwrap();
    tokio::time::sleep(TTL).await;
}

fn stale(name: &str, tier: Tier) -> (String, Tier, Freshness) {
    (name.into(), tier, Freshness::Stale)
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn under_mutex_an_expired_row_is_loaded_again() {
    let shop = Shop::open().await;
    let gateway = shop.replica("ttl: 1s\nstale_if_error: 1h").await;
    load_and_expire(&gateway, [7, 5_000]).await;
    shop.rename(7, "new").await;
    shop.rename(5_000, "inserted").await;
    assert_eq!(read(&gateway, 7).await, fresh("new", Tier::Origin));
    assert_eq!(read(&gateway, 5_000).await, fresh("inserted", Tier::Origin));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn copying_an_entry_to_l1_does_not_restart_its_lifetime() {
    let shop = Shop::open().await;
    let (first, second) = (shop.replica("").await, shop.replica("").await);
    load_and_expire(&first, [7]).await;
    for tier in [Tier::L2, Tier::L1] {
        let answer = second.get("product", 7).await.unwrap();
        assert!(answer.tier() == tier && answer.age_ms >= 1_000, "{answer:?}");
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn under_logical_expire_nobody_waits_for_the_one_refresh() {
    let shop = Shop::open().await;
    for (id, l1, tier) in [(7, true, Tier::L1), (8, false, Tier::L2)] {
        let gateway = shop.replica(&format!("{LOGICAL}l1: {{enabled: {l1}}}")).await;
        load_and_expire(&gateway, [id]).await;
        shop.rename(id, "renamed").await;
        shop.gate.hold_replies_containing("renamed");
        let before = shop.database.queries().await;
        for _ in 0..50 {
            assert_eq!(read(&gateway, id).await, stale(&format!("product {id}"), tier));
            shop.gate.reply_held().await;
        }
        assert_eq!(shop.database.queries().await - before, 1);
        assert_eq!(gateway.namespace_status("product").await.pool_refreshes, 1);

        let release = async { shop.gate.release() };
        let (insisting, ()) =
            tokio::join!(gateway.get_with(GetRequest { require_fresh: true, ..request(id) }), release);
        assert_eq!(name(&insisting.unwrap()), "renamed");
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn with_the_pool_full_the_caller_runs_the_refresh() {
    let shop = Shop::open().await;
    let gateway =
        shop.replica_with(&format!("refresh: {{workers: 1, queue: 1}}\n{}", shop.redis.config()), LOGICAL).await;
    load_and_expire(&gateway, 1..=4).await;
    shop.database.execute("UPDATE product SET name = 'renamed'").await;
    shop.gate.hold_replies_containing("renamed");
    assert_eq!(read(&gateway, 1).await, stale("product 1", Tier::L1));
    shop.gate.reply_held().await;
    assert_eq!(read(&gateway, 2).await, stale("product 2", Tier::L1));

    let runner = spawn_get(&gateway, 3);
    eventually("the caller's query is held too", async || shop.gate.replies_held() == 2).await;
    assert_eq!(read(&gateway, 3).await, stale("product 3", Tier::L1));

    let mut hurried = gateway.request(request(4));
    hurried.set_timeout(Duration::from_secs(1));
    assert_eq!(gateway.cache().get(hurried).await.unwrap().into_inner().freshness(), Freshness::Stale);

    shop.gate.release();
    let answer = runner.await.unwrap();
    assert_eq!((name(&answer), answer.tier(), answer.freshness()), fresh("renamed", Tier::Origin));
    for runner in ["pool", "caller"] {
        let line = format!("cachegate_refreshes_total{{namespace=\"product\",runner=\"{runner}\"}} 2");
        gateway.assert_metrics(&[&line]).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_failed_refresh_keeps_the_entry_and_backs_off() {
    let shop = Shop::open().await;
    let gateway = shop.replica(LOGICAL).await;
    load_and_expire(&gateway, [7]).await;
    shop.database.execute("RENAME TABLE product TO away").await;
    let began = std::time::Instant::now();
    for _ in 0..200 {
        assert_eq!(read(&gateway, 7).await, stale("product 7", Tier::L1));
    }
    assert!(gateway.namespace_status("product").await.pool_refreshes <= 1 + began.elapsed().as_secs());
    shop.database.execute("RENAME TABLE away TO product").await;
    eventually("a refresh succeeds", async || read(&gateway, 7).await.2 == Freshness::Fresh).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_dead_origin_gives_a_stale_row_then_the_fallback_then_an_error() {
    let shop = Shop::open().await;
    let policy = "ttl: 1s\nstale_if_error: 1h\nfallback: {name: Unavailable}\n";
    let (gateway, other) = (shop.replica(policy).await, shop.replica(policy).await);
    let read_only = shop.replica(&format!("{policy}cache_only: true")).await;
    load_and_expire(&gateway, [7, 8, 5_000]).await;
    gateway.invalidate("product", [8]).await.unwrap();

    let before = shop.database.queries().await;
    assert_eq!(read(&read_only, 7).await, stale("product 7", Tier::L2));
    assert_eq!(read_only.get("product", 9).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(shop.database.queries().await, before);

    shop.gate.cut();
    assert_eq!(read(&other, 7).await, stale("product 7", Tier::L2));
    let lenient = |id| GetRequest { allow_fallback: true, ..request(id) };
    assert_eq!(gateway.get_with(lenient(7)).await.unwrap().freshness(), Freshness::Stale);
    let insisting = gateway.get_with(GetRequest { require_fresh: true, ..lenient(7) }).await;
    assert_eq!(insisting.unwrap_err().code(), Code::Unavailable);
    // Neither an invalidated row nor an expired absence is served.
    for id in [8, 5_000] {
        let answer = gateway.get_with(lenient(id)).await.unwrap();
        assert_eq!(
            (name(&answer), answer.tier(), answer.freshness()),
            ("Unavailable".into(), Tier::Fallback, Freshness::Fallback)
        );
        assert_eq!(gateway.get("product", id).await.unwrap_err().code(), Code::Unavailable);
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn under_refresh_ahead_the_replicas_share_one_refresh_and_nobody_waits_for_it() {
    let shop = Shop::open().await;
    let policy = "ttl: 100s\njitter: 0%\nrefresh_ahead: 99%\n";
    let replicas = [shop.replica(policy).await, shop.replica(&format!("{policy}l1: {{enabled: false}}")).await];
    read(&replicas[0], 7).await;
    shop.redis.filled("product", 7).await;
    shop.rename(7, "renewed").await;
    shop.gate.hold_replies_containing("renewed");
    let before = shop.database.queries().await;
    let both = async || [read(&replicas[0], 7).await, read(&replicas[1], 7).await];
    let mut reads_while_held = 0;
    eventually("the refresh has been held for a while", async || {
        assert_eq!(both().await, [fresh("product 7", Tier::L1), fresh("product 7", Tier::L2)]);
        reads_while_held += shop.gate.replies_held();
        reads_while_held >= 5
    })
    .await;
    assert_eq!(shop.database.queries().await - before, 1);
    shop.gate.release();
    eventually("both have it", async || both().await == [fresh("renewed", Tier::L1), fresh("renewed", Tier::L2)]).await;
}
