//! Promises 8 and 9 through whole gateways: a followed change needs no Invalidate, and Sync is final.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, LONG_UNVERIFIED, PRODUCT, Setup, failure, shop_config};
use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use crate::support::redis::Redis;
use crate::support::shop::{fresh, read};
use cachegate::config::Driver;
use cachegate::pb::{FollowStatus, Freshness, Tier};
use std::time::Duration;
use tonic::Code;

on_each_database!(a_change_is_seen_without_an_invalidate);
on_each_server!(
    a_take_over_misses_nothing_and_keeps_the_cache,
    a_database_restart_misses_nothing_and_keeps_the_cache,
    a_follower_that_is_cut_off_ends_freshness,
    a_replica_vouches_only_for_a_policy_that_the_follower_covers,
    a_row_that_is_read_between_its_event_and_its_commit_is_not_kept,
    a_new_body_of_a_function_reaches_the_queries_that_may_call_it,
    two_origins_on_one_database_are_both_followed,
);

async fn create_products(database: &Database) {
    database.create_products(100).await;
    database.publish_all_tables().await;
}

async fn follow_status(gateway: &Gateway) -> FollowStatus {
    gateway.status().await.origins.remove(0).follow.unwrap()
}

async fn synced(gateway: &Gateway) {
    eventually("Sync succeeds", async || gateway.sync("product").await.is_ok()).await;
}

/// That happens a moment after the first barrier. Until then, a follower that starts again drops every namespace.
async fn progress_is_stored(redis: &Redis) {
    let is_stored = async || redis.call::<String>("HGET cachegate:follow:shop progress").await.contains("product");
    eventually("the progress is stored", is_stored).await;
}

async fn replica(config: &str, policy: &str) -> Gateway {
    let gateway = Gateway::start(config, &[("product", policy)]).await;
    synced(&gateway).await;
    gateway
}

fn followed(database: &Database) -> String {
    shop_config(&database.url()) + "    follow: true\n"
}

async fn l1_hits(gateway: &Gateway) -> usize {
    let answers = gateway.batch_get("product", 1..=100).await.unwrap();
    answers.iter().filter(|answer| (answer.tier(), answer.freshness()) == (Tier::L1, Freshness::Fresh)).count()
}

async fn a_change_is_seen_without_an_invalidate(database: Database) {
    create_products(&database).await;
    let by_hand = format!("{PRODUCT}follow: false");
    let setup = Setup::new(&followed(&database)).policy("product", PRODUCT).policy("by_hand", &by_hand);
    let checked = setup.check().await.succeeds();
    assert!(checked.contains("invalidates"), "{checked}");
    let gateway = setup.start().await;
    synced(&gateway).await;
    assert_eq!([l1_hits(&gateway).await, l1_hits(&gateway).await], [0, 100]);
    gateway.get("by_hand", 7).await.unwrap();

    database.rename(7, "unasked").await;
    eventually("the change is seen", async || read(&gateway, 7).await.0 == "unasked").await;
    for round in 0..50 {
        database.rename(7, &format!("round {round}")).await;
        gateway.sync("").await.unwrap();
        assert_eq!(read(&gateway, 7).await, fresh(&format!("round {round}"), Tier::Origin));
    }
    if database.driver != Driver::Sqlite {
        assert_eq!((l1_hits(&gateway).await, follow_status(&gateway).await.changes), (100, 51));
    }
    assert!(gateway.get("by_hand", 7).await.unwrap().json.contains("product 7"));
    assert_eq!(failure(gateway.sync("by_hand").await), (Code::FailedPrecondition, "NOT_FOLLOWED".into()));
    assert_eq!(failure(gateway.sync("missing").await).0, Code::NotFound);

    database
        .execute(
            "ALTER TABLE product RENAME COLUMN name TO old; ALTER TABLE product ADD name VARCHAR(9) DEFAULT 'added'",
        )
        .await;
    synced(&gateway).await;
    assert_eq!(read(&gateway, 8).await.0, "added");
}

