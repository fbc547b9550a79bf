//! Policies change under a running gateway. `config::tests::reloading` has the finer points of watching the folder.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, PRODUCT, shop_config};
use crate::support::process::{eventually, eventually_some};
use crate::support::redis::Redis;
use crate::support::sqlite::shop;
use cachegate::config::Driver;
use cachegate::pb::Tier;
use std::fs;
use std::os::unix::fs::symlink;
use tonic::Code;

const OLD_ROW: &str = r#"{"id":7,"name":"product 7"}"#;
const NEW_ROW: &str = r#"{"name":"product 7"}"#;

fn names_only() -> String {
    PRODUCT.replace("id, name", "name")
}

async fn serves(gateway: &Gateway, namespace: &str, row: &str) {
    let served = async || gateway.get(namespace, 7).await.is_ok_and(|answer| answer.json == row);
    eventually(&format!("{namespace} serves {row}"), served).await;
}

#[tokio::test]
async fn namespaces_come_and_go_while_the_others_keep_their_cache() {
    let (_database, setup) = shop("").await;
    let gateway = setup.start().await;
    gateway.get("product", 7).await.unwrap();

    gateway.write_policy("names", &names_only());
    serves(&gateway, "names", NEW_ROW).await;
    fs::remove_file(gateway.policy_path("names")).unwrap();
    let refusal = eventually_some("it is gone", async || gateway.get("names", 7).await.err()).await;
    assert_eq!(refusal.code(), Code::NotFound);
    assert_eq!(gateway.get("product", 7).await.unwrap().tier(), Tier::L1);
}

/// Reads every row under the old query, waits for `cached`, changes the query and reads them all again.
async fn change_query(config: &str, cached: impl AsyncFnOnce()) {
    let (_database, setup) = shop(config).await;
    let gateway = setup.start().await;
    gateway.batch_get("product", 1..=1000).await.unwrap();
    cached().await;

    gateway.write_policy("product", &names_only());
    serves(&gateway, "product", NEW_ROW).await;
    for (answer, id) in gateway.batch_get("product", 1..=1000).await.unwrap().iter().zip(1..) {
        assert_eq!(answer.json, format!(r#"{{"name":"product {id}"}}"#));
    }
}

#[tokio::test]
async fn a_changed_query_never_serves_old_rows_from_l1() {
    change_query("", async || ()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_changed_query_never_serves_old_rows_from_l2() {
    let redis = Redis::start().await;
    change_query(&redis.config(), async || redis.filled("product", 1000).await).await;
}

#[tokio::test]
async fn a_broken_file_keeps_its_policy_and_shows_in_the_log_a_metric_and_the_status() {
    let (_database, setup) = shop("").await;
    let gateway = setup.start().await;
    gateway.write_policy("product", &format!("{}tll: 1m\n", names_only()));
    let problem = "product.yaml:4: tll: unknown field; did you mean `ttl`?";
    eventually("it is logged", async || gateway.log().contains(problem)).await;
    assert!(matches!(&gateway.status().await.policy_problems[..], [one] if one.ends_with(problem)));
    gateway.assert_metrics(&["cachegate_policy_problems 1"]).await;
    assert_eq!(gateway.get("product", 7).await.unwrap().json, OLD_ROW);

    gateway.write_policy("product", &names_only());
    serves(&gateway, "product", NEW_ROW).await;
    eventually("the problem is gone", async || gateway.status().await.policy_problems.is_empty()).await;
}

#[tokio::test]
async fn a_config_maps_swap_applies() {
    let (_database, setup) = shop("").await;
    let folder = setup.folder().join("namespaces");
    let publish = |version: &str, policy: &str| {
        fs::create_dir(folder.join(version)).unwrap();
        fs::write(folder.join(version).join("mounted.yaml"), policy).unwrap();
        symlink(version, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    };
    publish("..first", PRODUCT);
    symlink("..data/mounted.yaml", folder.join("mounted.yaml")).unwrap();
    let gateway = setup.start().await;
    assert_eq!(gateway.get("mounted", 7).await.unwrap().json, OLD_ROW);

    publish("..second", &names_only());
    fs::remove_dir_all(folder.join("..first")).unwrap();
    serves(&gateway, "mounted", NEW_ROW).await;
}

/// The file's problem, once the status has one.
async fn problem_of(gateway: &Gateway) -> String {
    eventually_some("a problem shows", async || gateway.status().await.policy_problems.pop()).await
}

on_each_database!(a_policy_that_its_origin_rejects_waits_until_it_can_run);

async fn a_policy_that_its_origin_rejects_waits_until_it_can_run(database: Database) {
    database.create_products(7).await;
    let gateway = Gateway::start(&shop_config(&database.url()), &[("product", PRODUCT)]).await;
    gateway.get("product", 7).await.unwrap();

    gateway.write_policy("product", &names_only().replace("FROM product", "FROM article"));
    let problem = problem_of(&gateway).await;
    assert!(problem.contains("product.yaml: query: ") && problem.contains("article"), "{problem}");
    let answer = gateway.get("product", 7).await.unwrap();
    assert_eq!((&*answer.json, answer.tier()), (OLD_ROW, Tier::L1));

    database.execute("CREATE TABLE article AS SELECT * FROM product").await;
    serves(&gateway, "product", NEW_ROW).await;
    eventually("the problem goes", async || gateway.status().await.policy_problems.is_empty()).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_changed_query_does_not_take_the_cache_away_while_the_origin_is_down() {
    let mut database = Database::start(Driver::MySql).await;
    database.create_products(7).await;
    let gateway = Gateway::start(&shop_config(&database.url()), &[("product", PRODUCT)]).await;
    gateway.get("product", 7).await.unwrap();
    database.stop();
    gateway.write_policy("product", &names_only());
    assert!(problem_of(&gateway).await.contains("product.yaml: query: "));
    assert_eq!(gateway.get("product", 7).await.unwrap().json, OLD_ROW);
    database.restart().await;
    serves(&gateway, "product", NEW_ROW).await;
}

#[tokio::test]
async fn a_first_policy_that_its_origin_rejects_is_named() {
    let (database, setup) = shop("").await;
    let gateway =
        setup.policy("early", &format!("{PRODUCT}warm: {{keys_query: SELECT id FROM popular}}")).start().await;
    let problem = problem_of(&gateway).await;
    assert!(problem.starts_with("namespace `early`: warm.keys_query: ") && problem.contains("popular"), "{problem}");
    database.execute("CREATE TABLE popular (id INTEGER)").await;
    eventually("the problem goes", async || gateway.status().await.policy_problems.is_empty()).await;
}
