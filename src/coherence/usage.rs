//! Redis's memory and clients, for the status.

use crate::fence::LEASE;
use crate::redis::{Failure, Link, Redis, info_field};
use crate::status::RedisStatus;
use parking_lot::Mutex;
use std::convert::Infallible;
use std::time::Duration;

const READ_EVERY: Duration = Duration::from_secs(5);

pub async fn watch(redis: &Redis, link: &Link, status: &Mutex<RedisStatus>) -> Infallible {
    loop {
        let pause = if read(redis, link, status).await.is_ok() { READ_EVERY } else { LEASE };
        tokio::time::sleep(pause).await;
    }
}

async fn read(redis: &Redis, link: &Link, status: &Mutex<RedisStatus>) -> Result<(), Failure> {
    let info = link.connection().await?.info(redis.names().control(), &["memory", "clients"]).await?;
    let number = |name| info_field(&info, name).and_then(|value| value.parse().ok()).unwrap_or(0);
    let mut status = status.lock();
    (status.used_memory_bytes, status.max_memory_bytes) = (number("used_memory"), number("maxmemory"));
    (status.connected_clients, status.max_clients) = (number("connected_clients"), number("maxclients"));
    Ok(())
}
