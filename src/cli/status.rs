//! `cachegate status`.

use super::client::ConnectionOptions;
use super::output::{percent, print, print_line, printable, table};
use crate::pb::{NamespaceStatus, RedisStatus, StatusRequest, StatusResponse};
use bytesize::ByteSize;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// Print every figure, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: ConnectionOptions,
}

pub async fn run(args: Args) -> Result<(), String> {
    let client = args.target.client()?;
    let reply = client.admin().status(client.request(StatusRequest {})).await;
    let status = reply.map_err(|status| client.describe(status))?.into_inner();
    if args.json {
        print_line(serde_json::to_string_pretty(&status).map_err(|error| error.to_string())?)
    } else {
        print(summary(&status) + &tables(&status))
    }
}

fn summary(status: &StatusResponse) -> String {
    let (l1, refresh) = (status.l1.unwrap_or_default(), status.refresh.unwrap_or_default());
    let lines = [
        format!(
            "cachegate {}, replica {}, {}, up {}",
            status.version,
            status.replica_id,
            status.phase,
            seconds(status.uptime_ms)
        ),
        format!("L1       {} entries, {} of {}", l1.entries, ByteSize(l1.bytes), ByteSize(l1.capacity_bytes)),
        format!(
            "Refresh  {} of {} workers busy, {} of {} queued",
            refresh.running, refresh.workers, refresh.queued, refresh.queue_capacity
        ),
        format!("Redis    {}", status.redis.as_ref().map_or("not configured".into(), redis)),
    ];
    let problems = status.policy_problems.iter().map(|problem| format!("PROBLEM  {problem}"));
    lines.into_iter().chain(problems).map(|line| printable(&line) + "\n").collect()
}

fn redis(redis: &RedisStatus) -> String {
    let (errors, waiting) = (redis.errors, redis.remembered_invalidations);
    if !redis.leased {
        return format!("OUT OF TOUCH: answers are unverified, Invalidate fails, {waiting} invalidations wait");
    }
    let (breaker, used, clients) =
        (breaker(redis.breaker_open), ByteSize(redis.used_memory_bytes), redis.connected_clients);
    format!(
        "lease held, breaker {breaker}, {errors} errors, {waiting} invalidations waiting, {used} used, {clients} clients"
    )
}

fn tables(status: &StatusResponse) -> String {
    let namespaces = || status.namespaces.iter();
    let origins = status.origins.iter().map(|origin| {
        let connections = format!("{} of {}", origin.connections_in_use, origin.max_connections);
        [origin.name.clone(), breaker(origin.breaker_open).into(), connections, origin.waiting.to_string()]
    });
    let followed = || status.origins.iter().filter_map(|origin| Some((&origin.name, origin.follow.as_ref()?)));
    let followers = followed().map(|(origin, follow)| {
        let (role, retained) = (if follow.is_follower { "yes" } else { "no" }, ByteSize(follow.retained_bytes));
        let (lag, unverified) = (format!("{} ms", follow.lag_ms), follow.unverified.join(" "));
        [origin.clone(), role.into(), lag, follow.changes.to_string(), retained.to_string(), unverified]
    });
    let drops = followed().flat_map(|(_, follow)| &follow.drops);
    let drops = drops.map(|drops| [drops.namespace.clone(), drops.cause.clone(), drops.count.to_string()]);
    let problems =
        followed().flat_map(|(origin, follow)| follow.problems.iter().map(move |it| [origin.clone(), it.clone()]));
    let replicas = status.redis.iter().flat_map(|redis| &redis.replicas);
    let replicas =
        replicas.map(|each| [each.id.clone(), format!("{} ms", each.lease_left_ms), each.behind.to_string()]);
    let filters = namespaces().filter_map(|namespace| {
        let bloom = namespace.bloom?;
        let (state, size) = (if bloom.in_use { "in use" } else { "bypassed" }, ByteSize(bloom.bytes).to_string());
        Some([namespace.name.clone(), state.into(), bloom.keys.to_string(), size, seconds(bloom.age_ms)])
    });
    let hot = namespaces().flat_map(|namespace| {
        namespace.hot_keys.iter().map(|hot| [namespace.name.clone(), hot.key.clone(), hot.gets_per_second.to_string()])
    });
    let big = namespaces().flat_map(|namespace| {
        namespace.big_keys.iter().map(|big| {
            let size = ByteSize(big.bytes).to_string();
            [namespace.name.clone(), big.key.clone(), if big.refused { format!("over {size}, refused") } else { size }]
        })
    });
    let changes = namespaces().map(|each| {
        let counts = [each.failed_invalidations, each.dropped_keys, each.dropped_whole, each.silent_changes];
        let [failed, keys, whole, silent] = counts.map(|count| count.to_string());
        [each.name.clone(), failed, keys, whole, silent]
    });
    let answers = ["NAMESPACE", "GETS", "L1", "L2", "FILTER", "ORIGIN", "NOT FRESH", "ERRORS", "INVALIDATIONS"];
    [
        table(answers, namespaces().map(answers_row)),
        table(["NAMESPACE", "ORIGIN", "QUERIES", "FAILED", "SLOW", "SHED"], namespaces().map(queries_row)),
        table(["NAMESPACE", "FAILED INVALIDATIONS", "KEYS DROPPED", "DROPPED WHOLE", "SILENT CHANGES"], changes),
        table(["ORIGIN", "BREAKER", "CONNECTIONS IN USE", "WAITING"], origins),
        table(["ORIGIN", "FOLLOWER", "LAG", "CHANGES", "WAL KEPT", "UNVERIFIED"], followers),
        table(["ORIGIN", "PROBLEM IN FOLLOWING"], problems),
        table(["NAMESPACE", "DROPPED WHOLE BY", "TIMES"], drops),
        table(["REPLICA", "LEASE LEFT", "BEHIND"], replicas),
        table(["NAMESPACE", "BLOOM FILTER", "KEYS", "SIZE", "AGE"], filters),
        table(["NAMESPACE", "HOT KEY", "GETS/S"], hot),
        table(["NAMESPACE", "BIG KEY", "SIZE"], big),
    ]
    .concat()
}

