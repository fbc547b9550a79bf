//! What happens past an entry's lifetime: both rebuilds, the refresh pool, and degradation.

use super::shop::{Ask, QUERY, Shop, after, fresh, policy, stale};
use crate::answer::{Freshness, Tier};
use crate::clock::Moment;
use crate::engine::Accepts;
use crate::error::Error;
use crate::policy::{Policy, Rebuild};
use futures_util::future::join_all;
use std::time::Duration;

fn logical(namespace: &str) -> Policy {
    Policy { rebuild: Rebuild::LogicalExpire, max_stale: Duration::from_secs(3_000), ..policy(namespace) }
}

async fn load_and_expire(shop: &Shop, namespaces: &[&str], keys: u64) {
    for namespace in namespaces {
        shop.batch(namespace, 1..=keys, Ask::default()).await.unwrap();
    }
    after(301).await;
    shop.table().queries.clear();
}

#[tokio::test(start_paused = true)]
async fn under_mutex_a_row_and_an_absence_are_loaded_again_after_their_lifetimes() {
    let shop = Shop::open("", [policy("product")]);
    let tiers = async || [shop.get("product", 7).await.unwrap().1, shop.get("product", 200_000).await.unwrap().1];
    assert_eq!(tiers().await, [Tier::Origin; 2]);
    for (seconds, expected) in [(29, [Tier::L1; 2]), (2, [Tier::L1, Tier::Origin]), (270, [Tier::Origin; 2])] {
        after(seconds).await;
        assert_eq!(tiers().await, expected, "after {seconds} s more");
    }
}

#[tokio::test(start_paused = true)]
async fn under_logical_expire_nobody_waits_for_the_one_refresh() {
    let shop = Shop::open("", [logical("product")]);
    load_and_expire(&shop, &["product"], 7).await;
    shop.write(7, "new");
    assert_eq!(join_all((0..50).map(|_| shop.get("product", 7))).await, vec![stale("old"); 50]);
    after(1).await;
    assert_eq!(shop.get("product", 7).await, fresh("new", Tier::L1));
    assert_eq!(shop.table().queries, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_refresh_keeps_the_entry_and_backs_off() {
    let shop = Shop::open("", [logical("product")]);
    load_and_expire(&shop, &["product"], 7).await;
    shop.table().is_down = true;
    for _ in 0..90 {
        assert_eq!(shop.get("product", 7).await, stale("old"));
        tokio::time::sleep(QUERY).await;
    }
    assert_eq!(shop.table().queries, [1]);
    shop.table().is_down = false;
    after(2).await;
    assert_eq!(shop.get("product", 7).await, stale("old"));
    after(1).await;
    assert_eq!(shop.get("product", 7).await, fresh("old", Tier::L1));
}

#[tokio::test(start_paused = true)]
async fn queued_refreshes_share_loads_and_no_caller_runs_one() {
    let shop = Shop::open("", [logical("product")]);
    load_and_expire(&shop, &["product"], 1_000).await;
    for id in 1..=1_000 {
        assert_eq!(shop.get("product", id).await, stale("old"));
    }
    after(1).await;
    let queries = shop.table().queries.clone();
    assert!(queries.iter().sum::<usize>() == 1_000 && queries.len() <= 24, "{queries:?}");
}

#[tokio::test(start_paused = true)]
async fn only_the_callers_of_a_namespace_that_hangs_run_its_refreshes() {
    let shop = Shop::open("refresh: {workers: 1, queue: 1}", [logical("hung"), logical("healthy")]);
    load_and_expire(&shop, &["hung", "healthy"], 9).await;
    shop.table().slow_namespaces.insert("hung");
    let began = Moment::now();
    for (namespace, id) in [("hung", 1), ("hung", 2), ("healthy", 1), ("healthy", 2)] {
        assert_eq!(shop.get(namespace, id).await, stale("old"));
    }
    assert_eq!(began.elapsed(), Duration::ZERO);

    let hurried = Ask { timeout: Some(Duration::from_secs(1)), ..Ask::default() };
    assert_eq!(shop.get_with("hung", 3, hurried).await, stale("old"));
    assert!((800..1_000).contains(&began.elapsed().as_millis()), "it waits until just before its deadline");
    assert_eq!(shop.get("hung", 4).await, fresh("old", Tier::Origin));
}

#[tokio::test(start_paused = true)]
async fn a_dead_origin_gives_a_stale_row_then_the_fallback_then_an_error() {
    let lenient =
        Policy { stale_if_error: Duration::from_secs(100), fallback: Some("sorry".into()), ..policy("product") };
    let shop = Shop::open("", [lenient]);
    load_and_expire(&shop, &["product"], 7).await;
    shop.table().is_down = true;
    let easy = Ask { accepts: Accepts { fallback: true, ..Accepts::ANY_ROW }, ..Ask::default() };
    assert_eq!(shop.get_with("product", 7, easy).await, stale("old"));
    assert_eq!(shop.get_with("product", 7, Ask { accepts: Accepts::ONLY_FRESH, ..easy }).await, Err(Error::OriginDown));
    after(100).await;
    assert_eq!(shop.get_with("product", 7, easy).await, Ok(("sorry".into(), Tier::Fallback, Freshness::Fallback)));
    assert_eq!(shop.get("product", 7).await, Err(Error::OriginDown));
}

#[tokio::test(start_paused = true)]
async fn under_refresh_ahead_a_key_in_use_never_expires_and_an_unused_one_is_left_alone() {
    let shop = Shop::open("", [Policy { refresh_ahead: 0.2, ..policy("product") }]);
    shop.batch("product", [7, 8], Ask::default()).await.unwrap();
    for _ in 0..100 {
        after(10).await;
        assert_eq!(join_all((0..5).map(|_| shop.get("product", 7))).await, vec![fresh("old", Tier::L1); 5]);
    }
    after(1).await;
    assert_eq!(shop.table().queries, [2, 1, 1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn no_caller_waits_for_a_refresh_ahead_that_the_queue_has_no_room_for() {
    let shop = Shop::open("refresh: {workers: 1, queue: 0}", [Policy { refresh_ahead: 0.2, ..policy("product") }]);
    shop.batch("product", [7, 8], Ask::default()).await.unwrap();
    after(250).await;
    shop.table().slow_namespaces.insert("product");
    for id in [7, 8] {
        assert_eq!(shop.get("product", id).await, fresh("old", Tier::L1));
    }
}
