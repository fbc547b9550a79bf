//! What reaches an OTLP collector and the log.

use crate::support::gateway::{Gateway, PRODUCT};
use crate::support::otlp::{Collector, attribute};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::sqlite::shop;
use cachegate::pb::{self, Freshness, Tier};
use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind, status::StatusCode};
use tonic::Status;

const CALLER: u64 = 0x00f0_67aa_0ba9_02b7;

/// Gets key 7 as part of the trace with this id.
async fn get(gateway: &Gateway, namespace: &str, trace: u128, sampled: bool) -> Result<pb::GetResponse, Status> {
    let message = pb::GetRequest { namespace: namespace.into(), key: "7".into(), ..Default::default() };
    let mut request = gateway.request(message);
    let traceparent = format!("00-{trace:032x}-{CALLER:016x}-0{}", u8::from(sampled));
    request.metadata_mut().insert("traceparent", traceparent.parse().unwrap());
    Ok(gateway.cache().get(request).await?.into_inner())
}

async fn server_span(collector: &Collector, trace: u128) -> (Span, Vec<Span>) {
    collector.family(|span| span.trace_id == trace.to_be_bytes() && span.kind() == SpanKind::Server).await
}

/// Each child as `name=outcome`, once it is found to lie within its parent and to name the namespace.
fn stages((parent, mut children): (Span, Vec<Span>), namespace: &str) -> Vec<String> {
    const CLOCK_SLACK_NANOS: u64 = 100_000_000;
    children.sort_by(|one, other| one.name.cmp(&other.name));
    let describe = |span: Span| {
        assert_eq!(attribute(&span.attributes, "cachegate.namespace").unwrap(), namespace);
        assert!(span.start_time_unix_nano + CLOCK_SLACK_NANOS >= parent.start_time_unix_nano);
        assert!(
            (span.start_time_unix_nano..parent.end_time_unix_nano + CLOCK_SLACK_NANOS)
                .contains(&span.end_time_unix_nano)
        );
        format!("{}={}", span.name, attribute(&span.attributes, "cachegate.outcome").unwrap())
    };
    children.into_iter().map(describe).collect()
}

