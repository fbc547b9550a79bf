//! Seeded random transactions under every shape.

use super::*;
use crate::support::process::setting;
use crate::support::redis::Redis;
use fastrand::Rng;

on_each_database_with_redis!(every_key_agrees_with_the_database_after_sync);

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

async fn every_key_agrees_with_the_database_after_sync(database: Database) {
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
