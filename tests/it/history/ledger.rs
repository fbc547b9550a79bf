//! What has been written and acknowledged, and whether an answer agrees with it.

use crate::support::database::Database;
use cachegate::pb::{Freshness, GetResponse};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Writers change the first `WRITTEN`. The rest are only read, so that a working cache has hits.
pub const KEYS: usize = 120;
pub const WRITTEN: usize = 40;

pub async fn create_table(database: &Database) {
    let rows = format!("INSERT INTO item SELECT seq, 1 FROM seq_0_to_{}", KEYS - 1);
    database.execute(&format!("CREATE TABLE item (id INT PRIMARY KEY, version BIGINT); {rows}")).await;
}

/// Every fourth version of a key is the deletion of its row.
fn is_deleted(version: u64) -> bool {
    version.is_multiple_of(4)
}

pub struct Ledger {
    begun: [AtomicU64; KEYS],
    acknowledged: [AtomicU64; KEYS],
}

impl Ledger {
    pub fn new() -> Self {
        let first = || std::array::from_fn(|_| AtomicU64::new(1));
        Self { begun: first(), acknowledged: first() }
    }

    /// Commits the key's next version. Each key has one writer.
    pub async fn write(&self, database: &Database, key: usize) -> u64 {
        let version = self.begun[key].fetch_add(1, SeqCst) + 1;
        let delete = format!("DELETE FROM item WHERE id = {key}");
        let upsert = format!("INSERT INTO item VALUES ({key}, {version}) ON DUPLICATE KEY UPDATE version = {version}");
        database.execute(if is_deleted(version) { &delete } else { &upsert }).await;
        version
    }

    pub fn acknowledge(&self, key: usize, version: u64) {
        self.acknowledged[key].store(version, SeqCst);
    }

    /// The oldest version that a Get which starts now may be given as FRESH or STALE.
    pub fn owed(&self, key: usize) -> u64 {
        self.acknowledged[key].load(SeqCst)
    }

    pub fn allows(&self, key: usize, owed: u64, answer: &GetResponse) -> bool {
        let oldest = if answer.freshness() == Freshness::Unverified { 1 } else { owed };
        let mut possible = oldest..=self.begun[key].load(SeqCst);
        if !answer.found {
            return possible.any(is_deleted);
        }
        let version = answer.json.strip_prefix(r#"{"version":"#).and_then(|rest| rest.split([',', '}']).next());
        version.and_then(|digits| digits.parse().ok()).is_some_and(|version| possible.contains(&version))
    }
}

#[test]
fn the_verdict_catches_an_old_row_and_a_wrong_absence() {
    let ledger = Ledger::new();
    ledger.begun[0].store(6, SeqCst);
    let answer = |json: &str, freshness: Freshness| GetResponse {
        found: !json.is_empty(),
        json: json.into(),
        freshness: freshness.into(),
        ..Default::default()
    };
    for (owed, json, freshness, allowed) in [
        (5, r#"{"version":5}"#, Freshness::Fresh, true),
        (5, r#"{"version":3}"#, Freshness::Stale, false),
        (5, r#"{"version":3}"#, Freshness::Unverified, true),
        (5, r#"{"version":7}"#, Freshness::Unverified, false),
        (5, "", Freshness::Fresh, false),
        (3, "", Freshness::Fresh, true),
    ] {
        assert_eq!(ledger.allows(0, owed, &answer(json, freshness)), allowed, "{owed} {json} {freshness:?}");
    }
}
