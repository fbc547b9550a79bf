//! Redis changes its identity within a lease, and may go back in time as it does. The cache must outlast that.
//!
//! Replica 0 sends the invalidations that Redis loses, replica 1 may be paused, and replica 2 is left alone.

use super::fleet::{Fleet, Kept};
use super::standalone;
use super::traffic::AfterCommit::Invalidate;
use crate::support::process::{eventually, run};
use crate::support::redis::{Cluster, Redis, Sentinels, url_of};
use std::process::Command;

const LOG: &str = "cachegate:control";

async fn under_sentinel() -> (Sentinels, Fleet) {
    let sentinels = Sentinels::start().await;
    let fleet = Fleet::on(Invalidate, sentinels.topology()).await;
    (sentinels, fleet)
}

scenarios! {
    async fn a_planned_sentinel_failover() {
        let (sentinels, fleet) = under_sentinel().await;
        fleet.check_warm(Kept::L1AndL2, async |fleet| {
            fleet.write_witnesses().await;
            sentinels.fail_over_by_hand().await;
            // Until a majority agrees, the old primary still acknowledges writes, and these are lost.
            fleet.write_witnesses().await;
            sentinels.agreed().await;
        })
        .await;
    }

    async fn a_failover_loses_invalidations_whose_sender_dies() {
        let (sentinels, fleet) = under_sentinel().await;
        fleet.check_warm(Kept::L1AndL2, async |fleet| {
            sentinels.hold_replication().await;
            fleet.write_witnesses().await;
            fleet.replicas[0].process.kill();
            sentinels.fail_over_at_once().await;
            fleet.replicas[0].restart().await;
        })
        .await;
    }

    async fn a_failover_loses_invalidations_that_a_paused_replica_missed() {
        let (sentinels, fleet) = under_sentinel().await;
        fleet.check_warm(Kept::L1AndL2, async |fleet| {
            sentinels.hold_replication().await;
            fleet.replicas[1].process.pause();
            fleet.write_witnesses().await;
            sentinels.fail_over_at_once().await;
            fleet.replicas[1].process.resume();
        })
        .await;
    }

    async fn two_failovers_in_a_row_lose_invalidations() {
        let (sentinels, fleet) = under_sentinel().await;
        fleet.check_warm(Kept::L1AndL2, async |fleet| {
            for _ in 0..2 {
                sentinels.hold_replication().await;
                fleet.write_witnesses().await;
                sentinels.fail_over_at_once().await;
                fleet.recovered().await;
            }
        })
        .await;
    }

    async fn an_old_snapshot_loses_invalidations_whose_sender_dies() {
        let (mut redis, fleet) = standalone(Invalidate).await;
        fleet.check_warm(Kept::L1AndL2, async |fleet| {
            redis.run("SAVE").await;
            fleet.write_witnesses().await;
            fleet.replicas[0].process.kill();
            redis.restart().await;
            fleet.replicas[0].restart().await;
        })
        .await;
    }

    async fn an_old_snapshot_loses_invalidations_that_a_paused_replica_missed() {
        let (mut redis, fleet) = standalone(Invalidate).await;
        fleet.check_warm(Kept::L1AndL2, async |fleet| {
            redis.run("SAVE").await;
            fleet.replicas[1].process.pause();
            fleet.write_witnesses().await;
            redis.restart().await;
            fleet.replicas[1].process.resume();
        })
        .await;
    }

    async fn the_same_old_snapshot_comes_back_twice() {
        let (mut redis, fleet) = standalone(Invalidate).await;
        // The first time is warm. The second is cold, since no replica comes from the snapshot's epoch any more.
        fleet.check_warm(Kept::Nothing, async |fleet| {
            redis.run("SAVE").await;
            for _ in 0..2 {
                fleet.write_witnesses().await;
                redis.restart().await;
            }
        })
        .await;
    }

    async fn a_restart_with_aof() {
        let mut redis = Redis::start_with("appendonly yes").await;
        Fleet::on(Invalidate, url_of(redis.port())).await.check_warm(Kept::L1AndL2, async |fleet| {
            // It loads a short file sooner.
            let _ = redis.try_call::<()>("BGREWRITEAOF").await;
            eventually("the AOF is rewritten", async || redis.info("aof_rewrite_in_progress").await == "0").await;
            fleet.write_witnesses().await;
            redis.restart().await;
        })
        .await;
    }

    async fn a_backup_and_the_end_of_its_backlog() {
        let redis = Redis::start_with("repl-backlog-ttl 1").await;
        let file = tempfile::NamedTempFile::new().unwrap();
        Fleet::on(Invalidate, url_of(redis.port())).await.check_warm(Kept::L1AndL2, async |fleet| {
            fleet.write_witnesses().await;
            let mut backup = Command::new("redis-cli");
            backup.args(["-p", &redis.port().to_string(), "--rdb"]).arg(file.path());
            run(backup).await;
            eventually("the backlog is freed", async || redis.info("repl_backlog_active").await == "0").await;
        })
        .await;
    }

    async fn a_planned_failover_of_the_logs_shard() {
        let cluster = Cluster::start().await;
        Fleet::on(Invalidate, cluster.topology()).await.check_warm(Kept::L1AndL2, async |fleet| {
            fleet.write_witnesses().await;
            cluster.fail_over_by_hand(LOG).await;
        })
        .await;
    }

    async fn a_takeover_of_the_logs_shard_loses_invalidations() {
        let mut cluster = Cluster::start().await;
        Fleet::on(Invalidate, cluster.topology()).await.check_warm(Kept::L1AndL2, async |fleet| {
            cluster.hold_replication(LOG).await;
            fleet.write_witnesses().await;
            cluster.take_over(LOG).await;
        })
        .await;
    }
}
