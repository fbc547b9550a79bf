//! What is particular to HTTP.

use crate::support::caller::Protocol;
use crate::support::gateway::{EVERY_PROTOCOL, Gateway, PRODUCT};
use crate::support::http1::Http1;
use crate::support::otlp::{Collector, attribute};
use crate::support::process::eventually;
use crate::support::sqlite::shop;

async fn connect(gateway: &Gateway) -> Http1 {
    Http1::try_connect(gateway.port_for(Protocol::Http)).await.unwrap()
}

#[tokio::test]
async fn a_row_has_a_tag_that_holds_until_it_changes() {
    let (database, setup) = shop(EVERY_PROTOCOL).await;
    let gateway = setup.start().await;
    let mut client = connect(&gateway).await;
    let first = client.call("GET /v1/product/7", &[]).await;
    let shown = ["content-type", "cache-control", "cachegate-tier", "cachegate-freshness", "vary"];
    assert_eq!(shown.map(|name| first.header(name)), ["application/json", "private, no-cache", "origin", "fresh", ""]);
    let (tag, head) = (first.header("etag"), client.call("HEAD /v1/product/7", &[]).await);
    assert_eq!([head.header("etag"), head.header("content-length")], [tag, &first.body.len().to_string()]);

    for (known, status) in [(tag, 304), (&format!("\"other\", W/{tag}"), 304), ("*", 304), ("\"other\"", 200)] {
        let reply = client.call("GET /v1/product/7", &[&format!("If-None-Match: {known}")]).await;
        assert_eq!(
            (reply.status, reply.header("etag"), reply.header("cachegate-tier")),
            (status, tag, "l1"),
            "{known}"
        );
    }
    for (name, status) in [("product 7", 304), ("new", 200)] {
        database.execute(&format!("UPDATE product SET name = '{name}'")).await;
        assert_eq!(client.call("DELETE /v1/product/7", &[]).await.status, 204);
        assert_eq!(client.call("GET /v1/product/7", &[&format!("If-None-Match: {tag}")]).await.status, status);
    }
}

#[tokio::test]
async fn a_cache_in_front_keeps_a_row_only_while_it_is_fresh() {
    let (_database, setup) =
        shop(&format!("auth: {{clients: [{{name: r, token: t, read: ['*']}}]}}\n{EVERY_PROTOCOL}")).await;
    let stale = "ttl: 1ms\nrebuild: logical_expire\nmax_stale: forever\nhttp: {max_age: 1h, public: true}";
    let gateway = setup
        .policy("shared", &format!("{PRODUCT}http: {{max_age: 1m, public: true}}"))
        .policy("brief", &format!("{PRODUCT}ttl: 100s\njitter: 0%\nhttp: {{max_age: 1h}}"))
        .policy("stale", &format!("{PRODUCT}{stale}"))
        .start()
        .await;
    let mut client = connect(&gateway).await;
    let mut get = async |path: &str| client.call(&format!("GET /v1/{path}"), &["Authorization: Bearer t"]).await;
    let shared = get("shared/7").await;
    assert_eq!([shared.header("cache-control"), shared.header("vary")], ["public, max-age=60", "Authorization"]);
    let brief = get("brief/7").await.header("cache-control").replace("private, max-age=", "");
    assert!((40..100).contains(&brief.parse::<u32>().unwrap()), "{brief}");
    assert_eq!(get("shared/5000").await.reason(), "ABSENT");
    eventually("the row is stale", async || {
        let reply = get("stale/7").await;
        assert!(!reply.header("cache-control").contains("max-age"));
        [reply.header("cachegate-freshness"), reply.header("cache-control")] == ["stale", "private, no-cache"]
    })
    .await;
    // With a token to ask for, any name may lead here.
    let refused = client.call("GET /v1/shared/7", &["Host: shop.example"]).await;
    assert_eq!((refused.status, refused.header("www-authenticate")), (401, "Bearer"));
}

