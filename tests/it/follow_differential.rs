//! Whatever is written, every key agrees with the database after Sync, and few keys are read again.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, Setup, shop_config};
use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use crate::support::redis::Redis;
use cachegate::config::Driver;
use cachegate::pb::{GetResponse, Tier};
use fastrand::Rng;
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection};
use std::time::Duration;
use tokio::time::timeout;

on_each_database!(every_key_agrees_with_the_database_after_sync);
on_each_server!(
    keys_and_joins_of_each_type_are_followed,
    a_change_reloads_only_its_own_keys,
    sync_waits_for_the_change_that_a_reverse_query_has_seen
);

const IDS: u32 = 10;
const TRACKS: u32 = 20;

const SCHEMA: &str = "
    CREATE TABLE artist (id INT PRIMARY KEY, name VARCHAR(40), mentor_id INT);
    CREATE TABLE album (id INT PRIMARY KEY, artist_id INT, title VARCHAR(40), sold INT);
    CREATE TABLE track (id INT PRIMARY KEY, album_id INT, name VARCHAR(40), plays INT);
    CREATE TABLE review (id INT PRIMARY KEY, album_id INT, stars INT,
        FOREIGN KEY (album_id) REFERENCES album (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE VIEW listing AS SELECT a.id, a.title, r.name, (SELECT count(*) FROM track t WHERE t.album_id = a.id) AS tracks
        FROM album a LEFT JOIN artist r ON r.id = a.artist_id;
    CREATE VIEW short_listing AS SELECT id, name FROM listing";

/// Equalities tie each of their tables to the key.
const TIED: &[(&str, &str)] = &[
    ("row", "SELECT id, title FROM album WHERE id = :key"),
    ("list", "SELECT * FROM track WHERE album_id = :key"),
    ("total", "SELECT count(*) AS n, sum(plays) AS plays FROM track WHERE album_id = :key"),
    ("by_name", "SELECT id FROM artist WHERE name = :name"),
    ("pair", "SELECT id FROM track WHERE album_id = :key AND plays = :part"),
    ("page", "SELECT id, name FROM track WHERE album_id = :key ORDER BY id LIMIT 1 OFFSET :page"),
    ("parent", "SELECT title, name FROM album a JOIN artist r ON r.id = a.artist_id WHERE a.id = :key"),
    (
        "grandparent",
        "SELECT t.name, r.name AS artist FROM track t JOIN album a ON a.id = t.album_id AND a.sold > 0
         JOIN artist r ON r.id = a.artist_id WHERE t.id = :key",
    ),
    ("grandchildren", "SELECT t.id, t.name FROM album a, track t WHERE t.album_id = a.id AND a.artist_id = :key"),
    (
        "outer_join",
        "SELECT title, name FROM album a LEFT JOIN track t ON t.album_id = a.id AND plays > 0 WHERE a.id = :key",
    ),
    (
        "self_join",
        "SELECT r.name, m.name AS mentor FROM artist r JOIN artist m ON m.id = r.mentor_id WHERE r.id = :key",
    ),
    ("text_join", "SELECT t.id FROM album a JOIN track t ON t.name = a.title WHERE a.id = :key"),
    ("double_join", "SELECT t.id FROM album a JOIN track t ON t.name = a.title AND t.plays = a.sold WHERE a.id = :key"),
    (
        "correlated",
        "SELECT (SELECT max(plays) FROM track WHERE album_id = a.id) AS most,
         (SELECT name FROM artist WHERE id = artist_id) AS artist FROM album a WHERE id = :key",
    ),
    ("among", "SELECT title FROM album WHERE id IN (SELECT album_id FROM track WHERE id = :key)"),
    (
        "without",
        "SELECT id FROM album a WHERE artist_id = :key AND NOT EXISTS (SELECT 1 FROM track WHERE album_id = a.id)",
    ),
    (
        "cte",
        "WITH played AS (SELECT album_id, sum(plays) AS plays FROM track GROUP BY album_id)
         SELECT title, plays FROM album JOIN played ON album_id = id WHERE id = :key",
    ),
    (
        "both",
        "SELECT * FROM (SELECT id, title FROM album UNION ALL SELECT album_id, name FROM track) u WHERE id = :key",
    ),
    ("view", "SELECT * FROM listing WHERE id = :key"),
    ("nested_view", "SELECT name FROM short_listing WHERE id = :key"),
    ("grouped_view", "SELECT * FROM contents WHERE id = :key"),
    ("cascade", "SELECT id, stars FROM review WHERE album_id = :key"),
];

/// Some change of theirs may reach any key.
const UNTIED: &[(&str, &str)] = &[
    ("either", "SELECT id FROM album WHERE id = :key OR artist_id = :key"),
    ("preserved", "SELECT a.id, t.name FROM album a LEFT JOIN track t ON t.album_id = a.id AND a.id = :key"),
    ("best", "SELECT * FROM (SELECT id FROM album ORDER BY sold, id LIMIT 4) best WHERE id = :key"),
    ("ranked", "SELECT * FROM (SELECT id, rank() OVER (ORDER BY sold) AS place FROM album) ranked WHERE id = :key"),
    ("above", "SELECT title FROM album WHERE id = :key AND sold > (SELECT avg(sold) FROM album)"),
    (
        "mentors",
        "WITH RECURSIVE up AS (SELECT id, mentor_id FROM artist WHERE id = :key
         UNION SELECT r.id, r.mentor_id FROM up JOIN artist r ON r.id = up.mentor_id) SELECT id FROM up",
    ),
    ("cascaded_row", "SELECT album_id, stars FROM review WHERE id = :key"),
];

struct Shape {
    namespace: String,
    policy: String,
    /// Each with the SQL for its answer.
    keys: Vec<(String, String)>,
}

impl Shape {
    fn new(&(namespace, sql): &(&str, &str)) -> Self {
        let second = [":part", ":page"].into_iter().find(|name| sql.contains(name));
        let key = match second {
            Some(name) => {
                let (name, is_variant) = (&name[1..], name == ":page");
                format!("{{parts: [{{name: first, type: int}}, {{name: {name}, type: int, variant: {is_variant}}}]}}")
            }
            None if sql.contains(":name") => "{type: string}".into(),
            None => "{type: int}".into(),
        };
        let query = if second.is_some() { sql.replace(":key", ":first") } else { sql.replace(":name", ":key") };
        let query = Value::from(query);
        let policy = format!("origin: shop\nquery: {query}\nkey: {key}\nresult: many\nttl: 1h\nabsent_ttl: 1h\n");
        let keys = (1..=IDS).flat_map(|id| {
            let sql = sql.replace(":key", &id.to_string()).replace(":name", &format!("'name {id}'"));
            match second {
                Some(name) => (0..2).map(|n| (format!("[{id},{n}]"), sql.replace(name, &n.to_string()))).collect(),
                None if key.contains("string") => vec![(format!("name {id}"), sql)],
                None => vec![(id.to_string(), sql)],
            }
        });
        Self { namespace: namespace.into(), keys: keys.collect(), policy }
    }

    /// Compares every key with the database, and returns those that the gateway read again.
    async fn compare(&self, gateway: &Gateway, database: &Database, after: &str) -> Vec<&str> {
        let answers = gateway.batch_get(&self.namespace, self.keys.iter().map(|(key, _)| key)).await.unwrap();
        let mut reloaded = Vec::new();
        for ((key, sql), answer) in self.keys.iter().zip(answers) {
            let mut expected = database.rows(sql).await;
            expected.sort();
            assert_eq!(sorted_rows(&answer), expected, "key {key} of `{}`, after {after}", self.namespace);
            reloaded.extend((answer.tier() == Tier::Origin).then_some(key.as_str()));
        }
        reloaded
    }
}

fn sorted_rows(answer: &GetResponse) -> Vec<Vec<String>> {
    let text = |value: &Value| match value {
        Value::Null => "NULL".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let rows: Vec<serde_json::Map<_, _>> =
        serde_json::from_str(if answer.found { &answer.json } else { "[]" }).unwrap();
    let mut rows: Vec<Vec<_>> = rows.iter().map(|row| row.values().map(text).collect()).collect();
    rows.sort();
    rows
}

/// Artist N has albums 2N - 1 and 2N, and album N has tracks 2N - 1 and 2N.
async fn create_music(database: &Database) {
    let names = match database.driver {
        Driver::MySql => "group_concat(concat(upper(t.name), '!') ORDER BY t.id SEPARATOR ', ')",
        _ => "string_agg(upper(t.name) || '!', ', ' ORDER BY t.id)",
    };
    // The servers print a view in their own way, with casts, parentheses and qualified names.
    let contents = format!(
        "CREATE VIEW contents AS SELECT a.id, COALESCE({names}, 'none') AS names,
         CASE WHEN max(t.plays) BETWEEN 1 AND 2 THEN 'played' END AS state
         FROM album a LEFT JOIN track t ON t.album_id = a.id AND t.name NOT IN ('name 3', 'name 4')
         WHERE a.title LIKE 'name%' AND a.artist_id IN (SELECT id FROM artist) GROUP BY a.id"
    );
    let mut sql = vec![SCHEMA.to_owned(), contents];
    for id in 1..=IDS {
        sql.push(format!("INSERT INTO artist VALUES ({id}, 'name {id}', {})", id + 1));
        sql.push(format!("INSERT INTO album VALUES ({id}, {}, 'name {id}', {})", id.div_ceil(2), id % 3));
        sql.push(format!("INSERT INTO review VALUES ({id}, {id}, 1)"));
    }
    let track =
        |id: u32| format!("INSERT INTO track VALUES ({id}, {}, 'name {}', {})", id.div_ceil(2), id % IDS, id % 3);
    sql.extend((1..=TRACKS).map(track));
    if database.driver == Driver::Postgres {
        sql.extend(
            ["artist", "album", "track", "review"].map(|table| format!("ALTER TABLE {table} REPLICA IDENTITY FULL")),
        );
        sql.push("CREATE PUBLICATION cachegate FOR ALL TABLES".into());
    }
    database.execute(&sql.join(";")).await;
}

fn random_statement(random: &mut Rng) -> String {
    let (id, track, number) = (random.u32(1..=IDS), random.u32(1..=TRACKS), random.u32(0..3));
    let other = (id + random.u32(0..IDS - 1)) % IDS + 1;
    let link = if random.u32(0..8) == 0 { "NULL".into() } else { random.u32(1..=IDS).to_string() };
    let name = format!("'name {}'", random.u32(1..=IDS));
    let replace =
        |table, id, rest| format!("DELETE FROM {table} WHERE id = {id}; INSERT INTO {table} VALUES ({id}, {rest})");
    match random.u32(0..17) {
        0 => format!("UPDATE artist SET name = {name} WHERE id = {id}"),
        1 => format!("UPDATE artist SET mentor_id = {link} WHERE id = {id}"),
        2 => format!("DELETE FROM artist WHERE id = {id}"),
        3 => replace("artist", id, format!("{name}, {link}")),
        4 => format!("UPDATE album SET artist_id = {link} WHERE id = {id}"),
        5 => format!("UPDATE album SET title = {name} WHERE id = {id}"),
        6 => format!("UPDATE album SET sold = {number} WHERE artist_id = {id}"),
        7 => format!("DELETE FROM album WHERE id = {other}; UPDATE album SET id = {other} WHERE id = {id}"),
        8 | 9 => replace("album", id, format!("{link}, {name}, {number}")),
        10 => format!("UPDATE track SET album_id = {link} WHERE id = {track}"),
        11 => format!("UPDATE track SET name = {name} WHERE id = {track}"),
        12 => format!("UPDATE track SET plays = {number} WHERE album_id = {id}"),
        13 => format!("DELETE FROM track WHERE id = {track}"),
        14 => replace("track", track, format!("{link}, {name}, {number}")),
        _ => format!(
            "DELETE FROM review WHERE id = {id}; INSERT INTO review SELECT {id}, id, {number} FROM album WHERE id = {other}"
        ),
    }
}

fn random_transaction(random: &mut Rng) -> String {
    let statements: Vec<_> = (0..random.u32(1..=3)).map(|_| random_statement(random)).collect();
    format!("BEGIN; {}; {}", statements.join("; "), if random.u32(0..10) == 0 { "ROLLBACK" } else { "COMMIT" })
}

/// With a `max_lag` that a busy machine does not reach, and more of the `follow` mapping.
fn config(database: &Database, more: &str) -> String {
    shop_config(&database.url()) + &format!("    follow: {{max_lag: 60s, {more}}}\n")
}

async fn replica(config: &str, shapes: &[Shape]) -> Gateway {
    let setup = shapes.iter().fold(Setup::new(config), |setup, shape| setup.policy(&shape.namespace, &shape.policy));
    let gateway = setup.start().await;
    eventually("Sync succeeds", async || gateway.sync("").await.is_ok()).await;
    gateway
}

fn shapes(names: &[&str]) -> Vec<Shape> {
    names.iter().map(|name| Shape::new(TIED.iter().find(|(namespace, _)| namespace == name).unwrap())).collect()
}

async fn every_key_agrees_with_the_database_after_sync(database: Database) {
    let setting = |name, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, rounds) = (setting("DIFFERENTIAL_SEED", 1), setting("DIFFERENTIAL_ROUNDS", 30) as usize);
    create_music(&database).await;
    let (redis, shapes) = (Redis::start().await, TIED.iter().chain(UNTIED).map(Shape::new).collect::<Vec<_>>());
    let config = config(&database, "") + &redis.config();
    let gateways = [replica(&config, &shapes).await, replica(&config, &shapes).await];
    for shape in &shapes {
        shape.compare(&gateways[0], &database, "the start").await;
    }

    let (mut random, mut reloads) = (Rng::with_seed(seed), vec![0; shapes.len()]);
    for round in 0..rounds {
        let transactions: Vec<_> = (0..random.u32(1..=2)).map(|_| random_transaction(&mut random)).collect();
        for transaction in &transactions {
            database.execute(transaction).await;
        }
        gateways[random.usize(0..2)].sync("").await.unwrap();
        let (gateway, after) =
            (&gateways[random.usize(0..2)], format!("round {round} of seed {seed}: {transactions:?}"));
        for (shape, reloads) in shapes.iter().zip(&mut reloads) {
            *reloads += shape.compare(gateway, &database, &after).await.len();
        }
    }
    // SQLite does not say which table has changed.
    if database.driver != Driver::Sqlite {
        for (shape, reloads) in shapes.iter().zip(reloads).take(TIED.len()) {
            let reads = rounds * shape.keys.len();
            println!("{}: {reloads} of {reads} reads were reloads", shape.namespace);
            assert!((1..reads * 2 / 5).contains(&reloads), "`{}`: {reloads} of {reads}", shape.namespace);
        }
    }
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
    if database.driver == Driver::Postgres || crate::follow_mysql::is_mariadb(&database).await {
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

/// A connection that keeps its locks between statements.
enum Writer {
    MySql(MySqlConnection),
    Postgres(PgConnection),
}

impl Writer {
    async fn connect(database: &Database) -> Self {
        match database.driver {
            Driver::MySql => Self::MySql(MySqlConnection::connect(&database.url()).await.unwrap()),
            _ => Self::Postgres(PgConnection::connect(&database.url()).await.unwrap()),
        }
    }

    async fn execute(&mut self, sql: &str) {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        match self {
            Self::MySql(connection) => sql.execute(connection).await.map(drop).unwrap(),
            Self::Postgres(connection) => sql.execute(connection).await.map(drop).unwrap(),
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

    let mut mover = Writer::connect(&database).await;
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
