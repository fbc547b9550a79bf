//! Promise 1 while replicas have different policies, and what a change of policy costs the other namespaces.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, PRODUCT, Setup, shop_config};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::shop::{fresh, name};
use cachegate::coherence::{Coherence, Declarations, Record, SharedRules};
use cachegate::config::{self, Driver};
use cachegate::fence::Fence;
use cachegate::key::{KeyRules, KeyType};
use cachegate::pb::{Freshness, Tier};
use cachegate::policy::{InvalidateWith, Policy, Scope};
use std::sync::Arc;
use std::time::{Duration, Instant};

struct Fleet {
    database: Database,
    redis: Redis,
}

impl Fleet {
    async fn new() -> Self {
        let (database, redis) = tokio::join!(Database::start(Driver::Sqlite), Redis::start());
        database.create_products(10).await;
        Self { database, redis }
    }

    fn config(&self, lag: Duration) -> String {
        format!("{}    replica_lag: {lag:?}\n{}", shop_config(&self.database.url()), self.redis.config())
    }

    async fn replica(&self, policies: &[(&str, &str)]) -> Gateway {
        Gateway::start(&self.config(Duration::ZERO), policies).await
    }

    async fn cache(&self, gateway: &Gateway, namespace: &str, id: u64) {
        gateway.get(namespace, id).await.unwrap();
        self.redis.filled(namespace, id).await;
    }
}

async fn read(gateway: &Gateway, namespace: &str, key: impl ToString) -> (String, Tier, Freshness) {
    let answer = gateway.get(namespace, key).await.unwrap();
    (name(&answer), answer.tier(), answer.freshness())
}

