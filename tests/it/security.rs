//! Tokens, grants and TLS.

use crate::support::gateway::{Gateway, PRODUCT, failure};
use crate::support::http2::{Http2, early_status};
use crate::support::process::eventually;
use crate::support::sqlite::shop;
use crate::support::tls::Authority;
use cachegate::pb::{self, cache_service_client::CacheServiceClient};
use std::fs;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;

const CLIENTS: &str = "auth:
  clients:
    - {name: reader, token: reader-0123456789abcdef, read: [product]}
    - {name: browser, token: browser-0123456789abcdef, read: ['*']}
    - {name: writer, token: writer-0123456789abcdef, invalidate: [product]}
    - {name: operator, token: operator-0123456789abcdef, admin: true}
";

/// Get, BatchGet, Invalidate, InvalidateNamespace, Status and Warm.
async fn try_everything(gateway: &Gateway, authorization: Option<&str>, namespace: &str) -> [Code; 6] {
    fn with<T>(authorization: Option<&str>, message: T) -> Request<T> {
        let mut request = Request::new(message);
        authorization.map(|value| request.metadata_mut().insert("authorization", value.parse().unwrap()));
        request
    }
    let (mut cache, mut admin) = (gateway.cache(), gateway.admin());
    let (name, keys) = (|| namespace.to_owned(), || vec!["7".to_owned()]);
    let get = pb::GetRequest { namespace: name(), key: "7".into(), ..Default::default() };
    let batch = pb::BatchGetRequest { namespace: name(), keys: keys(), ..Default::default() };
    [
        cache.get(with(authorization, get)).await.err(),
        cache.batch_get(with(authorization, batch)).await.err(),
        cache.invalidate(with(authorization, pb::InvalidateRequest { namespace: name(), keys: keys() })).await.err(),
        cache
            .invalidate_namespace(with(authorization, pb::InvalidateNamespaceRequest { namespace: name() }))
            .await
            .err(),
        admin.status(with(authorization, pb::StatusRequest {})).await.err(),
        admin.warm(with(authorization, pb::WarmRequest { namespace: name() })).await.err(),
    ]
    .map(|failed| failed.map_or(Code::Ok, |status| failure(Err::<(), _>(status)).0))
}

#[tokio::test]
async fn each_grant_allows_its_own_calls_and_no_other() {
    use Code::{NotFound, Ok, PermissionDenied as Denied};
    let (_database, setup) = shop(CLIENTS).await;
    let warmable = format!("{PRODUCT}warm: {{keys_query: SELECT id FROM product LIMIT 1}}");
    let gateway = setup.policy("product", &warmable).start().await;
    for (client, namespace, expected) in [
        ("reader", "product", [Ok, Ok, Denied, Denied, Denied, Denied]),
        ("reader", "sized", [Denied; 6]),
        ("reader", "*", [Denied; 6]),
        ("reader", "nowhere", [Denied; 6]),
        ("browser", "sized", [Ok, Ok, Denied, Denied, Denied, Denied]),
        ("browser", "nowhere", [NotFound, NotFound, Denied, Denied, Denied, Denied]),
        ("writer", "product", [Denied, Denied, Ok, Ok, Denied, Denied]),
        ("writer", "sized", [Denied; 6]),
        ("operator", "product", [Denied, Denied, Denied, Denied, Ok, Ok]),
    ] {
        let authorization = format!("bearer {client}-0123456789abcdef");
        assert_eq!(try_everything(&gateway, Some(&authorization), namespace).await, expected, "{client} {namespace}");
    }
}

#[tokio::test]
async fn only_health_answers_without_a_valid_token() {
    let (_database, setup) = shop(CLIENTS).await;
    let gateway = setup.env("RUST_LOG", "trace").start().await;
    let token = "browser-0123456789abcdef";
    let (short, long, basic) = (format!("Bearer {token:.23}"), format!("Bearer {token}0"), format!("Basic {token}"));
    for authorization in [None, Some("Bearer "), Some(token), Some(&short), Some(&long), Some(&basic)] {
        let codes = try_everything(&gateway, authorization, "product").await;
        assert_eq!(codes, [Code::Unauthenticated; 6], "{authorization:?}");
    }
    let channel = gateway.endpoint().connect_lazy();
    HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.unwrap();
    let reflected = ServerReflectionClient::new(channel).server_reflection_info(futures_util::stream::empty()).await;
    assert_eq!(failure(reflected).0, Code::Unauthenticated);

    let client = Http2::connect(&gateway, 65_535).await;
    let (refused_before_its_body, _body) = client.open("Invalidate", &[]).await.unwrap();
    assert_eq!(failure(early_status(refused_before_its_body).await).0, Code::Unauthenticated);
    assert!(!gateway.log().contains("0123456789"));
}

