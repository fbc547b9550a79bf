//! The visibility gate, and positions.

use super::*;
use crate::support::process::eventually;
use crate::support::proxy::Proxy;

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0)";

async fn value(database: &Database) -> String {
    database.rows("SELECT n FROM t").await.remove(0).remove(0)
}

/// A read sees the old row and the gate stays shut until `release`, and then a read sees the new one.
async fn assert_gate_waits(
    loads: &Database,
    follower: &Follower,
    commits: &[Commit],
    release: impl Future<Output = ()>,
) {
    let old = value(loads).await;
    let mut gate = follower.log.control.wait_until_visible(commits);
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut gate).await.is_err(), "the gate is open at {old}");
    assert_eq!(value(loads).await, old);
    release.await;
    tokio::time::timeout(PATIENCE, gate).await.unwrap().unwrap();
    assert_ne!(value(loads).await, old);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_primarys_gate_waits_for_a_commit_that_is_logged_and_not_visible() {
    let mut database = start().await;
    database.execute(&format!("{TABLE}; CREATE TABLE filler (body TEXT)")).await;
    database.prepare_to_hold_commits().await;
    let mut follower = Follower::open(&as_root(&database), &["t"], None).await;

    for (before, commit) in [
        ("BEGIN; UPDATE t SET n = 1", "COMMIT"),
        ("XA START 'x'; UPDATE t SET n = 2; XA END 'x'; XA PREPARE 'x'", "XA COMMIT 'x'"),
        // This commit fills the binlog's file.
        (
            "SET GLOBAL max_binlog_size = 8192; BEGIN; UPDATE t SET n = 3; \
             INSERT INTO filler VALUES (REPEAT('a', 9000))",
            "COMMIT",
        ),
    ] {
        let mut writer = database.session().await;
        writer.execute(before).await;
        follower.changes().await;
        database.hold_commits().await;
        tokio::join!(writer.execute(commit), async {
            let commits = [follower.next_commit().await];
            // One that opens now never gets the commit, and must wait for it all the same.
            let late = Follower::open(&as_root(&database), &["t"], None).await;
            let both = assert_gate_waits(&database, &late, &[], database.release_commits());
            assert_gate_waits(&database, &follower, &commits, both).await;
        });
    }

    // MariaDB moves its snapshot past an XA COMMIT before the rows show. No setting holds it between the two, so an
    // earlier commit's place stands in for that of this one.
    if database.is_mariadb().await {
        let mut writer = database.session().await;
        writer.execute("XA START 'y'; UPDATE t SET n = 4; XA END 'y'; XA PREPARE 'y'").await;
        let commits = [Commit { position: follower.position(), transaction: "0-1-1 x'79',x'',1".into() }];
        assert_gate_waits(&database, &follower, &commits, writer.execute("XA COMMIT 'y'")).await;
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_replicas_gate_waits_until_it_has_applied_the_commit() {
    let (primary, replica) = tokio::join!(start(), start());
    let port = primary.port();
    let source = if primary.is_mariadb().await {
        format!(
            "MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root', \
             MASTER_USE_GTID = slave_pos"
        )
    } else {
        format!("REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root'")
    };
    replica.execute(&format!("CHANGE {source}; START REPLICA")).await;
    primary.execute(&format!("{TABLE}; CREATE TABLE last (id INT)")).await;
    eventually("the replica has the table", async || !replica.rows("SHOW TABLES LIKE 'last'").await.is_empty()).await;
    let problems = as_root(&replica).problems().await.unwrap();
    assert!(problems[0].0.contains("set `follow.url` to the primary"), "{problems:?}");

    let database = followed(&primary, replica.url(), primary.url());
    let mut follower = Follower::open(&database, &["t"], None).await;
    follower.changes().await;
    let mut blocker = replica.session().await;
    blocker.execute("BEGIN; SELECT * FROM t FOR UPDATE").await;
    primary.execute("UPDATE t SET n = 1").await;
    let commits = [follower.next_commit().await];
    let late = Follower::open(&database, &["t"], None).await;
    let both = assert_gate_waits(&replica, &late, &[], blocker.execute("ROLLBACK"));
    assert_gate_waits(&replica, &follower, &commits, both).await;

    // Its binlog has the same names, and is as long.
    replica.execute("STOP REPLICA; RESET REPLICA ALL; UPDATE t SET n = 2; FLUSH BINARY LOGS").await;
    assert!(!Follower::open(&as_root(&replica), &["t"], Some(&follower.position())).await.log.is_resumed);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_position_holds_for_as_long_as_the_server_has_what_follows_it() {
    let mut database = start().await;
    database.execute(TABLE).await;
    let (root, t) = (as_root(&database), TableId(0));
    let mut first = Follower::open(&root, &["t"], None).await;
    assert!(!first.log.is_resumed);
    database.execute("UPDATE t SET n = 1; UPDATE t SET n = 2").await;
    first.changes().await;
    let position = first.commits[0].position.clone();

    database.restart().await;
    assert!(first.batch().await.is_err());
    database.execute("UPDATE t SET n = 3").await;
    let mut second = Follower::open(&root, &["t"], Some(&position)).await;
    assert!(second.log.is_resumed);
    assert_eq!(second.changes().await, [row(t, &[1, 1], &[1, 2]), row(t, &[1, 2], &[1, 3])]);
    let mut third = Follower::open(&root, &["t"], Some(&second.position())).await;
    assert!(third.log.is_resumed);
    // Neither cuts off the other.
    database.execute("UPDATE t SET n = 4").await;
    assert_eq!(third.changes().await, [row(t, &[1, 3], &[1, 4])]);
    assert_eq!(second.changes().await, [row(t, &[1, 3], &[1, 4])]);

    let with_part = |at: usize, part: &str| {
        let mut parts: Vec<_> = position.0.split(':').collect();
        parts[at] = part;
        LogPosition(parts.join(":"))
    };
    // Nonsense, a file of the same name from another time, and a place beyond the file's end.
    for lost in [LogPosition("0/16B3748".into()), with_part(2, "1"), with_part(4, "99999999")] {
        assert!(!Follower::open(&root, &["t"], Some(&lost)).await.log.is_resumed, "{lost:?}");
    }
    let last_file = database.rows("SHOW BINARY LOGS").await.pop().unwrap().remove(0);
    database.execute(&format!("PURGE BINARY LOGS TO '{last_file}'")).await;
    let mut purged = Follower::open(&root, &["t"], Some(&position)).await;
    assert!(!purged.log.is_resumed);
    assert_eq!(purged.changes().await, []);

    // Heartbeats keep the idle one open for as long as it takes the other to give up.
    let proxy = Proxy::start(database.port()).await;
    let proxied = followed(&database, database.url(), database.url_through(proxy.port()));
    let mut silenced = Follower::open(&proxied, &["t"], None).await;
    silenced.changes().await;
    proxy.blackhole();
    assert!(silenced.batch().await.unwrap_err().0.contains("no binlog or heartbeat"));
    assert_eq!(purged.changes().await, []);
}
