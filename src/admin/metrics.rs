//! A status snapshot in Prometheus's text format. Counting thus costs a call nothing more, and no key is shown.

use crate::status::{Latency, NamespaceStatus, OriginStatus, RedisStatus, Status};
use crate::telemetry;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, prometheus_text};
use prometheus_client::metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge};
use prometheus_client::registry::Registry;
use std::fmt;

pub fn response(status: Status) -> Response {
    let mut registry = Registry::with_prefix("cachegate");
    registry.register_collector(Box::new(StatusMetrics(status)));
    let mut text = String::new();
    match prometheus_text::encode(&mut text, &registry) {
        Ok(()) => ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response(),
        Err(fmt::Error) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

#[derive(Debug)]
struct StatusMetrics(Status);

impl Collector for StatusMetrics {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut MetricOutput(encoder);
        replica(out, &self.0)?;
        calls(out, &self.0.namespaces)?;
        loads(out, &self.0.namespaces)?;
        bloom_filters(out, &self.0.namespaces)?;
        origins(out, &self.0.origins)?;
        self.0.redis.as_ref().map_or(Ok(()), |status| redis(out, status))
    }
}

fn replica(out: &mut MetricOutput, status: &Status) -> fmt::Result {
    let (l1, refresh) = (status.l1, status.refresh);
    out.gauges("build_info", "Always 1; the label gives the version.", [([("version", &*status.version)], 1)])?;
    out.single("uptime_seconds", "Time since the process started.", ConstGauge::new(seconds(status.uptime_ms)))?;
    let dropped = ConstCounter::new(telemetry::dropped_log_lines());
    out.single("log_lines_dropped", "Log lines that standard error was too slow to take.", dropped)?;
    out.gauge(
        "policy_problems",
        "Problems in the policy files or their queries.",
        status.policy_problems.len() as u64,
    )?;
    out.gauge("l1_entries", "Entries in L1.", l1.entries)?;
    out.gauge("l1_bytes", "Size of the entries in L1.", l1.bytes)?;
    out.gauge("l1_capacity_bytes", "The limit on L1's size.", l1.capacity_bytes)?;
    out.gauge("refresh_running", "Busy workers, in the namespace with the longest queue.", refresh.running)?;
    out.gauge("refresh_workers", "The workers that a namespace may have.", refresh.workers)?;
    out.gauge("refresh_queued", "Keys that wait for a worker there.", refresh.queued)?;
    out.gauge("refresh_queue_capacity", "Keys that may wait before callers run refreshes.", refresh.queue_capacity)
}

fn calls(out: &mut MetricOutput, namespaces: &[NamespaceStatus]) -> fmt::Result {
    let gets = namespaces.iter().flat_map(|namespace| {
        namespace
            .gets
            .iter()
            .map(|get| ([label(namespace), ("tier", &*get.tier), ("freshness", &*get.freshness)], get.count))
    });
    out.counters("gets", "Keys answered.", gets)?;

    let errors = namespaces.iter().flat_map(|namespace| {
        namespace.errors.iter().map(|(reason, count)| ([label(namespace), ("reason", reason.as_str())], *count))
    });
    out.counters("get_errors", "Reads that failed.", errors)?;

    let help = "Time from a decoded read to its answer.";
    let mut family = out.0.encode_descriptor("get_duration_seconds", help, None, MetricType::Histogram)?;
    for namespace in namespaces {
        let Latency { upper_bounds_seconds, counts, sum_seconds } = &namespace.latency;
        let bounds = upper_bounds_seconds.iter().copied().chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(counts.iter().copied()).collect();
        let (labels, count) = ([label(namespace)], counts.iter().sum());
        family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(*sum_seconds, count, &buckets, None)?;
    }

    let invalidations = namespaces.iter().flat_map(|namespace| {
        [("acknowledged", namespace.invalidations), ("unconfirmed", namespace.failed_invalidations)]
            .map(|(outcome, count)| ([label(namespace), ("outcome", outcome)], count))
    });
    out.counters("invalidations", "Invalidate and InvalidateNamespace calls.", invalidations)?;

    let drops = namespaces.iter().flat_map(|namespace| {
        [("key", namespace.dropped_keys), ("all", namespace.dropped_whole)]
            .map(|(scope, count)| ([label(namespace), ("scope", scope)], count))
    });
    out.counters("drops", "Invalidations that this replica applied, whatever asked for them.", drops)?;

    let changes = namespaces.iter().map(|namespace| ([label(namespace)], namespace.silent_changes));
    out.counters("silent_changes", "Reloads that found another row although nobody had invalidated it.", changes)
}

fn loads(out: &mut MetricOutput, namespaces: &[NamespaceStatus]) -> fmt::Result {
    let queries = || namespaces.iter().map(|namespace| ([label(namespace)], namespace.queries));
    out.counters("origin_queries", "Queries sent to the origin.", field(queries(), |count| count.sent))?;
    out.counters("origin_failed_queries", "Queries that failed.", field(queries(), |count| count.failed))?;
    out.counters("origin_slow_queries", "Queries slower than slow_query.", field(queries(), |count| count.slow))?;
    out.counters("origin_shed_keys", "Keys refused by a limit or breaker.", field(queries(), |count| count.shed))?;

    let refreshes = namespaces.iter().flat_map(|namespace| {
        [("pool", namespace.pool_refreshes), ("caller", namespace.caller_refreshes)]
            .map(|(runner, count)| ([label(namespace), ("runner", runner)], count))
    });
    out.counters("refreshes", "Refreshes, by who ran them.", refreshes)
}

fn bloom_filters(out: &mut MetricOutput, namespaces: &[NamespaceStatus]) -> fmt::Result {
    let filters = || namespaces.iter().filter_map(|namespace| Some(([label(namespace)], namespace.bloom?)));
    out.gauges(
        "bloom_in_use",
        "1 while the Bloom filter is consulted.",
        field(filters(), |bloom| bloom.in_use.into()),
    )?;
    out.gauges("bloom_keys", "Keys in the Bloom filter.", field(filters(), |bloom| bloom.keys))?;
    out.gauges("bloom_bytes", "Size of the Bloom filter.", field(filters(), |bloom| bloom.bytes))?;
    let ages = field(filters(), |bloom| ConstGauge::new(seconds(bloom.age_ms)));
    out.family("bloom_age_seconds", "Age of the Bloom filter.", ages)?;
    let builds = field(filters(), |bloom| ConstGauge::new(seconds(bloom.build_ms)));
    out.family("bloom_build_seconds", "Time that the Bloom filter took to build.", builds)
}

fn origins(out: &mut MetricOutput, origins: &[OriginStatus]) -> fmt::Result {
    let each = |value: fn(&OriginStatus) -> u64| origins.iter().map(move |it| ([("origin", &*it.name)], value(it)));
    out.gauges("origin_breaker_open", "1 while the origin's breaker is open.", each(|it| it.breaker_open.into()))?;
    out.gauges("origin_connections_in_use", "Connections that run a query.", each(|it| it.connections_in_use))?;
    out.gauges("origin_max_connections", "The limit on connections.", each(|it| it.max_connections))?;
    out.gauges("origin_waiting_queries", "Queries that wait for a connection.", each(|it| it.waiting))?;

    let followed = || origins.iter().filter_map(|origin| Some(([("origin", &*origin.name)], origin.follow.as_ref()?)));
    let lags = field(followed(), |follow| ConstGauge::new(seconds(follow.lag_ms)));
    out.family("follow_lag_seconds", "All that had committed this long ago is known to be applied.", lags)?;
    out.gauges(
        "follower",
        "1 on the replica that reads the change log.",
        field(followed(), |it| it.is_follower.into()),
    )?;
    out.counters("follow_changes", "Changed rows that this replica has read.", field(followed(), |it| it.changes))?;
    out.gauges(
        "follow_retained_bytes",
        "WAL that is kept for the follower.",
        field(followed(), |it| it.retained_bytes),
    )?;
    let unverified = field(followed(), |follow| follow.unverified.len() as u64);
    out.gauges("follow_unverified_namespaces", "Followed namespaces whose cache is not vouched for.", unverified)?;
    let drops = followed().flat_map(|(_, follow)| &follow.drops);
    let drops = drops.map(|drops| ([("namespace", &*drops.namespace), ("cause", &*drops.cause)], drops.count));
    out.counters("follow_namespace_drops", "Changes that invalidated a whole namespace.", drops)
}

fn redis(out: &mut MetricOutput, redis: &RedisStatus) -> fmt::Result {
    out.gauge("lease_held", "1 while this replica vouches for its cache.", redis.leased.into())?;
    out.gauge("replicas", "Replicas that hold a lease, as this one last saw.", redis.replicas.len() as u64)?;
    out.gauge("remembered_invalidations", "Invalidations that wait for Redis.", redis.remembered_invalidations)?;
    out.single("l1_resets", "Times that a gap in the log or a new epoch voided L1.", ConstCounter::new(redis.resets))?;
    let warm_failovers = ConstCounter::new(redis.warm_failovers);
    out.single("warm_failovers", "Times that this replica kept its cache across a new epoch.", warm_failovers)?;
    out.single("redis_errors", "Redis commands that failed or timed out.", ConstCounter::new(redis.errors))?;
    out.gauge("redis_breaker_open", "1 while Redis's breaker is open.", redis.breaker_open.into())?;
    out.gauge("redis_used_memory_bytes", "Redis's used_memory.", redis.used_memory_bytes)?;
    out.gauge("redis_max_memory_bytes", "Redis's maxmemory; 0 if none or unknown.", redis.max_memory_bytes)?;
    out.gauge("redis_connected_clients", "Redis's connected_clients.", redis.connected_clients)?;
    out.gauge("redis_max_clients", "Redis's maxclients; 0 if unknown.", redis.max_clients)
}

type MetricLabel<'a> = (&'static str, &'a str);

fn label(namespace: &NamespaceStatus) -> MetricLabel<'_> {
    ("namespace", &namespace.name)
}