/// A connection that trusts `servers`, and shows a certificate from `client`.
fn connect(gateway: &Gateway, servers: &Authority, client: Option<&Authority>) -> Channel {
    let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(servers.pem()));
    if let Some((certificate, key)) = client.map(Authority::issue) {
        tls = tls.identity(Identity::from_pem(certificate, key));
    }
    let endpoint = Endpoint::from_shared(format!("https://{}", gateway.address())).unwrap();
    endpoint.tls_config(tls.domain_name("localhost")).unwrap().connect_lazy()
}

/// Large enough to fill the socket.
async fn get(channel: Channel) -> Result<usize, Status> {
    let request = pb::GetRequest { namespace: "sized".into(), key: "3000000".into(), ..Default::default() };
    Ok(CacheServiceClient::new(channel).get(request).await?.get_ref().json.len())
}

#[tokio::test]
async fn tls_serves_certificates_as_editors_save_them() {
    let authority = Authority::new("servers");
    let saved = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let ((_database, setup), (cert, key)) = (shop("tls: {cert: tls.crt, key: tls.key}").await, authority.issue());
    let gateway = setup.file("tls.crt", &saved(&cert)).file("tls.key", &saved(&key)).start().await;
    assert_eq!(get(connect(&gateway, &authority, None)).await.unwrap(), 3_000_011);
    gateway.get("product", 7).await.expect_err("plain text is refused");
}

#[tokio::test]
async fn mutual_tls_refuses_other_certificates_and_follows_its_files() {
    let [old, new, clients, strangers] = ["old", "new", "clients", "strangers"].map(Authority::new);
    let (_database, setup) = shop("tls: {cert: tls.crt, key: tls.key, client_ca: ca.crt}").await;
    let (cert, key) = old.issue();
    let gateway = setup.file("tls.crt", &cert).file("tls.key", &key).file("ca.crt", &clients.pem()).start().await;
    let established = connect(&gateway, &old, Some(&clients));
    get(established.clone()).await.unwrap();
    get(connect(&gateway, &old, Some(&strangers))).await.unwrap_err();
    get(connect(&gateway, &old, None)).await.unwrap_err();
    eventually("the refusal is logged", async || gateway.log().contains("a TLS handshake failed")).await;

    let ((cert, key), write) = (new.issue(), |name, text: &str| fs::write(gateway.folder().join(name), text).unwrap());
    write("tls.crt", &cert);
    eventually("half a renewal is noticed", async || gateway.log().contains("keeping the previous TLS")).await;
    get(connect(&gateway, &old, Some(&clients))).await.unwrap();

    write("tls.key", &key);
    write("ca.crt", &strangers.pem());
    eventually("the new files are used", async || get(connect(&gateway, &new, Some(&strangers))).await.is_ok()).await;
    get(connect(&gateway, &new, Some(&clients))).await.unwrap_err();
    get(established).await.unwrap();
}

#[tokio::test]
async fn unusable_certificate_files_stop_the_start_and_are_named() {
    let ((cert, key), (_, other_key)) = (Authority::new("one").issue(), Authority::new("two").issue());
    for (cert, key, field, cause) in [
        (&key, &key, "tls.cert", "holds no certificate"),
        (&cert, &cert, "tls.key", "holds no unencrypted private key"),
        (&cert, &other_key, "tls.key", "does not fit tls.cert"),
    ] {
        let (_database, setup) = shop("tls: {cert: tls.crt, key: tls.key}").await;
        let mut gateway = setup.file("tls.crt", cert).file("tls.key", key).spawn();
        assert_eq!(gateway.process.exited().await.code(), Some(1));
        let log = gateway.log();
        assert!(log.contains(field) && log.contains(cause) && !log.contains(key.lines().nth(1).unwrap()), "{log}");
    }
}
