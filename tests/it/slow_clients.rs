//! Memory stays bounded whatever clients leave undone, and honest ones are still served.
#![cfg(target_os = "linux")]

use crate::support::frames::{DATA, Frames, read_frame};
use crate::support::gateway::{Gateway, failure};
use crate::support::http2::{Http2, early_status, framed, get_body};
use crate::support::process::eventually;
use crate::support::sqlite::{shop, sized_row};
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tonic::Code;

const CONFIG: &str = "l1: {capacity: 64MiB}";

/// Asks on one connection for these sizes at once, and reads them all.
async fn read_honestly(gateway: &Gateway, sizes: impl Iterator<Item = usize>) {
    join_all(sizes.map(async |size| assert!(gateway.get("sized", size).await.unwrap().json == sized_row(size)))).await;
}

#[tokio::test]
async fn a_client_may_pipeline_more_large_replies_than_fit_at_once() {
    let (_database, setup) = shop(CONFIG).await;
    let gateway = setup.start().await;
    read_honestly(&gateway, (0..200).map(|call| (1 << 20) + call % 4)).await;
    read_honestly(&gateway, (0..250).map(|call| 60_000 + call % 4)).await;
    gateway.assert_memory_bounded(64, 0);
}

#[tokio::test]
async fn clients_that_grant_no_window_are_closed_when_others_need_the_memory() {
    let (_database, setup) = shop(CONFIG).await;
    let gateway = setup.start().await;
    let mut stalled = Vec::new();
    for size in [4_000, 100_000, 1 << 20].repeat(20) {
        let (client, mut unread) = (Http2::connect(&gateway, 0).await, Vec::new());
        for _ in 0..200 {
            unread.extend(client.send("Get", &[], get_body("sized", size)).await);
        }
        stalled.push((client, unread));
    }
    assert!(gateway.get("product", 7).await.unwrap().found);
    eventually("one is closed", async || stalled.iter().any(|(client, _)| client.connection.is_finished())).await;
    read_honestly(&gateway, [8 << 20].into_iter()).await;
    assert!(gateway.log().contains("did not read its replies"));
    gateway.assert_memory_bounded(64, 0);
}

#[tokio::test]
async fn unread_replies_do_not_keep_rows_that_l1_has_dropped() {
    let (_database, setup) = shop(CONFIG).await;
    let gateway = setup.start().await;
    let mut stalled = Vec::new();
    for size in (0..60).map(|row| (4 << 20) + row) {
        read_honestly(&gateway, [size].into_iter()).await;
        let client = Http2::connect(&gateway, 1).await;
        stalled.push((client.send("Get", &[], get_body("sized", size)).await, client));
    }
    gateway.assert_memory_bounded(64, 0);
}

/// A client's side of a connection that asks for one row 250 times and allows all of it to be sent.
fn greedy_requests(size: usize) -> Vec<u8> {
    let (mut frames, body) = (Frames::new(), get_body("sized", size));
    frames.open_windows();
    (0..250).for_each(|_| frames.get("localhost", &body));
    frames.bytes
}

#[tokio::test]
async fn clients_that_never_read_their_socket_are_closed_too() {
    let (_database, setup) = shop(CONFIG).await;
    let gateway = setup.start().await;
    let mut deaf = Vec::new();
    for size in [20_000, 2 << 20].repeat(30) {
        let mut socket = TcpStream::connect(gateway.address()).await.unwrap();
        socket.write_all(&greedy_requests(size)).await.unwrap();
        deaf.push(socket);
    }
    eventually("one is closed", async || gateway.log().contains("did not read its replies")).await;
    read_honestly(&gateway, [10, 8 << 20].into_iter()).await;
    gateway.assert_memory_bounded(64, 0);
}

#[tokio::test]
async fn connections_that_were_busy_once_do_not_keep_their_tables() {
    let (_database, setup) = shop(CONFIG).await;
    let gateway = setup.start().await;
    read_honestly(&gateway, [10].into_iter()).await;
    let mut idle = Vec::new();
    for _ in 0..450 {
        let mut socket = BufReader::new(TcpStream::connect(gateway.address()).await.unwrap());
        socket.write_all(&greedy_requests(10)).await.unwrap();
        let mut replies = 0;
        while replies < 250 {
            let (kind, _) = read_frame(&mut socket).await;
            replies += usize::from(kind == DATA);
        }
        idle.push(socket);
    }
    gateway.assert_memory_bounded(64, 0);
}

#[tokio::test]
async fn unfinished_requests_are_shed() {
    let (_database, setup) = shop(CONFIG).await;
    let gateway = setup.start().await;
    let (half, mut clients, mut calls) = (framed(&vec![0; 2 << 20]).slice(..1 << 20), Vec::new(), Vec::new());
    for _ in 0..30 {
        let client = Http2::connect(&gateway, 65_535).await;
        for _ in 0..10 {
            let (response, mut body) = client.open("Invalidate", &[("grpc-timeout", "5S")]).await.unwrap();
            body.send_data(half.clone(), false).unwrap();
            calls.push(async move { (failure(early_status(response).await), body).0 });
        }
        clients.push(client);
    }
    assert!(gateway.get("product", 7).await.unwrap().found);
    assert!(join_all(calls).await.contains(&(Code::Unavailable, "GATEWAY_BUSY".into())));
    gateway.invalidate("product", 0..10_000).await.unwrap();
    gateway.assert_memory_bounded(64, 0);
}

#[tokio::test]
async fn millions_of_empty_keys_are_counted_not_decoded() {
    let (_database, setup) = shop(CONFIG).await;
    let gateway = setup.start().await;
    let (client, body): (_, Bytes) = (Http2::connect(&gateway, 65_535).await, framed(&[0x12, 0].repeat(5_000_000)));
    for method in ["BatchGet", "Invalidate"] {
        let refused = failure(client.call(method, &[], body.clone()).await);
        assert_eq!(refused, (Code::InvalidArgument, "TOO_MANY_KEYS".into()));
    }
    gateway.assert_memory_bounded(64, 0);
}