fn answers_row(namespace: &NamespaceStatus) -> [String; 9] {
    let gets = || namespace.gets.iter();
    let all = gets().map(|each| each.count).sum();
    let share = |tier| percent(gets().filter(|each| each.tier == tier).map(|each| each.count).sum(), all);
    [
        namespace.name.clone(),
        all.to_string(),
        share("l1"),
        share("l2"),
        share("filter"),
        share("origin"),
        percent(gets().filter(|each| each.freshness != "fresh").map(|each| each.count).sum(), all),
        namespace.errors.values().sum::<u64>().to_string(),
        namespace.invalidations.to_string(),
    ]
}

fn queries_row(namespace: &NamespaceStatus) -> [String; 6] {
    let counts = namespace.queries.unwrap_or_default();
    let [sent, failed, slow, shed] =
        [counts.sent, counts.failed, counts.slow, counts.shed].map(|each| each.to_string());
    [namespace.name.clone(), namespace.origin.clone(), sent, failed, slow, shed]
}

fn breaker(open: bool) -> &'static str {
    if open { "OPEN" } else { "closed" }
}

fn seconds(milliseconds: u64) -> String {
    humantime::format_duration(Duration::from_secs(milliseconds / 1000)).to_string()
}

#[cfg(test)]
mod tests {
    use crate::pb::{GetCount, HotKey, NamespaceStatus, StatusResponse};

    #[test]
    fn shares_are_by_tier_and_a_key_cannot_drive_the_terminal() {
        let gets = [("l1", "fresh", 5), ("l1", "stale", 1), ("origin", "fresh", 2)];
        let gets =
            gets.map(|(tier, freshness, count)| GetCount { tier: tier.into(), freshness: freshness.into(), count });
        let hot_keys = vec![HotKey { key: "a\u{1b}[2J\n".into(), gets_per_second: 9 }];
        let namespace = NamespaceStatus { name: "product".into(), gets: gets.into(), hot_keys, ..Default::default() };
        let tables = super::tables(&StatusResponse { namespaces: vec![namespace], ..Default::default() });
        assert!(tables.contains("product    8     75.0%  0.0%  0.0%    25.0%   12.5%      0       0\n"), "{tables}");
        assert!(tables.contains("product    a\\u{1b}[2J\\n  9\n") && !tables.contains("BIG KEY"), "{tables}");
    }
}
