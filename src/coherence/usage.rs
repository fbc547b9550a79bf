//! What the status takes from Redis: its memory and clients, and the salt for hidden keys.

use crate::fence::LEASE;
use crate::key;
use crate::redis::{Failure, Link, Redis, info_field};
use crate::status::RedisStatus;
use parking_lot::Mutex;
use std::convert::Infallible;
use std::time::Duration;

const READ_EVERY: Duration = Duration::from_secs(5);

pub async fn watch(redis: &Redis, link: &Link, status: &Mutex<RedisStatus>) -> Infallible {
    loop {
        let info = async { link.connection().await?.info(redis.names().control(), &["memory", "clients"]).await }.await;
        // Old figures would pass for current ones.
        note(info.as_deref().unwrap_or_default(), &mut status.lock());
        if info.is_ok() {
            let _ = share_salt(redis, link).await;
        }
        tokio::time::sleep(if info.is_ok() { READ_EVERY } else { LEASE }).await;
    }
}

fn note(info: &str, status: &mut RedisStatus) {
    let number = |name| info_field(info, name).and_then(|value| value.parse().ok()).unwrap_or(0);
    (status.used_memory_bytes, status.max_memory_bytes) = (number("used_memory"), number("maxmemory"));
    (status.connected_clients, status.max_clients) = (number("connected_clients"), number("maxclients"));
}

/// Takes the fleet's salt, or gives Redis this replica's if it has none. So it outlasts a restart of either.
async fn share_salt(redis: &Redis, link: &Link) -> Result<(), Failure> {
    let (connection, name) = (link.connection().await?, redis.names().salt());
    let mut shared: Option<String> = connection.send(redis::cmd("GET").arg(&name)).await?;
    if shared.is_none() {
        shared = connection.send(redis::cmd("SET").arg(&name).arg(key::salt()).arg("NX").arg("GET")).await?;
    }
    shared.into_iter().for_each(key::set_salt);
    Ok(())
}
