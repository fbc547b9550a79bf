//! Files to checked values.
//!
//! `yaml` parses, `checked` holds a document against its table in `fields`, and `gateway` and `policy` add the rules
//! that span fields. The same tables give the JSON Schemas and the manual's reference.

mod checked;
mod environment;
mod fields;
mod folder;
mod gateway;
mod grants;
mod policy;
mod problems;
mod reference;
mod scalar;
mod spec;
mod urls;
mod watch;
mod yaml;

pub use grants::unknown_grants;
pub use problems::suggest;
pub use reference::FileKind;
pub use scalar::{is_identifier, is_name, parse_duration};
pub use urls::{SEVERAL_HOSTS, origin as origin_url};
pub use watch::watch_policies;

use crate::policy::Policy;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What could be made of a config file and its policies.
pub struct Inspection {
    /// `None` when the config file itself has a problem.
    pub config: Option<Config>,
    /// Those without a problem.
    pub policies: Vec<Policy>,
    /// Each as `FILE:LINE: FIELD: what is wrong`.
    pub problems: Vec<String>,
}

/// Reads a config file and its policies, and goes on past problems to find them all.
pub fn inspect(file: &Path) -> Inspection {
    inspect_with(file, &|name| std::env::var(name).ok())
}

fn inspect_with(file: &Path, variables: environment::Variables) -> Inspection {
    let mut report = problems::Problems::new(file);
    let Some(read) = gateway::read(file, variables, &mut report) else {
        return Inspection { config: None, policies: Vec::new(), problems: report.into_lines() };
    };
    let mut problems = report.into_lines();
    let config = problems.is_empty().then_some(read.config);
    let mut policies = Vec::new();
    if let Some(path) = read.namespaces_dir {
        let mut folder = folder::Folder::new(path, read.origin_drivers, Vec::new());
        folder.read_all();
        let (good, bad) = folder.resolve();
        policies = good;
        problems.extend(bad);
    }
    Inspection { config, policies, problems }
}

/// Reads a config file and its policies. The error lists every problem, one a line.
pub fn load(file: &Path) -> Result<(Config, Vec<Policy>), String> {
    match inspect(file) {
        Inspection { config: Some(config), policies, problems } if problems.is_empty() => Ok((config, policies)),
        Inspection { problems, .. } => Err(problems.join("\n")),
    }
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    MySql,
    Postgres,
    Sqlite,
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

/// Bounds on the gRPC listener.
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

#[cfg(test)]
mod tests;
