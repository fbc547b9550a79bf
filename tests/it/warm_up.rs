//! Warm-up at start.

use crate::support::gateway::{PRODUCT, Setup};
use crate::support::shop::{Shop, fresh, read};
use cachegate::pb::Tier;
use futures_util::future::join_all;

const WARM: &str = "warm: {keys_query: SELECT id FROM product WHERE id <= 300}\n";

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn replicas_that_start_together_read_each_row_once() {
    let shop = Shop::open().await;
    let policy = format!("{WARM}batch: false\njitter: 50%");
    for replica in join_all((0..3).map(|_| shop.replica(&policy))).await {
        assert!(replica.batch_get("product", 1..=300).await.unwrap().iter().all(|answer| answer.tier() == Tier::L1));
    }
    assert_eq!(shop.database.queries().await, 300 + 3);

    let mut lives = Vec::new();
    for id in 1..=100 {
        lives.push(shop.redis.call::<u64>(&format!("TTL cachegate:e:product:{id}")).await);
    }
    lives.sort();
    assert!(lives[99] <= 300 && lives[99] - lives[0] > 100, "{lives:?}");
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn readiness_waits_for_warm_up_but_not_for_ever() {
    let shop = Shop::open().await;
    shop.gate.hold_replies_containing("product 1");
    let mut patient = Setup::new(&shop.origin()).policy("product", &format!("{PRODUCT}{WARM}")).spawn();
    shop.gate.reply_held().await;
    assert_eq!(patient.http_get("/readyz").await.status, 503);

    let hurried = shop.replica_with("", &WARM.replace('}', ", timeout: 1s}")).await;
    assert!(hurried.log().contains("cut short"));

    shop.gate.release();
    patient.ready().await;
    assert_eq!(read(&patient, 1).await, fresh("product 1", Tier::L1));
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn warm_up_keeps_to_the_rate_limit_and_still_loads_everything() {
    let shop = Shop::open().await;
    let gateway = shop.replica_with("    max_queries_per_second: 100\n", &format!("{WARM}batch: false")).await;
    assert_eq!(gateway.status().await.l1.unwrap().entries, 300);
}
