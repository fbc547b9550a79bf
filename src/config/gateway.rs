//! `cachegate.yaml` to a `Config`.

use super::checked::Checked;
use super::environment::Variables;
use super::policy::OriginDrivers;
use super::problems::{FieldPlace, Problems};
use super::scalar::is_name;
use super::settings::{
    BreakerConfig, ClientConfig, Config, ConnectionsConfig, FollowConfig, OriginConfig, RedisConfig, RedisTls,
    RefreshConfig, RespConfig, Secret, ShutdownConfig, TlsConfig, Topology,
};
use super::{fields, urls, yaml};
use crate::sql::Driver;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct ReadConfig {
    /// Of use only if no problem was found. The other fields let the policies be checked either way.
    pub config: Config,
    pub namespaces_dir: Option<PathBuf>,
    pub origin_drivers: OriginDrivers,
}

pub fn read(file: &Path, variables: Variables, problems: &mut Problems) -> Option<ReadConfig> {
    let (bytes, file) = yaml::read(file)
        .and_then(|bytes| Ok((bytes, std::path::absolute(file)?)))
        .map_err(|error| problems.add(&FieldPlace::default(), format!("cannot read the file: {error}")))
        .ok()?;
    let root = Checked::parse(&bytes, fields::GATEWAY, Some(variables), problems)?;
    let mut reader = ConfigReader { folder: file.parent()?, problems };
    let config = reader.config(&root);
    let origins = root.at("origins").children().iter();
    let driver = |name: &String| config.origins.get(name).map(|origin| origin.driver);
    let origin_drivers = origins.map(|origin| (origin.name.clone(), driver(&origin.name))).collect();
    Some(ReadConfig { namespaces_dir: reader.path(root.at("namespaces_dir")), origin_drivers, config })
}

struct ConfigReader<'a> {
    folder: &'a Path,
    problems: &'a mut Problems,
}

