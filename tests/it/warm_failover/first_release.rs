//! Beside a replica of version 0.1.0, which acknowledges an Invalidate by a timer. Its scripts stand in for it.

use super::{after_epochs, cache, change_identity, open_shop, roll_back};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::shop::{fresh, read};
use cachegate::key::{Folded, NamespaceId};
use cachegate::pb::{Freshness, Tier};
use std::convert::Infallible;
use std::time::Duration;

fn script(body: &str) -> redis::Cmd {
    let (prelude, control) =
        (include_str!("../../../src/redis/prelude.lua"), include_str!("first_release/control.lua"));
    let mut command = redis::cmd("EVAL");
    command.arg(format!("{prelude}local LEASE_MS = 2000\n{control}{body}")).arg(1).arg("cachegate:control").arg("old");
    command
}

/// It never reports an entry, as when its replies come too late.
async fn renew(redis: &Redis) {
    let mut command = script(include_str!("first_release/sync.lua"));
    command.arg(&["old", "cachegate:settled", "", "0", "128", "no rules", ""]);
    redis.send::<()>(&command).await.unwrap();
}

async fn keep_renewing(redis: &Redis) -> Infallible {
    loop {
        renew(redis).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// False where that version fails the Invalidate, because it cannot read the declarations.
async fn append(redis: &Redis, id: u64) -> bool {
    let hashes = [NamespaceId::of("product").0, Folded::of(&id.to_string()).hash()].map(u64::to_le_bytes);
    let mut known_version = String::new();
    loop {
        let mut command = script(include_str!("first_release/append.lua"));
        command.arg("cachegate:appended").arg(&known_version).arg([b"k", hashes.as_flattened()].concat());
        let (_, _, version, texts): (String, u64, String, Vec<String>) = redis.send(&command).await.unwrap();
        if version == known_version {
            return true;
        }
        if texts.iter().any(|text| serde_json::from_str::<serde_json::Map<_, _>>(text).is_err()) {
            return false;
        }
        known_version = version;
    }
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn it_cannot_append_until_a_failover_would_be_cold() {
    let shop = open_shop().await;
    let (gateway, proxy) = shop.replica_behind_proxy("unverified_for: 1h").await;
    assert!(!append(&shop.redis, 0).await);
    change_identity(&shop.redis).await;
    assert_eq!(after_epochs(&gateway, 1).await, (1, 0));
    cache(&shop, &gateway, [7]).await;
    shop.redis.run("SAVE").await;

    eventually("the guard is dropped", async || {
        renew(&shop.redis).await;
        append(&shop.redis, 0).await
    })
    .await;
    proxy.blackhole();
    assert!(append(&shop.redis, 7).await);
    roll_back(&shop.redis).await;
    proxy.heal();
    assert_eq!(after_epochs(&gateway, 2).await, (1, 1));
    assert_eq!(read(&gateway, 7).await.2, Freshness::Unverified);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_slow_one_fails_no_invalidate_and_failovers_are_warm_once_it_has_gone() {
    let shop = open_shop().await;
    renew(&shop.redis).await;
    let gateway = tokio::select! {
        never = keep_renewing(&shop.redis) => match never {},
        gateway = async {
            let gateway = shop.replica("").await;
            assert!(append(&shop.redis, 0).await);
            gateway.invalidate("product", [7]).await.unwrap();
            gateway
        } => gateway,
    };
    cache(&shop, &gateway, [7]).await;
    eventually("it has gone", async || gateway.status().await.redis.unwrap().replicas.len() == 1).await;
    change_identity(&shop.redis).await;
    assert_eq!(after_epochs(&gateway, 1).await, (1, 0));
    assert_eq!(read(&gateway, 7).await, fresh("product 7", Tier::L1));
}
