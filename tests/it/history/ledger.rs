//! What has been written and acknowledged, and whether an answer agrees with it.

use crate::support::database::Database;
use cachegate::pb::{Freshness, GetResponse};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// Writers change the first `WRITTEN`. The rest are only read, so that a working cache has hits.
pub const KEYS: usize = 120;
pub const WRITTEN: usize = 40;

/// Of every policy. Shorter than the faults last, so that answers which are doubted for too long would show.
pub const UNVERIFIED_FOR: Duration = Duration::from_millis(500);

pub async fn create_table(database: &Database) {
    let rows = (0..KEYS).map(|key| format!("({key}, 1)")).collect::<Vec<_>>().join(", ");
    database.execute("CREATE TABLE item (id INT PRIMARY KEY, version BIGINT)").await;
    database.execute(&format!("INSERT INTO item VALUES {rows}")).await;
    database.publish_all_tables().await;
}

/// Every fourth version of a key is the deletion of its row.
fn is_deleted(version: u64) -> bool {
    version.is_multiple_of(4)
}

/// The oldest versions that a Get may be given.
#[derive(Clone, Copy, Debug)]
pub struct Owed {
    /// As FRESH or STALE: the last that was acknowledged before it started.
    verified: u64,
    /// As UNVERIFIED: the last that was acknowledged `UNVERIFIED_FOR` before that.
    unverified: u64,
}

impl Owed {
    /// An origin without room lets an UNVERIFIED answer be of any age.
    pub fn without_room(self) -> Self {
        Self { unverified: 1, ..self }
    }
}

pub struct Ledger {
    begun: [AtomicU64; KEYS],
    /// When each version after the first was acknowledged.
    acknowledged: [Mutex<Vec<Instant>>; KEYS],
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            begun: std::array::from_fn(|_| AtomicU64::new(1)),
            acknowledged: std::array::from_fn(|_| Mutex::default()),
        }
    }

    /// Commits the key's next version. Each key has one writer.
    pub async fn write(&self, database: &Database, key: usize) {
        let version = self.begun[key].fetch_add(1, SeqCst) + 1;
        let sql = if is_deleted(version) {
            format!("DELETE FROM item WHERE id = {key}")
        } else if is_deleted(version - 1) {
            format!("INSERT INTO item VALUES ({key}, {version})")
        } else {
            format!("UPDATE item SET version = {version} WHERE id = {key}")
        };
        database.execute(&sql).await;
    }

    /// Notes that the Invalidate after the key's last write has returned OK.
    pub fn acknowledge(&self, key: usize, at: Instant) {
        self.acknowledged[key].lock().push(at);
    }

    pub fn owed(&self, key: usize, get_starts: Instant) -> Owed {
        let acknowledged = self.acknowledged[key].lock();
        let version_before = |age| 1 + acknowledged.partition_point(|at| *at + age <= get_starts) as u64;
        Owed { verified: version_before(Duration::ZERO), unverified: version_before(UNVERIFIED_FOR) }
    }

    pub fn allows(&self, key: usize, owed: Owed, answer: &GetResponse) -> bool {
        let oldest = if answer.freshness() == Freshness::Unverified { owed.unverified } else { owed.verified };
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
    // Versions 2 to 5 are acknowledged `UNVERIFIED_FOR` apart.
    let began = Instant::now();
    let time_of = |version: u32| began + UNVERIFIED_FOR * version;
    (2..=5).for_each(|version| ledger.acknowledge(0, time_of(version)));
    for (acknowledged, json, freshness, allowed) in [
        (5, r#"{"version":5}"#, Freshness::Fresh, true),
        (3, r#"{"version":2}"#, Freshness::Stale, false),
        (3, r#"{"version":2}"#, Freshness::Unverified, true),
        (3, r#"{"version":1}"#, Freshness::Unverified, false),
        (5, r#"{"version":7}"#, Freshness::Unverified, false),
        (5, "", Freshness::Fresh, false),
        (5, "", Freshness::Unverified, true),
        (6, "", Freshness::Unverified, false),
        (3, "", Freshness::Fresh, true),
    ] {
        let owed = ledger.owed(0, time_of(acknowledged));
        assert_eq!(ledger.allows(0, owed, &answer(json, freshness)), allowed, "{owed:?} {json} {freshness:?}");
    }
}
