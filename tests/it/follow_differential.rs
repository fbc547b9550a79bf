//! Whatever is written, every key agrees with the database after Sync, and few keys are read again.

mod exact;
mod random;

use crate::support::database::Database;
use crate::support::gateway::{Gateway, Setup, shop_config};
use crate::support::process::eventually;
use cachegate::config::Driver;
use cachegate::pb::{GetResponse, Tier};
use serde_json::Value;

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
