//! What the log makes of rows and barriers.

use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn values_and_old_rows_are_decoded() {
    let server = server_with(
        r"CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN whole AS numeric(30); CREATE DOMAIN count AS whole;
        CREATE TABLE typed (a int8 PRIMARY KEY, b count, c bool, d mood, e uuid, f date, g bytea, h numeric, i text);
        CREATE TABLE doc (id int PRIMARY KEY, tag text NOT NULL, body text, next int GENERATED ALWAYS AS (id + 1) STORED);
        ALTER TABLE doc ALTER body SET STORAGE EXTERNAL; CREATE UNIQUE INDEX by_tag ON doc (tag) INCLUDE (id);
        CREATE TABLE other (id int); CREATE PUBLICATION cachegate FOR ALL TABLES;
        ALTER DATABASE postgres SET DateStyle = 'German'; ALTER DATABASE postgres SET bytea_output = 'escape'",
    )
    .await;
    let database = followed(&server);
    let mut log = open(&*database, &["typed", "doc"], None).await;
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    server
        .execute(&format!(
            r"INSERT INTO other VALUES (1);
            INSERT INTO typed VALUES (-1, 1e20, true, 'glad', '{uuid}', '2024-02-29', '\x00fe', 1.5, 'é')"
        ))
        .await;
    let expected = format!("- > -1 100000000000000000000 1 'glad' '{uuid}' '2024-02-29' [0, 254] # 'é'");
    assert_eq!(changes(&mut log).await, [expected]);

    let long = format!("'{}'", "x".repeat(36));
    server.execute("INSERT INTO doc VALUES (1, 'a', repeat('x', 9000)); UPDATE doc SET tag = 'b'").await;
    server.execute("UPDATE doc SET id = 2, body = NULL; DELETE FROM doc").await;
    let by_key = [&format!("- > 1 'a' {long} ?"), "1 ? ? ? > 1 'b' ? ?", "1 ? ? ? > 2 'b' null ?", "2 ? ? ? > -"];
    assert_eq!(changes(&mut log).await, by_key);
    drop(log);

    server.execute("INSERT INTO doc VALUES (1, 'a', repeat('x', 9000))").await;
    server.execute("ALTER TABLE doc REPLICA IDENTITY USING INDEX by_tag").await;
    let mut log = open(&*database, &["doc"], None).await;
    server.execute("UPDATE doc SET id = 3; UPDATE doc SET tag = 'b'").await;
    assert_eq!(changes(&mut log).await, ["? 'a' ? ? > 3 'a' ? ?", "? 'a' ? ? > 3 'b' ? ?"]);
    drop(log);

    server.execute(table(&catalog_of(&*database, &["doc"]).await, "doc").full_old_rows_sql.as_ref().unwrap()).await;
    assert_eq!(table(&catalog_of(&*database, &["doc"]).await, "doc").full_old_rows_sql, None);
    let mut log = open(&*database, &["doc"], None).await;
    server.execute("UPDATE doc SET tag = 'c'; UPDATE doc SET body = NULL; DELETE FROM doc").await;
    let (kept, emptied) = (format!("3 'b' {long} ? > 3 'c' {long} ?"), format!("3 'c' {long} ? > 3 'c' null ?"));
    assert_eq!(changes(&mut log).await, [&kept, &emptied, "3 'c' null ? > -"]);

    // A row too large to hold is doubt, and the stream goes on after it.
    server.execute("INSERT INTO doc VALUES (4, 'd', repeat('x', 17000000)), (5, 'e', NULL)").await;
    assert_eq!(changes(&mut log).await, ["unreadable", "- > 5 'e' null ?"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn partitions_and_heirs_count_as_their_table() {
    let server = server_with(
        "CREATE TABLE sale (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF sale FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (name text, id int NOT NULL); ALTER TABLE sale ATTACH PARTITION high DEFAULT;
        ALTER TABLE sale REPLICA IDENTITY FULL;
        CREATE TABLE pet (id int PRIMARY KEY); CREATE TABLE dog (breed text, PRIMARY KEY (id)) INHERITS (pet);
        CREATE PUBLICATION cachegate FOR TABLE sale, pet",
    )
    .await;
    let database = followed(&server);
    for via_root in [false, true] {
        server.execute(&format!("ALTER PUBLICATION cachegate SET (publish_via_partition_root = {via_root})")).await;
        let mut log = open(&*database, &["sale", "pet"], None).await;
        server.execute("INSERT INTO sale VALUES (1, 'a'); UPDATE sale SET id = 11; DELETE FROM sale").await;
        server.execute("INSERT INTO dog VALUES (7, 'pug'); DELETE FROM pet").await;
        assert_eq!(changes(&mut log).await, ["- > 1 'a'", "1 ? > -", "- > 11 'a'", "11 ? > -", "- > 7", "7 > -"]);
    }
    let mut log = open(&*database, &["high"], None).await;
    server.execute("INSERT INTO sale VALUES (12, 'b')").await;
    assert_eq!(changes(&mut log).await, ["- > 'b' 12"]);
    let sql = table(&catalog_of(&*database, &["sale"]).await, "sale").full_old_rows_sql.clone().unwrap();
    assert_eq!(sql, "ALTER TABLE public.low REPLICA IDENTITY FULL; ALTER TABLE public.high REPLICA IDENTITY FULL;");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_barrier_follows_all_commits_and_only_its_own_marker_counts() {
    let server = server_with(ITEM).await;
    let mut log = open(&*followed(&server), &["item"], None).await;
    let mut other = open(&*followed_at(&server, &server.url(), Some("other")), &["item"], None).await;
    configure(&server, "wal_writer_delay", "10s").await;
    let mut uncommitted = server.session().await;
    uncommitted.execute("BEGIN; INSERT INTO item VALUES (2, 'open')").await;
    other.control.barrier(1).await.unwrap();
    server.execute("SELECT pg_logical_emit_message(true, 'cachegate', '1')").await;
    server.execute("SET LOCAL synchronous_commit = off; INSERT INTO item VALUES (3, 'unflushed')").await;
    assert_eq!(changes(&mut log).await, ["- > 3 'unflushed'"]);
    while next_batch(&mut other).await.unwrap().last() != Some(&Event::Barrier(1)) {}
    assert_eq!(changes(&mut other).await, ["- > 3 'unflushed'"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_large_transaction_comes_in_small_batches_at_the_pace_of_its_reader() {
    const ROWS: usize = 200_000;
    let server = server_with(ITEM).await;
    let mut log = open(&*followed(&server), &["item"], None).await;
    server.execute(&format!("INSERT INTO item SELECT n + 1, repeat('x', 100) FROM generate_series(1, {ROWS}) n")).await;
    until_true(&server, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'WalSenderWriteData')").await;
    let mut rows = 0;
    while rows < ROWS {
        let batch = next_batch(&mut log).await.unwrap();
        assert!(batch.len() <= 1024);
        rows += batch.iter().filter(|event| matches!(event, Event::Row(_))).count();
    }
    assert_eq!((rows, changes(&mut log).await.len()), (ROWS, 0));
}
