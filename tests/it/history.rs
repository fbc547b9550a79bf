//! The history checker: three gateway processes under writers and readers, through each fault, with a verdict
//! on every answer. `tests/README.md` tells how to run it for longer.

macro_rules! scenarios {
    ($(async fn $name:ident() $body:block)+) => {
        $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs Redis and MariaDB"]
        async fn $name() $body)+
    };
}

/// Makes a test of each fault in which writers call Invalidate, and one in which they call Sync.
macro_rules! scenarios_with_each_call {
    ($(async fn $name:ident($writers:ident) $body:block)+) => {
        mod invalidate {
            use super::*;
            scenarios! { $(async fn $name() { let $writers = AfterCommit::Invalidate; $body })+ }
        }
        mod sync {
            use super::*;
            scenarios! { $(async fn $name() { let $writers = AfterCommit::Sync; $body })+ }
        }
    };
}

mod fleet;
mod follower;
mod ledger;
mod traffic;
mod warm;
mod witnesses;

use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use crate::support::redis::{Cluster, Redis, Sentinels, url_of};
use crate::support::shop::lease_becomes;
use fleet::Fleet;
use traffic::AfterCommit;

async fn standalone(writers: AfterCommit) -> (Redis, Fleet) {
    let redis = Redis::start().await;
    let fleet = Fleet::on(writers, url_of(redis.port())).await;
    (redis, fleet)
}

scenarios_with_each_call! {
    async fn a_healthy_fleet(writers) {
        let (_redis, fleet) = standalone(writers).await;
        fleet.check(async |fleet| fleet.traffic.progress().await).await;
    }

    async fn a_replica_blackholed_from_redis(writers) {
        let redis = Redis::start().await;
        let proxy = Proxy::start(redis.port()).await;
        let fleet = Fleet::start(writers, [proxy.port(), redis.port(), redis.port()].map(url_of)).await;
        fleet.check(async |fleet| {
            proxy.blackhole();
            lease_becomes(&fleet.replicas[0], false).await;
            fleet.traffic.progress().await;
            proxy.heal();
        })
        .await;
    }

    async fn a_replica_stopped_and_continued(writers) {
        let (_redis, fleet) = standalone(writers).await;
        fleet.check(async |fleet| {
            fleet.replicas[0].process.pause();
            fleet.traffic.progress().await;
            fleet.replicas[0].process.resume();
        })
        .await;
    }

    async fn a_replica_killed_mid_load(writers) {
        let (redis, fleet) = standalone(writers).await;
        fleet.check(async |fleet| {
            let loading = async || !redis.call::<Vec<String>>("KEYS cachegate:t:*").await.is_empty();
            eventually("a load is running", loading).await;
            fleet.replicas[0].restart().await;
        })
        .await;
    }

    async fn redis_restarted_empty(writers) {
        let (mut redis, fleet) = standalone(writers).await;
        fleet.check(async |_| redis.restart().await).await;
    }

    async fn redis_restarted_from_an_old_snapshot(writers) {
        let (mut redis, fleet) = standalone(writers).await;
        fleet.check(async |fleet| {
            redis.run("SAVE").await;
            fleet.traffic.progress().await;
            redis.restart().await;
        })
        .await;
    }

    async fn flushall(writers) {
        let (redis, fleet) = standalone(writers).await;
        fleet.check(async |_| redis.run("FLUSHALL").await).await;
    }

    async fn script_flush(writers) {
        let (redis, fleet) = standalone(writers).await;
        fleet.check(async |_| redis.run("SCRIPT FLUSH").await).await;
    }

    async fn eviction_under_pressure(writers) {
        let (redis, fleet) = standalone(writers).await;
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

    async fn a_full_redis_that_evicts_nothing(writers) {
        let (redis, fleet) = standalone(writers).await;
        fleet.check(async |fleet| {
            redis.run("CONFIG SET maxmemory 1 maxmemory-policy noeviction").await;
            fleet.traffic.progress().await;
            redis.run("CONFIG SET maxmemory 0").await;
        })
        .await;
    }

    async fn sentinel_failover_by_a_kill(writers) {
        let mut sentinels = Sentinels::start().await;
        let fleet = Fleet::on(writers, sentinels.topology() + "\n  read_from_replicas: true").await;
        fleet.check(async |_| sentinels.fail_over_by_kill().await).await;
    }

    async fn sentinel_failover_by_hand(writers) {
        let sentinels = Sentinels::start().await;
        let fleet = Fleet::on(writers, sentinels.topology()).await;
        fleet.check(async |fleet| {
            sentinels.fail_over_by_hand().await;
            // A replica that starts now knows only the new primary, while the others are connected to the old.
            fleet.replicas[0].restart().await;
        })
        .await;
    }

    async fn cluster_failover(writers) {
        let mut cluster = Cluster::start().await;
        Fleet::on(writers, cluster.topology()).await.check(async |fleet| {
            for key in ["cachegate:control", "{6u}", "{p8}"] {
                cluster.fail_over(key).await;
                fleet.recovered().await;
            }
        })
        .await;
    }

    async fn cluster_resharding(writers) {
        let cluster = Cluster::start().await;
        Fleet::on(writers, cluster.topology()).await.check(async |_| {
            for key in ["{6u}", "{by}", "{k4}", "{ca}", "{gy}", "{p8}", "cachegate:control"] {
                cluster.move_slot(key).await;
            }
        })
        .await;
    }
}
