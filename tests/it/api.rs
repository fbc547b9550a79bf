//! The errors, limits and standard services of docs/api.md.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, PRODUCT, failure, shop_config};
use crate::support::http2::{Http2, early_status, framed, get_body};
use crate::support::process::free_port;
use crate::support::sqlite::{shop, sized_row};
use cachegate::config::Driver;
use cachegate::grpc::MAX_REQUEST_BYTES;
use cachegate::pb;
use futures_util::{StreamExt, stream};
use tokio::net::TcpListener;
use tonic::Code::*;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_types::StatusExt;

const NAMED: &str = "origin: shop\nquery: SELECT id FROM product WHERE name = :key\nkey: {type: string}\n";

#[tokio::test]
async fn each_failure_has_its_code_and_reason() {
    let (_database, setup) = shop("").await;
    let gateway = setup
        .policy("named", NAMED)
        .policy("small", &format!("{PRODUCT}max_value_size: 8B"))
        .policy("frozen", &format!("{PRODUCT}cache_only: true"))
        .policy("several", &PRODUCT.replace("id = :key", "id > :key"))
        .policy("rejected", &PRODUCT.replace("FROM product", "FROM secret_table"));
    let gateway = gateway.start().await;
    for (namespace, key, code, reason) in [
        ("product", "7abc", InvalidArgument, "INVALID_KEY"),
        ("named", "", InvalidArgument, "INVALID_KEY"),
        ("named", "a\0b", InvalidArgument, "INVALID_KEY"),
        ("named", &"k".repeat(1025), InvalidArgument, "INVALID_KEY"),
        ("named", &"k".repeat(5 << 20), InvalidArgument, "INVALID_KEY"),
        ("named", &"k".repeat(MAX_REQUEST_BYTES), InvalidArgument, "REQUEST_TOO_LARGE"),
        ("nowhere", "7", NotFound, "UNKNOWN_NAMESPACE"),
        ("frozen", "7", Unavailable, "CACHE_ONLY"),
        ("small", "7", ResourceExhausted, "ROW_TOO_LARGE"),
        ("several", "7", FailedPrecondition, "SEVERAL_ROWS"),
        ("rejected", "7", FailedPrecondition, "QUERY_REJECTED"),
    ] {
        let outcome = gateway.get(namespace, key).await;
        let message = outcome.clone().unwrap_err().message().to_owned();
        assert_eq!(failure(outcome), (code, reason.into()), "{namespace} {key:.20}");
        assert!(!["SELECT", "secret_table", "keys["].iter().any(|text| message.contains(text)), "{message}");
    }
    assert!(!gateway.get("named", "k".repeat(1024)).await.unwrap().found);
    assert_eq!(failure(gateway.invalidate_namespace("nowhere").await), (NotFound, "UNKNOWN_NAMESPACE".into()));
    let warm = gateway.admin().warm(pb::WarmRequest { namespace: "product".into() }).await;
    assert_eq!(failure(warm), (FailedPrecondition, "NO_WARM_QUERY".into()));
}

#[tokio::test]
async fn a_batch_names_the_key_at_fault() {
    let (_database, setup) = shop("").await;
    let (gateway, keys) = (setup.start().await, ["1", "2", "three"]);
    let failures = [gateway.batch_get("product", keys).await.err(), gateway.invalidate("product", keys).await.err()];
    for status in failures.map(Option::unwrap) {
        assert_eq!(status.message(), "keys[2]: invalid key: not an integer");
        assert_eq!(status.get_details_error_info().unwrap().metadata["index"], "2");
    }
}

#[tokio::test]
async fn key_counts_are_limited_exactly() {
    let (_database, setup) = shop("").await;
    let gateway = setup.policy("named", NAMED).start().await;
    let (none, too_many) = ((InvalidArgument, "NO_KEYS".into()), (InvalidArgument, "TOO_MANY_KEYS".into()));
    assert_eq!(failure(gateway.batch_get("product", 0..0).await), none);
    assert_eq!(failure(gateway.invalidate("product", 0..0).await), none);
    assert_eq!(gateway.batch_get("product", 1..=1000).await.unwrap()[999].json, r#"{"id":1000,"name":"product 1000"}"#);
    assert_eq!(failure(gateway.batch_get("product", 0..=1000).await), too_many);
    gateway.invalidate("named", (0..10_000).map(|key| format!("{key:01024}"))).await.unwrap();
    assert_eq!(failure(gateway.invalidate("product", 0..=10_000).await), too_many);
}

#[tokio::test]
async fn large_replies_arrive_exact_up_to_the_limit() {
    let (_database, setup) = shop("").await;
    let gateway = setup.start().await;
    let largest = (64 << 20) - sized_row(0).len();
    let answer = gateway.get("sized", largest).await.unwrap();
    assert!(answer.json == sized_row(largest) && answer.found && answer.freshness() == pb::Freshness::Fresh);

    let sizes = [1, 40_000, 32_757, 32_758, 2, 1 << 20].into_iter().chain(3000..3100).chain([70_000]);
    let answers = gateway.batch_get("sized", sizes.clone()).await.unwrap();
    assert!(answers.into_iter().map(|answer| answer.json).eq(sizes.map(sized_row)));

    let too_large = gateway.batch_get("sized", [1 << 20; 66]).await;
    assert_eq!(failure(too_large), (ResourceExhausted, "REPLY_TOO_LARGE".into()));
}

#[tokio::test]
async fn an_unreachable_origin_is_unavailable() {
    let url = format!("postgres://shop:hunter2@127.0.0.1:{}/shop", free_port());
    let gateway = Gateway::start(&shop_config(&url).replace("30s", "1s"), &[("product", PRODUCT)]).await;
    let outcome = gateway.get("product", 7).await;
    let shown = format!("{outcome:?}");
    assert_eq!(failure(outcome).0, Unavailable);
    assert!(!shown.contains("127.0.0.1") && !(shown + &gateway.log()).contains("hunter2"));
}

#[tokio::test]
async fn the_gateway_itself_ends_a_call_at_its_deadline() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config =
        shop_config(&format!("postgres://shop@{}/shop", silent.local_addr().unwrap())) + "    replica_lag: 50s\n";
    let gateway = Gateway::start(&config, &[("product", PRODUCT)]).await;
    let client = Http2::connect(&gateway, 65_535).await;
    let (deadline, passed) = ([("grpc-timeout", "50m")], (DeadlineExceeded, "DEADLINE_EXCEEDED".into()));
    // The four requests agree in their first two fields.
    for method in ["Get", "BatchGet", "Invalidate", "InvalidateNamespace"] {
        assert_eq!(failure(client.call(method, &deadline, get_body("product", 7)).await), passed, "{method}");
    }
    let (response, _unfinished) = client.open("Get", &deadline).await.unwrap();
    assert_eq!(failure(early_status(response).await), passed);
}

