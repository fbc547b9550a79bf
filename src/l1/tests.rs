use super::*;
use crate::fence::{Fence, Generations};
use crate::key::{KeyRules, KeyType, KeyValue};
use std::collections::{BTreeMap, HashMap};

const PARTITION: Partition = Partition(1);

fn key(id: i128) -> Key {
    KeyRules::single(KeyType::Int).join(&[KeyValue::Int(id)])
}

fn filler(l1: &L1) -> impl Fn(i128, Value) {
    let generation = Generations::new(Arc::new(Fence::alone())).view().generation(0);
    move |id, value| {
        let entry = Entry { value, read_at: Moment::now(), draw: 0 };
        l1.insert(PARTITION, key(id), entry, Generation::clone(&generation), Moment::now());
    }
}

fn read(l1: &L1, id: i128) -> Option<Value> {
    l1.get(PARTITION, &key(id), Moment::now()).map(|resident| resident.entry.value.clone())
}

#[test]
fn the_last_insert_wins_however_hot_the_key() {
    let l1 = L1::new(1 << 20);
    let insert = filler(&l1);
    for value in [Value::Rows("1".into()), Value::Rows("2".into()), Value::Absent, Value::Rows("3".into())] {
        insert(7, value.clone());
        (0..50).for_each(|_| assert_eq!(read(&l1, 7), Some(value.clone())));
    }
    assert!(l1.get(Partition(2), &key(7), Moment::now()).is_none());
}

#[test]
fn absent_keys_push_out_no_row() {
    let l1 = L1::new(1 << 20);
    let insert = filler(&l1);
    (0..1_000).for_each(|id| insert(id, Value::Rows("{}".into())));
    for id in 1_000..10_000 {
        (0..3).for_each(|_| drop(read(&l1, id)));
        insert(id, Value::Absent);
    }
    assert!(l1.status().bytes <= 1 << 20);
    assert!((0..1_000).all(|id| read(&l1, id).is_some()));
}

#[test]
fn the_capacity_is_in_bytes() {
    let l1 = L1::new(1 << 20);
    let insert = filler(&l1);
    (0..100).for_each(|id| insert(id, Value::Rows(vec![b'1'; 100_000].into())));
    assert_eq!(l1.status().entries, 9);
}

/// Ids from here have seven digits, so their rows weigh the same.
const FIRST_ID: i128 = 1_000_000;

fn row() -> Value {
    Value::Rows("{}".into())
}

fn l1_for(rows: usize) -> L1 {
    let sample = L1::new(1 << 20);
    filler(&sample)(FIRST_ID, row());
    L1::new(sample.status().bytes * rows as u64)
}

/// Reads each batch, then inserts what it missed. Returns the hits.
fn replay(l1: &L1, trace: &[i128], batch: usize) -> usize {
    let insert = filler(l1);
    let mut hits = 0;
    for ids in trace.chunks(batch) {
        let mut missed: Vec<_> = ids.iter().filter(|id| read(l1, FIRST_ID + **id).is_none()).collect();
        hits += ids.len() - missed.len();
        missed.sort();
        missed.dedup();
        missed.into_iter().for_each(|id| insert(FIRST_ID + id, row()));
    }
    hits
}

fn lru_hits(rows: usize, trace: &[i128], batch: usize) -> usize {
    let mut last_use = HashMap::new();
    let mut by_last_use = BTreeMap::new();
    let mut hits = 0;
    for (number, ids) in trace.chunks(batch).enumerate() {
        hits += ids.iter().filter(|id| last_use.contains_key(id)).count();
        for (time, id) in (number * batch..).zip(ids) {
            if let Some(before) = last_use.insert(id, time) {
                by_last_use.remove(&before);
            }
            by_last_use.insert(time, id);
        }
        while last_use.len() > rows {
            last_use.remove(by_last_use.pop_first().unwrap().1);
        }
    }
    hits
}

#[test]
fn keys_that_are_read_in_bursts_hit_as_often_as_under_lru() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut next = |time: i128| match time % 4 {
        // Keys that stay popular, keys that are read once, and keys that come, are read a few times and go.
        0 => random.i128(0..400),
        1 => 100_000 + time,
        _ => 400 + time / 8 + random.i128(0..60),
    };
    let trace: Vec<_> = (0..30_000).map(&mut next).collect();
    for batch in [1, 100] {
        let (hits, lru) = (replay(&l1_for(1_000), &trace, batch), lru_hits(1_000, &trace, batch));
        assert!(hits >= lru, "{hits} hits against LRU's {lru}, in batches of {batch}");
    }
}

#[test]
fn a_working_set_that_moves_is_followed() {
    let mut random = fastrand::Rng::with_seed(2);
    let trace: Vec<_> = (0..30_000).map(|time| time / 6 + random.i128(0..600)).collect();
    let (hits, lru) = (replay(&l1_for(1_000), &trace, 1), lru_hits(1_000, &trace, 1));
    // LRU misses only first reads here, while L1 must drop some rows too early before it lengthens their probation.
    assert!(hits * 100 >= lru * 98, "{hits} hits against LRU's {lru}");
}

#[test]
fn a_scan_leaves_the_rows_in_use() {
    let in_use: Vec<_> = (0..800).collect();
    let scan: Vec<_> = (1_000..11_000).collect();
    for batch in [1, 100] {
        let l1 = l1_for(1_000);
        replay(&l1, &in_use.repeat(3), batch);
        replay(&l1, &scan, batch);
        let kept = replay(&l1, &in_use, in_use.len());
        assert!(kept >= 720, "{kept} of 800 are left, in batches of {batch}");
    }
}

#[test]
fn a_huge_row_pushes_out_others_only_when_it_is_asked_for_twice() {
    let l1 = L1::new(1 << 20);
    let insert = filler(&l1);
    let huge = Value::Rows(vec![b'1'; 980_000].into());
    (0..1_000).for_each(|id| insert(id, row()));
    insert(1_000, Value::Absent);
    insert(1_000, huge.clone());
    assert!(read(&l1, 1_000).is_none());
    assert!((0..1_000).all(|id| read(&l1, id).is_some()));
    insert(1_000, huge.clone());
    assert!(read(&l1, 1_000) == Some(huge));
}

#[test]
fn a_huge_row_is_cached_at_once_where_there_is_room() {
    let l1 = L1::new(1 << 20);
    filler(&l1)(1, Value::Rows(vec![b'1'; 980_000].into()));
    assert_eq!(l1.status().entries, 1);
}
