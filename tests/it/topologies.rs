//! One suite, run against each way of reaching Redis.

use crate::support::process::{eventually, free_port};
use crate::support::redis::{Cluster, Redis, Sentinels, redis_config, url_of};
use crate::support::shop::{Shop, fresh, name, read};
use cachegate::pb::Tier;

/// The ACL rules that `docs/consistency.md` gives.
fn documented_acl() -> &'static str {
    let line = include_str!("../../docs/consistency.md").lines().find_map(|line| line.strip_prefix("ACL SETUSER "));
    line.expect("the page has the command")
}

async fn replicas_share_entries_and_invalidations(shop: &Shop, config: &str) {
    let (one, other) = (shop.replica_with(config, "").await, shop.replica_with(config, "").await);
    shop.database
        .execute(
            "UPDATE product SET name = TO_BASE64(CONCAT(RANDOM_BYTES(1024), RANDOM_BYTES(1024), \
                           RANDOM_BYTES(1024), RANDOM_BYTES(1024))) WHERE id = 100",
        )
        .await;
    let loaded = one.batch_get("product", 1..=200).await.unwrap();
    let copied = other.batch_get("product", 1..=200).await.unwrap();
    for (loaded, copied) in loaded.iter().zip(&copied) {
        assert_eq!((loaded.tier(), copied.tier(), &copied.json), (Tier::Origin, Tier::L2, &loaded.json));
    }

    shop.database.execute("UPDATE product SET name = 'new'").await;
    one.invalidate("product", 1..=100).await.unwrap();
    let answers = other.batch_get("product", 1..=101).await.unwrap();
    assert!(answers[..100].iter().all(|answer| name(answer) == "new"));
    assert_eq!(name(&answers[100]), "product 101");

    other.invalidate_namespace("product").await.unwrap();
    assert_eq!(read(&one, 200).await, fresh("new", Tier::Origin));
    let status = one.status().await.redis.unwrap();
    assert_eq!((status.replicas.len(), status.errors), (2, 0));
    assert!(status.used_memory_bytes > 0 && status.connected_clients > 0);
}

async fn require_login(nodes: &[Redis]) -> &'static str {
    for node in nodes {
        node.run(&format!("ACL SETUSER {}", documented_acl())).await;
    }
    "  username: cachegate\n  password: PASSWORD\n"
}

async fn assert_nothing_denied(nodes: &[Redis]) {
    for node in nodes {
        assert_eq!(node.call::<Vec<redis::Value>>("ACL LOG").await, []);
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn standalone_with_a_password() {
    let (shop, redis) = (Shop::open().await, Redis::start_with("requirepass s3cret").await);
    let config = redis_config(&format!("url: redis://:s3cret@127.0.0.1:{}/2", redis.port()));
    replicas_share_entries_and_invalidations(&shop, &config).await;

    let wrong = shop.replica_with(&config.replace("s3cret", "gu3ss"), "").await;
    assert_eq!(read(&wrong, 7).await, fresh("new", Tier::Origin));
    assert!(wrong.log().contains("WRONGPASS") && !wrong.log().contains("gu3ss"), "{}", wrong.log());
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn sentinel_with_an_acl_user() {
    let (shop, mut sentinels) = tokio::join!(Shop::open(), Sentinels::start());
    let config = redis_config(&sentinels.topology()) + require_login(&sentinels.nodes).await;
    replicas_share_entries_and_invalidations(&shop, &config).await;
    assert_nothing_denied(&sentinels.nodes).await;

    sentinels.sentinels[0].process.kill();
    shop.replica_with(&config, "").await.invalidate("product", [7]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn cluster_with_an_acl_user() {
    let (shop, cluster) = tokio::join!(Shop::open(), Cluster::start());
    let config = redis_config(&cluster.topology()) + require_login(&cluster.nodes).await;
    replicas_share_entries_and_invalidations(&shop, &config).await;
    assert_nothing_denied(&cluster.nodes).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn mutual_tls() {
    let (shop, folder, port) = (Shop::open().await, tempfile::tempdir().unwrap(), free_port());
    let [(cert, key), (stranger, _)] = ["own", "stranger"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let (cert, key) = (folder.path().join(format!("{name}.crt")), folder.path().join(format!("{name}.key")));
        std::fs::write(&cert, made.cert.pem()).unwrap();
        std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        (cert, key)
    });
    let files = format!("tls-cert-file {cert:?}\ntls-key-file {key:?}\ntls-ca-cert-file {cert:?}");
    let _redis = Redis::start_with(&format!("tls-port {port}\n{files}")).await;
    let config = |ca| redis_config(&url_of(port)) + &format!("  tls: {{ca: {ca:?}, cert: {cert:?}, key: {key:?}}}\n");
    replicas_share_entries_and_invalidations(&shop, &config(&cert)).await;
    assert!(!shop.replica_with(&config(&stranger), "").await.status().await.redis.unwrap().leased);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_redis_replica_answers_only_while_it_has_the_gateways_invalidations() {
    let shop = Shop::open().await;
    let mut replica = Redis::start_with(&format!("replicaof 127.0.0.1 {}", shop.redis.port())).await;
    replica.replicating().await;
    let gateway =
        shop.replica_with(&(shop.redis.config() + "  read_from_replicas: true\n"), "l1: {enabled: false}").await;
    eventually("the Redis replica answers", async || {
        let before = shop.redis.calls("mget").await;
        read(&gateway, 7).await.1 == Tier::L2 && shop.redis.calls("mget").await == before
    })
    .await;

    // It keeps its data, and follows a primary that is not there.
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", free_port())).await;
    shop.rename(7, "new").await;
    gateway.invalidate("product", [7]).await.unwrap();
    assert_eq!(read(&gateway, 7).await, fresh("new", Tier::Origin));
    replica.process.kill();
    assert_eq!(read(&gateway, 7).await, fresh("new", Tier::L2));
}
