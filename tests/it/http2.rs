//! Honest clients keep their connection, and what the transport refuses is explained.

use crate::support::gateway::Gateway;
use crate::support::http2::get_body;
use crate::support::process::eventually;
use crate::support::sqlite::shop;
use bytes::BufMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const CANCEL: u32 = 8;

/// A client's frames, gathered so that they arrive together, as they do after the gateway has paused.
struct Frames {
    bytes: Vec<u8>,
    /// Of the latest call.
    stream: u32,
}

impl Frames {
    fn new() -> Self {
        let mut frames = Self { bytes: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), stream: 0 };
        frames.add(SETTINGS, 0, &[]);
        frames
    }

    fn add(&mut self, kind: u8, flags: u8, payload: &[u8]) {
        self.bytes.put_uint(payload.len() as u64, 3);
        self.bytes.extend([kind, flags]);
        self.bytes.put_u32(self.stream);
        self.bytes.extend(payload);
    }

    /// A Get up to its message. Later calls repeat the first one's headers, by HPACK's indexes.
    fn begin_get(&mut self, authority: &str) {
        // POST and http.
        let mut block = vec![0x83, 0x86];
        if self.stream == 0 {
            for (name, value) in [(1, authority), (4, "/cachegate.v1.CacheService/Get"), (31, "application/grpc")] {
                block.extend([0x40 | name, value.len() as u8]);
                block.extend(value.bytes());
            }
        } else {
            block.extend([64, 63, 62].map(|index| 0x80 | index));
        }
        self.stream += if self.stream == 0 { 1 } else { 2 };
        self.add(HEADERS, END_HEADERS, &block);
        self.add(DATA, 0, &get_body("product", 7));
    }

    fn get(&mut self, authority: &str) {
        self.begin_get(authority);
        self.add(DATA, END_STREAM, &[]);
    }

    /// Returns the kind of the frame that answers the latest call: DATA, RST_STREAM or GOAWAY.
    async fn send(self, gateway: &Gateway) -> u8 {
        let mut socket = TcpStream::connect(gateway.address()).await.unwrap();
        socket.write_all(&self.bytes).await.unwrap();
        loop {
            let (length_and_kind, _flags) = (socket.read_u32().await.unwrap(), socket.read_u8().await.unwrap());
            let (kind, stream) = (length_and_kind as u8, socket.read_u32().await.unwrap());
            socket.read_exact(&mut vec![0; length_and_kind as usize >> 8]).await.unwrap();
            if kind == GOAWAY || (stream == self.stream && [DATA, RST_STREAM].contains(&kind)) {
                return kind;
            }
        }
    }
}

async fn logged(gateway: &Gateway, text: &str) {
    eventually(text, async || gateway.log().contains(text)).await;
}

#[tokio::test]
async fn calls_that_expired_during_a_pause_do_not_cost_the_connection() {
    let (_database, setup) = shop("").await;
    let mut frames = Frames::new();
    for _ in 0..1000 {
        frames.get("localhost");
        frames.add(RST_STREAM, 0, &CANCEL.to_be_bytes());
    }
    frames.get("localhost");
    assert_eq!(frames.send(&setup.start().await).await, DATA);
}

#[tokio::test]
async fn a_client_may_send_max_streams_calls_at_once() {
    let (_database, setup) = shop("connections: {max_streams: 1000}").await;
    let mut frames = Frames::new();
    (0..1000).for_each(|_| frames.get("localhost"));
    assert_eq!(frames.send(&setup.start().await).await, DATA);
}

#[tokio::test]
async fn calls_sent_before_the_client_knew_max_streams_are_refused_one_by_one() {
    let (_database, setup) = shop("connections: {max_streams: 10}").await;
    let mut frames = Frames::new();
    (0..1200).for_each(|_| frames.begin_get("localhost"));
    assert_eq!(frames.send(&setup.start().await).await, RST_STREAM);
}

#[tokio::test]
async fn what_the_transport_refuses_is_logged() {
    let (_database, setup) = shop("").await;
    let gateway = setup.start().await;

    let mut frames = Frames::new();
    frames.get("127.0.0.1:50051,127.0.0.2:50051");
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
