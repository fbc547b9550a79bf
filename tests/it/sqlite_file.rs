//! A SQLite file belongs to its application, which replaces it and writes to it while the gateway reads.

use crate::support::gateway::{Gateway, PRODUCT, shop_config};
use crate::support::process::eventually;
use crate::support::shop::read;
use sqlx::{AssertSqlSafe, Connection, Executor, SqliteConnection};
use std::fs;
use std::path::Path;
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

#[tokio::test]
async fn a_replaced_file_is_read_however_it_was_replaced() {
    type Replace = fn(&Path, &Path) -> std::io::Result<()>;
    let ways: [(&str, Replace); 3] = [
        ("copied", |new, old| fs::copy(new, old).map(drop)),
        ("renamed", |new, old| fs::rename(new, old)),
        ("linked", |new, old| fs::remove_file(old).and_then(|()| std::os::unix::fs::symlink(new, old))),
    ];
    for journal in ["DELETE", "WAL"] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("shop.db");
        create(&file, journal, "first").await;
        let gateway =
            Gateway::start(&shop_config(&format!("sqlite:{}", file.display())), &[("product", PRODUCT)]).await;
        assert_eq!(read(&gateway, 1).await.0, "first");
        for (way, replace) in ways {
            let new = folder.path().join(way);
            create(&new, journal, way).await;
            replace(&new, &file).unwrap();
            gateway.invalidate_namespace("product").await.unwrap();
            assert_eq!(read(&gateway, 1).await.0, way, "with journal_mode {journal}");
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
    let gateway = Gateway::start(&shop_config(&format!("sqlite:{}", file.display())), &[("slow", slow)]).await;
    let mut readers = JoinSet::new();
    for reader in 0..8 {
        let mut client = gateway.cache();
        readers.spawn(async move {
            for key in (reader..1_000_000).step_by(8) {
                let (namespace, key) = ("slow".into(), key.to_string());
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
