//! Keys, result shapes, altered tables, read-only sessions and key scans.

use super::{Namespace, PRODUCT, answer, composite, many, origin, policy, product};
use crate::support::database::Database;
use cachegate::config::{Driver, OriginConfig, Secret};
use cachegate::error::Error;
use cachegate::key::{KeyRules, KeyType};
use cachegate::policy::Policy;
use sqlx::{Connection, Executor, PgConnection, Row};
use std::ops::ControlFlow;
use std::time::Duration;

on_each_database!(
    every_kind_of_key_finds_its_row,
    results_have_their_shape_and_limit,
    an_altered_table_gives_right_answers,
    a_key_type_that_the_column_contradicts_is_an_error,
    a_query_cannot_write,
    a_scan_yields_every_key,
);

const UUID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";

async fn every_kind_of_key_finds_its_row(database: Database) {
    let hex = UUID.replace('-', "");
    let (uuid, binary, bytes, wide, widest) = match database.driver {
        Driver::MySql => ("CHAR(36)", "BINARY(16)", format!("x'{hex}'"), "BIGINT UNSIGNED", i128::from(u64::MAX)),
        Driver::Postgres => ("uuid", "bytea", format!(r"'\x{hex}'"), "numeric(20)", u64::MAX.into()),
        Driver::Sqlite => ("UUID", "BLOB", format!("x'{hex}'"), "BIGINT", i64::MAX.into()),
    };
    database
        .execute(&format!(
            "CREATE TABLE t (n SMALLINT, s VARCHAR(40), u {uuid}, ut CHAR(36), ub {binary}, w {wide}, d DATE);
             INSERT INTO t VALUES (7, 'x'' OR ''1''=''1', '{UUID}', '{UUID}', {bytes}, {widest}, '2024-02-29')"
        ))
        .await;
    let by = |column: &str, key| policy(&format!("SELECT n FROM t WHERE {column} = :key"), key);
    let (upper, other) = (UUID.to_uppercase(), UUID.replace('6', "7"));
    let both = composite("SELECT n FROM t WHERE s = :s AND n = :n");
    for (policy, present, absent) in [
        (by("n", KeyType::Int), "7", &["65543", "4294967303", "-9223372036854775808", "18446744073709551615"][..]),
        (by("w", KeyType::Int), &widest.to_string(), &["-1", &(widest - 1).to_string()]),
        (by("s", KeyType::String), "x' OR '1'='1", &["x", "%", "y' OR '1'='1"]),
        (by("u", KeyType::Uuid), &upper, &[&other]),
        (by("ut", KeyType::Uuid), &upper, &[&other]),
        (by("ub", KeyType::Uuid), &upper, &[&other]),
        (by("d", KeyType::String), "2024-02-29", &["2024-02-28"]),
        (both, r#"[7,"x' OR '1'='1"]"#, &[r#"[7,"x"]"#, r#"[8,"x' OR '1'='1"]"#]),
        (Policy::new("things", "shop", "SELECT n FROM t;", KeyRules::default()), "", &[]),
    ] {
        let (query, things) = (policy.query.clone(), Namespace::new(&database, policy));
        let keys = [&[present], absent].concat();
        let expected = [vec![answer(r#"{"n":7}"#)], vec![answer("absent"); absent.len()]].concat();
        assert_eq!(things.fetch(&keys).await, expected, "{query}");
        for (key, expected) in keys.iter().zip(expected) {
            assert_eq!(things.get(key).await, expected, "{query} for {key}");
        }
    }
}

async fn results_have_their_shape_and_limit(database: Database) {
    database.create_products(50_000).await;
    let pairs = "CREATE TABLE t (k INTEGER, v TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (2, 'c'), (3, 'long!')";
    database.execute(&format!("{pairs}; INSERT INTO t SELECT 5, name FROM product")).await;
    for batch in [true, false] {
        let one =
            Policy { batch, max_value_size: 9, ..policy("SELECT v FROM t WHERE k = :key ORDER BY v", KeyType::Int) };
        let (absent, oversized, several) = (answer("absent"), answer("oversized"), Err(Error::SeveralRows));
        assert_eq!(
            Namespace::new(&database, one.clone()).fetch(1..=5).await,
            [answer(r#"{"v":"a"}"#), several.clone(), oversized.clone(), absent.clone(), several]
        );
        for (max_value_size, pair) in [(21, r#"[{"v":"b"},{"v":"c"}]"#), (20, "oversized")] {
            let things = Namespace::new(&database, many(Policy { max_value_size, ..one.clone() }));
            let expected = [answer(r#"[{"v":"a"}]"#), answer(pair), absent.clone(), oversized.clone()];
            assert_eq!(things.fetch([1, 2, 4, 5]).await, expected);
            assert_eq!(things.get(1).await, expected[0], "after rows were left unread");
        }
    }
    let twice = Namespace::new(&database, policy("SELECT v, k AS v FROM t WHERE k = :key", KeyType::Int));
    assert_eq!(twice.get(1).await, Err(Error::QueryRejected));
    assert!(twice.problems().await.contains("two columns are named `v`"));
}

async fn an_altered_table_gives_right_answers(database: Database) {
    database.execute("CREATE TABLE t (id INTEGER, a INTEGER); INSERT INTO t VALUES (1, 5)").await;
    let things = Namespace::new(&database, policy("SELECT * FROM t WHERE id = :key", KeyType::Int));
    let unusual = if database.driver == Driver::Postgres { "inet" } else { "VARCHAR(9)" };
    for (change, row) in [
        ("SELECT 1", answer(r#"{"id":1,"a":5}"#)),
        (
            &format!("ALTER TABLE t ADD COLUMN b {unusual} DEFAULT '10.0.0.1'"),
            answer(r#"{"id":1,"a":5,"b":"10.0.0.1"}"#),
        ),
        ("ALTER TABLE t RENAME COLUMN a TO c", answer(r#"{"id":1,"c":5,"b":"10.0.0.1"}"#)),
        ("ALTER TABLE t DROP COLUMN c", answer(r#"{"id":1,"b":"10.0.0.1"}"#)),
        ("ALTER TABLE t DROP COLUMN b", answer(r#"{"id":1}"#)),
        ("DROP TABLE t", Err(Error::QueryRejected)),
        ("CREATE TABLE t (a TEXT, id INTEGER); INSERT INTO t VALUES ('x', 1)", answer(r#"{"a":"x","id":1}"#)),
    ] {
        database.execute(change).await;
        assert_eq!(things.get(1).await, row, "{change}");
        assert_eq!(things.fetch([1, 2]).await[0], row, "{change}");
    }
    assert_eq!(things.get(1_u64 << 40).await, answer("absent"));
    let widen = match database.driver {
        Driver::MySql => "ALTER TABLE t MODIFY id BIGINT;",
        Driver::Postgres => "ALTER TABLE t ALTER id TYPE bigint;",
        Driver::Sqlite => "",
    };
    database.execute(&format!("{widen} UPDATE t SET id = 1099511627776")).await;
    assert_eq!(things.get(1_u64 << 40).await, answer(r#"{"a":"x","id":1099511627776}"#));
}

async fn a_key_type_that_the_column_contradicts_is_an_error(database: Database) {
    database.create_products(9).await;
    for (query, key, sent, advice) in [
        (PRODUCT, KeyType::String, "7abc", "type: int"),
        (PRODUCT, KeyType::Uuid, UUID, "type: int"),
        ("SELECT COUNT(*) FROM product p WHERE p.id = :key OR p.id = 1", KeyType::String, "7abc", "type: int"),
        ("SELECT b.name FROM product a JOIN product b ON b.id = :key", KeyType::String, "7abc", "type: int"),
        ("SELECT id FROM product WHERE name = :key LIMIT 1", KeyType::Int, "0", "type: string"),
    ] {
        let things = Namespace::new(&database, policy(query, key));
        assert_eq!(things.get(sent).await, Err(Error::QueryRejected), "{query}");
        let problems = things.problems().await;
        assert!(problems.contains(advice) && problems.contains("column `"), "{query}: {problems}");
    }
}

async fn a_query_cannot_write(database: Database) {
    database.create_products(1).await;
    let mut writes = vec!["DELETE FROM product WHERE id = :key"];
    let function = match database.driver {
        Driver::MySql => "CREATE FUNCTION wipe() RETURNS INT DETERMINISTIC BEGIN DELETE FROM product; RETURN 1; END",
        Driver::Postgres => "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM product; SELECT 1'",
        Driver::Sqlite => "",
    };
    if !function.is_empty() {
        database.execute(function).await;
        writes.push("SELECT wipe() + :key");
    }
    for write in writes {
        assert_eq!(Namespace::new(&database, policy(write, KeyType::Int)).get(1).await, Err(Error::QueryRejected));
    }
    assert_eq!(Namespace::new(&database, policy(PRODUCT, KeyType::Int)).get(1).await, product(1));
}

async fn scan(things: &Namespace, keys_query: &str, most: usize) -> Result<Vec<String>, Error> {
    let (found, keys) = std::sync::mpsc::channel();
    let mut left = most;
    let each = move |key: cachegate::key::Key| {
        found.send(key.as_str().to_owned()).unwrap();
        left -= 1;
        if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    things.source.scan_keys(keys_query, Duration::from_secs(60), each).await.map(|()| keys.try_iter().collect())
}

async fn a_scan_yields_every_key(database: Database) {
    const IDS: &str = "SELECT id FROM product ORDER BY id; -- all";
    database.create_products(5000).await;
    let things = Namespace::new(&database, policy(PRODUCT, KeyType::Int));
    let all: Vec<_> = (1..=5000).map(|id| id.to_string()).collect();
    assert_eq!(things.source.count_keys(IDS, Duration::from_secs(60)).await, Ok(5000));
    assert_eq!(scan(&things, IDS, usize::MAX).await.unwrap(), all);
    assert_eq!(scan(&things, IDS, 3).await.unwrap(), all[..3]);
    assert_eq!(scan(&things, "SELECT NULLIF(id, 1) * 1.0 FROM product WHERE id < 3", 9).await.unwrap(), ["2"]);
    for broken in ["SELECT id, name FROM product", "SELECT id FROM missing", PRODUCT] {
        assert_eq!(scan(&things, broken, 9).await, Err(Error::QueryRejected), "{broken}");
    }
    let pairs = Namespace::new(&database, composite("SELECT 1 FROM product WHERE id = :n AND name = :s"));
    assert_eq!(scan(&pairs, "SELECT id, name FROM product WHERE id = 7", 9).await.unwrap(), [r#"[7,"product 7"]"#]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_parameters_take_the_type_that_the_query_needs() {
    let database = Database::start(Driver::Postgres).await;
    database
        .execute(
            r#"CREATE FUNCTION twice(n integer) RETURNS integer LANGUAGE sql AS 'SELECT 2 * n';
               CREATE SCHEMA other; CREATE TYPE other."Mood" AS ENUM ('glad'); CREATE EXTENSION citext;
               CREATE TABLE t (mood other."Mood", mail citext); INSERT INTO t VALUES ('glad', 'Ann@Example.com')"#,
        )
        .await;
    for (query, key, sent, expected) in [
        ("SELECT twice(:key)", KeyType::Int, "4", r#"{"twice":8}"#),
        ("SELECT twice(:key)", KeyType::Int, "4294967300", "absent"),
        ("SELECT :key AS k", KeyType::Int, "4", r#"{"k":4}"#),
        ("SELECT :key::int + 1 AS k", KeyType::Int, "4", r#"{"k":5}"#),
        ("SELECT mood FROM t WHERE :key IS NULL OR mail::text <> :key", KeyType::String, "x", r#"{"mood":"glad"}"#),
        ("SELECT mail FROM t WHERE mood = :key", KeyType::String, "glad", r#"{"mail":"Ann@Example.com"}"#),
        ("SELECT mood FROM t WHERE mail = :key", KeyType::String, "ann@example.com", r#"{"mood":"glad"}"#),
    ] {
        assert_eq!(Namespace::new(&database, policy(query, key)).get(sent).await, answer(expected), "{query}");
    }
    let problems = Namespace::new(&database, policy("SELECT int4multirange(), :key", KeyType::Int)).problems().await;
    assert!(problems.contains("multirange; cast it"), "{problems}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn behind_a_pooler_the_limits_hold_and_reach_no_other_client() {
    const SETTINGS: &str =
        "concat(current_setting('transaction_read_only'), ' ', current_setting('statement_timeout'))";
    let database = Database::start(Driver::Postgres).await;
    database.create_products(2).await;
    for setting in ["", "ignore_startup_parameters = options"] {
        let (_pooler, url) = database.pooler(setting).await;
        let origin = origin(&OriginConfig { url: Secret::new(&url), ..database.origin_config() });
        let query = format!("SELECT {SETTINGS} AS s, 1 / (id - 2) AS q FROM product WHERE id = :key");
        let answers = Namespace::on(&origin, policy(&query, KeyType::Int)).fetch([1, 2]).await;
        assert_eq!(answers, [answer(r#"{"s":"on 20s","q":-1}"#), Err(Error::QueryRejected)]);

        let options = url.parse::<sqlx::postgres::PgConnectOptions>().unwrap().extra_float_digits(None);
        let mut other = PgConnection::connect_with(&options).await.unwrap();
        let seen = other.fetch_one(sqlx::AssertSqlSafe(format!("SELECT {SETTINGS}"))).await.unwrap();
        assert_eq!(seen.get::<&str, _>(0), "off 0");
    }
}
