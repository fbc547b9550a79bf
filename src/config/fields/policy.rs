//! The fields of a policy.

use crate::config::spec::{
    BOOL, Field, FieldKind, NAME, TEXT, VERBATIM, choice, default, duration, group, int, optional, required, share,
    size,
};
use crate::key::KeyRules;
use crate::policy::{Policy, Rebuild, ResultShape};
use std::sync::LazyLock;

const LIFETIME: FieldKind = duration("0s", "3650d");

/// The defaults are those of `Policy::new`, written as a user would write them.
pub static POLICY: LazyLock<Vec<Field>> = LazyLock::new(|| fields(&Policy::new("", "", "", KeyRules::default())));

fn fields(defaults: &Policy) -> Vec<Field> {
    let result = match defaults.result {
        ResultShape::One => "one",
        ResultShape::Many => "many",
    };
    let rebuild = match defaults.rebuild {
        Rebuild::Mutex => "mutex",
        Rebuild::LogicalExpire => "logical_expire",
    };
    let time = |duration| written(humantime::format_duration(duration));
    let percent = |share: f64| written(format!("{}%", share * 100.0));
    let max_value_size = written(format!("{}MiB", defaults.max_value_size as f64 / bytesize::MIB as f64));
    let l1 = vec![default("enabled", BOOL, written(defaults.l1_enabled), "Whether entries are kept there.")];
    let http = vec![
        default(
            "max_age",
            duration("0s", "365d"),
            time(defaults.http.max_age),
            "How long it may keep a FRESH row without asking again. Invalidate does not reach such copies.",
        ),
        default("public", BOOL, written(defaults.http.public), "Whether a shared cache, such as nginx, may keep one."),
    ];
    vec![
        required("origin", NAME, "One of the config's `origins`."),
        required("query", TEXT, "The SQL that reads one key, with `:key` (or each part's name) as a bound parameter."),
        optional(
            "key",
            FieldKind::Section(KEY),
            "What callers may ask for. Leave out only for a query without parameters.",
        ),
        default(
            "result",
            choice(&["one", "many"]),
            result,
            "`one` answers with a row, or as not found. `many` answers with an array of rows, which may be `[]`.",
        ),
        default(
            "batch",
            BOOL,
            written(defaults.batch),
            "Whether misses may share a query where that gives the same answers.",
        ),
        default(
            "rebuild",
            choice(&["mutex", "logical_expire"]),
            rebuild,
            "Callers of an expired key wait for its one load (`mutex`), or get the old row while it refreshes.",
        ),
        default(
            "ttl",
            duration("1ms", "3650d"),
            time(defaults.ttl),
            "The longest that a row counts as fresh, from its database read.",
        ),
        default(
            "jitter",
            share("0%", "99%"),
            percent(defaults.jitter),
            "Each lifetime is shortened by a random share up to this.",
        ),
        default(
            "refresh_ahead",
            share("0%", "99%"),
            percent(defaults.refresh_ahead),
            "A hit in this last share of an entry's lifetime also starts its refresh, in the background.",
        ),
        default(
            "absent_ttl",
            LIFETIME,
            time(defaults.absent_ttl),
            "The lifetime of \"no such row\" and `[]`. Capped at `ttl`; never stale.",
        ),
        optional(
            "max_stale",
            FieldKind::WordOr("forever", &LIFETIME),
            "Under `logical_expire` only: how long past `ttl` a row is served while it refreshes. 10 x `ttl` when left out.",
        ),
        default(
            "stale_if_error",
            LIFETIME,
            time(defaults.stale_if_error),
            "How long past `ttl` a row is served when the origin fails.",
        ),
        default(
            "unverified_for",
            LIFETIME,
            time(defaults.unverified_for),
            "How long a replica cut off from Redis serves an L1 entry, marked UNVERIFIED; longer if the origin has no room. With `0s` it never does.",
        ),
        default("max_value_size", size("1B", "64MiB"), max_value_size, "A key whose JSON is larger is refused."),
        optional("max_concurrent_loads", int(1, 10_000), "This namespace's share of the origin's connections."),
        group("l1", l1.leak(), "The cache inside the process."),
        optional(
            "invalidate_with",
            FieldKind::List(&FieldKind::Section(INVALIDATE_WITH)),
            "Namespaces whose invalidations also apply here.",
        ),
        optional("bloom", FieldKind::Section(BLOOM), "A Bloom filter, which answers for absent keys without a query."),
        optional("warm", FieldKind::Section(WARM), "Keys to load at start, and on `cachegate warm`."),
        optional(
            "fallback",
            FieldKind::Json,
            "Answers callers that set `allow_fallback` when the origin cannot. Never cached.",
        ),
        default(
            "follow",
            FieldKind::Switch(FOLLOW),
            written(defaults.follow.is_some()),
            "Where its origin is followed, whether changes invalidate it. `false` leaves it to `ttl` and Invalidate.",
        ),
        group("http", http.leak(), "What a cache in front of the HTTP listener may do."),
        default("cache_only", BOOL, written(defaults.cache_only), "For emergencies: the origin counts as down."),
    ]
}

/// The table is made once, and lives as long as the process.
fn written(value: impl ToString) -> &'static str {
    value.to_string().leak()
}

const KEY_TYPE: FieldKind = choice(&["int", "string", "uuid", "bool"]);
const KEY_INT: FieldKind = int(i64::MIN as i128, u64::MAX as i128);
const MIN: Field = optional("min", KEY_INT, "A smaller int is absent, without a query.");
const MAX: Field = optional("max", KEY_INT, "A larger int is absent, without a query.");
const PATTERN: Field =
    optional("pattern", VERBATIM, "A string that this regular expression does not match whole is absent, likewise.");

const KEY: &[Field] = &[
    optional("type", KEY_TYPE, "Give this or `parts`."),
    MIN,
    MAX,
    PATTERN,
    optional(
        "parts",
        FieldKind::List(&FieldKind::Section(PART)),
        "A composite key, which callers send as a JSON array or object.",
    ),
    default("visible", BOOL, "false", "Whether keys may appear in logs, traces and the status, in place of a hash."),
];

const PART: &[Field] = &[
    required("name", TEXT, "The query's parameter, without its colon."),
    required("type", KEY_TYPE, "The part's type."),
    MIN,
    MAX,
    PATTERN,
    default("variant", BOOL, "false", "Whether it picks among answers that are invalidated together, as a page does."),
    optional(
        "default",
        FieldKind::ScalarOrNull,
        "Stands in where a JSON object leaves the part out. `null` binds NULL.",
    ),
];

const FOLLOW: &[Field] = &[optional(
    "tables",
    FieldKind::List(&TEXT),
    "The tables that the query's functions read, which its text does not show.",
)];

const INVALIDATE_WITH: &[Field] = &[
    required("namespace", NAME, "Where the invalidation is made."),
    required("scope", choice(&["key", "all"]), "Whether it drops the same key here, or every key."),
];

const BLOOM: &[Field] = &[
    required("keys_query", TEXT, "Returns every key that exists, with a column for each part that is no variant."),
    default("false_positive_rate", share("0.000000001", "0.5"), "0.001", "The share of absent keys that pass it."),
    default(
        "rebuild_every",
        duration("1ms", "365d"),
        "5m",
        "A row inserted without an Invalidate is found after the next rebuild.",
    ),
    default("timeout", duration("1ms", "1d"), "2m", "For one scan of the keys."),
];

const WARM: &[Field] = &[
    required("keys_query", TEXT, "Returns the keys to load, with a column for each part."),
    default("timeout", duration("1ms", "1d"), "30s", "For the scan, and the longest that warm-up delays readiness."),
];
