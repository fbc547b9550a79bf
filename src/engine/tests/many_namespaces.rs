//! A call across namespaces, whose keys succeed and fail one by one.

use super::shop::{Ask, QUERY, Shop, policy};
use crate::answer::Answer;
use crate::clock::Moment;
use crate::engine::{MAX_REPLY_BYTES, OnFailure};
use crate::error::Error;
use bytes::Bytes;
use std::time::Duration;

fn each_key() -> Ask {
    Ask { on_failure: OnFailure::FailKey, ..Ask::default() }
}

#[tokio::test(start_paused = true)]
async fn each_namespace_gets_one_query_and_all_run_at_once() {
    let names: Vec<_> = (0..5).map(|number| format!("n{number}")).collect();
    let shop = Shop::open("", names.iter().map(|name| policy(name)).collect::<Vec<_>>());
    let keys: Vec<_> = (0..40_u64).inspect(|id| shop.write(*id, id.to_string())).map(|id| id.to_string()).collect();
    let gets: Vec<_> = names.iter().cycle().zip(&keys).map(|(name, key)| (name.as_str(), key.as_str())).collect();
    let began = Moment::now();
    let rows = shop.call(&gets, each_key()).await.unwrap().into_iter().map(|result| result.unwrap().json.unwrap());
    assert_eq!(rows.collect::<Vec<_>>(), keys);
    assert_eq!((shop.table().queries.clone(), began.elapsed() < 2 * QUERY), (vec![8; 5], true));
}

#[tokio::test(start_paused = true)]
async fn a_failure_stays_with_its_key_and_is_counted_in_its_namespace() {
    let shop = Shop::open("", [policy("hung"), policy("product")]);
    shop.table().slow_namespaces.insert("hung");
    let gets = [("product", "1"), ("hung", "1"), ("unknown", "1"), ("product", "one"), ("product", "200000")];
    let (began, timeout) = (Moment::now(), Duration::from_secs(1));
    let results = shop.call(&gets, Ask { timeout: Some(timeout), ..each_key() }).await.unwrap();
    let sizes: Vec<_> =
        results.iter().map(|result| result.as_ref().map(Answer::size).map_err(|e| e.reason())).collect();
    assert_eq!(sizes, [Ok(3), Err("DEADLINE_EXCEEDED"), Err("UNKNOWN_NAMESPACE"), Err("INVALID_KEY"), Ok(0)]);
    assert!(began.elapsed() < timeout, "the other answers reach the caller in time");

    let counts = shop.engine.status().namespaces.into_iter().map(|each| {
        let answered: u64 = each.gets.iter().map(|get| get.count).sum();
        (each.latency.counts.iter().sum::<u64>(), answered, each.errors.into_keys().collect::<String>())
    });
    assert_eq!(counts.collect::<Vec<_>>(), [(1, 0, "DEADLINE_EXCEEDED".into()), (3, 2, "INVALID_KEY".into())]);
}

#[tokio::test(start_paused = true)]
async fn the_rows_of_all_namespaces_count_towards_one_reply() {
    let shop = Shop::open("l1: {capacity: 1MiB}", [policy("a"), policy("b")]);
    let row = Bytes::from(vec![b'x'; 1 << 20]);
    let keys: Vec<_> = (0..80_u64).inspect(|id| shop.write(*id, row.clone())).map(|id| id.to_string()).collect();
    let mut gets: Vec<_> = ["a", "b"].into_iter().cycle().zip(keys.iter().map(String::as_str)).collect();
    gets[0].0 = "unknown";
    assert_eq!(shop.call(&gets, each_key()).await, Err(Error::ReplyTooLarge { limit: MAX_REPLY_BYTES }));
    let results = shop.call(&gets[..60], each_key()).await.unwrap();
    assert_eq!(results[0], Err(Error::UnknownNamespace));
    assert!(results[1..].iter().all(|result| result.as_ref().unwrap().size() == row.len()));
}
