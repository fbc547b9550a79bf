//! Three shards, each a primary and a replica.

use super::{Redis, urls_of};
use crate::support::process::{eventually, free_port};

const SHARDS: usize = 3;

pub struct Cluster {
    /// Shard `n` is nodes `n` and `n + 3`.
    pub nodes: Vec<Redis>,
}

impl Cluster {
    pub async fn start() -> Self {
        let nodes = cluster_nodes(2 * SHARDS, "cluster-node-timeout 2000\ncluster-replica-validity-factor 0").await;
        for shard in 0..SHARDS {
            let replicate = format!("CLUSTER REPLICATE {}", id(&nodes[shard]).await);
            let replica = &nodes[shard + SHARDS];
            eventually("the replica knows its primary", async || replica.try_call::<()>(&replicate).await.is_ok())
                .await;
        }
        let cluster = Self { nodes };
        cluster.settled().await;
        cluster
    }

    pub fn topology(&self) -> String {
        format!("cluster: {{urls: {}}}", urls_of(&self.nodes))
    }

    /// Kills the primary of the shard that holds `key`, and brings it back as a replica.
    pub async fn fail_over(&mut self, key: &str) {
        self.settled().await;
        let old = self.owner(key).await;
        self.nodes[old].process.kill();
        let new = &self.nodes[partner(old)];
        eventually("the replica is promoted", async || new.is_primary().await).await;
        self.nodes[old].restart().await;
        self.settled().await;
    }

    /// `CLUSTER FAILOVER` of the shard that holds `key`, which loses no write.
    pub async fn fail_over_by_hand(&self, key: &str) {
        self.settled().await;
        let new = &self.nodes[partner(self.owner(key).await)];
        new.run("CLUSTER FAILOVER").await;
        eventually("the replica is promoted", async || new.is_primary().await).await;
        self.settled().await;
    }

    /// What the shard that holds `key` takes from now on is lost in `take_over`.
    pub async fn hold_replication(&self, key: &str) {
        self.settled().await;
        let primary = self.owner(key).await;
        self.nodes[primary].copied_to(&self.nodes[partner(primary)]).await;
        self.nodes[partner(primary)].hold_replication().await;
    }

    /// As `fail_over`, but the replica does not wait for the others to miss its primary.
    pub async fn take_over(&mut self, key: &str) {
        let old = self.owner(key).await;
        self.nodes[old].process.kill();
        self.nodes[partner(old)].run("CLUSTER FAILOVER TAKEOVER").await;
        self.nodes[partner(old)].resume_replication().await;
        self.nodes[old].restart().await;
        self.settled().await;
    }

    /// Moves the slot of `key` to the next shard, a key at a time, as `redis-cli --cluster reshard` does.
    pub async fn move_slot(&self, key: &str) {
        let slot: u16 = self.nodes[0].call(&format!("CLUSTER KEYSLOT {key}")).await;
        let owner = self.owner(key).await;
        let next = (owner + 1) % SHARDS;
        let (from, to) =
            (&self.nodes[owner], &self.nodes[if self.nodes[next].is_primary().await { next } else { next + SHARDS }]);
        let (from_id, to_id) = (id(from).await, id(to).await);
        to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}")).await;
        from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}")).await;
        while let Some(name) = from.call::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).await.pop() {
            from.run(&format!("MIGRATE 127.0.0.1 {} {name} 0 10000 REPLACE", to.port)).await;
        }
        for node in [to, from] {
            node.run(&format!("CLUSTER SETSLOT {slot} NODE {to_id}")).await;
        }
    }

    async fn owner(&self, key: &str) -> usize {
        for (index, node) in self.nodes.iter().enumerate() {
            if node.try_call::<()>(&format!("EXISTS {key}")).await.is_ok() {
                return index;
            }
        }
        panic!("no node owns {key}");
    }

    async fn settled(&self) {
        for node in &self.nodes {
            eventually("the cluster is whole", async || {
                let (info, nodes): (String, String) =
                    (node.call("CLUSTER INFO").await, node.call("CLUSTER NODES").await);
                info.contains("cluster_state:ok") && nodes.matches("slave").count() == SHARDS && !nodes.contains("fail")
            })
            .await;
            if !node.is_primary().await {
                node.replicating().await;
            }
        }
    }
}

/// Nodes that have been told of each other. The first three share the slots. `settings` are lines of `redis.conf`.
pub async fn cluster_nodes(count: usize, settings: &str) -> Vec<Redis> {
    let (mut nodes, mut bus_ports) = (Vec::<Redis>::new(), Vec::new());
    for index in 0..count {
        bus_ports.push(free_port());
        let node =
            Redis::start_with(&format!("cluster-enabled yes\ncluster-port {}\n{settings}", bus_ports[index])).await;
        node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)).await;
        for (other, bus_port) in nodes.iter().zip(&bus_ports) {
            node.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", other.port)).await;
        }
        nodes.push(node);
    }
    for (shard, node) in nodes[..SHARDS].iter().enumerate() {
        let (first, last) = (16384 * shard / SHARDS, 16384 * (shard + 1) / SHARDS - 1);
        node.run(&format!("CLUSTER ADDSLOTSRANGE {first} {last}")).await;
    }
    nodes
}

/// The other node of the same shard.
fn partner(node: usize) -> usize {
    (node + SHARDS) % (2 * SHARDS)
}

async fn id(node: &Redis) -> String {
    node.call("CLUSTER MYID").await
}
