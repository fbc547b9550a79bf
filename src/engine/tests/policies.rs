//! A namespace keeps its cache through all but a change to what its rows mean.

use super::shop::{Ask, QUERY, Shop, after, fresh, policy, stale};
use crate::answer::Tier;
use crate::error::Error;
use crate::key::{KeyRules, KeyType};
use crate::policy::{InvalidateWith, Policy, ResultShape, Scope};
use std::time::Duration;

#[tokio::test(start_paused = true)]
async fn settings_for_an_outage_apply_to_what_is_cached() {
    let shop = Shop::open("", [policy("product")]);
    shop.get("product", 7).await.unwrap();
    shop.table().is_down = true;
    let apply = |policy| shop.engine.apply(vec![policy], Vec::new());
    apply(Policy { cache_only: true, ..policy("product") });
    assert_eq!(shop.get("product", 7).await, fresh("old", Tier::L1));
    after(301).await;
    assert_eq!(shop.get("product", 7).await, Err(Error::CacheOnly));
    apply(Policy { stale_if_error: Duration::from_secs(60), ..policy("product") });
    assert_eq!(shop.get("product", 7).await, stale("old"));
    apply(Policy { ttl: Duration::from_secs(600), ..policy("product") });
    assert_eq!(shop.get("product", 7).await, fresh("old", Tier::L1));
}

#[tokio::test(start_paused = true)]
async fn a_change_to_the_rows_drops_them() {
    for changed in [
        Policy { query: "SELECT :key + 1".into(), ..policy("product") },
        Policy { result: ResultShape::Many, ..policy("product") },
        Policy { key: KeyRules::single(KeyType::String), ..policy("product") },
    ] {
        let shop = Shop::open("", [policy("product")]);
        shop.get("product", 7).await.unwrap();
        shop.engine.apply(vec![changed], Vec::new());
        assert_eq!(shop.get("product", 7).await, fresh("old", Tier::Origin));
    }
}

#[tokio::test(start_paused = true)]
async fn the_size_limit_is_judged_on_reading() {
    let limited = |max_value_size| vec![Policy { max_value_size, ..policy("product") }];
    let shop = Shop::open("", limited(3));
    shop.write(8, "longer");
    let both = async || [shop.get("product", 7).await, shop.get("product", 8).await];
    assert_eq!(both().await, [fresh("old", Tier::Origin), Err(Error::RowTooLarge)]);
    shop.engine.apply(limited(9), Vec::new());
    assert_eq!(both().await, [fresh("old", Tier::L1), fresh("longer", Tier::Origin)]);
    shop.engine.apply(limited(3), Vec::new());
    assert_eq!(both().await, [fresh("old", Tier::L1), Err(Error::RowTooLarge)]);
}

#[tokio::test(start_paused = true)]
async fn a_load_of_the_old_policy_is_still_voided() {
    let shop = Shop::open("", [policy("product")]);
    let meanwhile = async {
        tokio::time::sleep(QUERY / 2).await;
        shop.engine.apply(vec![Policy { batch: false, ..policy("product") }], Vec::new());
        shop.write(7, "new");
        shop.invalidate("product", [7]).await;
    };
    assert_eq!(tokio::join!(shop.get("product", 7), meanwhile).0, fresh("old", Tier::Origin));
    assert_eq!(shop.get("product", 7).await, fresh("new", Tier::Origin));
}

#[tokio::test(start_paused = true)]
async fn invalidating_keys_voids_no_other() {
    let shop = Shop::open("", [policy("product"), policy("stock")]);
    let hits = async |namespace| {
        let answers = shop.batch(namespace, 1..=1_000, Ask::default()).await.unwrap();
        answers.iter().filter(|answer| answer.tier == Tier::L1).count()
    };
    assert_eq!([hits("product").await, hits("stock").await], [0, 0]);
    shop.invalidate("stock", 901..=10_900).await;
    assert_eq!([hits("product").await, hits("stock").await], [1_000, 900]);
}

#[tokio::test(start_paused = true)]
async fn a_string_reaches_a_dependent_that_takes_it_for_a_uuid() {
    const BARE: &str = "67e5504410b1426f9247bb680e5fe0c8";
    let invalidate_with = vec![InvalidateWith { namespace: "source".into(), scope: Scope::Key }];
    let source = Policy { key: KeyRules::single(KeyType::String), ..policy("source") };
    let dependent = Policy { key: KeyRules::single(KeyType::Uuid), invalidate_with, ..policy("dependent") };
    let shop = Shop::open("", [source, dependent]);
    let tier = async || shop.call(&[("dependent", BARE)], Ask::default()).await.unwrap().remove(0).unwrap().tier;
    after(1).await;
    assert_eq!([tier().await, tier().await], [Tier::Origin, Tier::L1]);
    shop.engine.invalidate(b"source", &[BARE.as_bytes()]).await.unwrap();
    assert_eq!(tier().await, Tier::Origin);
}
