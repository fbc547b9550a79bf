//! A primary, its replica and three Sentinels.

use super::{Redis, urls_of};
use crate::support::process::{eventually, eventually_some};
use std::collections::HashMap;

pub struct Sentinels {
    pub nodes: Vec<Redis>,
    pub sentinels: Vec<Redis>,
}

impl Sentinels {
    pub async fn start() -> Self {
        let primary = Redis::start().await;
        let replica = Redis::start_with(&format!("replicaof 127.0.0.1 {}", primary.port)).await;
        replica.replicating().await;
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main 1500\n\
             sentinel failover-timeout main 5000",
            primary.port
        );
        let mut sentinels = Vec::new();
        for _ in 0..3 {
            sentinels.push(Redis::launch(&settings, &["--sentinel"]).await);
        }
        Self { nodes: vec![primary, replica], sentinels }
    }

    pub fn topology(&self) -> String {
        format!("sentinel: {{master: main, urls: {}}}", urls_of(&self.sentinels))
    }

    /// The index in `nodes`.
    pub async fn primary(&self) -> usize {
        let (_, port): (String, u16) = self.sentinels[0].call("SENTINEL get-master-addr-by-name main").await;
        self.nodes.iter().position(|node| node.port == port).unwrap()
    }

    /// The old primary stays up, and writable for some seconds.
    pub async fn fail_over_by_hand(&self) {
        let old = self.settled().await;
        let begun = async || self.sentinels[0].try_call::<()>("SENTINEL failover main").await.is_ok();
        eventually("a failover begins", begun).await;
        eventually("the replica is promoted", async || self.primary().await != old).await;
    }

    /// Waits until every Sentinel names the same primary.
    pub async fn agreed(&self) {
        let port = self.nodes[self.primary().await].port;
        for sentinel in &self.sentinels {
            let named = async || sentinel.call::<(String, u16)>("SENTINEL get-master-addr-by-name main").await.1;
            eventually("the Sentinels agree", async || named().await == port).await;
        }
    }

    pub async fn fail_over_by_kill(&mut self) {
        let old = self.settled().await;
        self.nodes[old].process.kill();
        eventually("the replica is promoted", async || self.primary().await != old).await;
        self.nodes[old].restart().await;
    }

    /// What the primary takes from now on is lost in `fail_over_at_once`.
    pub async fn hold_replication(&self) {
        let primary = self.primary().await;
        self.nodes[primary].copied_to(&self.nodes[1 - primary]).await;
        self.nodes[1 - primary].hold_replication().await;
    }

    /// Takes a Sentinel's steps without its pauses, so that another failover can follow at once.
    pub async fn fail_over_at_once(&self) {
        let old = self.primary().await;
        let master: HashMap<String, String> = self.sentinels[0].call("SENTINEL master main").await;
        let new = &self.nodes[1 - old];
        new.run("REPLICAOF NO ONE").await;
        new.resume_replication().await;
        self.announce(1 - old, master["config-epoch"].parse::<u64>().unwrap() + 1).await;
        self.nodes[old].run(&format!("REPLICAOF 127.0.0.1 {}", new.port)).await;
    }

    /// Tells every Sentinel of a failover to this node, as the one that led it would. A real failover would go on to
    /// demote the other node, at a time that a test cannot choose.
    pub async fn announce(&self, node: usize, config_epoch: u64) {
        let (port, leader) = (self.nodes[node].port, self.sentinels[0].port);
        let id: String = self.sentinels[0].call("SENTINEL myid").await;
        let hello = format!("127.0.0.1,{leader},{id},{config_epoch},main,127.0.0.1,{port},{config_epoch}");
        for sentinel in &self.sentinels {
            sentinel.run(&format!("PUBLISH __sentinel__:hello {hello}")).await;
        }
    }

    /// Waits until a failover could succeed, and returns the primary.
    async fn settled(&self) -> usize {
        for sentinel in &self.sentinels {
            eventually("the Sentinels know each other and the replica", async || {
                let master: HashMap<String, String> = sentinel.call("SENTINEL master main").await;
                let replicas: Vec<HashMap<String, String>> = sentinel.call("SENTINEL replicas main").await;
                let ready =
                    |replica: &HashMap<_, _>| replica["flags"] == "slave" && replica["master-link-status"] == "ok";
                master["num-other-sentinels"] == "2" && master["flags"] == "master" && replicas.iter().any(ready)
            })
            .await;
        }
        eventually_some("there is one primary", async || {
            let primary = self.primary().await;
            (!self.nodes[1 - primary].is_primary().await).then_some(primary)
        })
        .await
    }
}
