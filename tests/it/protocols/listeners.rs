//! Tokens, TLS, bounds, draining, metrics and spans, over each protocol.

use crate::support::caller::{CUT_OFF, Caller, Protocol, Write};
use crate::support::gateway::{EVERY_PROTOCOL, Setup};
use crate::support::http1::Http1;
use crate::support::otlp::Collector;
use crate::support::process::eventually;
use crate::support::resp::{Resp, command};
use crate::support::shop::Shop;
use crate::support::sqlite::{shop, sized_row};
use crate::support::tls::self_signed;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;

over_each_protocol!(tokens_and_tls_guard_it);
over_each_protocol!(its_calls_are_counted_and_traced);
over_each_protocol!(
    #[ignore = "needs Redis and MariaDB"]
    a_running_call_outlasts_sigterm
);

async fn tokens_and_tls_guard_it(protocol: Protocol) {
    let clients =
        "auth: {clients: [{name: r, token: reader, read: [sized]}, {name: w, token: writer, invalidate: [sized]}]}";
    let (_database, setup) = shop(&format!("{clients}\ntls: {{cert: crt, key: key}}\n{EVERY_PROTOCOL}")).await;
    let (cert, key) = self_signed("localhost");
    let gateway = setup.file("crt", &cert).file("key", &key).start().await;
    let caller = || Caller::new(&gateway, protocol).trusting(&cert);
    let (unknown, denied) = ("UNAUTHENTICATED", "PERMISSION_DENIED");
    for (mut caller, namespace, expected) in [
        (caller(), "sized", [unknown; 4]),
        (caller().with_token("wrong"), "sized", [unknown; 4]),
        (caller().with_token("reader"), "sized", ["", denied, denied, denied]),
        (caller().with_token("reader"), "product", [denied; 4]),
        (caller().with_token("writer"), "nowhere", [denied; 4]),
        (caller().with_token("writer"), "sized", [denied, "", "", "NOT_FOLLOWED"]),
    ] {
        let mut reasons = vec![caller.get(namespace, 1).await.err().unwrap_or_default()];
        for what in [Write::Invalidate("1"), Write::Flush, Write::Sync] {
            reasons.push(caller.write(namespace, what).await.err().unwrap_or_default());
        }
        assert_eq!(reasons, expected, "{namespace}");
    }
    assert!(caller().with_token("reader").get("sized", 3_000_000).await == Ok(Some(sized_row(3_000_000))));
    assert_eq!(Caller::new(&gateway, protocol).with_token("reader").get("sized", 1).await.unwrap_err(), CUT_OFF);
}

async fn its_calls_are_counted_and_traced(protocol: Protocol) {
    let ((_database, setup), collector) = (shop(EVERY_PROTOCOL).await, Collector::start("grpc").await);
    let gateway = collector.attach(setup).start().await;
    let mut caller = Caller::new(&gateway, protocol);
    caller.get("product", 7).await.unwrap();
    let (span, children) = collector.family(|span| span.kind() == SpanKind::Server).await;
    let mut tiers: Vec<_> = children.iter().map(|child| child.name.as_str()).collect();
    tiers.sort_unstable();
    assert!(
        span.name.to_uppercase().contains("GET") && tiers == ["cachegate.l1", "cachegate.origin"],
        "{span:?} {tiers:?}"
    );

    caller.get("product", 7).await.unwrap();
    caller.get("product", "seven").await.unwrap_err();
    caller.write("product", Write::Invalidate("7")).await.unwrap();
    let samples = [
        r#"cachegate_gets_total{namespace="product",tier="l1",freshness="fresh"} 1"#,
        r#"cachegate_get_errors_total{namespace="product",reason="INVALID_KEY"} 1"#,
        r#"cachegate_get_duration_seconds_count{namespace="product"} 3"#,
        r#"cachegate_invalidations_total{namespace="product",outcome="acknowledged"} 1"#,
    ];
    gateway.assert_metrics(&samples).await;
}

