//! The fields of `cachegate.yaml`.

use crate::config::settings::DEFAULT_PUBLICATION;
use crate::config::spec::{
    ADDRESS, BOOL, Field, FieldKind, NAME, TEXT, VERBATIM, default, duration, group, int, optional, required, size,
};

pub const GATEWAY: &[Field] = &[
    default("listen", ADDRESS, "127.0.0.1:50051", "Serves gRPC, with health and reflection. Port 0 takes a free port."),
    default("admin_listen", ADDRESS, "127.0.0.1:9464", "Serves `/healthz`, `/readyz`, `/metrics` and the status page."),
    optional("resp", FieldKind::Section(RESP), "Serves the Redis protocol. Off when left out."),
    optional("http", FieldKind::Section(HTTP), "Serves HTTP. Off when left out."),
    default("namespaces_dir", TEXT, "namespaces", "The folder of policies, which is watched for changes."),
    required(
        "origins",
        FieldKind::Named(&FieldKind::Section(ORIGIN)),
        "The databases, under the names that policies use.",
    ),
    optional(
        "redis",
        FieldKind::Section(REDIS),
        "L2, and what keeps replicas coherent. Leave out only for a single process.",
    ),
    group("l1", L1, "The cache inside the process."),
    group("refresh", REFRESH, "Each namespace's pool that refreshes entries in the background."),
    optional(
        "tls",
        FieldKind::Section(TLS),
        "TLS for gRPC, `resp` and `http`. The files are reloaded when they change.",
    ),
    optional(
        "auth",
        FieldKind::WordOr("none", &FieldKind::Section(AUTH)),
        "Who may call. Required when one of those three listens off loopback; `none` lets everyone do everything.",
    ),
    group("connections", CONNECTIONS, "Bounds on the connections of all three protocols together."),
    group("shutdown", SHUTDOWN, "What follows SIGTERM or SIGINT."),
];

const RESP: &[Field] = &[
    required("listen", ADDRESS, "Such as `127.0.0.1:6380`."),
    default("allow_unverified", BOOL, "false", "Whether to serve UNVERIFIED rows, which a reply cannot mark."),
];

const HTTP: &[Field] = &[required("listen", ADDRESS, "Such as `127.0.0.1:8080`.")];

const ORIGIN: &[Field] = &[
    required("url", TEXT, "A `mysql://`, `postgres://` or `sqlite:` URL."),
    optional("password", VERBATIM, "The password as it is, with no percent-encoding, in place of one in the URL."),
    default("max_connections", int(1, 10_000), "16", "Further queries wait in a bounded queue."),
    default("timeout", duration("1ms", "1h"), "2s", "For one query."),
    optional("max_queries_per_second", int(1, 100_000_000), "Queries beyond it are refused. No limit when left out."),
    default(
        "replica_lag",
        duration("0s", "1h"),
        "0s",
        "How far this origin may trail the database that takes the writes. Invalidate waits it out.",
    ),
    default("slow_query", duration("1ms", "1h"), "500ms", "A query that takes longer is logged and counted."),
    default(
        "follow",
        FieldKind::Switch(FOLLOW),
        "false",
        "Reads the database's change log, and invalidates what it changes.",
    ),
    group("breaker", BREAKER, "Fails misses at once while the origin is down."),
];

const FOLLOW: &[Field] = &[
    optional("url", TEXT, "Where the log is read, if not at `url`: the primary, with a user that may replicate."),
    optional("password", VERBATIM, "That user's password, as it is."),
    default(
        "max_lag",
        duration("100ms", "1h"),
        "5s",
        "While the follower is further behind, cached answers are UNVERIFIED.",
    ),
    default("publication", TEXT, DEFAULT_PUBLICATION, "PostgreSQL's publication of the tables."),
];

const BREAKER: &[Field] = &[
    default("failures", int(1, 1_000_000), "4", "How many failures in a row open it."),
    default("probe_every", duration("1ms", "1h"), "2s", "How often the gateway tries to connect while it is open."),
];

