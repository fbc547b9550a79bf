//! Variant parts, named parts, defaults and bools, and how L2 keeps the keys of one fold side by side.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, Setup, shop_config};
use crate::support::process::{eventually, run};
use crate::support::redis::{Cluster, Redis, assert_nothing_denied, redis_config, require_login};
use crate::support::shop::{Shop, name};
use cachegate::config::Driver;
use cachegate::l2::TOKEN_LIFE;
use cachegate::pb::{GetResponse, Tier};
use futures_util::future::join_all;
use std::time::Instant;

const LISTING: &str = "origin: shop
query: >
  SELECT id FROM item WHERE category = :category AND (:sold IS NULL OR sold = :sold) AND (:size IS NULL OR size = :size)
  AND (:day IS NULL OR day = :day) ORDER BY id LIMIT :most OFFSET :skip
result: many
key:
  parts:
    - {name: skip, type: int, variant: true, default: 0}
    - {name: category, type: int}
    - {name: most, type: int, variant: true, default: 2}
    - {name: sold, type: bool, variant: true, default: null}
    - {name: size, type: int, variant: true, default: null}
    - {name: day, type: string, variant: true, default: null}
bloom: {keys_query: SELECT DISTINCT category FROM item}
warm: {keys_query: SELECT 4}
invalidate_with: [{namespace: category, scope: key}]";
const CATEGORY: &str = "origin: shop\nquery: SELECT id FROM item WHERE category = :key\nkey: {type: int}\nresult: many";
const BY_SOLD: &str = "origin: shop\nquery: SELECT id FROM item WHERE sold = :key ORDER BY id\nkey: {type: bool}
result: many\nwarm: {keys_query: SELECT DISTINCT sold FROM item}";

/// Each variant of a group is another product.
pub const PAGES: &str =
    "origin: shop\nquery: SELECT name FROM product WHERE id = :page AND :shelf > 0\nl1: {enabled: false}
key: {parts: [{name: shelf, type: int}, {name: page, type: int, variant: true}]}";
const WORDS: &str =
    "origin: shop\nquery: SELECT name FROM word WHERE id = :key\nkey: {type: string}\nl1: {enabled: false}";

fn ids(answer: &GetResponse) -> Vec<u64> {
    let rows: Vec<serde_json::Value> = serde_json::from_slice(answer.json.as_ref()).unwrap();
    rows.iter().map(|row| row["id"].as_u64().unwrap()).collect()
}

pub async fn tiers(gateway: &Gateway, namespace: &str, keys: &[impl ToString]) -> Vec<Tier> {
    let answers = gateway.batch_get(namespace, keys.iter().map(ToString::to_string)).await.unwrap();
    answers.iter().map(GetResponse::tier).collect()
}

/// Callers are answered before L2 is filled, but a later load waits for the fill.
pub async fn is_shared(one: &Gateway, other: &Gateway, namespace: &str, keys: &[impl ToString]) -> bool {
    let keys = || keys.iter().map(ToString::to_string);
    let loaded = one.batch_get(namespace, keys()).await.unwrap();
    let copied = other.batch_get(namespace, keys()).await.unwrap();
    loaded.iter().zip(&copied).all(|(loaded, copied)| copied.tier() == Tier::L2 && copied.json == loaded.json)
}

