//! What is particular to MultiGet.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, PRODUCT, failure, shop_config};
use crate::support::sqlite::shop;
use cachegate::pb::multi_get_result::Outcome;
use cachegate::pb::{GetRequest, MultiGetRequest};
use tonic::{Code, Status};

on_each_server!(each_namespaces_misses_share_a_query);

fn get(namespace: &str, key: impl ToString) -> GetRequest {
    GetRequest { namespace: namespace.into(), key: key.to_string(), ..Default::default() }
}

/// Each result's JSON, or its code and reason.
async fn multi_get(gateway: &Gateway, gets: Vec<GetRequest>) -> Result<Vec<String>, Status> {
    let results = gateway.cache().multi_get(gateway.request(MultiGetRequest { gets })).await?.into_inner().results;
    let shown = results.into_iter().map(|result| match result.outcome.unwrap() {
        Outcome::Answer(answer) => answer.json,
        Outcome::Failure(failure) => format!("{:?} {}", Code::from(failure.code), failure.reason),
    });
    Ok(shown.collect())
}

#[tokio::test]
async fn each_get_has_its_own_options_and_its_own_failure() {
    let clients = "auth: {clients: [{name: r, token: t, read: [product, offline, nowhere, sized]}]}";
    let (_database, setup) = shop(clients).await;
    let offline = format!("{PRODUCT}cache_only: true\nfallback: {{}}");
    let gateway = setup.policy("offline", &offline).policy("hidden", PRODUCT).token("t").start().await;
    let (gets, expected): (Vec<_>, Vec<_>) = [
        (get("product", 7), r#"{"id":7,"name":"product 7"}"#),
        (get("product", "seven"), "InvalidArgument INVALID_KEY"),
        (get("nowhere", 1), "NotFound UNKNOWN_NAMESPACE"),
        (get("hidden", 1), "PermissionDenied PERMISSION_DENIED"),
        (get("offline", 1), "Unavailable CACHE_ONLY"),
        (GetRequest { allow_fallback: true, ..get("offline", 1) }, "{}"),
        (get("product", 5_000), ""),
    ]
    .into_iter()
    .unzip();
    assert_eq!(multi_get(&gateway, gets.clone()).await.unwrap(), expected);
    // A large reply is encoded in pieces.
    assert_eq!(multi_get(&gateway, [vec![get("sized", 1 << 20)], gets].concat()).await.unwrap()[1..], expected);

    assert_eq!(multi_get(&gateway, vec![get("product", 7); 1_000]).await.unwrap().len(), 1_000);
    for (gets, reason) in [
        (Vec::new(), "NO_KEYS"),
        (vec![get("product", 7); 1_001], "TOO_MANY_KEYS"),
        (vec![get("sized", 1 << 20); 70], "REPLY_TOO_LARGE"),
    ] {
        assert_eq!(failure(multi_get(&gateway, gets).await).1, reason);
    }
}

async fn each_namespaces_misses_share_a_query(database: Database) {
    database.create_products(100).await;
    let names = ["a", "b", "c", "d", "e"];
    let gateway = Gateway::start(&shop_config(&database.url()), &names.map(|name| (name, PRODUCT))).await;
    let before = database.queries().await;
    let rows = multi_get(&gateway, (1..=60).map(|id| get(names[id % 5], id)).collect()).await.unwrap();
    assert!((1..).zip(rows).all(|(id, row)| row == format!(r#"{{"id":{id},"name":"product {id}"}}"#)));
    assert_eq!(database.queries().await - before, 5);
}
