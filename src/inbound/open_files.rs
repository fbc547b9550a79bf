//! Shares out the limit on open files, so that callers cannot take what probes, origins and Redis need.

use crate::config::{Config, Topology};

/// Standard streams, the runtime, listeners, name lookups, traces, and files being read.
const FOR_THE_PROCESS: usize = 32;
const MAX_ADMIN_CONNECTIONS: usize = 128;
/// With a CA file, a socket and both ends of its relay. For SQLite, the database, its log and a temporary file.
const PER_ORIGIN_CONNECTION: usize = 3;
/// For connections that are opening or closing outside an origin's pool.
const PER_ORIGIN: usize = 6;
/// Beside one connection for each CPU.
const PER_REDIS_NODE: usize = 6;
/// A Cluster's size is not known before it answers.
const CLUSTER_NODES: usize = 32;

/// How many connections each kind of listener may have open.
#[derive(Debug, PartialEq, Eq)]
pub struct OpenFiles {
    pub callers: usize,
    pub admin: usize,
}

impl OpenFiles {
    /// Logs a warning if the process's limit leaves callers less than `connections.max`.
    pub fn share_out(config: &Config) -> Result<Self, String> {
        let (limit, _) =
            rlimit::Resource::NOFILE.get().map_err(|error| format!("cannot read the limit on open files: {error}"))?;
        let limit = usize::try_from(limit).unwrap_or(usize::MAX);
        let reserved = FOR_THE_PROCESS + for_origins(config) + for_redis(config);
        let shares = Self::within(limit, reserved, config.connections.max);
        let needed = reserved + MAX_ADMIN_CONNECTIONS + config.connections.max;
        if shares.callers < config.connections.max {
            let connections = shares.callers;
            tracing::warn!(limit, needed, connections, "the limit on open files is too low for connections.max");
        }
        Ok(shares)
    }

    fn within(limit: usize, reserved: usize, max_callers: usize) -> Self {
        let admin = (limit / 16).clamp(1, MAX_ADMIN_CONNECTIONS);
        // `reserved` is a worst case that few replicas reach, so a limit below it still admits some callers.
        let callers = limit.saturating_sub(reserved + admin).max(limit / 16);
        Self { callers: callers.min(max_callers), admin }
    }
}

fn for_origins(config: &Config) -> usize {
    config.origins.values().map(|origin| PER_ORIGIN + origin.max_connections * PER_ORIGIN_CONNECTION).sum()
}

fn for_redis(config: &Config) -> usize {
    let nodes = match config.redis.as_ref().map(|redis| &redis.topology) {
        None => 0,
        Some(Topology::Standalone { .. }) => 1,
        // The primary, a replica, and the Sentinel being asked.
        Some(Topology::Sentinel { .. }) => 3,
        Some(Topology::Cluster { urls }) => urls.len().max(CLUSTER_NODES),
    };
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    nodes * (PER_REDIS_NODE + cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_get_what_is_left() {
        assert_eq!(OpenFiles::within(usize::MAX, 100, 10_000), OpenFiles { callers: 10_000, admin: 128 });
        assert_eq!(OpenFiles::within(1024, 100, 10_000), OpenFiles { callers: 860, admin: 64 });
        assert_eq!(OpenFiles::within(1024, 3000, 10_000), OpenFiles { callers: 64, admin: 64 });
    }
}