async fn variants_are_bound_and_invalidated_by_group(database: Database) {
    database
        .execute(
            "CREATE TABLE item (id INT, category INT, sold BOOLEAN, size INT, day DATE);
             INSERT INTO item VALUES (1, 3, TRUE, 7, '2024-02-09'), (2, 3, FALSE, 8, NULL), (3, 3, TRUE, 8, NULL),
                                     (4, 4, FALSE, 7, NULL)",
        )
        .await;
    let setup = Setup::new(&shop_config(&database.url()));
    let setup = setup.policy("listing", LISTING).policy("category", CATEGORY).policy("sold", BY_SOLD);
    run(setup.command("check")).await;
    let gateway = setup.start().await;
    gateway.filter_in_use("listing").await;
    assert_eq!(
        tiers(&gateway, "listing", &["[0,4,2,null,null,null]", r#"{"category":5}"#]).await,
        [Tier::L1, Tier::Filter]
    );
    assert_eq!(tiers(&gateway, "sold", &[true, false]).await, [Tier::L1; 2]);
    gateway.invalidate("sold", [true, false]).await.unwrap();
    let answers = gateway.batch_get("sold", [true, false]).await.unwrap();
    assert_eq!(answers.iter().map(ids).collect::<Vec<_>>(), [[1, 3], [2, 4]]);

    let pages = [
        (r#"{"category":3}"#, &[1, 2][..]),
        (r#"{"category":3,"skip":2}"#, &[3]),
        (r#"{"category":3,"sold":true}"#, &[1, 3]),
        (r#"{"category":3,"sold":false}"#, &[2]),
        (r#"{"category":3,"size":8,"most":1}"#, &[2]),
        (r#"{"category":3,"day":"2024-02-09"}"#, &[1]),
    ];
    for (namespace, invalidated) in [
        ("listing", "[3]"),
        ("listing", "[9,3,9,true,null,\"é\"]"),
        ("listing", r#"{"category":3}"#),
        ("category", "3"),
    ] {
        gateway.invalidate(namespace, [invalidated]).await.unwrap();
        for (key, expected) in pages {
            let answer = gateway.get("listing", key).await.unwrap();
            assert_eq!((answer.tier(), &ids(&answer)[..]), (Tier::Origin, expected), "{key} after {invalidated}");
            assert_eq!(tiers(&gateway, "listing", &[key, r#"{"category":4}"#]).await, [Tier::L1; 2]);
        }
    }
    assert_eq!(gateway.get("listing", "[3]").await.unwrap_err().code(), tonic::Code::InvalidArgument);
}

async fn nulls_and_bools_share_a_query(database: Database) {
    database
        .execute(
            "CREATE TABLE item (id INT, size INT, sold BOOLEAN);
             INSERT INTO item VALUES (1, 7, TRUE), (2, 7, FALSE), (3, NULL, TRUE)",
        )
        .await;
    let policy = "origin: shop\nquery: SELECT id FROM item WHERE size = :size AND sold = :sold\nresult: many
key: {parts: [{name: size, type: int, default: null}, {name: sold, type: bool, variant: true, default: true}]}";
    let gateway = Gateway::start(&shop_config(&database.url()), &[("item", policy)]).await;
    for (keys, expected) in
        [(["{}", "[7,true]", "[7,false]"], [&[][..], &[1], &[2]]), (["[7,false]", "[7,true]", "{}"], [&[2], &[1], &[]])]
    {
        let before = gateway.namespace_status("item").await.queries.unwrap().sent;
        let answers = gateway.batch_get("item", keys).await.unwrap();
        assert_eq!(answers.iter().map(ids).collect::<Vec<_>>(), expected);
        assert_eq!(gateway.namespace_status("item").await.queries.unwrap().sent - before, 1);
        gateway.invalidate("item", ["[null]", "[7]"]).await.unwrap();
    }
}

on_each_database!(variants_are_bound_and_invalidated_by_group, nulls_and_bools_share_a_query);

async fn keys_of_one_fold_lie_side_by_side(nodes: &[Redis], redis_config: &str) {
    let database = Database::start(Driver::Sqlite).await;
    database.create_products(300).await;
    database
        .execute(
            "UPDATE product SET name = hex(randomblob(300000)) WHERE id IN (2, 3);
             CREATE TABLE word (id TEXT, name TEXT);
             INSERT INTO word VALUES ('ab', hex(randomblob(9000))), ('AB', hex(randomblob(9000))), ('Ab', 'short')",
        )
        .await;
    let config = shop_config(&database.url()) + redis_config + require_login(nodes).await;
    let policies = [("pages", PAGES), ("words", WORDS)];
    let (one, other) = (Gateway::start(&config, &policies).await, Gateway::start(&config, &policies).await);

    let pages = ["[1,1]", "[1,2]", "[1,3]", "[1,999]", "[2,1]"];
    assert!(is_shared(&one, &other, "pages", &pages).await);
    other.invalidate("pages", ["[1]"]).await.unwrap();
    assert_eq!(tiers(&one, "pages", &pages).await, [Tier::Origin, Tier::Origin, Tier::Origin, Tier::Origin, Tier::L2]);

    let words = ["AB", "ab", "Ab"];
    for word in words {
        assert!(is_shared(&one, &other, "words", &[word]).await, "{word}");
    }
    assert_eq!(tiers(&other, "words", &words).await, [Tier::L2; 3]);
    other.invalidate("words", ["aB"]).await.unwrap();
    assert_eq!(tiers(&one, "words", &words).await, [Tier::Origin; 3]);
    assert_eq!(tiers(&other, "words", &words).await, [Tier::L2; 3]);

    // The oldest make room, with their pieces.
    let many: Vec<_> = (4..260).map(|page| format!("[1,{page}]")).collect();
    assert!(is_shared(&one, &other, "pages", &pages).await);
    for keys in many.chunks(64) {
        assert!(is_shared(&one, &other, "pages", keys).await);
    }
    assert_eq!(tiers(&other, "pages", &many).await, [Tier::L2; 256]);
    if let [node] = nodes {
        assert_eq!(node.call::<u64>("HLEN cachegate:p:pages:1").await, 256 + 1);
        assert!(node.call::<i64>("TTL cachegate:p:pages:1").await > 10);

        // A key takes its own place again after its namespace was invalidated.
        assert!(is_shared(&one, &other, "words", &["cd"]).await);
        one.invalidate_namespace("words").await.unwrap();
        assert!(is_shared(&one, &other, "words", &["cd"]).await);
        assert!(!node.call::<bool>("EXISTS cachegate:p:words:cd").await);
    }
    assert_eq!(tiers(&other, "pages", &["[1,1]"]).await, [Tier::Origin]);
    assert_nothing_denied(nodes).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn side_by_side_in_one_redis() {
    let redis = [Redis::start().await];
    keys_of_one_fold_lie_side_by_side(&redis, &redis[0].config()).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn side_by_side_in_a_cluster() {
    let cluster = Cluster::start().await;
    keys_of_one_fold_lie_side_by_side(&cluster.nodes, &redis_config(&cluster.topology())).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn each_variant_has_its_own_fill_token_which_its_groups_invalidation_voids() {
    let shop = Shop::open().await;
    let (config, policies) = (shop.origin() + &shop.redis.config(), [("pages", PAGES)]);
    let (one, other) = (Gateway::start(&config, &policies).await, Gateway::start(&config, &policies).await);
    assert!(is_shared(&one, &other, "pages", &["[1,1]"]).await);

    let before = shop.database.queries().await;
    shop.gate.hold_replies_containing("product 7");
    let meanwhile = async {
        shop.gate.reply_held().await;
        let (held_at, renewals) = (Instant::now(), shop.redis.calls("hset").await);
        let outlived = async || held_at.elapsed() > TOKEN_LIFE && shop.redis.calls("hset").await > renewals;
        eventually("the token has outlived its first life", outlived).await;
        assert!(is_shared(&one, &other, "pages", &["[1,8]"]).await);
        shop.gate.release();
    };
    let (answers, ()) = tokio::join!(join_all([&one, &other].map(|each| each.get("pages", "[1,7]"))), meanwhile);
    assert!(answers.into_iter().all(|answer| name(&answer.unwrap()) == "product 7"));
    assert_eq!(shop.database.queries().await - before, 2);

    shop.gate.hold_replies_containing("product 9");
    let meanwhile = async {
        shop.gate.reply_held().await;
        shop.rename(9, "new").await;
        other.invalidate("pages", ["[1]"]).await.unwrap();
        assert!(is_shared(&other, &other, "pages", &["[1,9]"]).await);
        shop.redis.record_commands().await;
        shop.gate.release();
    };
    let (late, ()) = tokio::join!(one.get("pages", "[1,9]"), meanwhile);
    assert_eq!(name(&late.unwrap()), "product 9");
    eventually("the late fill has arrived", async || !shop.redis.senders_of("product 9").await.is_empty()).await;
    assert_eq!(name(&one.get("pages", "[1,9]").await.unwrap()), "new");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_redis_replica_serves_variants() {
    let (database, redis) = (Database::start(Driver::Sqlite).await, Redis::start().await);
    database.create_products(2).await;
    let replica = Redis::start_with(&format!("replicaof 127.0.0.1 {}", redis.port())).await;
    replica.replicating().await;
    let config = shop_config(&database.url()) + &redis.config() + "  read_from_replicas: true\n";
    let gateway = Gateway::start(&config, &[("pages", PAGES)]).await;
    eventually("the Redis replica answers", async || {
        let before = replica.calls("hget").await;
        tiers(&gateway, "pages", &["[1,1]", "[1,2]"]).await == [Tier::L2; 2] && replica.calls("hget").await > before
    })
    .await;
}
