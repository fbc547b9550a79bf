//! `explain`, `audit`, and the counts and logs that say why a key is old or slow.

use crate::support::cli::{Ran, call, command};
use crate::support::database::Database;
use crate::support::gateway::{Gateway, PRODUCT, Setup, shop_config};
use crate::support::process::{eventually, free_port};
use crate::support::redis::{Cluster, Redis, redis_config};
use crate::support::shop::{Shop, lease_becomes, name};
use crate::support::sqlite::shop;
use cachegate::config::Driver;
use cachegate::pb::Tier;

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn explain_shows_each_tier_beside_the_database_and_caches_nothing() {
    let mut shop = Shop::open().await;
    let (first, second) = (shop.replica("").await, shop.replica("").await);
    let now = r#"database  {"id":7,"name":"product 7"}  (the query took "#;
    call(&first, "explain product 007").await.assert_ends(0, &["key       7, shown as #", "L1        nothing", now]);
    assert_eq!(first.get("product", 7).await.unwrap().tier(), Tier::Origin);
    shop.redis.filled("product", 7).await;
    call(&first, "explain product 7").await.assert_ends(0, &["L1        {", "L2        {", "(fresh, "]);

    shop.rename(7, "new").await;
    let pieces = ["L1        nothing", r#"L2        {"id":7,"name":"product 7"}"#, "DIFFERS", r#""name":"new""#];
    call(&second, "explain product 7").await.assert_ends(1, &pieces);
    assert_eq!(second.get("product", 7).await.unwrap().tier(), Tier::L2);
    first.invalidate("product", [7]).await.unwrap();
    call(&second, "explain product 7").await.assert_ends(0, &["L1        nothing\nL2        nothing"]);

    shop.redis.process.kill();
    lease_becomes(&first, false).await;
    call(&first, "explain product 7").await.assert_ends(3, &["L2        unknown", "L2 cannot be read"]);
    shop.database.stop();
    call(&first, "explain product 7").await.assert_ends(3, &["database  unknown", "could not compare"]);
}

#[tokio::test]
async fn explain_tells_why_a_row_looks_absent() {
    let (database, setup) = shop("").await;
    let policy = PRODUCT.replace("int}", "int, max: 5000}") + "bloom: {keys_query: SELECT id FROM product}";
    let gateway = setup.policy("product", &policy).start().await;
    gateway.filter_in_use("product").await;
    let mut absent = 2000..;
    let id = loop {
        let id = absent.next().unwrap();
        if gateway.get("product", id).await.unwrap().tier() == Tier::Filter {
            break id;
        }
    };
    database.execute(&format!("INSERT INTO product VALUES ({id}, 'new')")).await;
    call(&gateway, &format!("explain product {id}")).await.assert_ends(1, &["filter    no row", "DIFFERS"]);
    call(&gateway, "explain product 5001").await.assert_ends(0, &["outside the policy's range"]);
    call(&gateway, "explain product seven").await.assert_ends(3, &["invalid key"]);
}

#[tokio::test]
async fn both_need_admin_and_read_and_exit_3_where_they_cannot_compare() {
    let clients =
        "auth: {clients: [{name: a, token: a, admin: true, read: [sized]}, {name: r, token: r, read: ['*']}]}";
    let (_database, setup) = shop(clients).await;
    let gateway = setup.start().await;
    for (token, namespace, code) in [("a", "sized", 0), ("a", "product", 3), ("r", "product", 3), ("", "sized", 3)] {
        for line in [format!("explain {namespace} 7"), format!("audit {namespace}")] {
            let mut command = command(&gateway.address(), &line);
            command.env("CACHEGATE_TOKEN", token);
            assert_eq!(Ran::of(command).await.code, code, "{line} with the token `{token}`");
        }
    }
    let nobody = format!("127.0.0.1:{}", free_port());
    Ran::of(command(&nobody, "audit product")).await.assert_ends(3, &["is a gateway running there?"]);
}

#[tokio::test]
async fn audit_finds_the_rows_that_nobody_invalidated() {
    let (database, setup) = shop("").await;
    let gateway = setup.start().await;
    call(&gateway, "audit product").await.assert_ends(0, &["compared 0 cached keys"]);
    gateway.batch_get("product", 501..=1100).await.unwrap();
    gateway.get("sized", 1).await.unwrap();
    call(&gateway, "audit product --keys 50").await.assert_ends(0, &["compared 50 cached keys"]);

    database.execute("DELETE FROM product WHERE id = 600; INSERT INTO product VALUES (1050, 'new')").await;
    for id in [7, 700, 800] {
        database.rename(id, "new").await;
    }
    gateway.invalidate("product", [800]).await.unwrap();
    let listed = "outdated: 1050\noutdated: 600\noutdated: 700\ncompared 599 cached keys with the database: 3 outdated";
    call(&gateway, "audit product").await.assert_ends(1, &[listed]);
    assert_eq!(name(&gateway.get("product", 700).await.unwrap()), "product 700");
}

#[tokio::test]
async fn audit_forgives_an_invalidation_that_is_on_its_way() {
    // The audit then waits 4 s, and the Invalidate 3 s.
    let (database, setup) = shop("    replica_lag: 3s\n").await;
    let gateway = setup.start().await;
    gateway.get("product", 7).await.unwrap();
    database.rename(7, "new").await;
    let invalidate_after_the_query = async {
        eventually("the audit has asked", async || gateway.namespace_status("product").await.queries.unwrap().sent > 1)
            .await;
        gateway.invalidate("product", [7]).await.unwrap();
    };
    let (ran, ()) = tokio::join!(call(&gateway, "audit product"), invalidate_after_the_query);
    ran.assert_ends(0, &["compared 1 cached key with the database: 0 outdated"]);
}

#[tokio::test]
async fn the_origins_limits_slow_an_audit_and_do_not_fail_it() {
    let database = Database::start(Driver::Sqlite).await;
    database.create_products(30).await;
    let config = shop_config(&database.url()).replace("30s", "500ms") + "    max_queries_per_second: 10\n";
    let gateway = Gateway::start(&config, &[("product", &format!("{PRODUCT}batch: false"))]).await;
    for id in 1..=30 {
        eventually("the key is cached", async || gateway.get("product", id).await.is_ok()).await;
    }
    let before = gateway.namespace_status("product").await.queries.unwrap().shed;
    call(&gateway, "audit product").await.assert_ends(0, &["compared 30 cached keys"]);
    assert!(gateway.namespace_status("product").await.queries.unwrap().shed > before, "no limit was reached");
}

async fn audit_finds_what_only_l2_holds(config: &str) {
    let (database, setup) = shop(config).await;
    let pairs = "origin: shop\nquery: SELECT name FROM product WHERE id = :id AND :tag <> ''\n\
                 key: {parts: [{name: id, type: int}, {name: tag, type: string}]}\nl1: {enabled: false}";
    let gateway = setup.policy("pairs", pairs).start().await;
    let keys = || (1..=100).map(|id| format!("[{id},\"a\"]"));
    let is_filled = async || gateway.batch_get("pairs", keys()).await.unwrap().iter().all(|it| it.tier() == Tier::L2);
    eventually("L2 is filled", is_filled).await;
    database.rename(7, "new").await;
    call(&gateway, "audit pairs").await.assert_ends(1, &["outdated: [7,\"a\"]\ncompared 100 cached keys"]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn audit_samples_l2_on_one_node_and_on_a_cluster() {
    audit_finds_what_only_l2_holds(&Redis::start().await.config()).await;
    audit_finds_what_only_l2_holds(&redis_config(&Cluster::start().await.topology())).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_silent_change_is_counted_from_l2_alone() {
    let shop = Shop::open().await;
    let gateway = shop.replica("l1: {enabled: false}\nrebuild: logical_expire\nttl: 300ms\nmax_stale: 1h").await;
    gateway.get("product", 7).await.unwrap();
    shop.redis.filled("product", 7).await;
    shop.rename(7, "new").await;
    eventually("it is reloaded", async || name(&gateway.get("product", 7).await.unwrap()) == "new").await;
    gateway.assert_metrics(&[r#"cachegate_silent_changes_total{namespace="product"} 1"#]).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_hidden_key_has_one_hash_on_every_replica() {
    let shop = Shop::open().await;
    let hash_on = async |gateway: &Gateway| {
        let printed = call(gateway, "explain product 7").await.succeeds();
        printed.split_once("shown as ").unwrap().1.lines().next().unwrap().to_owned()
    };
    shop.rename(7, &"x".repeat(2_000)).await;
    let (first, second) = (shop.replica("max_value_size: 1KiB").await, shop.replica("").await);
    eventually("the replicas agree", async || hash_on(&first).await == hash_on(&second).await).await;
    first.get("product", 7).await.unwrap_err();
    assert_eq!(first.namespace_status("product").await.big_keys[0].key, hash_on(&second).await);

    let alone = Gateway::start(&shop.origin(), &[("product", PRODUCT)]).await;
    assert_ne!(hash_on(&alone).await, hash_on(&first).await, "anybody could work the hash out");
}

#[tokio::test]
async fn a_slow_or_failed_query_is_logged_with_its_key_where_that_is_visible() {
    let (_database, setup) = shop("    slow_query: 1ms\n").await;
    let slow = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000) \
                SELECT count(*) AS n, :key AS k FROM n";
    let add = |setup: Setup, (name, query, visible)| {
        setup.policy(name, &format!("origin: shop\nquery: {query}\nkey: {{type: string, visible: {visible}}}"))
    };
    let failing = "SELECT json(:key) AS parsed";
    let policies =
        [("slow", slow, true), ("failing", failing, true), ("secret_slow", slow, false), ("secret", failing, false)];
    let gateway = policies.into_iter().fold(setup, add).start().await;
    for (namespace, _, visible) in policies {
        let _ = gateway.get(namespace, format!("key-of-{namespace}")).await;
        let expected = format!("namespace=\"{namespace}\" key=\"{}", if visible { "key-of-" } else { "#" });
        eventually(&expected, async || gateway.log().contains(&expected)).await;
    }
    assert!(!gateway.log().contains("key-of-secret"), "{}", gateway.log());
}

#[tokio::test]
async fn a_drop_is_counted_for_the_namespace_that_suffers_it() {
    let (database, setup) = shop("    follow: true\n").await;
    let unfollowed = |rules: &str| format!("{PRODUCT}follow: false\ninvalidate_with: [{rules}]");
    let setup = setup.policy("source", &unfollowed("")).policy("twin", &unfollowed("{namespace: source, scope: key}"));
    let gateway = setup.policy("list", &unfollowed("{namespace: source, scope: all}")).start().await;
    let drops = async || {
        let mut counts = Vec::new();
        for namespace in ["twin", "list", "product"] {
            let status = gateway.namespace_status(namespace).await;
            counts.extend([status.dropped_keys, status.dropped_whole]);
        }
        counts
    };
    gateway.sync("").await.unwrap();
    let before = drops().await;
    gateway.invalidate("source", [1, 2]).await.unwrap();
    database.rename(7, "new").await;
    gateway.sync("").await.unwrap();
    let grown: Vec<_> = drops().await.iter().zip(before).map(|(after, before)| after - before).collect();
    assert_eq!(grown, [2, 0, 0, 1, 0, 1]);
}
