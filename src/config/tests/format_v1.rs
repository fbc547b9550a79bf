//! What the files of format version 1 mean.

use super::{CONFIG, POLICY, inspect, inspect_files, policy};
use crate::config::{Config, Driver, FileKind, Topology};
use crate::key::{KeyPart, KeyRules, KeyType, KeyValue, Pattern};
use crate::policy::{BloomPolicy, InvalidateWith, Policy, Rebuild, ResultShape, Scope, WarmPolicy};
use std::path::{Path, PathBuf};
use std::time::Duration;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(name)
}

fn load(name: &str) -> (Config, Vec<Policy>) {
    let found = inspect(&fixture(name));
    assert_eq!(found.problems, [""; 0]);
    (found.config.unwrap(), found.policies)
}

fn shown(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").replace(&fixture("").display().to_string(), "./")
}

#[test]
fn a_config_with_every_field() {
    let (config, _) = load("cachegate.yaml");
    assert_eq!(
        shown((config.listen, config.admin_listen, config.l1_capacity)),
        "(0.0.0.0:7000, [::]:7001, 1073741824)"
    );
    assert_eq!(
        shown(&config.origins["shop"]),
        "OriginConfig { driver: MySql, url: <secret>, password: None, \
         max_connections: 8, timeout: 1.5s, max_queries_per_second: \
         Some(2000), replica_lag: 1s, slow_query: 100ms, breaker: BreakerConfig { failures: 7, probe_every: 3s }, follow: None }"
    );
    let url = |name: &str| (config.origins[name].driver, config.origins[name].url.expose());
    assert_eq!(url("shop").1, "mysql://reader:hunter2@db.example:3306/shop");
    assert_eq!(url("reports"), (Driver::Postgres, "postgres://reader@reports.example/reports"));
    let sqlite: sqlx::sqlite::SqliteConnectOptions = url("local").1.parse().unwrap();
    assert_eq!(sqlite.get_filename(), fixture("data/local.db"));

    let redis = config.redis.unwrap();
    assert_eq!(
        shown(&redis),
        "RedisConfig { topology: Standalone { url: <secret> }, username: Some(\"gateway\"), password: Some(<secret>), \
         tls: Some(RedisTls { ca: Some(\"./redis/ca.crt\"), cert: Some(\"./redis/tls.crt\"), key: \
         Some(\"/etc/redis/tls.key\") }), prefix: \"shop:eu\", timeout: 100ms, read_from_replicas: true }"
    );
    assert!(matches!(redis.topology, Topology::Standalone { url } if url.expose() == "rediss://cache.example:6380/2"));
    assert_eq!(redis.password.unwrap().expose(), "hunter2");

    assert_eq!(
        shown((config.refresh, config.tls, config.connections, config.shutdown)),
        "(RefreshConfig { workers: 4, queue: 50 }, Some(TlsConfig { cert: \"./tls.crt\", key: \"./tls.key\", \
         client_ca: Some(\"./ca.crt\") }), ConnectionsConfig { max: 500, max_streams: 64, max_idle: 60s, \
         max_age: 5400s }, ShutdownConfig { delay: 2s, drain: 7s })"
    );
    let clients = config.auth.unwrap();
    let clients =
        clients.iter().map(|each| (&each.name, each.token.expose(), &each.read, &each.invalidate, each.admin));
    assert_eq!(
        shown(clients.collect::<Vec<_>>()),
        r#"[("storefront", "hunter2", ["*"], ["product"], false), ("operator", "literal-${token}", [], [], true)]"#
    );
}

#[test]
fn sentinel_and_cluster() {
    let (config, _) = load("sentinel.yaml");
    assert!(config.auth.is_none());
    assert_eq!(config.shutdown.delay, Duration::from_secs(5));
    assert_eq!(
        shown(config.redis.unwrap()),
        "RedisConfig { topology: Sentinel { master: \"main\", urls: [<secret>, <secret>], username: Some(\"watcher\"), \
         password: Some(<secret>) }, username: None, password: None, tls: None, prefix: \"cachegate\", \
         timeout: 250ms, read_from_replicas: false }"
    );
    let redis = load("cluster.yaml").0.redis.unwrap();
    assert!(matches!(redis.topology, Topology::Cluster { urls } if urls[0].expose() == "redis://one.example:6379"));
    assert_eq!(shown(redis.tls), "Some(RedisTls { ca: None, cert: None, key: None })");
}

