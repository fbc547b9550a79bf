//! The admin port: probes, metrics, who may see the status page, and its bounds.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, PRODUCT, Setup, shop_config};
use crate::support::process::{PATIENCE, eventually, free_port};
use cachegate::config::Driver;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::{net::TcpStream, time::timeout};

const PAGE_AND_DATA: [&str; 2] = ["/", "/status.json"];
const OPEN_TO_ALL: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

/// A gateway whose origin is down, with more lines of config.
async fn gateway(more: &str) -> Gateway {
    let config = shop_config(&format!("postgres://127.0.0.1:{}/shop", free_port())) + more;
    Setup::new(&config).policy("product", PRODUCT).start().await
}

async fn assert_status(gateway: &Gateway, paths: &[&str], headers: &[&str], expected: u16) {
    for path in paths {
        let reply = gateway.try_http_get(path, headers).await.unwrap();
        assert_eq!(reply.status, expected, "{path} with {headers:?}");
        assert!(expected == 200 || !reply.body.contains("product"), "{path} with {headers:?} shows data");
    }
}

#[tokio::test]
async fn probes_pass_while_redis_and_the_origin_are_down() {
    let gateway = gateway(&format!("redis: {{url: 'redis://127.0.0.1:{}'}}\n", free_port())).await;
    gateway.get("product", 1).await.unwrap_err();
    assert_status(&gateway, &OPEN_TO_ALL, &[], 200).await;
    let failed = r#"cachegate_get_errors_total{namespace="product",reason="ORIGIN_DOWN"} 1"#;
    gateway.assert_metrics(&["cachegate_lease_held 0", failed]).await;
}

#[tokio::test]
async fn a_draining_gateway_is_alive_but_not_ready() {
    let gateway = gateway("shutdown: {delay: 2m}\n").await;
    gateway.process.terminate();
    eventually("readiness fails", async || gateway.http_get("/readyz").await.status == 503).await;
    assert_status(&gateway, &["/healthz", "/metrics"], &[], 200).await;
}

#[tokio::test]
async fn metrics_count_what_happened_and_show_no_key() {
    let database = Database::start(Driver::Sqlite).await;
    database.create_products(3).await;
    let by_name = "origin: shop\nquery: SELECT id FROM product WHERE name = :key\nkey: {type: string, visible: true}\n";
    let gateway = Gateway::start(&shop_config(&database.url()), &[("product", PRODUCT), ("by_name", by_name)]).await;
    for _ in 0..3 {
        gateway.get("product", 1).await.unwrap();
    }
    gateway.get("product", "one").await.unwrap_err();
    gateway.invalidate("product", [1]).await.unwrap();
    gateway.batch_get("by_name", ["private@example.com"; 1000]).await.unwrap();
    gateway.get("made_up", 1).await.unwrap_err();

    let samples = [
        r#"cachegate_gets_total{namespace="product",tier="origin",freshness="fresh"} 1"#,
        r#"cachegate_gets_total{namespace="product",tier="l1",freshness="fresh"} 2"#,
        r#"cachegate_origin_queries_total{namespace="product"} 1"#,
        r#"cachegate_refreshes_total{namespace="product",runner="pool"} 0"#,
        r#"cachegate_refreshes_total{namespace="product",runner="caller"} 0"#,
        r#"cachegate_get_errors_total{namespace="product",reason="INVALID_KEY"} 1"#,
        r#"cachegate_get_duration_seconds_count{namespace="product"} 4"#,
        r#"cachegate_get_duration_seconds_bucket{namespace="product",le="+Inf"} 4"#,
        r#"cachegate_invalidations_total{namespace="product",outcome="acknowledged"} 1"#,
        r#"cachegate_origin_breaker_open{origin="shop"} 0"#,
        "cachegate_policy_problems 0",
    ];
    let metrics = gateway.assert_metrics(&samples).await;
    for unwanted in ["private", "made_up", "cachegate_lease_held"] {
        assert!(!metrics.contains(unwanted), "`{unwanted}` in:\n{metrics}");
    }
}

#[tokio::test]
async fn on_loopback_the_page_refuses_a_foreign_host() {
    let gateway = gateway("").await;
    assert_status(&gateway, &PAGE_AND_DATA, &["Host: localhost:9464"], 200).await;
    assert_status(&gateway, &PAGE_AND_DATA, &["Host: shop.example"], 403).await;
    assert_status(&gateway, &OPEN_TO_ALL, &["Host: shop.example"], 200).await;
    assert!(gateway.http_get("/").await.header("content-security-policy").starts_with("default-src 'none';"));
}

#[tokio::test]
async fn off_loopback_the_page_needs_an_admins_token() {
    let gateway = gateway(
        "admin_listen: 0.0.0.0:${ADMIN_PORT}\nauth:\n  clients:\n\
         \x20   - {name: operator, token: the-operators-token, admin: true}\n\
         \x20   - {name: storefront, token: the-storefronts-token, read: ['*']}\n",
    )
    .await;
    assert_status(&gateway, &OPEN_TO_ALL, &[], 200).await;
    assert_status(&gateway, &PAGE_AND_DATA, &[], 401).await;
    for refused in ["Bearer ", "Bearer wrong", "Bearer the-storefronts-token", "Basic the-operators-token"] {
        assert_status(&gateway, &PAGE_AND_DATA, &[&format!("Authorization: {refused}")], 401).await;
    }
    for scheme in ["Bearer", "bearer"] {
        let authorization = format!("Authorization: {scheme} the-operators-token");
        assert_status(&gateway, &PAGE_AND_DATA, &[&authorization, "Host: shop.example"], 200).await;
    }
}

#[tokio::test]
async fn off_loopback_without_auth_nobody_sees_the_page() {
    let gateway = gateway("admin_listen: 0.0.0.0:${ADMIN_PORT}\n").await;
    assert_status(&gateway, &PAGE_AND_DATA, &["Authorization: Bearer anything"], 403).await;
    assert_status(&gateway, &OPEN_TO_ALL, &[], 200).await;
}

#[tokio::test]
async fn unfinished_requests_are_closed_and_keep_no_probe_out() {
    let gateway = gateway("").await;
    let mut sockets = Vec::new();
    for _ in 0..200 {
        let mut socket = TcpStream::connect(("127.0.0.1", gateway.admin_port())).await.unwrap();
        socket.write_all(b"GET /healthz HTTP/1.1\r\n").await.unwrap();
        sockets.push(socket);
    }
    assert_status(&gateway, &OPEN_TO_ALL, &[], 200).await;
    for mut socket in sockets {
        let read = timeout(PATIENCE, socket.read(&mut [0])).await.expect("the gateway closes the connection");
        assert_eq!(read.unwrap_or(0), 0);
    }
}
