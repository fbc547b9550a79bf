//! An answer is what the policy's query returns for that key, batched or not.

use super::{Namespace, PRODUCT, answer, behind_proxy, composite, filler, many, origin, policy, product};
use crate::support::database::Database;
use crate::support::process::eventually;
use cachegate::config::Driver;
use cachegate::error::Error;
use cachegate::key::KeyType;
use cachegate::policy::Policy;
use fastrand::Rng;
use futures_util::future::join_all;

on_each_database!(batched_answers_equal_unbatched_ones, one_keys_error_fails_no_other, a_batch_of_large_rows_is_split);
on_each_database!(nested_rows_are_batched_unless_the_aggregate_is_the_outer_querys);
on_each_server!(misses_share_queries, a_held_query_does_not_hold_up_its_namespace);

const SPELLINGS: &[&str] =
    &["a", "A", "á", "a ", "b", "B", "ss", "ß", "s", "æ", "ae", "7", "07", "🍣", "🍺", "x'y", "a\\", "missing"];

/// Whether the query is batched, and the query. `{}` stands for the key's condition.
const QUERIES: &[(bool, &str)] = &[
    (true, "SELECT * FROM item WHERE {} ORDER BY id"),
    (true, "SELECT id + 1, UPPER(exact) FROM item WHERE (n > 2 OR n < 1) AND ({}) AND id > 3 ORDER BY 1 DESC"),
    (true, "SELECT item.id, tag.label FROM item JOIN tag ON tag.item = item.id WHERE {} ORDER BY item.id, tag.label"),
    (true, "SELECT id, label FROM tag RIGHT JOIN item ON tag.item = id AND label > 2 WHERE {} ORDER BY id, label"),
    (true, "SELECT id, (SELECT label FROM tag WHERE item = id ORDER BY 1 LIMIT 1) AS l FROM item WHERE {} ORDER BY id"),
    (true, "SELECT id FROM (SELECT * FROM item ORDER BY id LIMIT 25) AS firsts WHERE {} ORDER BY id"),
    (true, "SELECT id, (SELECT COUNT(*) + MAX(label) FROM tag WHERE item = id) AS c FROM item WHERE {} ORDER BY id"),
    (true, "SELECT id FROM item WHERE {} AND 0 < (SELECT SUM(label + n) FROM tag WHERE item = id) ORDER BY id"),
    (false, "SELECT id FROM item WHERE {} ORDER BY id LIMIT 2"),
    (false, "SELECT COUNT(*) AS c, MAX(id) AS m FROM item WHERE {}"),
    (false, "SELECT id % 2 AS odd, COUNT(*) AS c FROM item WHERE {} GROUP BY id % 2 ORDER BY 1"),
    (false, "SELECT id, ROW_NUMBER() OVER (ORDER BY id) AS place FROM item WHERE {} ORDER BY id"),
    (false, "SELECT DISTINCT id % 2 AS odd FROM item WHERE {} ORDER BY 1"),
    (false, "SELECT id FROM item WHERE {} OR id = 1 ORDER BY id"),
    (false, "SELECT id FROM item WHERE {} UNION SELECT 0 ORDER BY 1"),
];

async fn fill(database: &Database, random: &mut Rng) {
    let (setup, loose, exact) = match database.driver {
        Driver::MySql => ("", "VARCHAR(9) COLLATE utf8mb4_unicode_ci", "VARCHAR(9) COLLATE utf8mb4_bin"),
        Driver::Postgres => (
            "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);",
            "text COLLATE loose",
            "char(9)",
        ),
        Driver::Sqlite => ("", "TEXT COLLATE NOCASE", "NUMERIC"),
    };
    let backslash = if database.driver == Driver::MySql { "\\\\" } else { "\\" };
    let items = (1..=40).map(|id| {
        let [loose, exact] = [(); 2].map(|()| SPELLINGS[random.usize(..SPELLINGS.len() - 1)].replace('\'', "''"));
        format!("({id}, {}, '{loose}', '{exact}')", random.u8(..8)).replace('\\', backslash)
    });
    let items = items.collect::<Vec<_>>().join(", ");
    let tags: Vec<_> = (0..60).map(|_| format!("({}, {})", random.u8(..40), random.u8(..5))).collect();
    database
        .execute(&format!(
            "{setup} CREATE TABLE item (id INTEGER PRIMARY KEY, n INTEGER, loose {loose}, exact {exact});
             CREATE INDEX by_loose ON item (loose, n); CREATE TABLE tag (item INTEGER, label INTEGER);
             INSERT INTO item VALUES {items}; INSERT INTO tag VALUES {}",
            tags.join(", ")
        ))
        .await;
}

