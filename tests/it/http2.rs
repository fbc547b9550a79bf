//! Honest clients keep their connection, and what the transport refuses is explained.

use crate::support::frames::{CANCEL, DATA, Frames, GOAWAY, RST_STREAM};
use crate::support::gateway::Gateway;
use crate::support::http2::get_body;
use crate::support::process::eventually;
use crate::support::sqlite::shop;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

async fn logged(gateway: &Gateway, text: &str) {
    eventually(text, async || gateway.log().contains(text)).await;
}

#[tokio::test]
async fn calls_that_expired_during_a_pause_do_not_cost_the_connection() {
    let (_database, setup) = shop("").await;
    let mut frames = Frames::new();
    for _ in 0..1000 {
        frames.get("localhost", &get_body("product", 7));
        frames.add(RST_STREAM, 0, &CANCEL.to_be_bytes());
    }
    frames.get("localhost", &get_body("product", 7));
    assert_eq!(frames.send(&setup.start().await).await, DATA);
}

#[tokio::test]
async fn a_client_may_send_max_streams_calls_at_once() {
    let (_database, setup) = shop("connections: {max_streams: 1000}").await;
    let mut frames = Frames::new();
    (0..1000).for_each(|_| frames.get("localhost", &get_body("product", 7)));
    assert_eq!(frames.send(&setup.start().await).await, DATA);
}

#[tokio::test]
async fn calls_sent_before_the_client_knew_max_streams_are_refused_one_by_one() {
    let (_database, setup) = shop("connections: {max_streams: 10}").await;
    let mut frames = Frames::new();
    (0..1200).for_each(|_| frames.begin_get("localhost", &get_body("product", 7)));
    assert_eq!(frames.send(&setup.start().await).await, RST_STREAM);
}

#[tokio::test]
async fn what_the_transport_refuses_is_logged() {
    let (_database, setup) = shop("").await;
    let gateway = setup.start().await;

    let mut frames = Frames::new();
    frames.get("127.0.0.1:50051,127.0.0.2:50051", &get_body("product", 7));
    assert_eq!(frames.send(&gateway).await, RST_STREAM);
    logged(&gateway, "grpc.default_authority").await;

    let mut frames = Frames::new();
    frames.add(DATA, 0, b"belongs to no call");
    assert_eq!(frames.send(&gateway).await, GOAWAY);
    logged(&gateway, "broke a rule or limit of HTTP/2").await;

    let mut socket = TcpStream::connect(gateway.address()).await.unwrap();
    socket.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
    logged(&gateway, "did not begin as HTTP/2").await;
}

#[tokio::test]
async fn a_request_that_is_not_grpc_gets_415() {
    let (_database, setup) = shop("").await;
    let gateway = setup.start().await;
    let (client, connection) =
        h2::client::handshake(TcpStream::connect(gateway.address()).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    for (content_type, status) in [
        (None, 415),
        (Some("application/json"), 415),
        (Some("application/grpc-web"), 415),
        (Some("application/grpc+proto"), 200),
        (Some("application/grpc; charset=utf-8"), 200),
    ] {
        let mut request = http::Request::post("http://localhost/grpc.health.v1.Health/Check");
        if let Some(content_type) = content_type {
            request = request.header("content-type", content_type);
        }
        let (response, _) =
            client.clone().ready().await.unwrap().send_request(request.body(()).unwrap(), true).unwrap();
        assert_eq!(response.await.unwrap().status(), status, "{content_type:?}");
    }
}
