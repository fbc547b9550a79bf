//! The history checker: three gateway processes under writers and readers, through each fault, with a verdict
//! on every answer. `docs/consistency.md` tells how to run it for longer.

mod ledger;
mod traffic;

use crate::support::database::Database;
use crate::support::gateway::{Gateway, Setup, shop_config};
use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use crate::support::redis::{Cluster, Redis, Sentinels, url_of};
use crate::support::shop::lease_becomes;
use cachegate::config::Driver;
use traffic::Traffic;

/// Batched, behind a Bloom filter that is always being rebuilt.
const QUICK: &str = "origin: shop\nquery: SELECT version FROM item WHERE id = :key\nkey: {type: int}\n\
                     bloom: {keys_query: SELECT id FROM item, rebuild_every: 1s}";
/// Loads that dawdle after they have read, and entries that are often stale.
const SLOW: &str = "origin: shop\nquery: SELECT version, SLEEP(0.005) AS slept FROM item WHERE id = :key\n\
                    key: {type: int}\nrebuild: logical_expire\nttl: 1s\n\
                    invalidate_with: [{namespace: quick, scope: key}]";
/// Never in L1, so that every answer puts L2 to the test.
const SHARED: &str = "origin: shop\nquery: SELECT version FROM item WHERE id = :key\nkey: {type: int}\n\
                      l1: {enabled: false}\ninvalidate_with: [{namespace: quick, scope: key}]";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

struct Fleet {
    replicas: Vec<Gateway>,
    traffic: Traffic,
}

impl Fleet {
    /// Each replica reaches Redis by its own line of config, under the default timeout.
    async fn start(topologies: [String; 3]) -> Self {
        let database = Database::start(Driver::MySql).await;
        ledger::create_table(&database).await;
        let mut replicas = Vec::new();
        for topology in topologies {
            let config = format!("{}redis:\n  {topology}\n", shop_config(&database.url()));
            let mut setup = Setup::new(&config);
            for (namespace, policy) in [("quick", QUICK), ("slow", SLOW), ("shared", SHARED)] {
                setup = setup.policy(namespace, &format!("{policy}\nunverified_for: {:?}", ledger::UNVERIFIED_FOR));
            }
            replicas.push(setup.start().await);
        }
        let traffic = Traffic::start(database, &replicas, setting("CACHEGATE_HISTORY_SEED", 1));
        Self { replicas, traffic }
    }

    async fn on(topology: String) -> Self {
        Self::start([topology.clone(), topology.clone(), topology]).await
    }

    /// Repeats the fault, with a recovery after each, until enough reads of written keys have been judged.
    async fn check(mut self, mut fault: impl AsyncFnMut(&mut Self)) {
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

    async fn recovered(&self) {
        for replica in &self.replicas {
            eventually("the replica answers", async || replica.get("quick", 0).await.is_ok()).await;
            lease_becomes(replica, true).await;
        }
        self.traffic.progress().await;
    }
}

async fn standalone() -> (Redis, Fleet) {
    let redis = Redis::start().await;
    let fleet = Fleet::on(url_of(redis.port())).await;
    (redis, fleet)
}

macro_rules! scenarios {
    ($(async fn $name:ident() $body:block)+) => {
        $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs Redis and MariaDB"]
        async fn $name() $body)+
    };
}