async fn a_take_over_misses_nothing_and_keeps_the_cache(database: Database) {
    create_products(&database).await;
    let redis = Redis::start().await;
    let config = followed(&database) + &redis.config();
    let mut fleet = Vec::new();
    for _ in 0..4 {
        fleet.push(replica(&config, PRODUCT).await);
    }
    for (id, fault) in [(1, "TERM"), (2, "KILL"), (3, "STOP")] {
        progress_is_stored(&redis).await;
        let mut follower = None;
        for (index, gateway) in fleet.iter().enumerate() {
            l1_hits(gateway).await;
            follower = follower.or(follow_status(gateway).await.is_follower.then_some(index));
        }
        let mut follower = fleet.remove(follower.expect("one replica follows"));
        match fault {
            "STOP" => follower.process.pause(),
            signal => follower.process.end(signal),
        }
        database.rename(id, fault).await;
        synced(&fleet[0]).await;
        for gateway in &fleet {
            synced(gateway).await;
            assert_eq!(read(gateway, id).await.0, fault);
            assert!(l1_hits(gateway).await >= 97, "after {fault}");
        }
    }
}

async fn a_database_restart_misses_nothing_and_keeps_the_cache(mut database: Database) {
    create_products(&database).await;
    let redis = Redis::start().await;
    let gateway = replica(&(followed(&database) + &redis.config()), PRODUCT).await;
    progress_is_stored(&redis).await;
    l1_hits(&gateway).await;
    gateway.process.pause();
    database.restart().await;
    database.rename(7, "meanwhile").await;
    gateway.process.resume();
    synced(&gateway).await;
    assert_eq!(read(&gateway, 7).await.0, "meanwhile");
    assert_eq!(l1_hits(&gateway).await, 100);
}

async fn a_follower_that_is_cut_off_ends_freshness(database: Database) {
    create_products(&database).await;
    let proxy = Proxy::start(database.port()).await;
    let follow = format!("    follow: {{url: '{}', max_lag: 1s}}\n", database.url_through(proxy.port()));
    let gateway = replica(&(shop_config(&database.url()) + &follow), &format!("{PRODUCT}{LONG_UNVERIFIED}")).await;
    read(&gateway, 7).await;
    proxy.blackhole();
    database.rename(7, "unheard").await;
    assert_eq!(failure(gateway.sync("product").await), (Code::Unavailable, "SYNC_UNCONFIRMED".into()));
    // That Sync has waited for `max_lag`.
    assert_eq!(read(&gateway, 7).await, ("product 7".into(), Tier::L1, Freshness::Unverified));
    assert_eq!(follow_status(&gateway).await.unverified, ["product"]);
    proxy.heal();
    synced(&gateway).await;
    assert_eq!(read(&gateway, 7).await.0, "unheard");
}

async fn a_replica_vouches_only_for_a_policy_that_the_follower_covers(database: Database) {
    create_products(&database).await;
    database
        .execute("CREATE TABLE other (id BIGINT PRIMARY KEY, name TEXT); INSERT INTO other VALUES (7, 'old')")
        .await;
    let redis = Redis::start().await;
    let config = followed(&database) + &redis.config();
    let mut old = replica(&config, PRODUCT).await;
    let new = Gateway::start(&config, &[("product", &(PRODUCT.replace("product", "other") + LONG_UNVERIFIED))]).await;
    read(&new, 7).await;
    database.execute("UPDATE other SET name = 'new'").await;
    old.sync("product").await.unwrap();
    assert_eq!(read(&new, 7).await, ("old".into(), Tier::L1, Freshness::Unverified));

    old.process.end("TERM");
    synced(&new).await;
    assert_eq!(read(&new, 7).await, fresh("new", Tier::Origin));
}

async fn a_row_that_is_read_between_its_event_and_its_commit_is_not_kept(mut database: Database) {
    create_products(&database).await;
    database.prepare_to_hold_commits().await;
    let config = shop_config(&database.url()) + "    follow: {max_lag: 60s}\n";
    let gateway = replica(&config, PRODUCT).await;
    read(&gateway, 7).await;
    database.hold_commits().await;
    tokio::join!(database.rename(7, "held"), async {
        eventually("the change is in the log", async || follow_status(&gateway).await.changes == 1).await;
        // This is the time to go wrong in: to invalidate the key, and to confirm that.
        let _ = tokio::time::timeout(Duration::from_millis(500), gateway.sync("product")).await;
        assert_eq!(read(&gateway, 7).await.0, "product 7");
        database.release_commits().await;
    });
    synced(&gateway).await;
    assert_eq!(read(&gateway, 7).await.0, "held");
}

