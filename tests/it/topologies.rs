//! One suite, run against each way of reaching Redis.

use crate::support::gateway::{PRODUCT, Setup};
use crate::support::process::{eventually, free_port};
use crate::support::redis::{
    Cluster, Redis, Sentinels, assert_nothing_denied, documented_acl, redis_config, require_login, url_of,
};
use crate::support::shop::{Shop, fresh, lease_becomes, name, read};
use crate::support::tls::{Files, self_signed};
use cachegate::pb::Tier;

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
    for sentinel in &sentinels.sentinels {
        sentinel.run(&format!("ACL SETUSER {}", documented_acl("cachegate-sentinel"))).await;
    }
    let topology = sentinels.topology().replace('}', ", username: cachegate-sentinel, password: PASSWORD}");
    let config = redis_config(&topology) + require_login(&sentinels.nodes).await;
    replicas_share_entries_and_invalidations(&shop, &config).await;
    assert_nothing_denied(&sentinels.nodes).await;
    assert_nothing_denied(&sentinels.sentinels).await;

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
    let (shop, folder, port) = (Shop::open().await, Files::new(), free_port());
    let [(cert, key), (stranger, _)] = ["own", "stranger"].map(|name| write_certificate(&folder, name));
    let files = format!("tls-cert-file {cert:?}\ntls-key-file {key:?}\ntls-ca-cert-file {cert:?}");
    let _redis = Redis::start_with(&format!("tls-port {port}\n{files}")).await;
    let config = |ca| redis_config(&url_of(port)) + &format!("  tls: {{ca: {ca:?}, cert: {cert:?}, key: {key:?}}}\n");
    replicas_share_entries_and_invalidations(&shop, &config(&cert)).await;

    // The system's roots would accept this server.
    let setup = Setup::new(&(shop.origin() + &config(&stranger))).env("SSL_CERT_FILE", &cert);
    assert!(!setup.start().await.status().await.redis.unwrap().leased);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn renewed_certificates_are_used_without_a_restart() {
    let (shop, folder, port) = (Shop::open().await, Files::new(), free_port());
    let (cert, key) = write_certificate(&folder, "own");
    let files = format!("tls-cert-file {cert:?}\ntls-key-file {key:?}\ntls-ca-cert-file {cert:?}");
    let mut redis = Redis::start_with(&format!("tls-port {port}\n{files}")).await;
    let config = redis_config(&url_of(port)) + &format!("  tls: {{ca: {cert:?}, cert: {cert:?}, key: {key:?}}}\n");
    let gateway = shop.replica_with(&config, "").await;
    lease_becomes(&gateway, true).await;

    write_certificate(&folder, "own");
    redis.restart().await;
    eventually("the replica is back", async || redis.call("EXISTS cachegate:control").await).await;
    gateway.invalidate("product", [7]).await.unwrap();
}

/// Returns its path and its key's.
fn write_certificate(files: &Files, name: &str) -> (String, String) {
    let (cert, key) = self_signed("127.0.0.1");
    (files.write(&format!("{name}.crt"), &cert), files.write(&format!("{name}.key"), &key))
}

/// Has the servers close every connection that is not in constant use, as their `timeout` setting does.
async fn idle_connections_are_replaced(shop: &Shop, config: &str, servers: &[Redis]) {
    // Long enough to be stored in pieces, which have a connection of their own.
    let random = ["RANDOM_BYTES(1024)"; 5].join(", ");
    shop.database.execute(&format!("UPDATE product SET name = TO_BASE64(CONCAT({random})) WHERE id = 7")).await;
    // Enough threads for several connections to L2, of which some have never been used.
    let setup = Setup::new(&(shop.origin() + config)).env("TOKIO_WORKER_THREADS", "8");
    let gateway = setup.policy("product", &format!("{PRODUCT}l1: {{enabled: false}}")).start().await;
    gateway.invalidate("product", 100..200).await.unwrap();
    eventually("L2 answers", async || read(&gateway, 7).await.1 == Tier::L2).await;

    // The stop lets the connections that renew the lease fall idle too.
    gateway.process.pause();
    for server in servers {
        server.run("CONFIG SET timeout 1").await;
    }
    for server in servers {
        let only_this_client = async || server.call::<String>("CLIENT LIST TYPE normal").await.lines().count() == 1;
        eventually("the connections are closed", only_this_client).await;
    }
    gateway.process.resume();
    gateway.invalidate("product", 100..200).await.unwrap();
    lease_becomes(&gateway, true).await;
    assert_eq!(read(&gateway, 7).await.1, Tier::L2);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn idle_connections_to_one_server_are_replaced() {
    let shop = Shop::open().await;
    idle_connections_are_replaced(&shop, &shop.redis.config(), std::slice::from_ref(&shop.redis)).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn idle_connections_to_a_cluster_are_replaced() {
    let (shop, cluster) = tokio::join!(Shop::open(), Cluster::start());
    idle_connections_are_replaced(&shop, &redis_config(&cluster.topology()), &cluster.nodes).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn idle_connections_to_sentinels_are_replaced() {
    let (shop, sentinels) = tokio::join!(Shop::open(), Sentinels::start());
    let gateway = shop.replica_with(&redis_config(&sentinels.topology()), "").await;
    gateway.invalidate("product", [7]).await.unwrap();
    gateway.process.pause();
    for sentinel in &sentinels.sentinels {
        let mut idle = Vec::new();
        eventually("the connection is idle", async || {
            let clients: String = sentinel.call("CLIENT LIST").await;
            let is_gateway = |client: &&str| client.contains(" cmd=sentinel|") && client.contains(" name= ");
            let is_idle = |client: &&str| !client.contains(" idle=0 ") && !client.contains(" idle=1 ");
            idle = clients.lines().filter(is_gateway).filter(is_idle).map(str::to_owned).collect();
            !idle.is_empty()
        })
        .await;
        let id = idle[0].split(['=', ' ']).nth(1).unwrap();
        sentinel.run(&format!("CLIENT KILL ID {id}")).await;
    }
    gateway.process.resume();
    gateway.invalidate("product", [7]).await.unwrap();
    assert_eq!(gateway.status().await.redis.unwrap().errors, 0);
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