fn depending_on(source: &str) -> String {
    format!("{PRODUCT}invalidate_with: [{{namespace: {source}, scope: key}}]\n")
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_new_dependent_costs_the_others_nothing() {
    let (fleet, dependent) = (Fleet::new().await, depending_on("stock"));
    let policies = [("stock", PRODUCT), ("product", &dependent)];
    let (one, other) = (fleet.replica(&policies).await, fleet.replica(&policies).await);
    one.age_the_epoch("stock").await;
    for (gateway, id) in [(&one, 1), (&other, 2)] {
        fleet.cache(gateway, "product", id).await;
    }
    for (gateway, id) in [(&one, 1), (&other, 2)] {
        gateway.write_policy("added", &dependent);
        eventually("the policy applies", async || {
            assert_eq!(read(gateway, "product", id).await, fresh(&format!("product {id}"), Tier::L1));
            gateway.get("added", 7).await.is_ok()
        })
        .await;
    }
    // Every replica has applied all that came before it.
    one.invalidate("stock", [0]).await.unwrap();
    for (gateway, own, others) in [(&one, 1, 2), (&other, 2, 1)] {
        assert_eq!(read(gateway, "product", own).await, fresh(&format!("product {own}"), Tier::L1));
        assert_eq!(read(gateway, "product", others).await, fresh(&format!("product {others}"), Tier::L2));
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_new_rule_voids_its_namespace_and_what_depends_on_that() {
    let (fleet, page) = (Fleet::new().await, depending_on("product"));
    let old = fleet.replica(&[("stock", PRODUCT), ("product", PRODUCT), ("page", &page)]).await;
    for namespace in ["product", "page"] {
        fleet.cache(&old, namespace, 7).await;
    }
    fleet.cache(&old, "stock", 1).await;
    fleet.database.rename(7, "new").await;
    old.invalidate("stock", [7]).await.unwrap();

    let new = fleet.replica(&[("stock", PRODUCT), ("product", &depending_on("stock")), ("page", &page)]).await;
    for namespace in ["product", "page"] {
        assert_eq!(read(&new, namespace, 7).await, fresh("new", Tier::Origin));
    }
    assert_eq!(read(&new, "stock", 1).await.1, Tier::L2);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_restart_with_other_settings_and_namespaces_keeps_l2() {
    let (fleet, dependent) = (Fleet::new().await, depending_on("stock"));
    let mut old = fleet.replica(&[("stock", &depending_on("product")), ("product", &dependent)]).await;
    old.age_the_epoch("stock").await;
    for namespace in ["stock", "product"] {
        fleet.cache(&old, namespace, 7).await;
    }
    old.process.terminate();
    old.process.exited().await;

    let changed = dependent + "ttl: 1h\nmax_value_size: 1KiB";
    let new = fleet.replica(&[("stock", PRODUCT), ("product", &changed), ("added", PRODUCT)]).await;
    for namespace in ["stock", "product"] {
        assert_eq!(read(&new, namespace, 7).await, fresh("product 7", Tier::L2));
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_old_replica_waits_out_a_new_ones_lag() {
    const LAG: Duration = Duration::from_secs(2);
    let fleet = Fleet::new().await;
    let old = fleet.replica(&[("product", PRODUCT)]).await;
    old.age_the_epoch("product").await;
    let new = Gateway::start(&fleet.config(LAG), &[("product", PRODUCT)]).await;
    let began = Instant::now();
    let (invalidated, ()) = tokio::join!(old.invalidate("product", [7]), async {
        read(&new, "product", 7).await;
        fleet.database.rename(7, "new").await;
    });
    invalidated.unwrap();
    assert!(began.elapsed() >= LAG);
    assert_eq!(read(&new, "product", 7).await.0, "new");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_write_from_just_before_a_longer_lag_does_not_stay_hidden() {
    let fleet = Fleet::new().await;
    let old = fleet.replica(&[("product", PRODUCT)]).await;
    old.invalidate("product", [7]).await.unwrap();
    let new = Gateway::start(&fleet.config(Duration::from_secs(3)), &[("product", PRODUCT)]).await;
    assert_eq!(read(&new, "product", 7).await.0, "product 7");
    // Only now does the write reach the origin.
    fleet.database.rename(7, "new").await;
    eventually("the new row is served", async || read(&new, "product", 7).await.0 == "new").await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_invalidate_reaches_a_replica_with_another_key_type() {
    // A UUID is cached under its spelling with hyphens, and a string as it is.
    const KEY: &str = "0123456789abcdef0123456789abcdef";
    let policy = |kind| {
        format!(
            "origin: shop\nquery: SELECT name FROM product WHERE id = 7 AND :key IS NOT NULL\nkey: {{type: {kind}}}"
        )
    };
    let fleet = Fleet::new().await;
    let old = fleet.replica(&[("product", &policy("string"))]).await;
    let new = fleet.replica(&[("product", &policy("uuid"))]).await;
    for (writer, reader, name) in [(&old, &new, "one"), (&new, &old, "two")] {
        read(reader, "product", KEY).await;
        fleet.database.rename(7, name).await;
        writer.invalidate("product", [KEY]).await.unwrap();
        assert_eq!(read(reader, "product", KEY).await.0, name);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_thousand_namespaces_are_not_sent_with_each_invalidation() {
    let fleet = Fleet::new().await;
    let policy = depending_on("n0") + "cache_only: true";
    let setup = Setup::new(&fleet.config(Duration::ZERO)).policy("n0", PRODUCT);
    let gateway = (1..1_000).fold(setup, |setup, index| setup.policy(&format!("n{index}"), &policy)).start().await;
    gateway.age_the_epoch("n1").await;
    fleet.redis.record_commands().await;
    for _ in 0..10 {
        gateway.invalidate("n1", [7]).await.unwrap();
    }
    assert!(fleet.redis.senders_of("cachegate:e:n1:7").await.len() == 10);
    for text in ["key_shape", "r:"] {
        assert_eq!(fleet.redis.senders_of(text).await, [""; 0]);
    }
}

/// No gate reaches between a change of policy and its publication, so this replica runs in the test.
#[tokio::test]
#[ignore = "needs Redis"]
async fn an_invalidate_that_missed_a_new_rule_is_not_settled_until_its_namespace_is_voided() {
    let fleet = Fleet::new().await;
    let old = fleet.replica(&[("stock", PRODUCT), ("product", PRODUCT)]).await;
    old.age_the_epoch("stock").await;

    let file = old.folder().join("in-process.yaml");
    std::fs::write(&file, fleet.config(Duration::ZERO)).unwrap();
    let (config, _) = config::load(&file).unwrap();
    let redis = Arc::new(cachegate::redis::Redis::new(&config.redis.unwrap()).unwrap());
    let (fence, rules) = (Arc::new(Fence::unleased()), Arc::<SharedRules>::default());
    let new = Coherence::new(redis, fence.clone(), rules.clone(), "new");
    let mut product = Policy::new("product", "shop", "SELECT 1", KeyRules::single(KeyType::Int));
    product.invalidate_with.push(InvalidateWith { namespace: "stock".into(), scope: Scope::Key });
    let when_voided = parking_lot::Mutex::new(None);
    let apply = |record| match record {
        Record::Key(..) => rules.set_own(Arc::new(Declarations::of([(&product, Duration::ZERO)]))),
        Record::Namespace(_) => {
            let mut client = redis::Client::open(("127.0.0.1", fleet.redis.port())).unwrap();
            let settled: u64 = redis::cmd("HGET").arg(&["cachegate:control", "settled"]).query(&mut client).unwrap();
            *when_voided.lock() = Some((settled < 2, fence.is_leased()));
        }
    };
    let invalidate = async {
        new.joined().await.unwrap();
        // The log's second entry.
        old.invalidate("stock", [7]).await.unwrap();
    };
    tokio::select! {
        never = new.run(apply, |_| ()) => match never {},
        () = invalidate => assert_eq!(*when_voided.lock(), Some((true, true))),
    }
}
