//! What `cachegate.yaml` says, once it is checked.

use crate::sql::Driver;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

/// Text that may hold a password or token. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("<secret>")
    }
}

/// `cachegate.yaml`, with defaults filled in and paths made absolute.
#[derive(Clone, Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub resp: Option<RespConfig>,
    pub http_listen: Option<SocketAddr>,
    pub namespaces_dir: PathBuf,
    pub origins: BTreeMap<String, OriginConfig>,
    pub redis: Option<RedisConfig>,
    pub l1_capacity: u64,
    pub refresh: RefreshConfig,
    pub tls: Option<TlsConfig>,
    /// `None` lets every caller do everything.
    pub auth: Option<Vec<ClientConfig>>,
    pub connections: ConnectionsConfig,
    pub shutdown: ShutdownConfig,
}

#[derive(Clone, Copy, Debug)]
pub struct RespConfig {
    pub listen: SocketAddr,
    pub allow_unverified: bool,
}

#[derive(Clone, Debug)]
pub struct OriginConfig {
    pub driver: Driver,
    /// As sqlx takes it. A SQLite path in it is absolute.
    pub url: Secret,
    /// Takes the place of one in the URL.
    pub password: Option<Secret>,
    pub max_connections: usize,
    pub timeout: Duration,
    pub max_queries_per_second: Option<u32>,
    pub replica_lag: Duration,
    /// A query that takes longer is logged and counted.
    pub slow_query: Duration,
    pub breaker: BreakerConfig,
    pub follow: Option<FollowConfig>,
}

pub const DEFAULT_PUBLICATION: &str = "cachegate";

#[derive(Clone, Debug)]
pub struct FollowConfig {
    /// The origin's own, unless the config gives others. So is the password.
    pub url: Secret,
    pub password: Option<Secret>,
    pub max_lag: Duration,
    pub publication: String,
}

#[derive(Clone, Copy, Debug)]
pub struct BreakerConfig {
    /// How many failures in a row open it.
    pub failures: u32,
    pub probe_every: Duration,
}

#[derive(Clone, Debug)]
pub struct RedisConfig {
    pub topology: Topology,
    /// For the data nodes. They take the place of those in a URL.
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// Turns TLS on for every node, as a `rediss://` URL does for its own.
    pub tls: Option<RedisTls>,
    /// ASCII letters, digits, `_`, `-`, `.` and `:` only.
    pub prefix: String,
    pub timeout: Duration,
    pub read_from_replicas: bool,
}

/// Each URL is `redis://` or `rediss://`, and each list has at least one.
#[derive(Clone, Debug)]
pub enum Topology {
    Standalone {
        url: Secret,
    },
    /// `username` and `password` are the Sentinels' own.
    Sentinel {
        master: String,
        urls: Vec<Secret>,
        username: Option<String>,
        password: Option<Secret>,
    },
    Cluster {
        urls: Vec<Secret>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct RedisTls {
    /// In place of the system's roots.
    pub ca: Option<PathBuf>,
    /// Both or neither.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
pub struct RefreshConfig {
    pub workers: usize,
    pub queue: usize,
}

#[derive(Clone, Debug)]
pub struct TlsConfig {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct ClientConfig {
    pub name: String,
    pub token: Secret,
    /// Namespaces, or `*` for all.
    pub read: Vec<String>,
    pub invalidate: Vec<String>,
    pub admin: bool,
}

/// Bounds on the listeners for callers.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionsConfig {
    pub max: usize,
    pub max_streams: u32,
    pub max_idle: Duration,
    pub max_age: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct ShutdownConfig {
    /// How long it goes on accepting calls after readiness has turned off.
    pub delay: Duration,
    /// How long running calls then get.
    pub drain: Duration,
}
