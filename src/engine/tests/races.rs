//! Loads and scans that overlap with each other, and with invalidations.

use super::shop::{Ask, QUERY, Shop, after, fresh, policy};
use crate::answer::Tier;
use crate::error::Error;
use crate::policy::{BloomPolicy, Policy};
use futures_util::future::join_all;
use std::time::Duration;
use tokio::time::sleep;

fn filtered() -> Policy {
    let (rebuild_every, timeout) = (Duration::from_secs(300), Duration::from_secs(60));
    let bloom = BloomPolicy { keys_query: "SELECT id".into(), false_positive_rate: 1e-6, rebuild_every, timeout };
    Policy { bloom: Some(bloom), ..policy("product") }
}

#[tokio::test(start_paused = true)]
async fn callers_of_a_key_share_its_load_even_after_some_give_up() {
    let shop = Shop::open("", [policy("product")]);
    let hurried = Ask { timeout: Some(QUERY / 2), ..Ask::default() };
    assert_eq!(shop.get_with("product", 7, hurried).await, Err(Error::DeadlineExceeded));
    let answers = join_all((0..100).map(|_| shop.get("product", 7))).await;
    assert_eq!(answers, vec![fresh("old", Tier::Origin); 100]);
    assert_eq!(shop.table().queries, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_load_that_an_invalidation_overtakes_serves_only_its_earlier_callers() {
    for whole in [false, true] {
        let shop = Shop::open("", [policy("product")]);
        let later = async {
            sleep(QUERY / 2).await;
            shop.write(7, "new");
            match whole {
                true => shop.engine.invalidate_namespace(b"product").await.unwrap(),
                false => shop.invalidate("product", [7]).await,
            }
            shop.get("product", 7).await
        };
        assert_eq!(
            tokio::join!(shop.get("product", 7), later),
            (fresh("old", Tier::Origin), fresh("new", Tier::Origin))
        );
        assert_eq!(shop.get("product", 7).await, fresh("new", Tier::L1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_invalidated_all_the_time_starves_nobody() {
    let shop = Shop::open("", [policy("product")]);
    let invalidating = async {
        for _ in 0..1_000 {
            shop.invalidate("product", [7]).await;
            sleep(QUERY / 5).await;
        }
    };
    let reading = async {
        let late = async {
            sleep(QUERY / 2).await;
            shop.get("product", 7).await
        };
        tokio::join!(shop.get("product", 7), late)
    };
    tokio::select! {
        () = invalidating => panic!("the callers starved"),
        answers = reading => assert_eq!(answers, (fresh("old", Tier::Origin), fresh("old", Tier::Origin))),
    }
    assert_eq!(shop.table().queries, [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_row_inserted_behind_a_running_scan_is_found() {
    let shop = Shop::open("", [filtered()]);
    sleep(QUERY / 2).await;
    shop.write(200_000, "inserted");
    shop.invalidate("product", [200_000]).await;
    after(1).await;
    assert_eq!(shop.get("product", 200_001).await, fresh("", Tier::Filter));
    assert_eq!(shop.get("product", 200_000).await, fresh("inserted", Tier::Origin));
}

#[tokio::test(start_paused = true)]
async fn scans_back_off_while_the_filter_keeps_being_voided() {
    let shop = Shop::open("", [filtered()]);
    let void_and_wait = async || {
        shop.engine.invalidate_namespace(b"product").await.unwrap();
        after(1).await;
    };
    for _ in 0..30 {
        void_and_wait().await;
    }
    let scans = shop.table().scans;
    assert!(scans <= 8, "{scans} scans");
    after(120).await;
    void_and_wait().await;
    assert_eq!(shop.get("product", 200_001).await, fresh("", Tier::Filter), "after a quiet time it is rebuilt at once");
}

#[tokio::test(start_paused = true)]
async fn a_background_task_that_dies_fails_the_engine() {
    let shop = Shop::open("", [filtered()]);
    assert!(tokio::time::timeout(Duration::from_secs(1), shop.engine.failed()).await.is_err());
    shop.table().panics_in_scans = true;
    assert_eq!(shop.engine.failed().await, "Bloom filter");
}
