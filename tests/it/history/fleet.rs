//! Three gateways under traffic, and the rounds of fault and recovery that they go through.

use super::ledger;
use super::traffic::{AfterCommit, Traffic};
use super::witnesses::{self, Witnesses};
use crate::support::database::Database;
use crate::support::gateway::{EVERY_PROTOCOL, Gateway, Setup, shop_config};
use crate::support::process::{eventually, setting};
use crate::support::shop::lease_becomes;
use cachegate::config::Driver;
use std::sync::Arc;

/// Batched, behind a Bloom filter that is always being rebuilt.
const QUICK: &str = "origin: shop\nquery: SELECT version FROM item WHERE id = :key\nkey: {type: int}\n\
                     bloom: {keys_query: SELECT id FROM item, rebuild_every: 1s}";
/// Loads that pause after they have read, and entries that are often stale.
const SLOW: &str = "origin: shop\nquery: SELECT version, SLEEP(0.005) IS NULL AS slept FROM item WHERE id = :key\n\
                    key: {type: int}\nrebuild: logical_expire\nttl: 1s\n\
                    invalidate_with: [{namespace: quick, scope: key}]";
/// Never in L1, so that every answer puts L2 to the test.
const SHARED: &str = "origin: shop\nquery: SELECT version FROM item WHERE id = :key\nkey: {type: int}\n\
                      l1: {enabled: false}\ninvalidate_with: [{namespace: quick, scope: key}]";

/// What a fault that is met warm leaves of the cache.
#[derive(PartialEq)]
pub enum Kept {
    L1AndL2,
    /// A cold start follows.
    Nothing,
}

pub struct Fleet {
    pub replicas: Vec<Gateway>,
    pub traffic: Traffic,
    witnesses: Witnesses,
}

impl Fleet {
    /// Each replica reaches Redis by its own line of config, under the default timeout.
    pub async fn start(writers: AfterCommit, topologies: [String; 3]) -> Self {
        let follow = (writers == AfterCommit::Sync).then_some("true");
        Self::start_on(Database::start(Driver::MySql).await, topologies, follow).await
    }

    /// With the origin's `follow` setting, writers call Sync in place of Invalidate.
    pub async fn start_on(database: Database, topologies: [String; 3], follow: Option<&str>) -> Self {
        let database = Arc::new(database);
        let mut origin = shop_config(&database.url()) + "    max_connections: 40\n";
        origin.extend(follow.map(|setting| format!("    follow: {setting}\n")));
        ledger::create_table(&database).await;
        let witnesses = Witnesses::create(database.clone()).await;
        let mut replicas = Vec::new();
        for topology in topologies {
            let config = format!("{origin}redis:\n  {topology}\n{EVERY_PROTOCOL}");
            let mut setup = Setup::new(&config);
            let slow = SLOW.replace("SLEEP", if database.driver == Driver::Postgres { "pg_sleep" } else { "SLEEP" });
            for (namespace, policy) in
                [("quick", QUICK), ("slow", &slow), ("shared", SHARED)].into_iter().chain(witnesses::POLICIES)
            {
                setup = setup.policy(namespace, &format!("{policy}\nunverified_for: {:?}", ledger::UNVERIFIED_FOR));
            }
            replicas.push(setup.start().await);
        }
        let after_commit = if follow.is_some() { AfterCommit::Sync } else { AfterCommit::Invalidate };
        let traffic = Traffic::start(database, &replicas, after_commit, setting("CACHEGATE_HISTORY_SEED", 1));
        Self { replicas, traffic, witnesses }
    }

    pub async fn on(writers: AfterCommit, topology: String) -> Self {
        Self::start(writers, [topology.clone(), topology.clone(), topology]).await
    }

    /// Repeats the fault, with a recovery after each, until enough reads of written keys have been judged.
    pub async fn check(mut self, mut fault: impl AsyncFnMut(&mut Self)) {
        let wanted = setting("CACHEGATE_HISTORY_READS", 1);
        self.recovered().await;
        loop {
            fault(&mut self).await;
            self.recovered().await;
            if self.traffic.reads() >= wanted {
                return self.traffic.finish().await;
            }
        }
    }

    /// As `check`, for a fault that the cache should outlast. The fault must leave the last replica running.
    ///
    /// On a busy machine a lease can lapse, and a cold start is then right. So a few rounds may be cold.
    pub async fn check_warm(mut self, expected: Kept, mut fault: impl AsyncFnMut(&mut Self)) {
        const SPARE_ROUNDS: u32 = 3;
        let wanted = setting("CACHEGATE_HISTORY_READS", 1);
        let (mut warm_rounds, mut cold_rounds) = (0, 0);
        self.recovered().await;
        while warm_rounds == 0 || self.traffic.reads() < wanted {
            self.witnesses.cache_new_rows(&self.replicas).await;
            let before = self.warm_failovers().await;
            fault(&mut self).await;
            self.recovered().await;
            let is_kept = self.witnesses.judge(&self.replicas).await;
            let counted = self.warm_failovers().await - before;
            if is_kept == (expected == Kept::L1AndL2) && counted > 0 {
                warm_rounds += 1;
            } else {
                cold_rounds += 1;
                assert!(cold_rounds <= warm_rounds + SPARE_ROUNDS, "cache kept: {is_kept}; warm failovers: {counted}");
            }
        }
        println!("warm_rounds: {warm_rounds}, cold_rounds: {cold_rounds}");
        self.traffic.finish().await;
    }

    /// Has the first replica acknowledge writes that nobody reads or repeats until the fault is over.
    pub async fn write_witnesses(&mut self) {
        self.witnesses.write(&self.replicas[0]).await;
    }

    /// The index of the replica that reads the change log.
    pub async fn follower(&self) -> usize {
        let found = std::cell::Cell::new(None);
        eventually("one replica follows", async || {
            for (index, replica) in self.replicas.iter().enumerate() {
                if replica.status().await.origins.remove(0).follow.unwrap().is_follower {
                    found.set(Some(index));
                }
            }
            found.get().is_some()
        })
        .await;
        found.get().unwrap()
    }

    async fn warm_failovers(&self) -> u64 {
        self.replicas.last().unwrap().status().await.redis.unwrap().warm_failovers
    }

    pub async fn recovered(&self) {
        for replica in &self.replicas {
            eventually("the replica answers", async || replica.get("quick", 0).await.is_ok()).await;
            lease_becomes(replica, true).await;
        }
        self.traffic.progress().await;
    }
}
