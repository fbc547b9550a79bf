//! Promise 7: a shard of a Redis Cluster that dies or hangs costs only its own keys.

use crate::support::gateway::Gateway;
use crate::support::process::eventually;
use crate::support::redis::{Redis, cluster_nodes, urls_of};
use crate::support::shop::{Shop, fresh, lease_becomes, read};
use cachegate::pb::Tier;
use futures_util::future::join_all;
use tonic::Code;

/// Three primaries without replicas, so that a shard which fails stays away.
struct Shards {
    shop: Shop,
    nodes: Vec<Redis>,
    /// A node that does not hold the log.
    victim: usize,
    /// Products whose entries are on that node, and on the others.
    lost: Vec<u64>,
    kept: Vec<u64>,
}

impl Shards {
    /// Returns them with two replicas, and products 1 to 100 in L2.
    async fn start(full_coverage: &str, policy: &str) -> (Self, [Gateway; 2]) {
        let (shop, nodes) = tokio::join!(Shop::open(), start_cluster(full_coverage));
        let config = format!("redis:\n  cluster: {{urls: {}}}\n  timeout: 1s\n", urls_of(&nodes));
        let gateways =
            <[_; 2]>::from(tokio::join!(shop.replica_with(&config, policy), shop.replica_with(&config, policy)));
        for gateway in &gateways {
            lease_becomes(gateway, true).await;
        }
        gateways[0].age_the_epoch("product").await;
        gateways[0].batch_get("product", 1..=100).await.unwrap();
        let stored = async || join_all(nodes.iter().map(products_on)).await.concat().len() == 100;
        eventually("L2 has the products", stored).await;

        let victim = usize::from(nodes[0].try_call::<()>("EXISTS cachegate:control").await.is_ok());
        let lost = products_on(&nodes[victim]).await;
        let kept = (1..=100).filter(|id| !lost.contains(id)).collect();
        (Self { shop, nodes, victim, lost, kept }, gateways)
    }

    /// Invalidates of both kinds at once, so that they share batches.
    async fn assert_only_its_invalidates_fail(&self, gateway: &Gateway) {
        let ids = || self.lost[..10].iter().zip(&self.kept).flat_map(<[_; 2]>::from);
        let results = join_all(ids().map(|id| gateway.invalidate("product", [id]))).await;
        for (id, result) in ids().zip(results) {
            let expected = self.lost.contains(id).then_some(Code::Unavailable);
            assert_eq!(result.err().map(|status| status.code()), expected, "product {id}");
        }
    }

    async fn survivors_give_the_victim_up(&self) {
        for (_, node) in self.nodes.iter().enumerate().filter(|(index, _)| *index != self.victim) {
            let has_failed = async || !node.call::<String>("CLUSTER INFO").await.contains("cluster_slots_fail:0");
            eventually("the node counts as failed", has_failed).await;
        }
    }
}

async fn start_cluster(full_coverage: &str) -> Vec<Redis> {
    let nodes =
        cluster_nodes(3, &format!("cluster-node-timeout 3000\ncluster-require-full-coverage {full_coverage}")).await;
    for node in &nodes {
        let is_whole = |info: String| info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384");
        eventually("the cluster is whole", async || is_whole(node.call("CLUSTER INFO").await)).await;
    }
    nodes
}

