//! Faults of the follower itself. Writers call Sync and never Invalidate.

use super::fleet::Fleet;
use crate::support::database::Database;
use crate::support::process::eventually;
use crate::support::proxy::Proxy;
use crate::support::redis::{Redis, url_of};
use crate::support::shop::lease_becomes;

on_each_server!(killed, paused, cut_off_from_redis, cut_off_from_the_change_log);

async fn followed(database: Database, follow: &str) -> (Redis, Fleet) {
    let redis = Redis::start().await;
    let fleet = Fleet::start_on(database, [redis.port(); 3].map(url_of), Some(follow)).await;
    (redis, fleet)
}

async fn killed(database: Database) {
    let (_redis, fleet) = followed(database, "true").await;
    let fault = async |fleet: &mut Fleet| {
        let follower = fleet.follower().await;
        fleet.replicas[follower].restart().await;
    };
    fleet.check(fault).await;
}

async fn paused(database: Database) {
    let (_redis, fleet) = followed(database, "true").await;
    let fault = async |fleet: &mut Fleet| {
        let follower = fleet.follower().await;
        fleet.replicas[follower].process.pause();
        fleet.traffic.progress().await;
        fleet.replicas[follower].process.resume();
    };
    fleet.check(fault).await;
}

async fn cut_off_from_redis(database: Database) {
    let redis = Redis::start().await;
    let port = redis.port();
    let proxies = [Proxy::start(port).await, Proxy::start(port).await, Proxy::start(port).await];
    let fleet = Fleet::start_on(database, proxies.each_ref().map(|proxy| url_of(proxy.port())), Some("true")).await;
    let fault = async |fleet: &mut Fleet| {
        let follower = fleet.follower().await;
        proxies[follower].blackhole();
        lease_becomes(&fleet.replicas[follower], false).await;
        fleet.traffic.progress().await;
        proxies[follower].heal();
    };
    fleet.check(fault).await;
}

async fn cut_off_from_the_change_log(database: Database) {
    let proxy = Proxy::start(database.port()).await;
    let follow = format!("{{url: '{}', max_lag: 2s}}", database.url_through(proxy.port()));
    let (_redis, fleet) = followed(database, &follow).await;
    let fault = async |fleet: &mut Fleet| {
        proxy.blackhole();
        eventually("Sync fails", async || fleet.replicas[0].sync("quick").await.is_err()).await;
        proxy.heal();
    };
    fleet.check(fault).await;
}
