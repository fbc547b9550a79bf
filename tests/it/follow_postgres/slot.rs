//! Resumption, take-over, and the log that the server keeps.

use super::*;
use crate::support::proxy::Proxy;

async fn release(server: &Server, log: &Log, position: &LogPosition) {
    log.control.release(position);
    let lsn = position.0.rsplit(' ').next().unwrap();
    until_true(server, &format!("confirmed_flush_lsn = '{lsn}' FROM pg_replication_slots")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_position_is_resumed_only_while_the_slot_has_all_that_follows_it() {
    let mut server = server_with(ITEM).await;
    let database = followed(&server);
    let mut log = open(&*database, &["item"], None).await;
    assert!(!log.is_resumed);
    server.execute("INSERT INTO item VALUES (2, 'seen')").await;
    let first = position(&mut log).await;
    release(&server, &log, &first).await;
    server.execute("INSERT INTO item VALUES (3, 'unreleased')").await;
    server.restart().await;
    ending(&mut log).await;
    server.execute("INSERT INTO item VALUES (4, 'missed')").await;
    let mut log = open(&*database, &["item"], Some(&first)).await;
    assert!(log.is_resumed);
    assert_eq!(changes(&mut log).await, ["- > 3 'unreleased'", "- > 4 'missed'"]);
    let second = position(&mut log).await;
    release(&server, &log, &second).await;
    drop(log);

    let (source, lsn) = second.0.rsplit_once(' ').unwrap();
    for unusable in [first.0, format!("{source} FF/0"), format!("1 1 {lsn}"), "'; é".into()] {
        server.execute("UPDATE item SET name = 'before'").await;
        let mut log = open(&*database, &["item"], Some(&LogPosition(unusable))).await;
        assert!(!log.is_resumed);
        assert_eq!(changes(&mut log).await, [""; 0]);
    }

    let unused = "NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)";
    until_true(&server, unused).await;
    configure(&server, "max_slot_wal_keep_size", "1MB").await;
    eventually("the server gives up on the slot", async || {
        server.execute("UPDATE item SET name = 'more'; SELECT pg_switch_wal(); CHECKPOINT").await;
        server.rows("SELECT wal_status FROM pg_replication_slots").await == [["lost"]]
    })
    .await;
    let mut log = open(&*database, &["item"], Some(&second)).await;
    assert!(!log.is_resumed);
    let third = position(&mut log).await;
    drop(log);

    until_true(&server, unused).await;
    server.execute("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots").await;
    assert!(!open(&*database, &["item"], Some(&third)).await.is_resumed);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_idle_table_holds_no_log_and_a_silent_follower_is_replaced() {
    let server = server_with(&format!("{ITEM}; CREATE TABLE other (id int)")).await;
    let temporary = open(&*followed_at(&server, &server.url(), None), &["item"], None).await;
    assert_eq!(server.rows("SELECT temporary FROM pg_replication_slots").await, [["t"]]);
    drop(temporary);
    until_true(&server, "NOT EXISTS (SELECT FROM pg_replication_slots)").await;

    let proxy = Proxy::start(server.port()).await;
    let distant = followed_at(&server, &server.url_through(proxy.port()), Some("shop"));
    let mut log = open(&*distant, &["item"], None).await;
    server.execute("INSERT INTO other SELECT generate_series(1, 20000)").await;
    eventually("the log is retained", async || log.control.retained_bytes() > Some(1_000_000)).await;
    let mut stored = None;
    while log.control.retained_bytes() > Some(100_000) {
        // The slot lets go at a checkpoint's record.
        server.execute("CHECKPOINT").await;
        for event in next_batch(&mut log).await.unwrap() {
            let Event::Commit(commit) = event else { panic!("{event:?}") };
            log.control.release(&commit.position);
            stored = Some(commit.position);
        }
    }

    proxy.blackhole();
    server.execute("DELETE FROM item").await;
    let mut successor = open(&*followed(&server), &["item"], stored.as_ref()).await;
    assert!(successor.is_resumed);
    assert_eq!(changes(&mut successor).await, ["1 ? > -"]);
    assert!(ending(&mut log).await.contains("silent"));
}
