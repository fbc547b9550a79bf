//! Values, transactions and doubt.

use super::*;
use cachegate::follow::log::Cause;

fn images(event: &Event) -> (&[Datum], &[Datum]) {
    let Event::Row(change) = event else { panic!("{event:?} is no row") };
    (change.old.as_deref().unwrap_or_default(), change.new.as_deref().unwrap_or_default())
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn values_arrive_as_a_query_gives_them() {
    let database = start().await;
    let (mut writer, is_mariadb) = (database.session().await, database.is_mariadb().await);
    let int = |value| Some(Datum::Int(value));
    // `None` is for an opaque value.
    let mut cases = vec![
        ("TINYINT UNSIGNED", "255", int(255)),
        ("SMALLINT", "-2", int(-2)),
        ("MEDIUMINT", "-5", int(-5)),
        ("BIGINT UNSIGNED", "18446744073709551615", int(u64::MAX.into())),
        ("BIGINT", "-9223372036854775808", int(i64::MIN.into())),
        ("TIME(2)", "'-00:00:01.25'", None),
        ("DATETIME(3)", "'2020-01-02 03:04:05.678'", None),
        ("TIMESTAMP(6) NULL", "'2020-01-02 03:04:05'", None),
        ("FLOAT", "1.5", None),
        ("DOUBLE", "1.5", None),
        ("DECIMAL(12,3)", "-1.5", None),
        ("SET('a','b')", "'a,b'", None),
        ("POINT", "POINT(1, 2)", None),
        ("DECIMAL(20,0)", "-12345678901234567890", int(-12345678901234567890)),
        ("DECIMAL(9,0)", "999999999", int(999999999)),
        ("YEAR", "2024", int(2024)),
        ("BIT(10)", "513", int(513)),
        ("DATE", "'2024-02-29'", Some(text("2024-02-29"))),
        (r"ENUM('a,b','it''s \\ (x)')", "2", Some(text(r"it's \ (x)"))),
        ("CHAR(100)", "'é😀 '", Some(text("é😀"))),
        ("VARCHAR(10) CHARACTER SET latin1", "'é€Ÿ'", Some(text("é€Ÿ"))),
        ("VARCHAR(10) CHARACTER SET koi8r", "'ж'", Some(Datum::Unknown)),
        ("MEDIUMTEXT", "'long'", Some(text("long"))),
        ("BINARY(4)", "x'0100'", Some(Datum::Bytes(vec![1, 0, 0, 0]))),
        ("VARBINARY(300)", "x'0100'", Some(Datum::Bytes(vec![1, 0]))),
        ("INT", "NULL", Some(Datum::Null)),
        ("INT AS (c1 * 2) STORED", "DEFAULT", int(-4)),
        ("INT AS (c1 * 2) VIRTUAL", "DEFAULT", Some(Datum::Unknown)),
        ("INT INVISIBLE", "3", int(3)),
    ];
    if is_mariadb {
        cases.extend([
            ("UUID", "'123e4567-e89b-12d3-a456-426614170000'", Some(text("123e4567-e89b-12d3-a456-426614170000"))),
            ("UUID", "'00004567-e89b-72d3-a456-426614174000'", Some(text("00004567-e89b-72d3-a456-426614174000"))),
            ("VARCHAR(500) COMPRESSED", "REPEAT('a', 400)", None),
            ("TEXT UNIQUE", "'has a hidden hash'", Some(text("has a hidden hash"))),
        ]);
    } else {
        cases.push(("JSON, INDEX ((CAST(c29 AS UNSIGNED ARRAY))), INDEX ((c1 + 1))", "'[1, 2]'", None));
    }
    let list = |each: &dyn Fn(usize) -> String| (0..cases.len()).map(each).collect::<Vec<_>>().join(", ");
    writer.execute(&format!("CREATE TABLE t ({})", list(&|at| format!("c{at} {}", cases[at].0)))).await;
    writer.execute("CREATE TABLE m (id INT PRIMARY KEY, a INT, b INT); INSERT INTO m VALUES (1, 2, 3)").await;
    writer.execute("CREATE TABLE big (id INT PRIMARY KEY, body LONGBLOB, j JSON)").await;
    let mut follower = Follower::open(&as_root(&database), &["t", "m", "big"], None).await;

    let (columns, values) = (list(&|at| format!("c{at}")), list(&|at| cases[at].1.into()));
    writer.execute(&format!("INSERT INTO t ({columns}) VALUES ({values}); UPDATE t SET c5 = '-00:00:01.26'")).await;
    let changes = follower.changes().await;
    let ((_, inserted), (old, new)) = (images(&changes[0]), images(&changes[1]));
    assert_eq!((inserted.len(), inserted), (cases.len(), old));
    for (at, (sql_type, _, expected)) in cases.iter().enumerate() {
        let found = Some(&old[at]).filter(|datum| !matches!(datum, Datum::Opaque(_)));
        assert_eq!(found, expected.as_ref(), "{sql_type}");
        assert_eq!(old[at] != new[at], at == 5, "{sql_type}");
    }

    // More than one packet, and than the client's default limit.
    writer.execute("INSERT INTO big VALUES (1, REPEAT('a', 17000000), NULL)").await;
    assert!(images(&follower.changes().await[0]).1[1] == Datum::Bytes(vec![b'a'; 17_000_000]));

    writer.execute("SET binlog_row_image = MINIMAL; UPDATE m SET a = 5; SET binlog_row_image = FULL").await;
    let (key, unknown) = (Datum::Int(1), Datum::Unknown);
    let (old, new) = ([key.clone(), unknown.clone(), unknown.clone()], [key, Datum::Int(5), unknown]);
    assert_eq!(images(&follower.changes().await[0]), (&old[..], &new[..]));

    if is_mariadb {
        writer.execute("CREATE TABLE v (id INT PRIMARY KEY) WITH SYSTEM VERSIONING; INSERT INTO v VALUES (1)").await;
        let mut follower = Follower::open(&as_root(&database), &["v"], None).await;
        writer.execute("DELETE FROM v").await;
        assert!(follower.changes().await.contains(&row(TableId(0), &[1], &[])));
    } else {
        writer.execute(r#"INSERT INTO big VALUES (2, '', '{"a": "a long enough text to keep", "b": 1}')"#).await;
        writer.execute("SET binlog_row_value_options = PARTIAL_JSON").await;
        writer.execute("UPDATE big SET id = 3, j = JSON_SET(j, '$.b', 2) WHERE id = 2").await;
        assert_eq!(images(&follower.changes().await[1]).1, [Datum::Int(3), Datum::Bytes(Vec::new()), Datum::Unknown]);
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn each_kind_of_write_is_rows_or_doubt() {
    let database = start().await;
    let (mut writer, is_mariadb) = (database.session().await, database.is_mariadb().await);
    writer.execute("CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE old (id INT) ENGINE = MyISAM").await;
    writer.execute("CREATE TABLE other (id INT); CREATE VIEW v AS SELECT id FROM t").await;
    let (mut early, mut open) = (database.session().await, database.session().await);
    early.execute("XA START 'early'; INSERT INTO t VALUES (-1); XA END 'early'; XA PREPARE 'early'").await;
    open.execute("BEGIN; INSERT INTO t VALUES (-2)").await;
    let mut follower = Follower::open(&as_root(&database), &["t", "old", "v"], None).await;
    let (t, old) = (id(&follower.catalog, "t"), id(&follower.catalog, "old"));
    open.execute("COMMIT").await;
    early.execute("XA COMMIT 'early'").await;
    assert_eq!(follower.changes().await, [row(t, &[], &[-2]), Event::Doubt(None, Cause::Unreadable)]);

    let mut cases = vec![
        ("INSERT INTO other VALUES (1); CREATE TABLE t2 (a INT); CREATE USER t; ANALYZE TABLE t", vec![]),
        ("CREATE TABLE t3 SELECT id FROM other", vec![]),
        ("INSERT INTO old VALUES (1)", vec![row(old, &[], &[1])]),
        (
            "BEGIN; INSERT INTO t VALUES (1); SAVEPOINT a; UPDATE t SET id = 2 WHERE id = 1; COMMIT",
            vec![row(t, &[], &[1]), row(t, &[1], &[2])],
        ),
        ("FLUSH BINARY LOGS; DELETE FROM t WHERE id = 2; FLUSH BINARY LOGS", vec![row(t, &[2], &[])]),
        ("XA START 'a b', 'c'; INSERT INTO t VALUES (3); XA END 'a b', 'c'; XA PREPARE 'a b', 'c'", vec![]),
        ("XA COMMIT 'a b', 'c'", vec![row(t, &[], &[3])]),
        ("XA START 'r'; INSERT INTO t VALUES (4); XA END 'r'; XA PREPARE 'r'; XA ROLLBACK 'r'", vec![]),
        ("XA START 'o'; INSERT INTO t VALUES (5); XA END 'o'; XA COMMIT 'o' ONE PHASE", vec![row(t, &[], &[5])]),
        (
            "SET binlog_format = MIXED; UPDATE other SET id = 2; SET binlog_format = ROW",
            vec![Event::Doubt(None, Cause::Statement)],
        ),
        ("/* why */ TRUNCATE `shop`.`t`", vec![Event::Doubt(Some(t), Cause::Truncate)]),
        ("ALTER TABLE t COMMENT 'the same columns'", vec![Event::Doubt(Some(t), Cause::Ddl)]),
        ("CREATE OR REPLACE VIEW v AS SELECT id FROM t", vec![Event::Doubt(None, Cause::Ddl)]),
    ];
    if is_mariadb {
        cases.push((
            "INSERT INTO t VALUES (6); SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10; \
             UPDATE t SET id = 7; SET GLOBAL log_bin_compress = OFF",
            vec![row(t, &[], &[6]), Event::Doubt(Some(t), Cause::Unreadable)],
        ));
    } else {
        cases.push(("SET binlog_transaction_compression = ON; INSERT INTO t VALUES (6)", vec![row(t, &[], &[6])]));
    }
    cases.push(("SET GLOBAL binlog_checksum = NONE; INSERT INTO t VALUES (9)", vec![row(t, &[], &[9])]));
    for (sql, expected) in cases {
        writer.execute(sql).await;
        assert_eq!(follower.changes().await, expected, "{sql}");
    }

    writer.execute("ALTER TABLE t ADD name TEXT FIRST").await;
    assert!(follower.try_changes().await.unwrap_err().0.contains("has changed"));
    assert!(follower.log.events.next().await.is_none());
    assert!(as_root(&database).open(&follower.catalog, None).await.is_err());

    database.create_products(30_000).await;
    let mut follower = Follower::open(&as_root(&database), &["product"], None).await;
    writer.execute("UPDATE product SET name = 'x'").await;
    let mut left = 30_001;
    while left > 0 {
        let batch = follower.batch().await.unwrap();
        assert!(batch.len() < 2_000, "a batch of {}", batch.len());
        left -= batch.len();
    }
    writer.execute("XA START 'big'; DELETE FROM product; XA END 'big'; XA PREPARE 'big'; XA COMMIT 'big'").await;
    assert_eq!(follower.changes().await, [Event::Doubt(None, Cause::Unreadable)]);
}
