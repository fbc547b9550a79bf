//! What a replica reports about itself. `admin.proto` has the same fields, and says what each means.

use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct WarmProgress {
    pub total: u64,
    pub loaded: u64,
    pub failed: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct AuditProgress {
    pub total: u64,
    pub compared: u64,
    pub outdated: u64,
    pub outdated_keys: Vec<String>,
    pub incomplete: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Explanation {
    pub key: String,
    pub shown_as: String,
    pub ruled_out: bool,
    pub cached: Vec<CachedRow>,
    pub l2_unreadable: bool,
    pub origin: Option<Row>,
    pub origin_failure: String,
    pub query_us: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CachedRow {
    pub tier: String,
    pub freshness: String,
    pub age_ms: u64,
    pub row: Row,
    pub differs: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    pub json: String,
    pub too_large: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Starting,
    Serving,
    Draining,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Status {
    pub version: String,
    pub replica_id: String,
    pub uptime_ms: u64,
    pub l1: L1Status,
    pub refresh: RefreshStatus,
    pub redis: Option<RedisStatus>,
    pub origins: Vec<OriginStatus>,
    pub namespaces: Vec<NamespaceStatus>,
    pub policy_problems: Vec<String>,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct L1Status {
    pub entries: u64,
    pub bytes: u64,
    pub capacity_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct RefreshStatus {
    pub running: u64,
    pub workers: u64,
    pub queued: u64,
    pub queue_capacity: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct RedisStatus {
    pub leased: bool,
    pub breaker_open: bool,
    pub epoch: String,
    pub replicas: Vec<ReplicaStatus>,
    pub remembered_invalidations: u64,
    pub errors: u64,
    pub resets: u64,
    pub warm_failovers: u64,
    pub used_memory_bytes: u64,
    pub max_memory_bytes: u64,
    pub connected_clients: u64,
    pub max_clients: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ReplicaStatus {
    pub id: String,
    pub lease_left_ms: u64,
    pub behind: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct OriginStatus {
    pub name: String,
    pub breaker_open: bool,
    pub connections_in_use: u64,
    pub max_connections: u64,
    pub waiting: u64,
    pub follow: Option<FollowStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct FollowStatus {
    pub is_follower: bool,
    pub lag_ms: u64,
    pub changes: u64,
    pub retained_bytes: u64,
    pub drops: Vec<WholeDrops>,
    pub unverified: Vec<String>,
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct WholeDrops {
    pub namespace: String,
    pub cause: String,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct NamespaceStatus {
    pub name: String,
    pub origin: String,
    pub gets: Vec<GetCount>,
    pub errors: BTreeMap<String, u64>,
    pub latency: Latency,
    pub queries: QueryCounts,
    pub pool_refreshes: u64,
    pub caller_refreshes: u64,
    pub invalidations: u64,
    pub failed_invalidations: u64,
    pub bloom: Option<BloomStatus>,
    pub hot_keys: Vec<HotKey>,
    pub big_keys: Vec<BigKey>,
    pub silent_changes: u64,
    pub dropped_keys: u64,
    pub dropped_whole: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct GetCount {
    pub tier: String,
    pub freshness: String,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Latency {
    pub upper_bounds_seconds: Vec<f64>,
    pub counts: Vec<u64>,
    pub sum_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct QueryCounts {
    pub sent: u64,
    pub failed: u64,
    pub slow: u64,
    pub shed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct BloomStatus {
    pub in_use: bool,
    pub keys: u64,
    pub bytes: u64,
    pub age_ms: u64,
    pub build_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct HotKey {
    pub key: String,
    pub gets_per_second: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct BigKey {
    pub key: String,
    pub bytes: u64,
    pub refused: bool,
}