const REDIS: &[Field] = &[
    optional("url", TEXT, "One server, as `redis://` or `rediss://`. Give one of `url`, `sentinel` and `cluster`."),
    optional("sentinel", FieldKind::Section(SENTINEL), "A primary that Sentinel names."),
    optional("cluster", FieldKind::Section(CLUSTER), "A Redis Cluster."),
    optional("username", VERBATIM, "The ACL user on the data nodes, in place of one in a URL."),
    optional("password", VERBATIM, "The password on the data nodes, in place of one in a URL."),
    optional("tls", FieldKind::Section(REDIS_TLS), "Turns TLS on for every node; `{}` trusts the system's roots."),
    default("prefix", TEXT, "cachegate", "Starts every Redis key. Gateways that share it form one fleet."),
    default("timeout", duration("1ms", "1m"), "250ms", "The longest that a call waits for Redis."),
    default("read_from_replicas", BOOL, "false", "Lets Redis replicas answer L2 reads. Not with `cluster`."),
];

const SENTINEL: &[Field] = &[
    required("master", TEXT, "The name under which the Sentinels monitor the primary."),
    required("urls", FieldKind::List(&TEXT), "The Sentinels."),
    optional("username", VERBATIM, "The Sentinels' own ACL user."),
    optional("password", VERBATIM, "The Sentinels' own password."),
];

const CLUSTER: &[Field] = &[required("urls", FieldKind::List(&TEXT), "Some of the nodes; the rest are discovered.")];

const REDIS_TLS: &[Field] = &[
    optional("ca", TEXT, "A PEM file of roots, in place of the system's."),
    optional("cert", TEXT, "A PEM client certificate, given with `key`."),
    optional("key", TEXT, "Its PEM private key."),
];

const L1: &[Field] = &[default("capacity", size("1KiB", "1TiB"), "256MiB", "For all namespaces together.")];

const REFRESH: &[Field] = &[
    default("workers", int(1, 10_000), "20", "How many batches of refreshes run at once."),
    default("queue", int(0, 1_000_000), "10000", "How many keys may wait. Beyond it, the caller runs the refresh."),
];

const TLS: &[Field] = &[
    required("cert", TEXT, "The PEM certificate chain."),
    required("key", TEXT, "Its PEM private key."),
    optional("client_ca", TEXT, "Callers must show a certificate signed by a root in this PEM file."),
];

const AUTH: &[Field] =
    &[required("clients", FieldKind::List(&FieldKind::Section(CLIENT)), "The callers and their grants.")];

const CLIENT: &[Field] = &[
    required("name", NAME, "Tells the clients apart."),
    required("token", TEXT, "Sent as `authorization: Bearer TOKEN`."),
    optional("read", FieldKind::List(&TEXT), "The namespaces that it may get from, or `[\"*\"]` for all."),
    optional("invalidate", FieldKind::List(&TEXT), "The namespaces that it may invalidate, or `[\"*\"]` for all."),
    default(
        "admin",
        BOOL,
        "false",
        "Whether it may use `status`, `warm` and the status page; with `read`, also `explain` and `audit`.",
    ),
];

const CONNECTIONS: &[Field] = &[
    default("max", int(1, 1_000_000), "10000", "Open connections."),
    default("max_streams", int(1, 100_000), "256", "Calls in flight on one gRPC connection."),
    default("max_idle", duration("1ms", "365d"), "10m", "A connection without calls for this long is closed."),
    default(
        "max_age",
        duration("1ms", "365d"),
        "30m",
        "After about this long a client is asked to reconnect, so that new replicas get traffic.",
    ),
];

const SHUTDOWN: &[Field] = &[
    optional(
        "delay",
        duration("0s", "1h"),
        "How long calls are still accepted after readiness turns off: 5s when left out, or 0s if callers are served only on loopback.",
    ),
    default("drain", duration("0s", "1h"), "10s", "How long running calls then get."),
];