async fn products_on(node: &Redis) -> Vec<u64> {
    let names: Vec<String> = node.call("KEYS cachegate:*:e:product:*").await;
    names.iter().map(|name| name.rsplit(':').next().unwrap().parse().unwrap()).collect()
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_killed_shard_fails_only_its_own_invalidates_and_ends_no_lease() {
    let (mut shards, [sender, other]) = Shards::start("no", "").await;
    let (changed, untouched) = (shards.lost[0], *shards.lost.last().unwrap());
    other.batch_get("product", 1..=100).await.unwrap();
    shards.shop.rename(changed, "new").await;
    shards.nodes[shards.victim].process.kill();
    shards.assert_only_its_invalidates_fail(&sender).await;
    // Which takes longer than a lease.
    shards.survivors_give_the_victim_up().await;
    shards.assert_only_its_invalidates_fail(&sender).await;
    for gateway in [&sender, &other] {
        assert_eq!(read(gateway, untouched).await, fresh(&format!("product {untouched}"), Tier::L1));
    }
    assert_eq!(read(&sender, changed).await, fresh("new", Tier::Origin));
    assert_eq!(sender.status().await.redis.unwrap().remembered_invalidations, 10);

    shards.nodes[shards.victim].restart().await;
    eventually("the other replica has heard", async || read(&other, changed).await.0 == "new").await;
    assert_eq!(read(&other, untouched).await.1, Tier::L1);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_frozen_shard_takes_l2_from_no_other() {
    let (shards, [sender, other]) = Shards::start("no", "l1: {enabled: false}").await;
    shards.nodes[shards.victim].process.pause();
    for _ in 0..2 {
        for gateway in [&sender, &other] {
            assert_eq!(read(gateway, shards.lost[0]).await.1, Tier::Origin);
            for &id in &shards.kept[10..] {
                assert_eq!(read(gateway, id).await, fresh(&format!("product {id}"), Tier::L2));
            }
        }
        shards.assert_only_its_invalidates_fail(&sender).await;
    }
    shards.nodes[shards.victim].process.resume();
    eventually("the shard is back", async || sender.invalidate("product", &shards.lost).await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn only_the_sender_bypasses_a_shard_until_its_delete_is_made() {
    let (shards, [sender, other]) = Shards::start("no", "l1: {enabled: false}").await;
    let (changed, node) = (shards.lost[0], &shards.nodes[shards.victim]);
    shards.shop.rename(changed, "new").await;
    node.run("ACL SETUSER default -unlink").await;
    let refusal = sender.invalidate("product", [changed, shards.kept[0]]).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    assert_eq!(read(&sender, changed).await, fresh("new", Tier::Origin));
    assert_eq!(read(&sender, shards.kept[1]).await.1, Tier::L2);
    assert_eq!(read(&other, changed).await, fresh(&format!("product {changed}"), Tier::L2));

    node.run("ACL SETUSER default +unlink").await;
    eventually("the sender uses the shard again", async || read(&sender, changed).await == fresh("new", Tier::L2))
        .await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn too_many_deferred_keys_void_their_namespace_only_once_the_shard_is_back() {
    let (shards, [sender, other]) = Shards::start("no", "").await;
    let (changed, node) = (shards.kept[0], &shards.nodes[shards.victim]);
    read(&other, changed).await;
    node.run("ACL SETUSER default -unlink").await;
    for first in (1..=4).map(|round| round * 10_000) {
        sender.invalidate("product", first..first + 10_000).await.unwrap_err();
    }
    sender.invalidate("product", [shards.kept[1]]).await.unwrap();
    assert!(sender.status().await.redis.unwrap().remembered_invalidations <= 10_032);
    shards.shop.rename(changed, "new").await;
    assert_eq!(read(&other, changed).await.0, format!("product {changed}"));

    node.run("ACL SETUSER default +unlink").await;
    eventually("the namespace is void", async || read(&other, changed).await.0 == "new").await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn under_full_coverage_a_failed_shard_is_a_failed_redis() {
    let (mut shards, [gateway, _]) = Shards::start("yes", "").await;
    shards.nodes[shards.victim].process.kill();
    lease_becomes(&gateway, false).await;
    let id = shards.kept[0];
    shards.shop.rename(id, "new").await;
    assert_eq!(gateway.invalidate("product", [id]).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(read(&gateway, id).await, fresh("new", Tier::Origin));

    // As the runbook advises.
    for (_, node) in shards.nodes.iter().enumerate().filter(|(index, _)| *index != shards.victim) {
        node.run("CONFIG SET cluster-require-full-coverage no").await;
    }
    lease_becomes(&gateway, true).await;
    let untouched = shards.kept[1];
    assert_eq!(read(&gateway, untouched).await, fresh(&format!("product {untouched}"), Tier::L1));
}