async fn batched_answers_equal_unbatched_ones(database: Database) {
    let random = &mut Rng::with_seed(6);
    fill(&database, random).await;
    let origin = origin(&database.origin_config());
    let spelling = |random: &mut Rng| SPELLINGS[random.usize(..SPELLINGS.len())].to_owned();
    let pair = |random: &mut Rng| serde_json::json!([random.u8(..8), spelling(random)]).to_string();
    type Draw<'a> = &'a dyn Fn(&mut Rng) -> String;
    let kinds: [(Policy, Draw); 5] = [
        (policy("id = :key", KeyType::Int), &|random| random.i8(-2..45).to_string()),
        (policy(":key = n", KeyType::Int), &|random| random.u8(..10).to_string()),
        (policy("loose = :key", KeyType::String), &spelling),
        (policy("exact = :key", KeyType::String), &spelling),
        (composite("loose = :s AND n = :n"), &pair),
    ];
    let mut found = 0;
    for (batched, query) in QUERIES {
        for (kind, key) in &kinds {
            let one = Policy { query: query.replace("{}", &kind.query), ..kind.clone() };
            for policy in [many(one.clone()), one] {
                let unbatched = Namespace::on(&origin, Policy { batch: false, ..policy.clone() });
                let (query, automatic) = (policy.query.clone(), Namespace::on(&origin, policy));
                assert_eq!(automatic.source.check().await.unwrap().is_none(), *batched, "{query}");
                for most in if *batched { &[4, 12, 80][..] } else { &[8] } {
                    let keys: Vec<_> = (0..random.usize(2..*most)).map(|_| key(random)).collect();
                    let expected = unbatched.fetch(&keys).await;
                    assert_eq!(automatic.fetch(&keys).await, expected, "{query} for {keys:?}");
                    found += expected.iter().flatten().filter(|json| *json != "absent").count();
                }
                assert_eq!((automatic.counts().failed, unbatched.counts().failed), (0, 0), "{query}");
            }
        }
    }
    assert!(found > 1000, "only {found} keys had rows");
}

async fn nested_rows_are_batched_unless_the_aggregate_is_the_outer_querys(database: Database) {
    database.create_products(200).await;
    database.execute("CREATE TABLE tag AS SELECT id / 2 AS product, name AS label FROM product WHERE id % 2 = 0").await;
    let nested = match database.driver {
        Driver::MySql => "JSON_ARRAYAGG(JSON_OBJECT('label', label))",
        Driver::Postgres => "json_agg(json_build_object('label', label) ORDER BY label)",
        Driver::Sqlite => "json_group_array(json_object('label', label))",
    };
    let origin = origin(&database.origin_config());
    for (selected, queries) in [
        (format!("id, (SELECT {nested} FROM tag WHERE product = p.id) AS tags"), 1),
        ("(SELECT max(id) FROM tag LIMIT 1) AS most".into(), 200),
    ] {
        let policy = policy(&format!("SELECT {selected} FROM product p WHERE id = :key"), KeyType::Int);
        let expected = Namespace::on(&origin, Policy { batch: false, ..policy.clone() }).fetch(1..=200).await;
        let automatic = Namespace::on(&origin, policy);
        assert_eq!(automatic.fetch(1..=200).await, expected, "{selected}");
        assert!(expected.iter().all(Result::is_ok) && expected[0] != expected[1], "{:?}", &expected[..2]);
        assert_eq!(automatic.counts().sent, queries, "{selected}");
    }
}

async fn misses_share_queries(database: Database) {
    database.create_products(400).await;
    let expected: Vec<_> = (1..=500).map(|id| if id <= 400 { product(id) } else { answer("absent") }).collect();
    assert_eq!(Namespace::new(&database, policy(PRODUCT, KeyType::Int)).fetch(1..=500).await, expected);
    assert_eq!(database.queries().await, 2);

    // One more query makes sure that the absent names are no other spelling of those found.
    let by_name = Namespace::new(&database, policy("SELECT * FROM product WHERE name = :key", KeyType::String));
    assert_eq!(by_name.fetch((381..=420).map(|id| format!("product {id}"))).await, expected[380..420]);
    assert_eq!(database.queries().await, 4);
}

async fn a_held_query_does_not_hold_up_its_namespace(database: Database) {
    database.create_products(200).await;
    let (proxy, config) = behind_proxy(&database).await;
    let origin = origin(&config);
    let things = Namespace::on(&origin, Policy { max_concurrent_loads: Some(2), ..policy(PRODUCT, KeyType::Int) });
    proxy.hold_replies_containing("product 20");
    let first = things.fetch([20]);
    proxy.reply_held().await;
    assert_eq!(things.get(1).await, product(1));

    // With both of its connections taken, the keys of separate calls gather into one query.
    let second = things.fetch([200]);
    eventually("two replies are held", async || proxy.replies_held() == 2).await;
    let gathered: Vec<_> = (1..=100).map(|id| things.fetch([id, 1])).collect();
    proxy.release();
    assert_eq!(join_all(gathered).await, (1..=100).map(|id| [product(id), product(1)]).collect::<Vec<_>>());
    assert_eq!([first.await, second.await], [[product(20)], [product(200)]]);
    assert_eq!(database.queries().await, 4);
}

async fn one_keys_error_fails_no_other(database: Database) {
    database.create_products(20).await;
    let query = "SELECT id, name FROM product WHERE id = :key AND ABS(-9223372036854775807 - (id = 13)) > 0";
    let query = query.replace("(id = 13)", "CASE id WHEN 13 THEN 1 ELSE 0 END");
    let things = Namespace::new(&database, policy(&query, KeyType::Int));
    assert_eq!(things.source.check().await, Ok(None));
    let expected: Vec<_> = (1..=20).map(|id| if id == 13 { Err(Error::QueryRejected) } else { product(id) }).collect();
    assert_eq!(things.fetch(1..=20).await, expected);
}

async fn a_batch_of_large_rows_is_split(database: Database) {
    const SIZE: usize = 1 << 20;
    database.create_products(20).await;
    let filler = filler(database.driver, SIZE);
    let query = format!("SELECT id, {filler} AS filler FROM product WHERE id = :key");
    let things = Namespace::new(&database, policy(&query, KeyType::Int));
    for (id, row) in (1..).zip(things.fetch(1..=20).await) {
        assert!(row == Ok(format!(r#"{{"id":{id},"filler":"{}"}}"#, "x".repeat(SIZE))), "row {id}");
    }
    assert!((3..=21).contains(&things.counts().sent), "only the first query is given up: {:?}", things.counts());
}
