//! What the status says of keys.

use super::shop::{Ask, Shop, after, policy};
use crate::policy::{Policy, Rebuild};
use crate::status::NamespaceStatus;
use std::time::Duration;

fn status(shop: &Shop) -> NamespaceStatus {
    shop.engine.status().namespaces.remove(0)
}

fn visible() -> Policy {
    let mut policy = policy("product");
    policy.key.visible = true;
    policy
}

#[tokio::test(start_paused = true)]
async fn only_a_change_that_nobody_invalidated_is_silent() {
    for (rebuild, max_stale) in [(Rebuild::Mutex, Duration::ZERO), (Rebuild::LogicalExpire, Duration::MAX)] {
        let shop = Shop::open("", [Policy { rebuild, max_stale, ..policy("product") }]);
        let (unchanged, invalidated, changed, inserted) = (1, 2, 3, 200_000);
        let ids = [unchanged, invalidated, changed, inserted];
        shop.batch("product", ids, Ask::default()).await.unwrap();
        [invalidated, changed, inserted].into_iter().for_each(|id| shop.write(id, "new"));
        shop.invalidate("product", [invalidated]).await;
        for _ in 0..2 {
            after(301).await;
            shop.batch("product", ids, Ask::default()).await.unwrap();
            after(1).await;
            assert_eq!(status(&shop).silent_changes, 2, "{rebuild:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn hot_keys_have_about_their_true_rates_and_go_with_the_traffic() {
    const KEYS: f64 = 5_000.0;
    const PER_SECOND: usize = 5_000;
    fastrand::seed(7);
    let shop = Shop::open("", [visible()]);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..6 {
        let began = tokio::time::Instant::now();
        for _ in 0..PER_SECOND / 1000 {
            let zipf: Vec<_> = (0..1000).map(|_| KEYS.powf(random.f64()) as u64).collect();
            shop.batch("product", zipf, Ask::default()).await.unwrap();
        }
        tokio::time::sleep_until(began + Duration::from_secs(1)).await;
    }
    let listed = status(&shop).hot_keys;
    assert_eq!(listed[0].key, "1");
    for hot in listed {
        let true_rate = (1.0 + 1.0 / hot.key.parse::<f64>().unwrap()).log(KEYS) * PER_SECOND as f64;
        assert!((0.5..2.0).contains(&(hot.gets_per_second as f64 / true_rate)), "{hot:?} for {true_rate}");
    }
    after(8).await;
    assert_eq!(status(&shop).hot_keys, []);
}

#[tokio::test(start_paused = true)]
async fn a_big_key_is_listed_until_it_is_invalidated_or_expires() {
    let shop = Shop::open("", [Policy { max_value_size: 50_000, ..visible() }]);
    for (id, size) in [(1, 9), (2, 20_000), (3, 60_000)] {
        shop.write(id, vec![b'x'; size]);
        let _ = shop.get("product", id).await;
    }
    let listed = || status(&shop).big_keys.into_iter().map(|big| (big.key, big.bytes, big.refused)).collect::<Vec<_>>();
    assert_eq!(listed(), [("3".into(), 50_000, true), ("2".into(), 20_000, false)]);
    shop.invalidate("product", [3]).await;
    assert_eq!(listed(), [("2".into(), 20_000, false)]);
    after(301).await;
    assert_eq!(listed(), []);
}
