//! The lives of connections and of the process.

use crate::support::cli::Ran;
use crate::support::gateway::{Gateway, PRODUCT, Setup, shop_config};
use crate::support::http2::{Http2, get_body};
use crate::support::process::{PATIENCE, eventually};
use crate::support::proxy::Proxy;
use crate::support::redis::Redis;
use crate::support::shop::request;
use crate::support::sqlite::{shop, sized_row};
use cachegate::pb::{self, cache_service_client::CacheServiceClient};
use futures_util::future::join_all;
use prost::Message;
use std::cell::Cell;
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

#[tokio::test]
async fn sigterm_turns_readiness_off_before_it_stops_serving() {
    let (_database, setup) = shop("shutdown: {delay: 10s}").await;
    let gateway = setup.start().await;
    let mut health = HealthClient::new(gateway.endpoint().connect_lazy());
    let mut watch = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    gateway.process.terminate();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    eventually("/readyz fails", async || gateway.http_get("/readyz").await.status == 503).await;
    assert_eq!(gateway.http_get("/healthz").await.status, 200);
    assert!(gateway.get("product", 7).await.unwrap().found, "a new connection is still served");
}

#[tokio::test]
async fn draining_finishes_running_calls_and_waits_for_nothing_else() {
    let (_database, setup) = shop("shutdown: {drain: 1h}").await;
    let mut gateway = setup.start().await;
    let mut health = HealthClient::new(gateway.endpoint().connect_lazy());
    let _watch = health.watch(HealthCheckRequest::default()).await.unwrap();
    let _silent = tokio::net::TcpStream::connect(gateway.address()).await.unwrap();
    let client = Http2::connect(&gateway, 65_535).await;
    let mut reply = client.send("Get", &[], get_body("sized", 2 << 20)).await.unwrap().await.unwrap().into_body();

    gateway.process.terminate();
    eventually("the listener closes", async || gateway.endpoint().connect().await.is_err()).await;
    let mut body = Vec::new();
    while let Some(piece) = reply.data().await.transpose().unwrap() {
        reply.flow_control().release_capacity(piece.len()).unwrap();
        body.extend(piece);
    }
    assert!(pb::GetResponse::decode(&body[5..]).unwrap().json == sized_row(2 << 20));
    assert_eq!(reply.trailers().await.unwrap().unwrap()["grpc-status"], "0");
    assert!(gateway.process.exited().await.success());
}

#[tokio::test]
async fn a_call_that_never_ends_cannot_hold_up_the_exit() {
    let (_database, setup) = shop("shutdown: {drain: 200ms}").await;
    let mut gateway = setup.start().await;
    let client = Http2::connect(&gateway, 0).await;
    let _unread = client.send("Get", &[], get_body("product", 7)).await.unwrap().await.unwrap();
    gateway.process.terminate();
    assert!(gateway.process.exited().await.success());
    assert!(gateway.log().contains("outlasted shutdown.drain"));
}

#[tokio::test]
async fn an_idle_connection_is_closed_in_good_order() {
    let (_database, setup) = shop("connections: {max_idle: 200ms}").await;
    let gateway = setup.start().await;
    let mut client = Http2::connect(&gateway, 65_535).await;
    timeout(PATIENCE, &mut client.connection).await.unwrap().unwrap().unwrap();
}

#[tokio::test]
async fn connections_beyond_the_limit_are_refused() {
    let (_database, setup) = shop("connections: {max: 1}").await;
    let gateway = setup.start().await;
    let connect = || CacheServiceClient::new(gateway.endpoint().connect_lazy());
    let mut first = connect();
    first.get(request(7)).await.unwrap();
    connect().get(request(7)).await.unwrap_err();
    first.get(request(7)).await.unwrap();
    drop(first);
    eventually("its place is free", async || connect().get(request(7)).await.is_ok()).await;
}

#[tokio::test]
async fn idle_callers_leave_open_files_for_probes_and_the_origin() {
    let (_database, setup) = shop("").await;
    let mut gateway = setup.spawn_after("ulimit -n 200");
    gateway.ready().await;
    assert!(gateway.get("product", 7).await.unwrap().found);
    let mut idle = Vec::new();
    for port in [gateway.port(), gateway.admin_port()] {
        for _ in 0..250 {
            idle.push(tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap());
        }
    }
    eventually("a caller is refused", async || gateway.log().contains("a connection")).await;
    assert!(gateway.log().contains("refused a connection"));
    assert_eq!(gateway.http_get("/healthz").await.status, 200);
    // Each is a query of its own, so the pool has to open more connections.
    for answer in join_all((1..=16).map(|key| gateway.get("sized", key))).await {
        assert!(answer.unwrap().found);
    }
    assert!(gateway.log().contains("too low for connections.max") && !gateway.log().contains("cannot accept"));
}

/// The gateway holds both ends of the pipe, and reads neither.
const UNREAD_STDERR: &str = "mkfifo pipe && exec 2<>pipe";