async fn a_new_body_of_a_function_reaches_the_queries_that_may_call_it(database: Database) {
    create_products(&database).await;
    let define = async |name: &str, value: &str| {
        let sql = match database.driver {
            Driver::MySql => format!(
                "DROP FUNCTION IF EXISTS {name}; CREATE FUNCTION {name}() RETURNS TEXT DETERMINISTIC RETURN {value}"
            ),
            _ => format!("CREATE OR REPLACE FUNCTION {name}() RETURNS text LANGUAGE sql AS $$SELECT {value}$$"),
        };
        database.execute(&sql).await;
    };
    define("inner_label", "'old'").await;
    define("outer_label", "inner_label()").await;
    let policy = PRODUCT.replace("id, name", "id, outer_label() AS name") + "follow: {tables: []}";
    let redis = Redis::start().await;
    let gateway = replica(&(followed(&database) + &redis.config()), &policy).await;
    progress_is_stored(&redis).await;
    assert_eq!(read(&gateway, 7).await.0, "old");
    define("inner_label", "'new'").await;
    synced(&gateway).await;
    assert_eq!(read(&gateway, 7).await.0, "new");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_operator_or_cast_that_may_read_a_table_is_a_problem_until_the_policy_lists_tables() {
    let database = Database::start(Driver::Postgres).await;
    create_products(&database).await;
    database
        .execute(
            "CREATE EXTENSION citext; CREATE TYPE label AS (name text);
             CREATE FUNCTION label_of(bigint) RETURNS label LANGUAGE sql AS 'SELECT name FROM product WHERE id = $1';
             CREATE OPERATOR ?# (RIGHTARG = bigint, FUNCTION = label_of);
             CREATE CAST (bigint AS label) WITH FUNCTION label_of",
        )
        .await;
    for (name, more, problem) in [
        ("name", "", ""),
        ("(?# id).name", "", "operator `?#(NONE,bigint)` is not built in"),
        ("(CAST(id AS label)).name", "", "the cast from `bigint` to `label` is not built in"),
        ("(id::label).name", "follow: {tables: [product]}", ""),
    ] {
        let policy = PRODUCT.replace("name", name) + more;
        let checked = Setup::new(&followed(&database)).policy("product", &policy).check().await;
        checked.assert_ends(i32::from(!problem.is_empty()), &[]);
        assert!(checked.err.contains(problem), "{name}: {}", checked.err);
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn transactions_that_wait_their_turn_never_add_up_to_too_many_keys() {
    let database = Database::start(Driver::MySql).await;
    database.create_products(5_000).await;
    let gate = Proxy::start(database.port()).await;
    let follow = format!("    follow: {{url: '{}', max_lag: 60s}}\n", database.url());
    let gateway = replica(&(shop_config(&database.url_through(gate.port())) + &follow), PRODUCT).await;
    let drops_at_start = follow_status(&gateway).await.drops;
    gate.blackhole();
    for _ in 0..30 {
        database.execute("UPDATE product SET id = id + 5000").await;
    }
    // This is the time to go wrong in, by reading on while the gate holds the first rounds.
    assert!(tokio::time::timeout(Duration::from_secs(2), gateway.sync("product")).await.is_err());
    gate.heal();
    synced(&gateway).await;
    let status = follow_status(&gateway).await;
    assert_eq!((status.changes, status.drops), (150_000, drops_at_start));
}

async fn two_origins_on_one_database_are_both_followed(database: Database) {
    create_products(&database).await;
    let redis = Redis::start().await;
    let second = followed(&database).replace("origins:\n  shop", "  second");
    let policies = [("product", PRODUCT), ("other", &PRODUCT.replace("shop", "second"))];
    let gateway = Gateway::start(&(followed(&database) + &second + &redis.config()), &policies).await;
    eventually("both are followed", async || gateway.sync("").await.is_ok()).await;
    gateway.get("other", 7).await.unwrap();
    database.rename(7, "seen twice").await;
    gateway.sync("").await.unwrap();
    assert!(gateway.get("other", 7).await.unwrap().json.contains("seen twice"));
}