#[tokio::test]
async fn paths_queries_and_hosts_are_read_strictly_and_404_means_absent() {
    let (_database, setup) = shop(EVERY_PROTOCOL).await;
    let parts = "{parts: [{name: a, type: int, default: 0}, {name: b, type: string, variant: true, default: none}]}";
    let gateway = setup
        .policy("echo", "origin: shop\nquery: SELECT :key AS text\nkey: {type: string}")
        .policy("pair", &format!("origin: shop\nquery: SELECT :a AS a, :b AS b\nkey: {parts}"))
        .policy("one", "origin: shop\nquery: SELECT 1 AS n")
        .policy("small", &format!("{PRODUCT}max_value_size: 5B"))
        .policy("offline", &format!("{PRODUCT}cache_only: true\nfallback: {{}}"))
        .start()
        .await;
    let mut client = connect(&gateway).await;
    for (line, header, status, expected) in [
        ("GET /v1/echo/a+b/c%2Bd%20e", "", 200, r#"{"text":"a+b/c+d e"}"#),
        ("GET /v1/pair?b=x+y%2B%22&a=3", "", 200, r#"{"a":3,"b":"x y+\""}"#),
        ("GET /v1/pair", "", 200, r#"{"a":0,"b":"none"}"#),
        ("GET /v1/one", "Origin: http://localhost:3000", 200, r#"{"n":1}"#),
        ("GET /v1/one/", "Host: [::1]:80", 200, r#"{"n":1}"#),
        ("DELETE /v1/pair?a=3", "", 204, ""),
        ("POST /v1/pair:flush", "", 204, ""),
        ("GET /v1/product/5000", "", 404, "ABSENT"),
        ("GET /v1/nowhere/1", "", 400, "UNKNOWN_NAMESPACE"),
        ("GET /v1/", "", 400, "UNKNOWN_NAMESPACE"),
        ("GET /v1/product:7", "", 400, "MALFORMED_REQUEST"),
        ("GET /v1/pair?a=1&a=2", "", 400, "INVALID_KEY"),
        ("GET /v1/pair?c=1", "", 400, "INVALID_KEY"),
        ("GET /v1/pair?b=%ff", "", 400, "INVALID_KEY"),
        ("GET /v1/echo/what?", "", 200, r#"{"text":"what"}"#),
        ("GET /v1/echo/a?b=c", "", 400, "INVALID_KEY"),
        ("GET /v1/echo/100%", "", 400, "INVALID_KEY"),
        ("GET /v1/small/1", "", 500, "ROW_TOO_LARGE"),
        ("GET /v1/offline/1", "", 503, "CACHE_ONLY"),
        ("PUT /v1/product/7", "", 405, "WRONG_METHOD"),
        ("GET /v1/product:flush", "", 405, "WRONG_METHOD"),
        ("GET /", "", 404, "NO_SUCH_PATH"),
        ("GET /v1/one", "Host: shop.example", 403, "FOREIGN_HOST"),
        ("GET http://shop.example/v1/one", "", 403, "FOREIGN_HOST"),
        ("POST /v1/one:flush", "Origin: https://shop.example", 403, "FOREIGN_HOST"),
        ("POST /v1/one:flush", "Origin: null", 403, "FOREIGN_HOST"),
    ] {
        let reply = client.call(line, &[header][..usize::from(!header.is_empty())]).await;
        let found = if reply.status < 400 { reply.body.clone() } else { reply.reason() };
        assert_eq!((reply.status, &*found), (status, expected), "{line} {header}");
    }
    assert_eq!(client.call("GET /v1/one", &[&format!("Cookie: {}", "x".repeat(17_000))]).await.status, 431);
}

#[tokio::test]
async fn the_callers_trace_is_continued_without_its_key() {
    let ((_database, setup), collector) = (shop(EVERY_PROTOCOL).await, Collector::start("grpc").await);
    let gateway = collector.attach(setup).start().await;
    let traceparent = format!("traceparent: 00-{:032x}-{:016x}-01", 5, 6);
    connect(&gateway).await.call("GET /v1/product/5000", &[&traceparent]).await;
    let (span, _) = collector.family(|span| span.parent_span_id == 6_u64.to_be_bytes()).await;
    assert_eq!((&*span.name, &*span.trace_id), ("GET /v1/{namespace}/{key}", &5_u128.to_be_bytes()[..]));
    assert_eq!(attribute(&span.attributes, "http.response.status_code").unwrap(), "404");
}
