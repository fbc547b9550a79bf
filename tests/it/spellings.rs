//! Spellings that a database takes as equal: no row is cached where its own key would not reach it, or called absent.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, shop_config};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::shop::name;
use cachegate::config::Driver;
use cachegate::key::{Equality, Folded};
use cachegate::origin::equality_of_mysql_collation;
use cachegate::pb::Tier;
use std::collections::HashMap;

const UUID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";
const BARE_UUID: &str = "67e5504410b1426f9247bb680e5fe0c8";

/// A column's type, a row's own key, and another spelling that finds the row.
type Case = (&'static str, &'static str, &'static str);

async fn cases(database: &Database) -> Vec<Case> {
    match database.driver {
        Driver::MySql => {
            let mut cases = vec![
                ("DATE", "2024-02-09", "2024-2-9"),
                ("DATETIME", "2024-02-09T10:00:00", "2024-02-09 10:00"),
                ("VARCHAR(20) COLLATE utf8mb4_german2_ci", "Müller", "Mueller"),
                ("VARCHAR(20) COLLATE utf8mb4_german2_ci", "Mueller", "Müller"),
                ("VARCHAR(20) COLLATE latin1_swedish_ci", "über", "yber"),
                ("VARCHAR(20) COLLATE utf8mb4_roman_ci", "julius", "ivlivs"),
                ("VARCHAR(20) COLLATE utf8mb4_general_ci", "[true]", "[TRUE]"),
                ("VARCHAR(20) COLLATE utf8mb4_unicode_ci", "ʦar", "tsar"),
                ("VARCHAR(20) COLLATE utf8mb4_unicode_ci", "tsar", "ʦar"),
            ];
            if database.is_mariadb().await {
                cases.extend([
                    ("UUID", UUID, BARE_UUID),
                    ("INET6", "2001:db8::1", "2001:db8:0::1"),
                    ("YEAR", "2024", "24"),
                ]);
            }
            cases
        }
        Driver::Postgres => {
            let collation = |name, locale| {
                format!("CREATE COLLATION {name} (provider = icu, locale = '{locale}', deterministic = false);")
            };
            let phonebook = collation("phonebook", "de-u-co-phonebk-ks-level1");
            let unpunctuated = collation("unpunctuated", "und-u-ka-shifted");
            database.execute(&format!("{phonebook} {unpunctuated} CREATE EXTENSION citext")).await;
            vec![
                ("date", "2024-02-09", "Feb 9, 2024"),
                ("timestamptz", "2024-02-09T10:00:00Z", "2024-02-09T11:00:00+01"),
                ("boolean", "true", "yes"),
                ("interval", "1 day", "24 hours"),
                ("inet", "10.0.0.1", "10.0.0.1/32"),
                ("citext", "[true]", "[TRUE]"),
                ("text COLLATE phonebook", "Müller", "Mueller"),
                ("text COLLATE unpunctuated", "a-b", "ab"),
            ]
        }
        Driver::Sqlite => vec![("NUMERIC", "7", "7.0"), ("TEXT COLLATE NOCASE", "[true]", "[TRUE]")],
    }
}

/// Makes an empty table `tN` for each case, and returns the policies of `plainN` and of `filteredN`.
async fn create_tables(database: &Database, cases: &[Case]) -> Vec<(String, String)> {
    let mut policies = Vec::new();
    for (index, (column, ..)) in cases.iter().enumerate() {
        database.execute(&format!("CREATE TABLE t{index} (id {column}, name TEXT)")).await;
        let key = if *column == "YEAR" { "int" } else { "string" };
        let policy = format!("origin: shop\nquery: SELECT name FROM t{index} WHERE id = :key\nkey: {{type: {key}}}\n");
        policies.push((format!("filtered{index}"), format!("{policy}bloom: {{keys_query: SELECT id FROM t{index}}}")));
        policies.push((format!("plain{index}"), policy));
    }
    policies
}

async fn a_rows_own_key_invalidates_every_spelling_that_finds_it(database: Database) {
    let (cases, redis) = (cases(&database).await, Redis::start().await);
    let policies = create_tables(&database, &cases).await;
    let policies: Vec<_> = policies.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    let config = shop_config(&database.url()) + &redis.config();
    let (writer, reader) = (Gateway::start(&config, &policies).await, Gateway::start(&config, &policies).await);
    let mut wrong = Vec::new();
    for (index, (column, own, other)) in cases.into_iter().enumerate() {
        let namespaces = [format!("plain{index}"), format!("filtered{index}")];
        for (change, expected) in [
            ("SELECT 1".into(), ""),
            (format!("INSERT INTO t{index} VALUES ('{own}', 'old')"), "old"),
            (format!("UPDATE t{index} SET name = 'new'"), "new"),
        ] {
            database.execute(&change).await;
            for namespace in &namespaces {
                writer.invalidate(namespace, [own]).await.unwrap();
                for (gateway, key) in [(&reader, other), (&writer, other), (&reader, own)] {
                    if name(&gateway.get(namespace, key).await.unwrap()) != expected {
                        wrong.push(format!("{column}: {namespace} has not {expected:?} for {key}"));
                    }
                }
            }
        }
        assert_eq!(reader.get(&namespaces[0], other).await.unwrap().tier(), Tier::L1, "{column}: it is still cached");
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

async fn a_bloom_filter_hides_no_row_under_another_spelling(database: Database) {
    let cases = cases(&database).await;
    let policies = create_tables(&database, &cases).await;
    let policies: Vec<_> = policies.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    for (index, (_, own, _)) in cases.iter().enumerate() {
        database.execute(&format!("INSERT INTO t{index} VALUES ('{own}', 'here')")).await;
    }
    let gateway = Gateway::start(&shop_config(&database.url()), &policies).await;
    for (index, (column, _, other)) in cases.into_iter().enumerate() {
        let namespace = format!("filtered{index}");
        let is_built = async || gateway.namespace_status(&namespace).await.bloom.unwrap().keys == 1;
        eventually(&format!("{column} has its filter"), is_built).await;
        assert_eq!(name(&gateway.get(&namespace, other).await.unwrap()), "here", "{column}");
    }
}

async fn plain_spellings_are_shared_filtered_and_invalidated_one_by_one(database: Database) {
    let text = if database.driver == Driver::MySql { "VARCHAR(20) COLLATE utf8mb4_unicode_ci" } else { "TEXT" };
    let keys = ["Müller", "Привет", "東京", "tea🍵"].map(|word| format!(r#"["{word}","2024-02-09"]"#));
    let rows = keys.clone().map(|key| key.replace('"', "'").replace('[', "(").replace(']', ")")).join(", ");
    database.execute(&format!("CREATE TABLE t (name {text}, day DATE); INSERT INTO t VALUES {rows}")).await;
    let policy = "origin: shop\nquery: SELECT name FROM t WHERE name = :name AND day = :day\n\
                  key: {parts: [{name: name, type: string}, {name: day, type: string}]}\n\
                  bloom: {keys_query: 'SELECT name, day FROM t'}";
    let redis = Redis::start().await;
    let config = shop_config(&database.url()) + &redis.config();
    let (one, other) =
        (Gateway::start(&config, &[("t", policy)]).await, Gateway::start(&config, &[("t", policy)]).await);
    let tiers = async |gateway: &Gateway| -> Vec<_> {
        gateway.filter_in_use("t").await;
        gateway.batch_get("t", &keys).await.unwrap().iter().map(|answer| answer.tier()).collect()
    };
    assert_eq!((tiers(&one).await, tiers(&other).await), (vec![Tier::Origin; 4], vec![Tier::L2; 4]));
    one.invalidate("t", &keys[..3]).await.unwrap();
    assert_eq!(tiers(&other).await, [Tier::Origin, Tier::Origin, Tier::Origin, Tier::L1]);
    assert_eq!(one.get("t", r#"["Müller","2024-02-10"]"#).await.unwrap().tier(), Tier::Filter);
}

on_each_database_with_redis!(a_rows_own_key_invalidates_every_spelling_that_finds_it);
on_each_database!(a_bloom_filter_hides_no_row_under_another_spelling);
on_each_server!(plain_spellings_are_shared_filtered_and_invalidated_one_by_one);

/// The weight, by which a collation compares, of each sample in the table `sample`.
async fn weights(database: &Database, collation: &str) -> Vec<Vec<String>> {
    let set = collation.split('_').next().unwrap();
    let weight = format!("HEX(WEIGHT_STRING(CONVERT(text USING {set}) COLLATE {collation}))");
    let fits = format!("CONVERT(CONVERT(text USING {set}) USING utf8mb4) = text COLLATE utf8mb4_bin");
    database.rows(&format!("SELECT text, {weight} FROM sample WHERE {fits}")).await
}

async fn fill_samples(database: &Database, samples: impl Iterator<Item = String>) {
    let hex = |text: String| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    let rows: Vec<_> = samples.map(|text| format!("(x'{}')", hex(text))).collect();
    let table = "DROP TABLE IF EXISTS sample; CREATE TABLE sample (text VARCHAR(9) COLLATE utf8mb4_bin)";
    database.execute(&format!("{table}; INSERT INTO sample VALUES {}", rows.join(","))).await;
}

/// The samples whose weight another has too, with another fold.
fn missed_by_the_fold(weights: &[Vec<String>]) -> Vec<String> {
    let mut first_with = HashMap::new();
    let pairs = weights.iter().map(|row| (*first_with.entry(&row[1]).or_insert(&row[0]), &row[0]));
    let missed = pairs.filter(|(first, other)| Folded::of(first) != Folded::of(other));
    missed.map(|(first, other)| format!("{}={}", first.escape_default(), other.escape_default())).collect()
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn the_fold_joins_all_plain_spellings_that_a_collation_of_the_server_joins() {
    let database = Database::start(Driver::MySql).await;
    let listed = database.rows("SHOW COLLATION").await;
    // MariaDB lists its newest collations once for all character sets.
    let full_name = |row: &Vec<String>| if row[1] == "NULL" { format!("utf8mb4_{}", row[0]) } else { row[0].clone() };
    // The others are stricter forms of these.
    let is_loosest = |name: &String| !name.contains("_as_") && !name.contains("nopad") && !name.ends_with("ai_cs");
    let collations: Vec<_> = listed.iter().map(full_name).filter(is_loosest).collect();
    let pairs = || ('a'..='z').flat_map(|first| ('a'..='z').map(move |second| format!("{first}{second}")));

    let mut missed = Vec::new();
    for (equality, least) in [(Equality::Ascii, 100), (Equality::Unicode, 4)] {
        let characters = ('\0'..=char::MAX).map(String::from).filter(|text| equality.is_plain(text));
        // Between two signs, so that neither trailing spaces nor a contraction with a letter come into it.
        let samples = [String::new(), "[".into()].into_iter().chain(pairs()).chain(characters);
        fill_samples(&database, samples.map(|text| format!("_{text}_"))).await;
        let claimed = collations.iter().filter(|name| equality_of_mysql_collation(name) == equality);
        assert!(claimed.clone().count() >= least);
        for collation in claimed {
            let found = missed_by_the_fold(&weights(&database, collation).await);
            missed.extend((!found.is_empty()).then(|| format!("{collation}: {:.600}", found.join(" "))));
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}
