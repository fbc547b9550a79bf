//! Commits that are streamed before they are visible, or never streamed.

use super::*;

const NAME: &str = "SELECT name FROM item WHERE id = 1";

/// The update is flushed, and then waits for a standby that does not exist.
async fn hold_update(server: &Server, name: &str) -> tokio::task::JoinHandle<()> {
    let (mut writer, sql) = (server.session().await, format!("UPDATE item SET name = '{name}' WHERE id = 1"));
    let writer = tokio::spawn(async move { writer.execute(&sql).await });
    until_true(server, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')").await;
    writer
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_gate_of_a_primary_waits_for_a_commit_that_is_streamed_but_not_visible() {
    let mut server = server_with(ITEM).await;
    server.prepare_to_hold_commits().await;
    let (_pooler, pooled) = server.pooler("").await;
    let origin = server.followed_config(&pooled, &server.url());
    for database in [followed(&server), cachegate::follow::postgres::database(&origin, None).unwrap()] {
        let (old, mut log) = (server.rows(NAME).await, open(&*database, &["item"], None).await);
        let new = format!("after {}", old[0][0]);
        let writer = hold_update(&server, &new).await;
        // A later commit becomes visible first.
        server.execute("SET LOCAL synchronous_commit = local; INSERT INTO item SELECT max(id) + 1 FROM item").await;
        let commits = commits(&mut log).await;
        assert_eq!(commits.iter().filter(|commit| !commit.transaction.is_empty()).count(), 2);
        assert_eq!(server.rows(NAME).await, old);
        assert!(is_pending(log.control.wait_until_visible(&commits)).await);
        server.release_commits().await;
        log.control.wait_until_visible(&commits).await.unwrap();
        assert_eq!(server.rows(NAME).await, [[new]]);
        writer.await.unwrap();
    }

    // Such a commit from before the stream's start holds up the opening.
    let (database, writer) = (followed(&server), hold_update(&server, "last").await);
    let mut opening = Box::pin(open(&*database, &["item"], None));
    assert!(is_waiting_for_writers(&server, &mut opening).await);
    server.release_commits().await;
    opening.await;
    assert_eq!(server.rows(NAME).await, [["last"]]);
    writer.await.unwrap();
}

/// Whether `opening` is still under way some time after it has begun to look at locks, or to make its slot.
async fn is_waiting_for_writers(server: &Server, opening: &mut (impl Future<Output = Log> + Unpin)) -> bool {
    let waits = "EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'cachegate'
        AND (query LIKE '%pg_locks%' OR wait_event = 'transactionid'))";
    tokio::select! {
        _ = &mut *opening => false,
        () = until_true(server, waits) => is_pending(opening).await,
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_gate_of_a_standby_waits_for_its_replay() {
    let primary = server_with(ITEM).await;
    let standby = primary.standby().await;
    let misplaced = followed(&standby).problems().await.unwrap();
    assert!(misplaced[0].0.contains("set `follow.url` to the primary"), "{misplaced:?}");
    let pause = async || {
        standby.execute("SELECT pg_wal_replay_pause()").await;
        until_true(&standby, "pg_get_wal_replay_pause_state() = 'paused'").await;
    };
    let database = followed_at(&standby, &primary.url(), Some("shop"));

    pause().await;
    primary.execute("UPDATE item SET name = 'before'").await;
    let mut log = open(&*database, &["item"], None).await;
    assert!(is_pending(log.control.wait_until_visible(&[])).await);
    standby.execute("SELECT pg_wal_replay_resume()").await;
    log.control.wait_until_visible(&[]).await.unwrap();
    assert_eq!(standby.rows(NAME).await, [["before"]]);

    pause().await;
    primary.execute("UPDATE item SET name = 'new'").await;
    let commit = loop {
        let mut events = next_batch(&mut log).await.unwrap().into_iter();
        let is_update = |event: &Event| matches!(event, Event::Commit(commit) if !commit.transaction.is_empty());
        if let Some(Event::Commit(commit)) = events.find(is_update) {
            break [commit];
        }
    };
    assert_eq!(standby.rows(NAME).await, [["before"]]);
    assert!(is_pending(log.control.wait_until_visible(&commit)).await);
    standby.execute("SELECT pg_wal_replay_resume()").await;
    log.control.wait_until_visible(&commit).await.unwrap();
    assert_eq!(standby.rows(NAME).await, [["new"]]);

    // No barrier passes DDL that the standby has yet to show.
    pause().await;
    primary.execute("ALTER TABLE item ADD price int").await;
    let mut barrier = Box::pin(until_barrier(&mut log));
    assert!(is_pending(&mut barrier).await);
    standby.execute("SELECT pg_wal_replay_resume()").await;
    assert!(barrier.await.unwrap_err().0.contains("has changed"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn opening_waits_for_writers_whose_rows_are_never_streamed() {
    let server = server_with(&format!("{ITEM}; CREATE TABLE late (id int PRIMARY KEY)")).await;
    let database = followed(&server);
    let mut writer = server.session().await;
    writer.execute("BEGIN; UPDATE item SET name = 'during the slot'").await;
    let mut opening = Box::pin(open(&*database, &["item"], None));
    assert!(is_waiting_for_writers(&server, &mut opening).await);
    writer.execute("COMMIT").await;
    let stored = position(&mut opening.await).await;

    // A take-over of the same tables does not wait.
    writer.execute("BEGIN; UPDATE item SET name = 'open'; INSERT INTO late VALUES (1)").await;
    assert!(open(&*database, &["item"], Some(&stored)).await.is_resumed);

    server.execute("ALTER PUBLICATION cachegate ADD TABLE late").await;
    let mut opening = Box::pin(open(&*database, &["item", "late"], Some(&stored)));
    assert!(is_waiting_for_writers(&server, &mut opening).await);
    writer.execute("COMMIT").await;
    let mut log = opening.await;
    assert!(log.is_resumed);
    assert_eq!(changes(&mut log).await[0], "1 ? > 1 'open'");
}
