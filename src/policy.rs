//! A namespace's checked policy, with every default filled in.

use crate::key::KeyRules;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// ASCII letters, digits, `_`, `-` and `.` only, so it is safe in Redis keys and labels.
    pub namespace: String,
    pub origin: String,
    pub query: String,
    pub key: KeyRules,
    pub result: ResultShape,
    pub batch: bool,
    pub rebuild: Rebuild,
    pub ttl: Duration,
    /// From 0 up to, but not including, 1.
    pub jitter: f64,
    /// From 0 up to, but not including, 1.
    pub refresh_ahead: f64,
    /// At most `ttl`.
    pub absent_ttl: Duration,
    /// Zero under `Rebuild::Mutex`, and `Duration::MAX` for `forever`.
    pub max_stale: Duration,
    pub stale_if_error: Duration,
    pub unverified_for: Duration,
    pub max_value_size: usize,
    pub max_concurrent_loads: Option<usize>,
    pub l1_enabled: bool,
    pub invalidate_with: Vec<InvalidateWith>,
    pub bloom: Option<BloomPolicy>,
    pub warm: Option<WarmPolicy>,
    /// Compact JSON.
    pub fallback: Option<Bytes>,
    pub cache_only: bool,
    /// `None` leaves it to `ttl` and Invalidate even where its origin is followed.
    pub follow: Option<FollowPolicy>,
    pub http: HttpPolicy,
}

impl Policy {
    /// The policy of a file that sets only the required fields. The config's defaults are read from here.
    pub fn new(namespace: &str, origin: &str, query: &str, key: KeyRules) -> Self {
        Self {
            namespace: namespace.into(),
            origin: origin.into(),
            query: query.into(),
            key,
            result: ResultShape::One,
            batch: true,
            rebuild: Rebuild::Mutex,
            ttl: Duration::from_secs(300),
            jitter: 0.1,
            refresh_ahead: 0.0,
            absent_ttl: Duration::from_secs(30),
            max_stale: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            unverified_for: Duration::from_secs(5),
            max_value_size: 3 << 20,
            max_concurrent_loads: None,
            l1_enabled: true,
            invalidate_with: Vec::new(),
            bloom: None,
            warm: None,
            fallback: None,
            cache_only: false,
            follow: Some(FollowPolicy::default()),
            http: HttpPolicy::default(),
        }
    }

    /// Whether both ask the same origin the same things.
    pub fn has_same_queries(&self, other: &Self) -> bool {
        let queries = |policy: &Self| {
            let parts: Vec<_> = policy.key.parts.iter().map(|part| (part.name.clone(), part.kind)).collect();
            let bloom = policy.bloom.as_ref().map(|bloom| bloom.keys_query.clone());
            (parts, bloom, policy.warm.as_ref().map(|warm| warm.keys_query.clone()))
        };
        (&self.origin, &self.query) == (&other.origin, &other.query) && queries(self) == queries(other)
    }

    /// The longest that any rule serves a row past its lifetime.
    pub fn longest_grace(&self) -> Duration {
        self.max_stale.max(self.stale_if_error)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultShape {
    One,
    Many,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rebuild {
    Mutex,
    LogicalExpire,
}

/// Invalidating in `namespace` also invalidates in the namespace that has this rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidateWith {
    pub namespace: String,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Key,
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FollowPolicy {
    /// The tables that the query reads without naming them, if the policy says which. Each is SQL.
    pub tables: Option<Vec<String>>,
}

/// What a cache in front of the HTTP listener may do with a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HttpPolicy {
    pub max_age: Duration,
    pub public: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BloomPolicy {
    pub keys_query: String,
    pub false_positive_rate: f64,
    pub rebuild_every: Duration,
    /// For one scan.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WarmPolicy {
    pub keys_query: String,
    /// For the scan, and for how long warm-up may hold back readiness.
    pub timeout: Duration,
}