async fn a_running_call_outlasts_sigterm(protocol: Protocol) {
    let shop = Shop::open().await;
    let mut gateway = shop.replica_with(&format!("shutdown: {{drain: 1h}}\n{EVERY_PROTOCOL}"), "").await;
    let (mut idle, mut busy) = (Caller::new(&gateway, protocol), Caller::new(&gateway, protocol));
    idle.get("product", 1).await.unwrap();
    shop.gate.hold_replies_containing("product 7");
    let (row, ()) = tokio::join!(busy.get("product", 7), async {
        shop.gate.reply_held().await;
        gateway.process.terminate();
        eventually("the idle connection is closed", async || idle.get("product", 1).await.is_err()).await;
        shop.gate.release();
    });
    assert!(row.unwrap().unwrap().contains("product 7"));
    assert!(gateway.process.exited().await.success());
}

#[tokio::test]
async fn the_protocols_share_one_limit_on_connections_and_idle_ones_are_closed() {
    let (_database, setup) = shop(&format!("connections: {{max: 2, max_idle: 3s}}\n{EVERY_PROTOCOL}")).await;
    let gateway = setup.start().await;
    let [mut resp, mut http, mut grpc] =
        [Protocol::Resp, Protocol::Http, Protocol::Grpc].map(|it| Caller::new(&gateway, it));
    assert!(resp.get("product", 1).await.is_ok() && http.get("product", 1).await.is_ok());
    assert_eq!(grpc.get("product", 1).await.unwrap_err(), CUT_OFF);
    let mut third = Caller::new(&gateway, Protocol::Resp);
    eventually("both have left", async || {
        grpc.get("product", 1).await.is_ok() && third.get("product", 1).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn clients_that_do_not_read_or_finish_are_closed_and_others_are_served() {
    let (_database, setup) = shop(&format!("l1: {{capacity: 16MiB}}\n{EVERY_PROTOCOL}")).await;
    let gateway = setup.start().await;
    let (resp_port, http_port) = (gateway.port_for(Protocol::Resp), gateway.port_for(Protocol::Http));
    let mut stalled = Vec::new();
    for size in [20_000, 2 << 20].repeat(10) {
        let (mut resp, mut http) = (Resp::connect(resp_port).await, Http1::try_connect(http_port).await.unwrap());
        resp.send(&command(&["GET", &format!("sized:{size}")]).repeat(1_000)).await.unwrap();
        for _ in 0..200 {
            http.send(&format!("GET /v1/sized/{size}"), &[]).await.unwrap();
        }
        stalled.push((resp, http));
    }
    let (unfinished, mut senders) = ([&b"*2\r\n$3\r\nDEL\r\n$9000000\r\n"[..], &vec![0; 4 << 20]].concat(), Vec::new());
    for _ in 0..30 {
        let mut resp = Resp::connect(resp_port).await;
        // It may be closed before it has sent all.
        let _ = resp.send(&unfinished).await;
        senders.push(resp);
    }
    assert!(senders.pop().unwrap().reply().await.starts_with("-ERR GATEWAY_BUSY"));
    for protocol in [Protocol::Resp, Protocol::Http] {
        assert!(Caller::new(&gateway, protocol).get("product", 7).await.unwrap().is_some());
    }
    eventually("one is closed", async || gateway.log().contains("did not read its replies")).await;
    gateway.assert_memory_bounded(16, 0);
}

#[tokio::test]
async fn none_listens_off_loopback_without_auth_or_on_anothers_port() {
    for (config, problem) in [
        ("resp: {listen: '0.0.0.0:6380'}", "resp.listen: is not loopback, so `auth` is required"),
        ("http: {listen: '[::]:8080'}", "http.listen: is not loopback, so `auth` is required"),
        ("http: {listen: '127.0.0.1:${PORT}'}", "http.listen: must differ from `listen`"),
        ("resp: {allow_unverified: true}", "resp.listen"),
    ] {
        let setup = Setup::new(&format!("origins: {{shop: {{url: 'sqlite:shop.db'}}}}\n{config}"));
        assert_eq!(setup.check_offline().await.fails_with(problem).code, 1);
    }
}
