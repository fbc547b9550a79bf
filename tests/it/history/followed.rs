//! Promise 9: the origin is followed, and writers call Sync and never Invalidate.

use super::fleet::Fleet;
use crate::support::database::Database;
use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use crate::support::redis::{Cluster, Redis, Sentinels, url_of};
use crate::support::shop::lease_becomes;
use cachegate::config::Driver;

async fn followed(topologies: [String; 3]) -> Fleet {
    Fleet::start_on(Database::start(Driver::MySql).await, topologies, Some("true")).await
}

async fn followed_on(topology: String) -> Fleet {
    followed(std::array::from_fn(|_| topology.clone())).await
}

async fn standalone() -> (Redis, Fleet) {
    let redis = Redis::start().await;
    let fleet = followed_on(url_of(redis.port())).await;
    (redis, fleet)
}

scenarios! {
    async fn the_follower_killed() {
        let (_redis, fleet) = standalone().await;
        fleet.check(async |fleet| {
            let follower = fleet.follower().await;
            fleet.replicas[follower].restart().await;
        })
        .await;
    }

    async fn the_follower_paused() {
        let (_redis, fleet) = standalone().await;
        fleet.check(async |fleet| {
            let follower = fleet.follower().await;
            fleet.replicas[follower].process.pause();
            fleet.traffic.progress().await;
            fleet.replicas[follower].process.resume();
        })
        .await;
    }

    async fn the_follower_cut_off_from_redis() {
        let redis = Redis::start().await;
        let port = redis.port();
        let proxies = [Proxy::start(port).await, Proxy::start(port).await, Proxy::start(port).await];
        let fleet = followed(proxies.each_ref().map(|proxy| url_of(proxy.port()))).await;
        fleet.check(async |fleet| {
            let follower = fleet.follower().await;
            proxies[follower].blackhole();
            lease_becomes(&fleet.replicas[follower], false).await;
            fleet.traffic.progress().await;
            proxies[follower].heal();
        })
        .await;
    }

    async fn the_follower_cut_off_from_the_change_log() {
        let (redis, database) = tokio::join!(Redis::start(), Database::start(Driver::MySql));
        let proxy = Proxy::start(database.port()).await;
        let follow = format!("{{url: '{}', max_lag: 2s}}", database.url_through(proxy.port()));
        let fleet = Fleet::start_on(database, std::array::from_fn(|_| url_of(redis.port())), Some(&follow)).await;
        fleet.check(async |fleet| {
            proxy.blackhole();
            eventually("Sync fails", async || fleet.replicas[0].sync("quick").await.is_err()).await;
            proxy.heal();
        })
        .await;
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

    async fn sentinel_failover_by_hand() {
        let sentinels = Sentinels::start().await;
        followed_on(sentinels.topology()).await.check(async |_| sentinels.fail_over_by_hand().await).await;
    }

    async fn cluster_failover() {
        let mut cluster = Cluster::start().await;
        followed_on(cluster.topology()).await.check(async |_| cluster.fail_over("cachegate:control").await).await;
    }
}