async fn terminate(mut gateway: Gateway) -> String {
    gateway.process.terminate();
    assert!(gateway.process.exited().await.success());
    gateway.log()
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_tier_consulted_has_a_span_under_the_callers_trace() {
    for protocol in ["grpc", "http/protobuf", "http/json"] {
        let (redis, collector) = (Redis::start().await, Collector::start(protocol).await);
        let (_database, setup) = shop(&redis.config()).await;
        let mut gateway = collector.attach(setup).start().await;

        assert_eq!(get(&gateway, "product", 1, true).await.unwrap().tier(), Tier::Origin);
        let miss = server_span(&collector, 1).await;
        assert_eq!(miss.0.name, "cachegate.v1.CacheService/Get");
        assert_eq!(miss.0.parent_span_id, CALLER.to_be_bytes());
        assert_eq!(attribute(&miss.0.attributes, "rpc.grpc.status_code").unwrap(), "0");
        assert_eq!(stages(miss, "product"), ["cachegate.l1=miss", "cachegate.l2=miss", "cachegate.origin=found"]);

        assert_eq!(get(&gateway, "product", 2, true).await.unwrap().tier(), Tier::L1);
        assert_eq!(stages(server_span(&collector, 2).await, "product"), ["cachegate.l1=hit"]);

        gateway.restart().await;
        assert_eq!(get(&gateway, "product", 3, true).await.unwrap().tier(), Tier::L2);
        assert_eq!(stages(server_span(&collector, 3).await, "product"), ["cachegate.l1=miss", "cachegate.l2=hit"]);
    }
}

#[tokio::test]
async fn a_refresh_links_to_the_call_that_caused_it() {
    let ((_database, setup), collector) = (shop("").await, Collector::start("grpc").await);
    let policy = format!("{PRODUCT}rebuild: logical_expire\nttl: 100ms\nmax_stale: forever");
    let gateway = collector.attach(setup).policy("product", &policy).start().await;
    let mut trace = 0;
    eventually("the entry is stale", async || {
        trace += 1;
        get(&gateway, "product", trace, true).await.unwrap().freshness() == Freshness::Stale
    })
    .await;
    let (call, refresh) =
        (server_span(&collector, trace).await, collector.family(|span| span.name == "cachegate.refresh").await);
    let links: Vec<_> = refresh.0.links.iter().map(|link| (&link.trace_id, &link.span_id)).collect();
    assert_eq!(links, [(&call.0.trace_id, &call.0.span_id)]);
    assert!(refresh.0.parent_span_id.is_empty());
    assert_eq!(stages(call, "product"), ["cachegate.l1=stale"]);
    assert_eq!(stages(refresh, "product"), ["cachegate.origin=found"]);
}

#[tokio::test]
async fn unsampled_calls_make_no_span_and_the_rest_are_flushed_at_exit() {
    for protocol in ["grpc", "http/protobuf"] {
        let ((_database, setup), collector) = (shop("").await, Collector::start(protocol).await);
        let setup = collector.attach(setup).env("OTEL_BSP_SCHEDULE_DELAY", "3600000");
        let setup = setup.env("OTEL_TRACES_SAMPLER", "parentbased_traceidratio").env("OTEL_TRACES_SAMPLER_ARG", "0");
        // As in an image without root certificates.
        let gateway = setup.env("SSL_CERT_FILE", "/dev/null").env("SSL_CERT_DIR", "").start().await;
        gateway.get("product", 7).await.unwrap();
        get(&gateway, "product", 1, false).await.unwrap();
        get(&gateway, "product", 2, true).await.unwrap();
        terminate(gateway).await;
        let traces: Vec<_> = collector.spans().into_iter().map(|span| span.trace_id).collect();
        assert_eq!(traces, [2u128.to_be_bytes(); 2], "{protocol}");
        let resource = collector.received().remove(0).resource.unwrap();
        assert_eq!(attribute(&resource.attributes, "service.name").unwrap(), "cachegate");
    }
}

#[tokio::test]
async fn traces_can_be_switched_off() {
    for (name, value) in [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none")] {
        let ((_database, setup), collector) = (shop("").await, Collector::start("grpc").await);
        let gateway = collector.attach(setup).env(name, value).start().await;
        get(&gateway, "product", 1, true).await.unwrap();
        terminate(gateway).await;
        assert_eq!(collector.spans(), []);
    }
}

#[tokio::test]
async fn only_the_gateways_own_failures_mark_a_span_as_failed() {
    let ((_database, setup), collector) = (shop("").await, Collector::start("grpc").await);
    let gateway = collector.attach(setup).policy("frozen", &format!("{PRODUCT}cache_only: true")).start().await;
    for (trace, namespace, code, status) in
        [(1, "nowhere", "5", StatusCode::Unset), (2, "frozen", "14", StatusCode::Error)]
    {
        get(&gateway, namespace, trace, true).await.unwrap_err();
        let (span, _) = server_span(&collector, trace).await;
        assert_eq!(attribute(&span.attributes, "rpc.grpc.status_code").unwrap(), code);
        assert_eq!(span.status.unwrap_or_default().code(), status);
    }
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_calls_nor_the_exit() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    for protocol in ["grpc", "http/protobuf"] {
        let (_database, setup) = shop("").await;
        let setup = setup.env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{}", silent.local_addr().unwrap()));
        let setup = setup.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
        let gateway = setup.env("OTEL_BSP_MAX_QUEUE_SIZE", "8").start().await;
        for key in 1..=100 {
            assert!(gateway.get("product", key).await.unwrap().found);
        }
        assert!(terminate(gateway).await.contains("could not be exported"));
    }
}

#[tokio::test]
async fn keys_show_only_where_the_policy_allows_and_secrets_nowhere() {
    let auth = "auth: {clients: [{name: web, token: token-0123456789abcdef, read: ['*'], invalidate: ['*']}]}";
    let ((_database, setup), collector) = (shop(auth).await, Collector::start("http/protobuf").await);
    let named = "origin: shop\nquery: SELECT id FROM product WHERE name <> :key\nresult: many\nkey: {type: string}\n";
    let setup = collector.attach(setup).token("token-0123456789abcdef").policy("hidden", named);
    let setup =
        setup.policy("several", &named.replace("many", "one")).policy("broken", &named.replace("product", "gone"));
    let setup = setup.policy("visible", &named.replace("string", "string, visible: true"));
    let gateway = setup.env("RUST_LOG", "trace").env("CACHEGATE_LOG_FORMAT", "json").start().await;
    for namespace in ["hidden", "several", "broken", "product", "nowhere"] {
        assert_eq!(gateway.get(namespace, "ann@example.org").await.is_ok(), namespace == "hidden");
    }
    gateway.invalidate("hidden", ["ann@example.org"]).await.unwrap();
    gateway.get("visible", "shown-key").await.unwrap();

    let log = terminate(gateway).await;
    assert!(log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["message"].is_string()));
    let everything = format!("{log}{:?}", collector.received());
    assert!(everything.contains("shown-key"));
    for secret in ["ann@example.org", "0123456789abcdef", "SELECT"] {
        assert!(!everything.contains(secret), "{secret}");
    }
}