impl ConfigReader<'_> {
    fn config(&mut self, root: &Checked) -> Config {
        let address = |field: &Checked| field.value().unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
        let loopback = self.listens_only_on_loopback(root);
        let (refresh, connections, shutdown) = (root.at("refresh"), root.at("connections"), root.at("shutdown"));
        Config {
            listen: address(root.at("listen")),
            admin_listen: address(root.at("admin_listen")),
            resp: root.section("resp").map(|resp| RespConfig {
                listen: address(resp.at("listen")),
                allow_unverified: resp.get("allow_unverified"),
            }),
            http_listen: root.section("http").map(|http| address(http.at("listen"))),
            namespaces_dir: self.path(root.at("namespaces_dir")).unwrap_or_default(),
            origins: self.origins(root.at("origins")),
            redis: root.section("redis").and_then(|redis| self.redis(redis)),
            l1_capacity: root.at("l1").get("capacity"),
            refresh: RefreshConfig { workers: refresh.get("workers"), queue: refresh.get("queue") },
            tls: root.section("tls").map(|tls| TlsConfig {
                cert: self.path(tls.at("cert")).unwrap_or_default(),
                key: self.path(tls.at("key")).unwrap_or_default(),
                client_ca: self.path(tls.at("client_ca")),
            }),
            auth: root.section("auth").map(|auth| self.clients(auth.at("clients"))),
            connections: ConnectionsConfig {
                max: connections.get("max"),
                max_streams: connections.get("max_streams"),
                max_idle: connections.get("max_idle"),
                max_age: connections.get("max_age"),
            },
            shutdown: ShutdownConfig {
                // Load balancers need time to notice, and none can reach loopback.
                delay: shutdown.at("delay").value().unwrap_or(Duration::from_secs(if loopback { 0 } else { 5 })),
                drain: shutdown.get("drain"),
            },
        }
    }

    /// Of the listeners for callers. It also finds those that clash, or that would serve anybody.
    fn listens_only_on_loopback(&mut self, root: &Checked) -> bool {
        let for_callers = [root.at("listen"), root.at("resp").at("listen"), root.at("http").at("listen")];
        let mut first_on = BTreeMap::new();
        for field in for_callers.into_iter().chain([root.at("admin_listen")]) {
            let address = field.value::<SocketAddr>().filter(|address| address.port() != 0);
            if let Some(other) = address.and_then(|address| first_on.insert(address, &field.place.field)) {
                self.problems.add(&field.place, format!("must differ from `{other}`"));
            }
        }
        let is_remote =
            |field: &&Checked| field.value::<SocketAddr>().is_some_and(|it| !it.ip().to_canonical().is_loopback());
        let remote: Vec<_> = for_callers.into_iter().filter(is_remote).collect();
        for field in remote.iter().filter(|_| !root.at("auth").given) {
            let message = "is not loopback, so `auth` is required: list `auth.clients`, or opt out with `auth: none`";
            self.problems.add(&field.place, message);
        }
        remote.is_empty()
    }

    fn path(&self, field: &Checked) -> Option<PathBuf> {
        field.value::<PathBuf>().map(|path| self.folder.join(path))
    }

    fn parsed<T>(&mut self, field: &Checked, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        parse(&field.value::<String>()?).map_err(|message| self.problems.add(&field.place, message)).ok()
    }

    fn at_least_one<'c>(&mut self, field: &'c Checked) -> &'c [Checked] {
        if field.is_valid() && field.children().is_empty() {
            self.problems.add(&field.place, "needs at least one entry");
        }
        field.children()
    }

    fn origins(&mut self, origins: &Checked) -> BTreeMap<String, OriginConfig> {
        let origins = self.at_least_one(origins).iter();
        origins.filter_map(|origin| Some((origin.name.clone(), self.origin(origin)?))).collect()
    }

    fn origin(&mut self, origin: &Checked) -> Option<OriginConfig> {
        let (folder, breaker) = (self.folder, origin.at("breaker"));
        let (driver, url): (Driver, _) = self.parsed(origin.at("url"), |url| urls::origin(url, folder))?;
        let password = unless_empty(origin.at("password")).map(Secret::new);
        if driver == Driver::Sqlite && password.is_some() {
            self.problems.add(&origin.at("password").place, "has no use with SQLite");
        }
        Some(OriginConfig {
            follow: origin.section("follow").map(|follow| self.follow(follow, driver, &url, &password)),
            driver,
            url,
            password,
            max_connections: origin.get("max_connections"),
            timeout: origin.get("timeout"),
            max_queries_per_second: origin.at("max_queries_per_second").value(),
            replica_lag: origin.get("replica_lag"),
            slow_query: origin.get("slow_query"),
            breaker: BreakerConfig { failures: breaker.get("failures"), probe_every: breaker.get("probe_every") },
        })
    }

    fn follow(&mut self, follow: &Checked, driver: Driver, url: &Secret, password: &Option<Secret>) -> FollowConfig {
        let folder = self.folder;
        let own_url = self.parsed(follow.at("url"), |url| match urls::origin(url, folder)? {
            (other, url) if other == driver => Ok(url),
            _ => Err("must be of the same kind of database as the origin's `url`".into()),
        });
        let unused: &[_] = match driver {
            Driver::Postgres => &[],
            Driver::MySql => &["publication"],
            Driver::Sqlite => &["url", "password", "publication"],
        };
        for field in unused.iter().map(|name| follow.at(name)).filter(|field| field.given) {
            self.problems.add(&field.place, "has no use with this kind of database");
        }
        let own_password = unless_empty(follow.at("password")).map(Secret::new);
        FollowConfig {
            password: own_password.or(password.clone().filter(|_| own_url.is_none())),
            url: own_url.unwrap_or(url.clone()),
            max_lag: follow.get("max_lag"),
            publication: follow.get("publication"),
        }
    }

    fn redis(&mut self, redis: &Checked) -> Option<RedisConfig> {
        let (prefix, read_from_replicas): (String, bool) = (redis.get("prefix"), redis.get("read_from_replicas"));
        if !prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte)) {
            self.problems.add(&redis.at("prefix").place, "may hold only ASCII letters, digits, `_`, `-`, `.` and `:`");
        }
        if read_from_replicas && redis.at("cluster").given {
            self.problems.add(&redis.at("read_from_replicas").place, "cannot be used with `cluster`");
        }
        let tls = redis.section("tls").map(|tls| {
            if tls.at("cert").given != tls.at("key").given {
                self.problems.add(&tls.place, "needs both `cert` and `key`, or neither");
            }
            RedisTls { ca: self.path(tls.at("ca")), cert: self.path(tls.at("cert")), key: self.path(tls.at("key")) }
        });
        let (username, password) = credentials(redis);
        let (topology, timeout) = (self.topology(redis)?, redis.get("timeout"));
        Some(RedisConfig { topology, username, password, tls, prefix, timeout, read_from_replicas })
    }

    fn topology(&mut self, redis: &Checked) -> Option<Topology> {
        if ["url", "sentinel", "cluster"].iter().filter(|name| redis.at(name).given).count() != 1 {
            self.problems.add(&redis.place, "needs exactly one of `url`, `sentinel` and `cluster`");
        }
        let standalone = self.parsed(redis.at("url"), urls::redis).map(|url| Topology::Standalone { url });
        let sentinel = redis.section("sentinel").map(|sentinel| {
            let (username, password) = credentials(sentinel);
            Topology::Sentinel { master: sentinel.get("master"), urls: self.redis_urls(sentinel), username, password }
        });
        let cluster = redis.section("cluster").map(|cluster| Topology::Cluster { urls: self.redis_urls(cluster) });
        standalone.or(sentinel).or(cluster)
    }

    fn redis_urls(&mut self, section: &Checked) -> Vec<Secret> {
        self.at_least_one(section.at("urls")).iter().filter_map(|url| self.parsed(url, urls::redis)).collect()
    }

    fn clients(&mut self, listed: &Checked) -> Vec<ClientConfig> {
        let listed = self.at_least_one(listed);
        for name in ["name", "token"] {
            let mut first_with = BTreeMap::new();
            for field in listed.iter().map(|client| client.at(name)) {
                if let Some(other) = field.value::<String>().and_then(|value| first_with.insert(value, &field.place)) {
                    self.problems.add(&field.place, format!("is the same as {}", other.field));
                }
            }
        }
        listed.iter().map(|client| self.client(client)).collect()
    }

    fn client(&mut self, client: &Checked) -> ClientConfig {
        let token: String = client.get("token");
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            self.problems.add(&client.at("token").place, "must be printable ASCII without spaces, to fit in a header");
        }
        ClientConfig {
            name: client.get("name"),
            token: Secret::new(token),
            read: self.grants(client.at("read")),
            invalidate: self.grants(client.at("invalidate")),
            admin: client.get("admin"),
        }
    }

    fn grants(&mut self, grants: &Checked) -> Vec<String> {
        let parse = |grant: &str| match grant == "*" || is_name(grant) {
            true => Ok(grant.to_owned()),
            false => Err("expected a namespace's whole name, or \"*\" for all".to_owned()),
        };
        grants.children().iter().filter_map(|grant| self.parsed(grant, parse)).collect()
    }
}

fn credentials(section: &Checked) -> (Option<String>, Option<Secret>) {
    (unless_empty(section.at("username")), unless_empty(section.at("password")).map(Secret::new))
}

/// Empty means none, so that `${PASSWORD:-}` suits servers with and without one.
fn unless_empty(field: &Checked) -> Option<String> {
    field.value::<String>().filter(|text| !text.is_empty())
}