#[tokio::test]
async fn malformed_calls_fail_alone() {
    let (_database, setup) = shop("").await;
    let gateway = setup.start().await;
    let (client, valid) = (Http2::connect(&gateway, 65_535).await, get_body("product", 7));
    let malformed = client.call("Get", &[("grpc-timeout", "soon")], valid.clone()).await;
    assert_eq!(failure(malformed), (InvalidArgument, "MALFORMED_REQUEST".into()));
    for (method, headers, body, code) in [
        ("Put", &[][..], valid.clone(), Unimplemented),
        ("Get", &[("grpc-encoding", "gzip")], valid.clone(), Unimplemented),
        ("BatchGet", &[], framed(&[0x12, 0x7f]), Internal),
        ("BatchGet", &[], valid.slice(..3), Internal),
        ("Get", &[], vec![0, 0xff, 0xff, 0xff, 0xff].into(), OutOfRange),
    ] {
        assert_eq!(client.call(method, headers, body).await.unwrap_err().code(), code, "{method} {code:?}");
    }
    let oversized = client.send("Get", &[("padding", &"x".repeat(17 << 10))], valid.clone()).await.unwrap();
    assert_eq!(oversized.await.unwrap().status(), 431);
    client.call("Get", &[], valid).await.unwrap();
}

#[tokio::test]
async fn health_knows_the_services() {
    let (_database, setup) = shop("").await;
    let gateway = setup.start().await;
    let mut health = HealthClient::new(gateway.endpoint().connect_lazy());
    for service in ["", "cachegate.v1.CacheService", "cachegate.v1.AdminService"] {
        let reply = health.check(HealthCheckRequest { service: service.into() }).await.unwrap();
        assert_eq!(reply.get_ref().status(), ServingStatus::Serving);
    }
    assert_eq!(health.check(HealthCheckRequest { service: "other".into() }).await.unwrap_err().code(), NotFound);
}

macro_rules! reflection_test {
    ($name:ident, $version:ident) => {
        #[tokio::test]
        async fn $name() {
            use tonic_reflection::pb::$version::{
                ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
                server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
            };
            let (_database, setup) = shop("").await;
            let gateway = setup.start().await;
            let symbol = "cachegate.v1.CacheService.BatchGet".into();
            let asked = [MessageRequest::ListServices(String::new()), MessageRequest::FileContainingSymbol(symbol)];
            let asked = asked.map(|each| ServerReflectionRequest { host: String::new(), message_request: Some(each) });
            let mut client = ServerReflectionClient::new(gateway.endpoint().connect_lazy());
            let replies = client.server_reflection_info(stream::iter(asked)).await.unwrap().into_inner();
            let replies: Vec<_> = replies.map(|reply| reply.unwrap().message_response.unwrap()).collect().await;
            let [MessageResponse::ListServicesResponse(list), MessageResponse::FileDescriptorResponse(files)] =
                &replies[..]
            else {
                panic!("{replies:?}")
            };
            for name in ["cachegate.v1.CacheService", "cachegate.v1.AdminService", "grpc.health.v1.Health"] {
                assert!(list.service.iter().any(|service| service.name == name), "{name}");
            }
            assert!(String::from_utf8_lossy(&files.file_descriptor_proto[0]).contains("require_fresh"));
        }
    };
}

reflection_test!(reflection_v1_describes_the_services, v1);
reflection_test!(reflection_v1alpha_describes_the_services, v1alpha);

#[tokio::test]
async fn clients_are_told_not_to_retry_what_would_fail_again() {
    let database = Database::start(Driver::Sqlite).await;
    let config = shop_config(&database.url()).replace("30s", "300ms")
        + &format!("  down:\n    url: 'mysql://app@127.0.0.1:{}/shop'\n", free_port());
    let endless = "origin: shop\nkey: {type: int}\n\
                   query: WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) \
                   SELECT max(i) AS i FROM n WHERE i > :key\n";
    let (frozen, down) = (format!("{endless}cache_only: true"), PRODUCT.replace("shop", "down"));
    let gateway = Gateway::start(&config, &[("slow", endless), ("frozen", &frozen), ("down", &down)]).await;
    for (namespace, reason, pushback) in
        [("slow", "ORIGIN_TIMEOUT", Some("-1")), ("frozen", "CACHE_ONLY", Some("-1")), ("down", "ORIGIN_DOWN", None)]
    {
        let status = gateway.get(namespace, 7).await.unwrap_err();
        assert_eq!(status.metadata().get("grpc-retry-pushback-ms").map(|value| value.to_str().unwrap()), pushback);
        assert_eq!(failure::<()>(Err(status)), (Unavailable, reason.into()));
    }
}
