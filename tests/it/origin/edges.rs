//! Keys that no column can hold, servers that are full, and SQL that is particular to one database.

use super::{Namespace, PRODUCT, answer, composite, origin, policy, product};
use crate::support::database::Database;
use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use cachegate::config::{Driver, OriginConfig, Secret};
use cachegate::error::Error;
use cachegate::key::KeyType;
use cachegate::policy::Policy;
use std::time::Duration;

on_each_server!(a_key_that_its_column_cannot_hold_is_absent, misses_queue_for_the_connections_that_a_user_may_have);

async fn a_key_that_its_column_cannot_hold_is_absent(database: Database) {
    let cases = if database.driver == Driver::MySql {
        [
            ("VARCHAR(9) CHARSET utf8mb3", "tea", "tea🍵"),
            ("TEXT CHARSET latin1", "thé", "чай"),
            ("DATE", "2024-02-29", "x"),
        ]
    } else {
        database.execute("CREATE TYPE mood AS ENUM ('glad')").await;
        [("mood", "glad", "sad"), ("inet", "10.0.0.1", "10.0.0.256"), ("DATE", "2024-02-29", "2023-02-29")]
    };
    for (column, held, unfit) in cases {
        let table = format!("DROP TABLE IF EXISTS t; CREATE TABLE t (n INTEGER, s {column})");
        database.execute(&format!("{table}; INSERT INTO t VALUES (7, '{held}')")).await;
        let expected = [answer(r#"{"n":7}"#), answer("absent")];
        // One connection, since each prepares its own statements.
        let one_connection = origin(&OriginConfig { max_connections: 1, ..database.origin_config() });
        let things = Namespace::on(&one_connection, policy("SELECT n FROM t WHERE s = :key", KeyType::String));
        assert_eq!(things.fetch([held, unfit]).await, expected, "{column}");
        let pairs = Namespace::new(&database, composite("SELECT n FROM t WHERE n = :n AND s = :s"));
        assert_eq!(pairs.fetch([held, unfit].map(|key| format!(r#"[7,"{key}"]"#))).await, expected, "{column}");
        assert_eq!((things.counts().failed, pairs.counts().failed), (0, 0));

        if database.driver == Driver::MySql {
            let prepared = async || database.rows("SHOW GLOBAL STATUS LIKE 'Com_stmt_prepare'").await;
            assert_eq!(things.get(unfit).await, answer("absent"));
            let before = prepared().await;
            assert_eq!(things.get(unfit).await, answer("absent"));
            assert_eq!(prepared().await, before, "{column}");
        }
        // The same kind of error from a row is a failure.
        let overflow = "SELECT n + 9223372036854775807 AS n FROM t WHERE s = :key";
        let failing = Namespace::new(&database, policy(overflow, KeyType::String));
        assert_eq!(failing.fetch([held, unfit]).await, [Err(Error::QueryRejected), answer("absent")], "{column}");
    }
}

async fn misses_queue_for_the_connections_that_a_user_may_have(database: Database) {
    database.create_products(40).await;
    let (owner, user) = match database.driver {
        Driver::MySql => ("root@", "CREATE USER app WITH MAX_USER_CONNECTIONS 3; GRANT SELECT ON shop.* TO app"),
        _ => ("postgres@", "CREATE USER app CONNECTION LIMIT 3; GRANT SELECT ON product TO app"),
    };
    database.execute(user).await;
    let proxy = Proxy::start(database.port()).await;
    let url = Secret::new(database.url_through(proxy.port()).replace(owner, "app@"));
    let config = OriginConfig { url, ..database.origin_config() };
    let (first, unbatched) = (origin(&config), Policy { batch: false, ..policy(PRODUCT, KeyType::Int) });
    let things = Namespace::on(&first, unbatched.clone());
    proxy.hold_replies_containing("product 1");
    let answers = things.fetch([10, 11, 12].into_iter().chain(1..=40));
    eventually("the server refuses many", async || proxy.replies_held() == 3 && proxy.connections() > 12).await;

    let second = origin(&OriginConfig { timeout: Duration::from_millis(500), ..config });
    assert_eq!(Namespace::on(&second, unbatched).fetch(1..=9).await, vec![Err(Error::OriginBusy); 9]);
    assert!(!first.status().breaker_open && !second.status().breaker_open);
    proxy.release();
    assert_eq!(answers.await[3..], (1..=40).map(product).collect::<Vec<_>>());
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_server_without_room_for_statements_is_busy() {
    let database = Database::start(Driver::MySql).await;
    database.create_products(1).await;
    let things = Namespace::new(&database, policy(PRODUCT, KeyType::Int));
    database.execute("SET GLOBAL max_prepared_stmt_count = 0").await;
    assert_eq!(things.get(1).await, Err(Error::OriginBusy));
    database.execute("SET GLOBAL max_prepared_stmt_count = 100").await;
    assert_eq!(things.get(1).await, product(1));
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_procedure_may_return_one_result_set() {
    let database = Database::start(Driver::MySql).await;
    for (name, body, expected) in [
        ("one", "SELECT k AS a", answer(r#"{"a":7}"#)),
        ("two", "SELECT k AS a; SELECT 1 AS b", Err(Error::QueryRejected)),
        ("first_empty", "SELECT k AS a FROM DUAL WHERE FALSE; SELECT 1 AS b", Err(Error::QueryRejected)),
        ("last_empty", "SELECT k AS a; SELECT 1 AS b FROM DUAL WHERE FALSE", Err(Error::QueryRejected)),
    ] {
        database.execute(&format!("CREATE PROCEDURE {name}(k INT) BEGIN {body}; END")).await;
        let things = Namespace::new(&database, policy(&format!("CALL {name}(:key)"), KeyType::Int));
        assert_eq!([things.get(7).await, things.get(7).await], [expected.clone(), expected.clone()], "{name}");
        if expected.is_err() {
            assert!(things.problems().await.contains("more than one result set"));
        }
    }
}

#[tokio::test]
async fn sqlite_has_the_functions_of_its_shell() {
    let database = Database::start(Driver::Sqlite).await;
    let query = "SELECT floor(:key / 2.0) AS f, 'abc' REGEXP '^a.c$' AS r, median(:key) AS m";
    let things = Namespace::new(&database, policy(query, KeyType::Int));
    assert_eq!(things.get(7).await, answer(r#"{"f":3.0,"r":1,"m":7.0}"#));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_types_without_a_binary_form_are_read_as_text() {
    const ISBN: &str = "978-0-393-04002-9";
    let database = Database::start(Driver::Postgres).await;
    let table = "CREATE EXTENSION isn; CREATE TABLE t (id int, isbn isbn13, others isbn13[])";
    database.execute(&format!("{table}; INSERT INTO t VALUES (1, '{ISBN}', '{{{ISBN}}}')")).await;
    let row = format!(r#"{{"id":1,"isbn":"{ISBN}","others":["{ISBN}"]}}"#);
    let by_id = Namespace::new(&database, policy("SELECT * FROM t WHERE id = :key", KeyType::Int));
    assert_eq!(by_id.fetch([1, 2]).await, [Ok(row.clone()), answer("absent")]);
    let by_isbn = Namespace::new(&database, policy("SELECT * FROM t WHERE isbn = :key", KeyType::String));
    assert_eq!(by_isbn.fetch([ISBN, "none"]).await, [Ok(row.clone()), answer("absent")]);
    database.execute("ALTER TABLE t ADD COLUMN n int DEFAULT 5").await;
    assert_eq!(by_id.get(1).await, Ok(row.replace('}', r#","n":5}"#)));
}