#[test]
fn policies_with_every_field() {
    let [coupon, home, product, stock] = load("cachegate.yaml").1.try_into().unwrap();
    let seconds = Duration::from_secs;
    let id = KeyPart { min: Some(-5), max: Some(u64::MAX.into()), ..KeyPart::new("key", KeyType::Int) };
    let expected = Policy {
        namespace: "product".into(),
        origin: "shop".into(),
        query: "SELECT id, name, price\nFROM product WHERE id = :key".into(),
        key: KeyRules { parts: vec![id], composite: false, visible: true },
        result: ResultShape::Many,
        batch: false,
        rebuild: Rebuild::LogicalExpire,
        ttl: seconds(600),
        jitter: 0.25,
        refresh_ahead: 0.0,
        http: Default::default(),
        absent_ttl: seconds(20),
        max_stale: seconds(7200),
        stale_if_error: seconds(86_400),
        unverified_for: Duration::ZERO,
        max_value_size: 65_536,
        max_concurrent_loads: Some(3),
        l1_enabled: false,
        invalidate_with: vec![
            InvalidateWith { namespace: "coupon".into(), scope: Scope::Key },
            InvalidateWith { namespace: "stock".into(), scope: Scope::All },
        ],
        bloom: Some(BloomPolicy {
            keys_query: "SELECT id FROM product".into(),
            false_positive_rate: 0.01,
            rebuild_every: seconds(60),
            timeout: seconds(45),
        }),
        warm: Some(WarmPolicy {
            keys_query: "SELECT id FROM product ORDER BY sold DESC LIMIT 100".into(),
            timeout: seconds(15),
        }),
        fallback: Some(r#"[{"name":"Unavailable","price":19.90,"code":"007","sold":false,"note":null}]"#.into()),
        cache_only: true,
        follow: Some(Default::default()),
    };
    assert_eq!(product, expected);

    let parts = vec![
        KeyPart { min: Some(1), max: Some(99), ..KeyPart::new("tenant", KeyType::Int) },
        KeyPart { pattern: Pattern::new("[a-z]+").ok(), ..KeyPart::new("sku", KeyType::String) },
        KeyPart::new("batch", KeyType::Uuid),
    ];
    assert_eq!((stock.key, stock.max_stale), (KeyRules { parts, composite: true, visible: false }, Duration::MAX));
    assert_eq!(coupon.key.parts[0].pattern, Pattern::new(r"\d{4}").ok());
    assert_eq!((home.key, home.absent_ttl, home.max_stale), (KeyRules::default(), seconds(10), seconds(100)));
}

#[test]
fn the_defaults() {
    let query = "SELECT name FROM product WHERE id = :key";
    assert_eq!(policy(POLICY), Policy::new("product", "shop", query, KeyRules::single(KeyType::Int)));
    let config = inspect_files(CONFIG, &[]).config.unwrap();
    assert_eq!(
        shown(Config { namespaces_dir: PathBuf::new(), ..config }),
        "Config { listen: 127.0.0.1:50051, admin_listen: 127.0.0.1:9464, resp: None, http_listen: None, \
         namespaces_dir: \"\", origins: {\"shop\": \
         OriginConfig { driver: MySql, url: <secret>, password: None, \
         max_connections: 16, timeout: 2s, max_queries_per_second: None, \
         replica_lag: 0ns, slow_query: 500ms, breaker: BreakerConfig { failures: 4, probe_every: 2s }, follow: None }}, redis: None, \
         l1_capacity: 268435456, refresh: RefreshConfig { workers: 20, queue: 10000 }, tls: None, auth: None, \
         connections: ConnectionsConfig { max: 10000, max_streams: 256, max_idle: 600s, max_age: 1800s }, \
         shutdown: ShutdownConfig { delay: 0ns, drain: 10s } }"
    );
}

#[test]
fn following_variants_and_further_protocols() {
    let (config, policies) = load("followed.yaml");
    let follow = config.origins["shop"].follow.as_ref().unwrap();
    assert_eq!(follow.url.expose(), "postgres://follower@primary.example/shop");
    assert_eq!(follow.password.as_ref().unwrap().expose(), "other");
    assert_eq!((follow.max_lag, &*follow.publication), (Duration::from_secs(2), "shop"));
    let page = KeyPart { variant: true, default: Some(KeyValue::Int(0)), ..KeyPart::new("page", KeyType::Int) };
    assert_eq!(policies[0].key.parts, [KeyPart::new("category", KeyType::Int), page]);
    assert_eq!(policies[0].follow.as_ref().unwrap().tables, Some(vec!["price_rule".into()]));
    let resp = config.resp.unwrap();
    assert_eq!((resp.listen.port(), resp.allow_unverified, config.http_listen.unwrap().port()), (6380, true, 8080));
    let (refresh_ahead, http) = (policies[0].refresh_ahead, &policies[0].http);
    assert_eq!((refresh_ahead, http.max_age, http.public), (0.2, Duration::from_secs(30), true));
}

#[test]
fn the_fixtures_name_every_field() {
    let configs = ["cachegate.yaml", "sentinel.yaml", "cluster.yaml", "followed.yaml"];
    let policies = ["namespaces/product.yaml", "namespaces/stock.yml", "namespaces/coupon.yaml", "followed/page.yaml"];
    for (kind, files) in [(FileKind::Config, configs), (FileKind::Policy, policies)] {
        let text = files.map(|name| std::fs::read_to_string(fixture(name)).unwrap()).concat();
        for path in kind.markdown().lines().skip(2).map(|row| row.split('`').nth(1).unwrap()) {
            assert!(text.contains(&format!("{}:", path.rsplit('.').next().unwrap())), "{path}");
        }
    }
}
