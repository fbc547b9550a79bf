//! Mistakes in the `redis` section or in Redis's ACL are named before they cost anything.

use crate::support::cli::Ran;
use crate::support::process::{eventually, free_port};
use crate::support::redis::{Cluster, LOGIN, Redis, Sentinels, documented_acl, redis_config, require_login, url_of};
use crate::support::sqlite::shop;

async fn check(config: &str) -> Ran {
    let (_database, setup) = shop(config).await;
    setup.check().await
}

async fn assert_check_and_serve_refuse(config: &str, advice: &str) {
    check(config).await.assert_ends(1, &[advice]);
    let (_database, setup) = shop(config).await;
    let mut gateway = setup.spawn();
    assert_eq!(gateway.process.exited().await.code(), Some(1));
    assert!(gateway.log().contains(advice) && !gateway.log().contains("hunter"), "{}", gateway.log());
}

#[tokio::test]
async fn parts_of_a_url_that_would_have_no_effect_are_refused() {
    let server = format!("127.0.0.1:{}", free_port());
    for (topology, advice) in [
        ("url: 'redis://SERVER?ssl=true'", "`ssl` is not supported; for TLS write rediss://"),
        ("url: 'rediss://SERVER?ssl_ca_certs=ca.pem'", "`ssl_ca_certs` is not supported"),
        ("url: 'redis://SERVER?password=hunter2'", "`redis.password`"),
        ("url: 'redis://SERVER?protocol=resp2&db=2'", "`db` is not supported"),
        ("url: 'redis://SERVER?protocol=resp3'", "`protocol` is not supported"),
        ("url: 'redis://SERVER?hunter=2&x@host'", "%3F"),
        ("url: 'rediss://SERVER#insecure'", "`redis.tls.ca`"),
        ("url: 'redis://SERVER#hunter2'", "%23"),
        ("cluster: {urls: ['redis://SERVER', 'redis://SERVER?tls=1']}", "redis.cluster.urls: the parameter `tls`"),
        ("sentinel: {master: main, urls: ['redis://SERVER/2']}", "a Sentinel has no database numbers"),
        ("url: redis://SERVER\n  tls: {ca: cachegate.yaml}", "`ca` holds no PEM certificate"),
    ] {
        assert_check_and_serve_refuse(&redis_config(&topology.replace("SERVER", &server)), advice).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_url_of_another_topology_is_refused_with_the_fix() {
    let node = Redis::start_with(&format!("cluster-enabled yes\ncluster-port {}", free_port())).await;
    node.run("CLUSTER ADDSLOTSRANGE 0 16383").await;
    eventually("the shard is up", async || node.try_call::<()>("GET key").await.is_ok()).await;
    assert_check_and_serve_refuse(&node.config(), "write `cluster: {urls: [URL]}`").await;
    let (_database, setup) =
        shop(&redis_config(&format!("cluster: {{urls: [redis://127.0.0.1:{}]}}", node.port()))).await;
    setup.start().await.invalidate("product", 1..100).await.unwrap();

    let sentinels = Sentinels::start().await;
    assert_check_and_serve_refuse(&redis_config(&url_of(sentinels.sentinels[0].port())), "write `sentinel: {").await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn check_names_each_missing_right_and_writes_nothing() {
    let redis = Redis::start().await;
    let config = redis.config() + LOGIN;
    let set_user = async |change: &str| {
        redis.run("ACL DELUSER cachegate").await;
        redis.run(&format!("ACL SETUSER {} {change}", documented_acl("cachegate"))).await;
    };
    set_user("on").await;
    check(&config).await.succeeds();

    let commands = "eval evalsha info time ping get mget set unlink pexpire hget hmget hset hdel publish subscribe";
    let without_command = commands.split(' ').map(|command| (format!("-{command}"), command));
    let others = [
        ("resetchannels", "subscribe cachegate:appended"),
        ("resetkeys ~cachegate:control", "key"),
        ("resetkeys %R~cachegate:*", "key"),
    ];
    for (change, named) in without_command.chain(others.map(|(change, named)| (change.into(), named))) {
        set_user(&change).await;
        let printed = check(&config).await.fails_with("error: redis: ").err.to_lowercase();
        assert!(printed.contains(named), "{change}: {printed}");
    }
    assert_eq!(redis.info("rdb_changes_since_last_save").await, "0");
    assert_eq!(redis.calls("publish").await, 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn check_tries_the_rights_on_each_shard_and_on_the_sentinels() {
    let (cluster, sentinels) = tokio::join!(Cluster::start(), Sentinels::start());
    let config = redis_config(&cluster.topology()) + require_login(&cluster.nodes).await;
    check(&config).await.succeeds();
    for node in &cluster.nodes[..3] {
        node.run("ACL SETUSER cachegate -set").await;
        check(&config).await.fails_with("may not run `SET ");
        node.run("ACL SETUSER cachegate +set").await;
    }

    for sentinel in &sentinels.sentinels {
        sentinel.run("ACL SETUSER default -sentinel|master").await;
    }
    check(&redis_config(&sentinels.topology())).await.fails_with("sentinel|master");
}