#[tokio::test]
async fn a_full_standard_error_drops_lines_and_stops_nothing() {
    let (_database, setup) = shop("shutdown: {delay: 0s}").await;
    // h2 logs every frame.
    let mut gateway = setup.env("RUST_LOG", "h2=debug").spawn_after(UNREAD_STDERR);
    gateway.ready().await;
    let overflow = eventually("lines are dropped", async || {
        for answer in join_all((0..100).map(|_| gateway.get("product", 7))).await {
            assert!(answer.unwrap().found);
        }
        let metrics = gateway.http_get("/metrics").await.body;
        metrics.lines().filter_map(|line| line.strip_prefix("cachegate_log_lines_dropped_total ")).any(|n| n != "0")
    });
    timeout(PATIENCE, overflow).await.expect("calls are answered");
    assert_eq!(gateway.http_get("/healthz").await.status, 200);
    gateway.process.terminate();
    assert!(gateway.process.exited().await.success());
}

#[tokio::test]
async fn the_last_message_reaches_a_pipe() {
    let (_database, setup) = shop("tls: {cert: missing.crt, key: missing.key}").await;
    let Ran { code, err: log, .. } = Ran::of(setup.command("serve")).await;
    assert_eq!(code, 1);
    assert!(log.contains("listening") && log.lines().last().unwrap().starts_with("error: tls.cert"), "{log}");
}

/// Calls each replica in turn, under the retry policy that the docs and the example clients share.
struct Fleet {
    replicas: Vec<CacheServiceClient<Channel>>,
    policy: serde_json::Value,
    turn: Cell<usize>,
    answered: Cell<u64>,
    stopped: Cell<bool>,
}

impl Fleet {
    fn new(endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        let config: serde_json::Value =
            serde_json::from_str(include_str!("../../examples/service-config.json")).unwrap();
        let replicas = endpoints.into_iter().map(|each| CacheServiceClient::new(each.connect_lazy())).collect();
        let policy = config["methodConfig"][0]["retryPolicy"].clone();
        assert_eq!(policy["retryableStatusCodes"], serde_json::json!(["UNAVAILABLE"]));
        Self { replicas, policy, turn: 0.into(), answered: 0.into(), stopped: false.into() }
    }

    async fn call<T>(&self, call: impl AsyncFn(CacheServiceClient<Channel>) -> Result<T, Status>) -> T {
        let mut backoff = humantime::parse_duration(self.policy["initialBackoff"].as_str().unwrap()).unwrap();
        let first = self.turn.replace(self.turn.get() + 1);
        for replica in self.replicas.iter().cycle().skip(first % self.replicas.len()).take(self.attempts()) {
            match call(replica.clone()).await {
                Ok(reply) => return reply,
                // gRPC's own libraries report a lost connection as UNAVAILABLE; tonic gives it a source instead.
                Err(status) if status.code() == Code::Unavailable || std::error::Error::source(&status).is_some() => {}
                Err(status) => panic!("{status:?}"),
            }
            sleep(backoff).await;
            backoff *= self.policy["backoffMultiplier"].as_u64().unwrap() as u32;
        }
        panic!("a call failed {} times", self.attempts());
    }

    fn attempts(&self) -> usize {
        self.policy["maxAttempts"].as_u64().unwrap() as usize
    }

    /// Keeps 16 callers busy while `during` runs. One call in 50 is an Invalidate.
    async fn under_load(&self, during: impl Future<Output = ()>) {
        let caller = async |caller: u64| {
            for count in (caller * 61..).take_while(|_| !self.stopped.get()) {
                let key = count % 1000 + 1;
                if count % 50 == 0 {
                    let write = pb::InvalidateRequest { namespace: "product".into(), keys: vec![key.to_string()] };
                    self.call(async |mut replica| replica.invalidate(write.clone()).await).await;
                }
                let reply = self.call(async |mut replica| replica.get(request(key)).await).await;
                assert_eq!(reply.get_ref().json, format!(r#"{{"id":{key},"name":"product {key}"}}"#));
                self.answered.set(self.answered.get() + 1);
                sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::join!(join_all((0..16).map(caller)), async {
            during.await;
            self.stopped.set(true);
        });
    }

    async fn answers_more(&self) {
        let before = self.answered.get();
        eventually("calls are answered", async || self.answered.get() > before + 300).await;
    }
}

#[tokio::test]
async fn aged_connections_are_replaced_under_load() {
    let (_database, setup) = shop("connections: {max_age: 300ms}").await;
    let gateway = setup.start().await;
    let proxy = Proxy::start(gateway.port()).await;
    let fleet = Fleet::new([Endpoint::from_shared(format!("http://127.0.0.1:{}", proxy.port())).unwrap()]);
    fleet.under_load(eventually("the client has reconnected thrice", async || proxy.connections() > 3)).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_rolling_restart_fails_no_call() {
    let ((database, _), redis) = (shop("").await, Redis::start().await);
    let config = shop_config(&database.url()) + &redis.config() + "shutdown: {delay: 100ms}\n";
    let mut replicas = join_all((0..3).map(|_| Setup::new(&config).policy("product", PRODUCT).start())).await;
    let fleet = Fleet::new(replicas.iter().map(Gateway::endpoint));
    let roll = async {
        for replica in &mut replicas {
            fleet.answers_more().await;
            replica.process.terminate();
            assert!(replica.process.exited().await.success());
            replica.restart().await;
        }
        fleet.answers_more().await;
    };
    fleet.under_load(roll).await;
}