scenarios! {
    async fn a_healthy_fleet() {
        let (_redis, fleet) = standalone().await;
        fleet.check(async |fleet| fleet.traffic.progress().await).await;
    }

    async fn a_replica_blackholed_from_redis() {
        let redis = Redis::start().await;
        let proxy = Proxy::start(redis.port()).await;
        let fleet = Fleet::start([proxy.port(), redis.port(), redis.port()].map(url_of)).await;
        fleet.check(async |fleet| {
            proxy.blackhole();
            lease_becomes(&fleet.replicas[0], false).await;
            fleet.traffic.progress().await;
            proxy.heal();
        })
        .await;
    }

    async fn a_replica_stopped_and_continued() {
        let (_redis, fleet) = standalone().await;
        fleet.check(async |fleet| {
            fleet.replicas[0].process.pause();
            fleet.traffic.progress().await;
            fleet.replicas[0].process.resume();
        })
        .await;
    }

    async fn a_replica_killed_mid_load() {
        let (redis, fleet) = standalone().await;
        fleet.check(async |fleet| {
            let loading = async || !redis.call::<Vec<String>>("KEYS cachegate:t:*").await.is_empty();
            eventually("a load is running", loading).await;
            fleet.replicas[0].restart().await;
        })
        .await;
    }

    async fn redis_restarted_empty() {
        let (mut redis, fleet) = standalone().await;
        fleet.check(async |_| redis.restart().await).await;
    }

    async fn redis_restarted_from_an_old_snapshot() {
        let (mut redis, fleet) = standalone().await;
        fleet.check(async |fleet| {
            redis.run("SAVE").await;
            fleet.traffic.progress().await;
            redis.restart().await;
        })
        .await;
    }

    async fn flushall() {
        let (redis, fleet) = standalone().await;
        fleet.check(async |_| redis.run("FLUSHALL").await).await;
    }

    async fn script_flush() {
        let (redis, fleet) = standalone().await;
        fleet.check(async |_| redis.run("SCRIPT FLUSH").await).await;
    }

    async fn eviction_under_pressure() {
        let (redis, fleet) = standalone().await;
        let filler = "x".repeat(50_000);
        fleet.check(async |fleet| {
            let limit = redis.info("used_memory").await.parse::<u64>().unwrap() + 200_000;
            redis.run(&format!("CONFIG SET maxmemory {limit} maxmemory-policy allkeys-lru")).await;
            for index in 0..200 {
                let _ = redis.try_call::<()>(&format!("SET filler{index} {filler}")).await;
            }
            // For a moment there is room for nothing, not even the control key.
            redis.run("CONFIG SET maxmemory 1").await;
            let evicted = async || fleet.replicas[0].status().await.redis.unwrap().resets > 0;
            eventually("the control key is evicted", evicted).await;
            redis.run("CONFIG SET maxmemory 0").await;
        })
        .await;
    }

    async fn a_full_redis_that_evicts_nothing() {
        let (redis, fleet) = standalone().await;
        fleet.check(async |fleet| {
            redis.run("CONFIG SET maxmemory 1 maxmemory-policy noeviction").await;
            fleet.traffic.progress().await;
            redis.run("CONFIG SET maxmemory 0").await;
        })
        .await;
    }

    async fn sentinel_failover_by_a_kill() {
        let mut sentinels = Sentinels::start().await;
        let fleet = Fleet::on(sentinels.topology() + "\n  read_from_replicas: true").await;
        fleet.check(async |_| sentinels.fail_over_by_kill().await).await;
    }

    async fn sentinel_failover_by_hand() {
        let sentinels = Sentinels::start().await;
        let fleet = Fleet::on(sentinels.topology()).await;
        fleet.check(async |fleet| {
            sentinels.fail_over_by_hand().await;
            // A replica that starts now knows only the new primary, while the others are connected to the old.
            fleet.replicas[0].restart().await;
        })
        .await;
    }

    async fn cluster_failover() {
        let mut cluster = Cluster::start().await;
        Fleet::on(cluster.topology()).await.check(async |fleet| {
            for key in ["cachegate:control", "{6u}", "{p8}"] {
                cluster.fail_over(key).await;
                fleet.recovered().await;
            }
        })
        .await;
    }

    async fn cluster_resharding() {
        let cluster = Cluster::start().await;
        Fleet::on(cluster.topology()).await.check(async |_| {
            for key in ["{6u}", "{by}", "{k4}", "{ca}", "{gy}", "{p8}", "cachegate:control"] {
                cluster.move_slot(key).await;
            }
        })
        .await;
    }
}
