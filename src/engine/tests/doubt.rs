//! Entries in doubt are read again, but no caller queues for one.

use super::shop::{Ask, QUERY, SLOW_QUERY, Shop, after, fresh, policy};
use crate::answer::{Freshness, Tier};
use crate::clock::Moment;
use crate::engine::Accepts;
use crate::origin::Purpose::{Miss, Recheck, RecheckAtOnce};
use crate::policy::Policy;
use std::time::Duration;

const UNVERIFIED_FOR: u64 = 10;

/// Rows 1 to 9 have been in doubt for that many seconds, and row 1 has changed.
async fn shop_in_doubt(settings: &str, unverified_for: u64, seconds: u64) -> Shop {
    let shop = Shop::open(settings, [Policy { unverified_for: Duration::from_secs(unverified_for), ..policy("p") }]);
    shop.batch("p", 1..=9, Ask::default()).await.unwrap();
    shop.engine.doubt_everything();
    shop.write(1, "new");
    shop.table().purposes.clear();
    after(seconds).await;
    shop
}

async fn assert_unverified_at_once(shop: &Shop, id: u64) {
    let began = Moment::now();
    assert_eq!(shop.get("p", id).await, Ok(("old".into(), Tier::L1, Freshness::Unverified)));
    assert!(began.elapsed() < QUERY);
}

#[tokio::test(start_paused = true)]
async fn an_overdue_entry_is_read_again_if_there_is_room() {
    let shop = shop_in_doubt("", UNVERIFIED_FOR, UNVERIFIED_FOR).await;
    assert_eq!(shop.get("p", 1).await, fresh("new", Tier::Origin));
    assert_eq!(shop.table().purposes, [RecheckAtOnce]);
}

#[tokio::test(start_paused = true)]
async fn without_room_it_is_served_at_once_and_read_in_the_background() {
    let shop = shop_in_doubt("", UNVERIFIED_FOR, UNVERIFIED_FOR).await;
    shop.table().is_full = true;
    for _ in 0..2 {
        assert_unverified_at_once(&shop, 1).await;
        after(1).await;
    }
    assert_eq!(shop.table().purposes, [RecheckAtOnce, Recheck, RecheckAtOnce]);
    tokio::time::sleep(SLOW_QUERY).await;
    assert_eq!(shop.get("p", 1).await, fresh("new", Tier::L1));
}

#[tokio::test(start_paused = true)]
async fn early_refreshes_are_rechecks_and_a_full_queue_makes_no_caller_run_one() {
    let shop = shop_in_doubt("refresh: {workers: 1, queue: 1}", UNVERIFIED_FOR, UNVERIFIED_FOR - 1).await;
    shop.table().is_full = true;
    for id in 1..=9 {
        assert_unverified_at_once(&shop, id).await;
    }
    after(1).await;
    assert_eq!(shop.table().purposes, [Recheck]);
}

#[tokio::test(start_paused = true)]
async fn who_cannot_be_given_the_entry_queues_as_a_miss() {
    let insisting = Ask { accepts: Accepts::ONLY_FRESH, ..Ask::default() };
    let past_ttl = 301;
    for (unverified_for, seconds, call) in
        [(UNVERIFIED_FOR, 20, insisting), (0, 20, Ask::default()), (UNVERIFIED_FOR, past_ttl, Ask::default())]
    {
        let shop = shop_in_doubt("", unverified_for, seconds).await;
        shop.table().is_full = true;
        assert_eq!(shop.get_with("p", 1, call).await, fresh("new", Tier::Origin));
        assert_eq!(shop.table().purposes, [Miss]);
    }
}