fn seconds(milliseconds: u64) -> f64 {
    milliseconds as f64 / 1000.0
}

fn field<L, T, V>(rows: impl IntoIterator<Item = (L, T)>, value: fn(T) -> V) -> impl Iterator<Item = (L, V)> {
    rows.into_iter().map(move |(labels, row)| (labels, value(row)))
}

struct MetricOutput<'a>(DescriptorEncoder<'a>);

impl MetricOutput<'_> {
    fn single(&mut self, name: &str, help: &str, metric: impl EncodeMetric) -> fmt::Result {
        metric.encode(self.0.encode_descriptor(name, help, None, metric.metric_type())?)
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.single(name, help, ConstGauge::new(value))
    }

    fn family<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = ([MetricLabel<'a>; N], impl EncodeMetric)>,
    ) -> fmt::Result {
        let mut rows = rows.into_iter().peekable();
        let Some((_, first)) = rows.peek() else { return Ok(()) };
        let mut family = self.0.encode_descriptor(name, help, None, first.metric_type())?;
        rows.try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
    }

    fn gauges<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = ([MetricLabel<'a>; N], u64)>,
    ) -> fmt::Result {
        self.family(name, help, field(rows, ConstGauge::new))
    }

    fn counters<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = ([MetricLabel<'a>; N], u64)>,
    ) -> fmt::Result {
        self.family(name, help, field(rows, ConstCounter::new))
    }
}
