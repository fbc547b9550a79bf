//! Redis servers of one test's own: alone, under Sentinel, or as a cluster.

mod cluster;
mod sentinel;

pub use cluster::{Cluster, cluster_nodes};
pub use sentinel::Sentinels;

use super::process::{Process, eventually, free_port};
use redis::{FromRedisValue, RedisResult};
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

/// The `redis` section of a config, with a timeout that a busy machine does not reach.
pub fn redis_config(topology: &str) -> String {
    format!("redis:\n  {topology}\n  timeout: 20s\n")
}

/// The line of that section for a standalone server, or a proxy before one.
pub fn url_of(port: u16) -> String {
    format!("url: redis://127.0.0.1:{port}")
}

/// The user's name and the ACL rules that `docs/consistency.md` gives it.
pub fn documented_acl(user: &str) -> &'static str {
    let mut rules =
        include_str!("../../../docs/consistency.md").lines().filter_map(|it| it.strip_prefix("ACL SETUSER "));
    rules.find(|rules| rules.split(' ').next() == Some(user)).expect("the page has the command")
}

/// The lines of the `redis` section for the documented user.
pub const LOGIN: &str = "  username: cachegate\n  password: PASSWORD\n";

/// Makes the documented user, and returns `LOGIN`.
pub async fn require_login(nodes: &[Redis]) -> &'static str {
    for node in nodes {
        node.run(&format!("ACL SETUSER {}", documented_acl("cachegate"))).await;
    }
    LOGIN
}

pub async fn assert_nothing_denied(nodes: &[Redis]) {
    for node in nodes {
        assert_eq!(node.call::<Vec<redis::Value>>("ACL LOG").await, []);
    }
}

pub fn urls_of(servers: &[Redis]) -> String {
    format!("{:?}", servers.iter().map(|server| format!("redis://127.0.0.1:{}", server.port)).collect::<Vec<_>>())
}

pub struct Redis {
    pub process: Process,
    port: u16,
    flags: Vec<String>,
    folder: TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    /// `settings` are lines of `redis.conf`.
    pub async fn start_with(settings: &str) -> Self {
        let data = "save \"\"\nrepl-diskless-sync-delay 0\nshutdown-timeout 0";
        Self::launch(&format!("{data}\n{settings}"), &[]).await
    }

    async fn launch(settings: &str, flags: &[&str]) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let config = format!("bind 127.0.0.1\nport {port}\ndir {:?}\n{settings}\n", folder.path());
        std::fs::write(folder.path().join("redis.conf"), config).unwrap();
        let flags: Vec<_> = flags.iter().map(|flag| flag.to_string()).collect();
        let mut redis = Self { process: spawn(folder.path(), &flags), port, flags, folder };
        redis.process.listening(port).await;
        redis
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn config(&self) -> String {
        redis_config(&url_of(self.port))
    }

    /// Kills it if it runs. It comes back with what the last `SAVE` wrote, if there was one.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(self.folder.path(), &self.flags);
        self.process.listening(self.port).await;
        eventually("Redis has loaded", async || self.try_call::<()>("PING").await.is_ok()).await;
    }

    /// The words of `command` are split at spaces.
    pub async fn call<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_call(command).await.unwrap_or_else(|error| panic!("{command:.100}: {error}"))
    }

    pub async fn run(&self, command: &str) {
        self.call(command).await
    }

    pub async fn try_call<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        self.send(redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>())).await
    }

    pub async fn send<T: FromRedisValue>(&self, command: &redis::Cmd) -> RedisResult<T> {
        let patient = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let client = redis::Client::open(("127.0.0.1", self.port))?;
        command.query_async(&mut client.get_multiplexed_async_connection_with_config(&patient).await?).await
    }

    /// One field of `INFO everything`.
    pub async fn info(&self, field: &str) -> String {
        cachegate::redis::info_field(&self.call::<String>("INFO everything").await, field).unwrap_or_default().into()
    }

    /// How often a command has run, inside scripts too.
    pub async fn calls(&self, command: &str) -> u64 {
        let stats = self.info(&format!("cmdstat_{command}")).await;
        stats.split(['=', ',']).nth(1).map_or(0, |calls| calls.parse().unwrap())
    }

    /// From now on, `senders_of` sees every command.
    pub async fn record_commands(&self) {
        self.run("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 100000").await;
        self.run("SLOWLOG RESET").await;
    }

    /// The client's address for each recorded command that has this text in the first 128 bytes of a word.
    pub async fn senders_of(&self, text: &str) -> Vec<String> {
        let has_text = |word: &Vec<u8>| String::from_utf8_lossy(word).contains(text);
        let mut senders = Vec::new();
        for record in self.call::<Vec<redis::Value>>("SLOWLOG GET -1").await {
            let fields = record.into_sequence().unwrap();
            if Vec::<Vec<u8>>::from_redis_value_ref(&fields[3]).unwrap().iter().any(has_text) {
                senders.push(String::from_redis_value_ref(&fields[4]).unwrap());
            }
        }
        senders
    }

    /// A gateway answers before it fills L2.
    pub async fn filled(&self, namespace: &str, key: impl std::fmt::Display) {
        let exists = format!("EXISTS cachegate:e:{namespace}:{key}");
        eventually("L2 has the entry", async || self.call(&exists).await).await;
    }

    pub async fn replicating(&self) {
        eventually("the replica is in step", async || self.info("master_link_status").await == "up").await;
    }

    /// This replica hears nothing more from its primary until `resume_replication`, since its login fails.
    pub async fn hold_replication(&self) {
        self.run("CONFIG SET masteruser nobody masterauth wrong").await;
        self.run("CLIENT KILL TYPE master").await;
    }

    pub async fn resume_replication(&self) {
        let no_login = ["SET", "masteruser", "", "masterauth", ""];
        self.send::<()>(redis::cmd("CONFIG").arg(&no_login)).await.unwrap();
    }

    /// Waits until `replica` has all that this primary has now.
    async fn copied_to(&self, replica: &Redis) {
        replica.replicating().await;
        let offset = async |node: &Redis| node.info("master_repl_offset").await.parse::<u64>().unwrap();
        let written = offset(self).await;
        eventually("the replica has caught up", async || offset(replica).await >= written).await;
    }

    async fn is_primary(&self) -> bool {
        self.try_call::<String>("INFO replication").await.is_ok_and(|info| info.contains("role:master"))
    }
}

/// `CACHEGATE_TEST_REDIS` names another server to test against, such as `valkey-server`.
fn spawn(folder: &Path, flags: &[String]) -> Process {
    let program = std::env::var("CACHEGATE_TEST_REDIS").unwrap_or("redis-server".into());
    Process::spawn(&program, Command::new(&program).arg(folder.join("redis.conf")).args(flags))
}
