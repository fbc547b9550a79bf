//! A SQLite file belongs to its application, which replaces it and writes to it while the gateway reads.

use crate::support::gateway::{Gateway, PRODUCT, shop_config};
use crate::support::process::eventually;
use crate::support::shop::read;
use sqlx::{AssertSqlSafe, Connection, Executor, SqliteConnection};
use std::fs;
use std::path::{Path, PathBuf};
use tokio::task::JoinSet;

async fn write(file: &Path, sql: &str) -> sqlx::Result<()> {
    let mut connection = SqliteConnection::connect(&format!("sqlite://{}?mode=rwc", file.display())).await?;
    connection.execute(AssertSqlSafe(sql)).await?;
    connection.close().await
}

async fn create(file: &Path, journal: &str, name: &str) {
    let table = "CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT)";
    write(file, &format!("PRAGMA journal_mode = {journal}; {table}; INSERT INTO product VALUES (1, '{name}')"))
        .await
        .unwrap();
}

/// `settings` are further fields of the origin, and `policy` is that of `product`.
async fn serve(file: &Path, settings: &str, policy: &str) -> Gateway {
    Gateway::start(&(shop_config(&format!("sqlite:{}", file.display())) + settings), &[("product", policy)]).await
}

#[tokio::test]
async fn a_replaced_file_is_read_however_it_was_replaced() {
    type Replace = fn(&Path, &Path) -> std::io::Result<()>;
    let ways: [(&str, Replace); 3] = [
        ("copied", |new, old| fs::copy(new, old).map(drop)),
        ("renamed", |new, old| fs::rename(new, old)),
        ("linked", |new, old| fs::remove_file(old).and_then(|()| std::os::unix::fs::symlink(new, old))),
    ];
    for (journal, is_followed) in [("DELETE", false), ("DELETE", true), ("WAL", false), ("WAL", true)] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("shop.db");
        create(&file, journal, "first").await;
        let gateway = serve(&file, &format!("    follow: {is_followed}\n"), PRODUCT).await;
        assert_eq!(read(&gateway, 1).await.0, "first");
        for (way, replace) in ways {
            let new = folder.path().join(way);
            create(&new, journal, way).await;
            replace(&new, &file).unwrap();
            gateway.invalidate_namespace("product").await.unwrap();
            assert_eq!(read(&gateway, 1).await.0, way, "with journal_mode {journal} and follow {is_followed}");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn overlapping_queries_let_a_writer_in() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    create(&file, "DELETE", "old").await;
    let slow = "origin: shop\nkey: {type: int}\nquery: WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up \
                WHERE n < 200000) SELECT MAX(n) + :key AS n FROM up, product";
    let gateway = serve(&file, "", slow).await;
    let mut readers = JoinSet::new();
    for reader in 0..8 {
        let mut client = gateway.cache();
        readers.spawn(async move {
            for key in (reader..1_000_000).step_by(8) {
                let (namespace, key) = ("product".into(), key.to_string());
                client.get(cachegate::pb::GetRequest { namespace, key, ..Default::default() }).await.unwrap();
            }
        });
    }
    eventually("the queries overlap", async || gateway.status().await.origins[0].connections_in_use > 4).await;
    for _ in 0..3 {
        write(&file, "UPDATE product SET name = name || '!'").await.unwrap();
    }
    assert!(readers.try_join_next().is_none(), "no read failed");
}

/// The ids of its threads for SQLite, of which each connection has one.
fn connections(gateway: &Gateway) -> Vec<PathBuf> {
    let threads = fs::read_dir(format!("/proc/{}/task", gateway.process.pid())).unwrap();
    let is_for_sqlite =
        |thread: &PathBuf| fs::read_to_string(thread.join("comm")).is_ok_and(|it| it.contains("sqlite"));
    threads.map(|thread| thread.unwrap().path()).filter(is_for_sqlite).collect()
}

#[tokio::test]
async fn without_wal_a_connection_is_kept_for_later_loads() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    create(&file, "DELETE", "first").await;
    let gateway = serve(&file, "    max_connections: 1\n", PRODUCT).await;
    read(&gateway, 1).await;
    let first = connections(&gateway);
    for id in 2..20 {
        read(&gateway, id).await;
    }
    assert!(connections(&gateway).iter().any(|connection| first.contains(connection)), "none of {first:?} is left");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_wal_only_queries_that_wait_share_a_connection() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    create(&file, "WAL", "first").await;
    // It grows by one each time that a connection sees a commit, and is at most 3 on a new one.
    let version = "origin: shop\nkey: {type: int}\nbatch: false\n\
        query: SELECT data_version FROM pragma_data_version WHERE :key";
    let gateway = serve(&file, "    max_connections: 1\n", version).await;
    let mut keys = 1..;
    eventually("a connection is handed on", async || {
        let commits = async {
            for _ in 0..20 {
                write(&file, "UPDATE product SET name = name || '!'").await.unwrap();
            }
        };
        let (answers, ()) = tokio::join!(gateway.batch_get("product", keys.by_ref().take(500)), commits);
        answers.unwrap().iter().any(|answer| answer.json == r#"{"data_version":9}"#)
    })
    .await;

    eventually("the last connection is closed", async || connections(&gateway).is_empty()).await;
    write(&file, "UPDATE product SET name = 'last'").await.unwrap();
    assert!(!folder.path().join("shop.db-wal").exists(), "the application could not remove its WAL");
}
