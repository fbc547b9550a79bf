//! Batches of large rows stay within the memory bound, from the origin and from L2, and hold up no other call.

use crate::support::gateway::{Gateway, PRODUCT, failure};
use crate::support::process::eventually;
use crate::support::shop::Shop;
use cachegate::pb::Tier;
use futures_util::future::join_all;

const CONFIG: &str = "l1: {capacity: 16MiB}\n";

async fn replica(shop: &Shop) -> Gateway {
    let of_size = |size| PRODUCT.replace("name", &format!("name, REPEAT('x', {size}) AS filler"));
    let config = shop.origin() + CONFIG + &shop.redis.config();
    Gateway::start(&config, &[("large", &of_size(1 << 20)), ("medium", &of_size(512 << 10))]).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis and MariaDB"]
async fn a_reply_that_is_too_large_is_refused_within_the_bound() {
    let shop = Shop::open().await;
    // The second replica finds the rows in L2.
    for _ in 0..2 {
        let gateway = replica(&shop).await;
        assert_eq!(failure(gateway.batch_get("large", 1..=1_000).await).1, "REPLY_TOO_LARGE");
        gateway.assert_memory_bounded(16, 0);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis and MariaDB"]
async fn batches_that_wait_for_a_slow_key_keep_no_room_from_a_hit() {
    const CALLS: u64 = 6;
    // Beside so small an L1, the one reply that has its turn comes on top, with what the allocator adds to it.
    const REPLY_MIB: usize = 65;
    let shop = Shop::open().await;
    shop.database.execute("UPDATE product SET name = 'slow key' WHERE id % 50 = 0").await;
    for tier in [Tier::Origin, Tier::L2] {
        let gateway = replica(&shop).await;
        gateway.get("medium", 1).await.unwrap();
        shop.gate.hold_replies_containing("slow key");
        let batches = join_all((0..CALLS).map(async |call| {
            let answers = gateway.batch_get("large", call * 50 + 1..=call * 50 + 50).await.unwrap();
            assert!(answers.iter().all(|answer| answer.json.len() > 1 << 20));
            assert_eq!(answers[25].tier(), tier);
        }));
        let hit = async {
            if tier == Tier::Origin {
                eventually("a slow key is held", async || shop.gate.replies_held() > 0).await;
                assert!(gateway.get("medium", 1).await.unwrap().found);
            }
            shop.gate.release();
        };
        tokio::join!(batches, hit);
        gateway.assert_memory_bounded(16, REPLY_MIB);
    }
    assert!(shop.database.queries().await <= CALLS * 50 + 5, "no row is read twice");
}
