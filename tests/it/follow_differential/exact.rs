//! Chosen changes, each with exactly the keys that it must have read again.

use super::*;
use crate::support::proxy::Proxy;
use std::time::Duration;
use tokio::time::timeout;

on_each_server!(
    keys_and_joins_of_each_type_are_followed,
    a_change_reloads_only_its_own_keys,
    sync_waits_for_the_change_that_a_reverse_query_has_seen
);

fn shapes(names: &[&str]) -> Vec<Shape> {
    names.iter().map(|name| Shape::new(TIED.iter().find(|(namespace, _)| namespace == name).unwrap())).collect()
}

async fn a_change_reloads_only_its_own_keys(database: Database) {
    create_music(&database).await;
    let shapes = shapes(&["parent", "grandparent", "view", "row", "page"]);
    let gateway = replica(&config(&database, ""), &shapes).await;
    let reloads_after = async |sql: &str| {
        database.execute(sql).await;
        gateway.sync("").await.unwrap();
        let mut reloads = Vec::new();
        for shape in &shapes {
            reloads.push(shape.compare(&gateway, &database, sql).await.join(" "));
        }
        reloads
    };
    reloads_after("SELECT 1").await;
    assert_eq!(reloads_after("UPDATE artist SET name = 'new' WHERE id = 2").await, ["3 4", "5 6 7 8", "3 4", "", ""]);
    assert_eq!(reloads_after("UPDATE artist SET mentor_id = 9").await, [""; 5]);
    assert_eq!(
        reloads_after("UPDATE track SET album_id = 5 WHERE id = 1").await,
        ["", "1", "1 5", "", "[1,0] [1,1] [5,0] [5,1]"]
    );
    // More values than one reverse query takes.
    let unknown: Vec<_> = (100..1_200).map(|id| format!("({id}, 'unknown', NULL)")).collect();
    let many =
        format!("BEGIN; INSERT INTO artist VALUES {}; DELETE FROM artist WHERE id = 1; COMMIT", unknown.join(", "));
    assert_eq!(reloads_after(&many).await, ["1 2", "2 3 4", "1 2", "", ""]);
}

/// Each type is both the key and the joined column, so its values pass through the log and both ways through a reverse query.
async fn keys_and_joins_of_each_type_are_followed(database: Database) {
    const UUIDS: [&str; 2] = ["67e55044-10b1-426f-9247-bb680e5fe0c8", "00000000-10b1-426f-9247-bb680e5fe000"];
    let mut types = vec![
        ("DECIMAL(20)", "int", ["18446744073709551615", "-3"]),
        ("SMALLINT", "int", ["-7", "0"]),
        ("CHAR(36)", "uuid", UUIDS),
        ("CHAR(9)", "string", ["café", "tea"]),
        ("DATE", "string", ["2024-02-09", "1999-12-31"]),
    ];
    if database.driver == Driver::Postgres || database.is_mariadb().await {
        types.push(("UUID", "uuid", UUIDS));
    }
    if database.driver == Driver::Postgres {
        database
            .execute("CREATE TYPE mood AS ENUM ('calm', 'loud'); CREATE PUBLICATION cachegate FOR ALL TABLES")
            .await;
        types.extend([("mood", "string", ["calm", "loud"]), ("BOOLEAN", "bool", ["true", "false"])]);
        types.push(("BYTEA", "string", ["one", "two"]));
    } else {
        types
            .extend([("ENUM('calm', 'loud')", "string", ["calm", "loud"]), ("VARBINARY(9)", "string", ["one", "two"])]);
        types.push(("BIGINT UNSIGNED", "int", ["18446744073709551615", "1"]));
    }
    let mut shapes = Vec::new();
    for (n, (sql_type, key_type, [one, other])) in types.iter().enumerate() {
        let tables = format!(
            "CREATE TABLE link{n} (id {sql_type} PRIMARY KEY, target {sql_type});
             CREATE TABLE target{n} (id {sql_type} PRIMARY KEY, n INT);
             INSERT INTO link{n} VALUES ('{one}', '{other}'), ('{other}', '{one}');
             INSERT INTO target{n} VALUES ('{one}', 0), ('{other}', 0)"
        );
        database.execute(&tables).await;
        let sql = format!("SELECT t.n FROM link{n} l JOIN target{n} t ON t.id = l.target WHERE l.id = :key");
        let keys = [one, other].map(|key| (key.to_string(), sql.replace(":key", &format!("'{key}'")))).into();
        let policy = format!("origin: shop\nquery: {sql}\nkey: {{type: {key_type}}}\nresult: many\n");
        shapes.push(Shape { namespace: format!("type{n}"), policy, keys });
    }
    let gateway = replica(&config(&database, ""), &shapes).await;
    for (n, (shape, (sql_type, _, [one, other]))) in shapes.iter().zip(&types).enumerate() {
        shape.compare(&gateway, &database, "the start").await;
        for (sql, key) in [
            (format!("UPDATE target{n} SET n = 1 WHERE id = '{one}'"), other),
            (format!("UPDATE target{n} SET n = 2 WHERE id = '{other}'"), one),
            (format!("DELETE FROM link{n} WHERE id = '{one}'"), one),
        ] {
            database.execute(&sql).await;
            gateway.sync("").await.unwrap();
            assert_eq!(shape.compare(&gateway, &database, &sql).await, [*key], "{sql_type}: {sql}");
        }
    }
}

/// An artist is renamed, and Sync starts. Then the artist's album moves to another, before the rename's reverse query
/// runs. That finds no album, so only the move can drop the old name.
async fn sync_waits_for_the_change_that_a_reverse_query_has_seen(database: Database) {
    let (lock, waiting, unlock) = match database.driver {
        Driver::MySql => (
            "LOCK TABLES album WRITE",
            "SELECT 1 FROM information_schema.processlist WHERE state LIKE 'Waiting for%' AND info LIKE 'SELECT DISTINCT%'",
            "UNLOCK TABLES",
        ),
        _ => (
            "BEGIN; LOCK TABLE album",
            "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'SELECT DISTINCT%'",
            "COMMIT",
        ),
    };
    create_music(&database).await;
    let (log, shapes) = (Proxy::start(database.port()).await, shapes(&["parent"]));
    let gateway = replica(&config(&database, &format!("url: '{}'", database.url_through(log.port()))), &shapes).await;
    shapes[0].compare(&gateway, &database, "the start").await;

    let mut mover = database.session().await;
    mover.execute(lock).await;
    database.execute("UPDATE artist SET name = 'renamed' WHERE id = 1").await;
    eventually("the reverse query waits", async || !database.rows(waiting).await.is_empty()).await;
    // Each wait for Sync gives it the time to go wrong: first to take its barrier, and then to trust that.
    let mut sync = Box::pin(gateway.sync(""));
    assert!(timeout(Duration::from_millis(500), &mut sync).await.is_err());
    log.hold_replies_containing("has moved");
    mover.execute(&format!("UPDATE album SET artist_id = 9, title = 'has moved' WHERE id = 1; {unlock}")).await;
    log.reply_held().await;
    eventually("the reverse query has run", async || gateway.get("parent", 2).await.unwrap().json.contains("renamed"))
        .await;
    assert!(gateway.get("parent", 1).await.unwrap().json.contains(r#""name":"name 1""#), "it has missed the album");
    assert!(timeout(Duration::from_millis(500), &mut sync).await.is_err(), "Sync returned with the old name cached");

    log.release();
    sync.await.unwrap();
    shapes[0].compare(&gateway, &database, "Sync").await;
}
