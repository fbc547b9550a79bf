//! The table of SQL types and their JSON in docs/origins.md.

use super::{Namespace, answer, policy};
use crate::support::database::Database;
use cachegate::config::Driver;
use cachegate::key::KeyType;

/// A column's type, a value in SQL, and its JSON.
type Case = (&'static str, &'static str, &'static str);

const MYSQL: &[Case] = &[
    ("TINYINT(1)", "-128", "-128"),
    ("TINYINT(1) UNSIGNED", "255", "255"),
    ("SMALLINT", "-32768", "-32768"),
    ("MEDIUMINT", "-8388608", "-8388608"),
    ("INT UNSIGNED", "4294967295", "4294967295"),
    ("INT(5) ZEROFILL", "7", "7"),
    ("BIGINT", "-9223372036854775808", "-9223372036854775808"),
    ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
    ("BIT(1)", "1", "1"),
    ("BIT(64)", "0xFF00000000000001", "18374686479671623681"),
    ("YEAR", "2024", "2024"),
    ("DECIMAL(10,2)", "19.9", r#""19.90""#),
    (
        "DECIMAL(50,20)",
        "-123456789012345678901234567890.5",
        r#""-123456789012345678901234567890.50000000000000000000""#,
    ),
    ("FLOAT", "0.1", "0.1"),
    ("DOUBLE", "0.30000000000000004", "0.30000000000000004"),
    ("VARCHAR(20)", r#"'é"\\\n🍣'"#, r#""é\"\\\n🍣""#),
    ("VARCHAR(9) COLLATE utf8mb4_bin", "'bin'", r#""bin""#),
    ("TEXT CHARACTER SET latin1 COLLATE latin1_bin", "'é'", r#""é""#),
    ("CHAR(3)", "''", r#""""#),
    ("ENUM('a','b') COLLATE utf8mb4_bin", "'b'", r#""b""#),
    ("SET('a','b')", "'a,b'", r#""a,b""#),
    ("VARBINARY(9)", "'text'", r#""dGV4dA==""#),
    ("BLOB", "0x00FF", r#""AP8=""#),
    ("DATE", "'2024-02-29'", r#""2024-02-29""#),
    ("DATE", "'0000-00-00'", r#""0000-00-00""#),
    ("TIME", "'13:05:00'", r#""13:05:00""#),
    ("TIME", "'00:00:00'", r#""00:00:00""#),
    ("TIME(3)", "'-838:59:58.5'", r#""-838:59:58.5""#),
    ("DATETIME(6)", "'2024-02-29 13:05:00.25'", r#""2024-02-29T13:05:00.25""#),
    ("DATETIME", "'2024-02-29'", r#""2024-02-29T00:00:00""#),
    ("DATETIME", "'0000-00-00'", r#""0000-00-00 00:00:00""#),
    ("TIMESTAMP NULL", "'2024-02-29 13:05:00'", r#""2024-02-29T16:05:00Z""#),
];

const POSTGRES: &[Case] = &[
    ("smallint", "-32768", "-32768"),
    ("integer", "2147483647", "2147483647"),
    ("bigint", "-9223372036854775808", "-9223372036854775808"),
    ("oid", "4294967295", "4294967295"),
    ("numeric(10,2)", "19.9", r#""19.90""#),
    ("numeric", "0", r#""0""#),
    ("numeric", "-0.000000012300", r#""-0.000000012300""#),
    ("numeric", "1e20", r#""100000000000000000000""#),
    ("numeric", "123456789012345678901234567890.00001", r#""123456789012345678901234567890.00001""#),
    ("numeric[]", "'{NaN,Infinity,-Infinity}'", r#"["NaN","Infinity","-Infinity"]"#),
    ("real[]", "'{0.1,NaN,-Infinity}'", r#"[0.1,"NaN","-Infinity"]"#),
    ("float8[]", "'{0.30000000000000004,Infinity}'", r#"[0.30000000000000004,"Infinity"]"#),
    ("boolean[]", "'{t,f}'", "[true,false]"),
    ("text", r#"E'é"\\\n🍣'"#, r#""é\"\\\n🍣""#),
    ("char(3)", "'a'", r#""a  ""#),
    ("mood", "'glad'", r#""glad""#),
    ("mood[]", "'{glad,NULL}'", r#"["glad",null]"#),
    ("uuid", "'67E55044-10B1-426F-9247-BB680E5FE0C8'", r#""67e55044-10b1-426f-9247-bb680e5fe0c8""#),
    ("bytea", r"'\x00ff'", r#""AP8=""#),
    ("date[]", "'{2024-02-29,1999-12-31,infinity}'", r#"["2024-02-29","1999-12-31","infinity"]"#),
    ("date[]", "'{0044-03-15 BC,5874897-12-31}'", r#"["0044-03-15 BC","5874897-12-31"]"#),
    ("time[]", "'{13:05:00,24:00:00}'", r#"["13:05:00","24:00:00"]"#),
    ("timestamp", "'1969-02-28 13:05:00.25'", r#""1969-02-28T13:05:00.25""#),
    ("timestamptz", "'2024-02-29 13:05:00-03'", r#""2024-02-29T16:05:00Z""#),
    ("timestamptz", "'-infinity'", r#""-infinity""#),
    ("json", r#"'{"a":[1.10,123456789012345678901234567890]}'"#, r#"{"a":[1.10,123456789012345678901234567890]}"#),
    ("jsonb", r#"'{"a \" b\\": [1, " "]}'"#, r#"{"a \" b\\":[1," "]}"#),
    ("integer[]", "'{{1,2},{3,NULL}}'", "[[1,2],[3,null]]"),
    ("text[]", "'{}'", "[]"),
    ("positive", "7", "7"),
    ("positive[]", "'{7}'", "[7]"),
    ("interval", "'1 day 2 hours'", r#""1 day 02:00:00""#),
    ("timetz", "'13:05:00+02'", r#""13:05:00+02""#),
    ("inet", "'10.0.0.1'", r#""10.0.0.1""#),
    ("inet[]", "'{10.0.0.1}'", r#"["10.0.0.1/32"]"#),
    ("int4range", "'[1,5)'", r#""[1,5)""#),
    ("point", "'(1,2)'", r#""(1,2)""#),
    ("bit(3)", "'101'", r#""101""#),
    ("pair", "'(,)'", r#""(,)""#),
    ("tsvector", "'a b'", r#""'a' 'b'""#),
];

const SQLITE: &[Case] = &[
    ("INTEGER", "-9223372036854775808", "-9223372036854775808"),
    ("INTEGER", "'seven'", r#""seven""#),
    ("BOOLEAN", "TRUE", "1"),
    ("NUMERIC(10,2)", "19.90", "19.9"),
    ("REAL", "9e999", r#""Infinity""#),
    ("TEXT", r#"'é"\🍣'"#, r#""é\"\\🍣""#),
    ("TEXT", "''", r#""""#),
    ("TEXT", "x'00ff'", r#""AP8=""#),
    ("BLOB", "x''", r#""""#),
    ("DATETIME", "'2024-02-29 13:05:00'", r#""2024-02-29 13:05:00""#),
];

on_each_database!(each_type_has_its_json);

async fn each_type_has_its_json(database: Database) {
    let (setup, cases) = match database.driver {
        Driver::MySql => ("SET GLOBAL time_zone = '+05:00'; SET time_zone = '-03:00', sql_mode = '';", MYSQL),
        Driver::Postgres => (
            "CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN positive AS integer CHECK (VALUE > 0);
             CREATE TYPE pair AS (a integer, b text); ALTER DATABASE postgres SET timezone = 'Asia/Tokyo';",
            POSTGRES,
        ),
        Driver::Sqlite => ("", SQLITE),
    };
    let columns: String = cases.iter().enumerate().map(|(index, case)| format!(", c{index} {}", case.0)).collect();
    let values: String = cases.iter().map(|case| format!(", {}", case.1)).collect();
    let rows = format!("INSERT INTO t VALUES (1{values}); INSERT INTO t (id) VALUES (2)");
    database.execute(&format!("{setup} CREATE TABLE t (id INTEGER PRIMARY KEY{columns}); {rows}")).await;

    let row = |id, json: fn(&Case) -> &str| {
        let fields: String = cases.iter().enumerate().map(|(at, case)| format!(r#","c{at}":{}"#, json(case))).collect();
        Ok(format!(r#"{{"id":{id}{fields}}}"#))
    };
    let expected = [row(1, |case| case.2), row(2, |_| "null")];
    let things = Namespace::new(&database, policy("SELECT * FROM t WHERE id = :key -- all", KeyType::Int));
    assert_eq!([things.get(1).await, things.get(2).await], expected);
    assert_eq!(things.fetch([1, 2]).await, expected);
    assert_eq!(things.counts().sent, 3);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mysql_keeps_its_own_meanings() {
    let database = Database::start(Driver::MySql).await;
    database.execute("CREATE TABLE t (id INT, j JSON, place POINT); INSERT INTO t VALUES (1, '[1]', NULL)").await;
    let things = |query| Namespace::new(&database, policy(query, KeyType::Int));

    let problems = things("SELECT place FROM t WHERE id = :key").problems().await;
    assert!(problems.contains("column `place` has the type GEOMETRY; select `ST_AsText(place)`"), "{problems}");
    // MariaDB's JSON is text.
    let json = if database.is_mariadb().await { r#""[1]""# } else { "[1]" };
    let row = things("SELECT j, 0 || 1 AS either, NULL AS nothing FROM t WHERE id = :key").get(1).await;
    assert_eq!(row.unwrap(), format!(r#"{{"j":{json},"either":1,"nothing":null}}"#));

    database.execute("SET GLOBAL autocommit = 0, sql_select_limit = 1").await;
    let ids = things("SELECT id FROM t WHERE id = :key");
    assert_eq!(ids.get(2).await.unwrap(), "absent");
    database.execute("INSERT INTO t (id) VALUES (2); COMMIT").await;
    assert_eq!(ids.fetch([1, 2]).await, [answer(r#"{"id":1}"#), answer(r#"{"id":2}"#)]);
}
