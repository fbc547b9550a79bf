//! Rows that are cached before a fault and left alone until after it.
//!
//! The traffic soon writes each of its keys again, which would hide a lost invalidation, and soon reads it again, which
//! would hide a cold start.

use crate::support::database::Database;
use crate::support::gateway::Gateway;
use crate::support::process::eventually;
use cachegate::pb::{self, Freshness, GetResponse, Tier};
use std::ops::Range;
use std::sync::Arc;

const WITH_L1: &str = "origin: shop\nquery: SELECT version FROM witness WHERE id = :key\nkey: {type: int}";
const WITHOUT_L1: &str =
    "origin: shop\nquery: SELECT version FROM witness WHERE id = :key\nkey: {type: int}\nl1: {enabled: false}";

/// The first two are invalidated by key, and the last as a whole.
pub const POLICIES: [(&str, &str); 3] = [("in-l1", WITH_L1), ("in-l2", WITHOUT_L1), ("flushed", WITHOUT_L1)];

/// A round has three groups of rows: one for each of two writes, and one that is never written.
const GROUP: usize = 30;
const GROUPS: usize = 3;

pub struct Witnesses {
    database: Arc<Database>,
    /// This round's.
    keys: Range<usize>,
    groups_written: usize,
}

impl Witnesses {
    pub async fn create(database: Arc<Database>) -> Self {
        database.execute("CREATE TABLE witness (id INT PRIMARY KEY, version BIGINT)").await;
        Self { database, keys: 0..0, groups_written: 0 }
    }

    pub async fn cache_new_rows(&mut self, replicas: &[Gateway]) {
        self.keys = self.keys.end..self.keys.end + GROUPS * GROUP;
        self.groups_written = 0;
        let (first, last) = (self.keys.start, self.keys.end - 1);
        self.database.execute(&format!("INSERT INTO witness SELECT seq, 1 FROM seq_{first}_to_{last}")).await;
        for replica in replicas {
            for (namespace, tier) in [("in-l1", Tier::L1), ("in-l2", Tier::L2), ("flushed", Tier::L2)] {
                eventually("the witnesses are cached", async || {
                    read(replica, namespace, self.keys.clone()).await.iter().all(|answer| answer.tier() == tier)
                })
                .await;
            }
        }
    }

    /// Changes the next group of rows, and returns once that is acknowledged.
    pub async fn write(&mut self, sender: &Gateway) {
        let keys = self.group(self.groups_written);
        self.groups_written += 1;
        assert!(self.groups_written < GROUPS);
        let update = format!("UPDATE witness SET version = 2 WHERE id >= {} AND id < {}", keys.start, keys.end);
        self.database.execute(&update).await;
        for namespace in ["in-l1", "in-l2"] {
            eventually("the keys are invalidated", async || sender.invalidate(namespace, keys.clone()).await.is_ok())
                .await;
        }
        // Only once, or the second would make up for the loss of the first.
        if self.groups_written == 1 {
            eventually("the namespace is invalidated", async || sender.invalidate_namespace("flushed").await.is_ok())
                .await;
        }
    }

    /// Panics at an old row. Returns whether those never written are still in L2, and in the last replica's L1.
    pub async fn judge(&self, replicas: &[Gateway]) -> bool {
        let (mut l1_kept, mut l2_kept) = (false, true);
        for (index, replica) in replicas.iter().enumerate() {
            // Each replica has keys of its own, so that it cannot find what another has just loaded.
            let share = |group| self.group(group).skip(index).step_by(replicas.len());
            for group in 0..self.groups_written {
                let flushed = (group == 0).then_some("flushed");
                for namespace in ["in-l1", "in-l2"].into_iter().chain(flushed) {
                    for answer in read(replica, namespace, share(group)).await {
                        assert_eq!(answer.json, r#"{"version":2}"#, "replica {index}, {namespace}: {answer:?}");
                    }
                }
            }
            l1_kept = read(replica, "in-l1", share(GROUPS - 1)).await.iter().all(|answer| answer.tier() == Tier::L1);
            // Not all, since a Cluster shard that fails over loses its own.
            l2_kept &= read(replica, "in-l2", share(GROUPS - 1)).await.iter().any(|answer| answer.tier() == Tier::L2);
        }
        l1_kept && l2_kept
    }

    fn group(&self, number: usize) -> Range<usize> {
        let start = self.keys.start + number * GROUP;
        start..start + GROUP
    }
}

async fn read(replica: &Gateway, namespace: &str, keys: impl Iterator<Item = usize>) -> Vec<GetResponse> {
    let keys = keys.map(|key| key.to_string()).collect();
    let request = pb::BatchGetRequest { namespace: namespace.into(), keys, require_fresh: true, allow_fallback: false };
    let answers = replica.cache().batch_get(request).await.unwrap().into_inner().results;
    assert!(!answers.is_empty() && answers.iter().all(|answer| answer.freshness() == Freshness::Fresh));
    answers
}
