//! The real binary, serving a config and policies from a temporary folder.

use super::caller::Protocol;
use super::cli::Ran;
use super::http1::{Http1, HttpReply};
use super::process::{Process, eventually, free_port};
use cachegate::pb::admin_service_client::AdminServiceClient;
use cachegate::pb::cache_service_client::CacheServiceClient;
use cachegate::pb::{self, GetResponse};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_types::StatusExt;

/// The policy for `Database::create_products`, on an origin named `shop`. Append further lines to it.
pub const PRODUCT: &str = "origin: shop\nquery: SELECT id, name FROM product WHERE id = :key\nkey: {type: int}\n";

/// A line of a policy, by which an entry in doubt is served as UNVERIFIED and not read again.
pub const LONG_UNVERIFIED: &str = "unverified_for: 1h\n";

/// Lines of a config that turn on the Redis protocol and HTTP.
pub const EVERY_PROTOCOL: &str = "resp:\n  listen: 127.0.0.1:${RESP_PORT}\nhttp:\n  listen: 127.0.0.1:${HTTP_PORT}\n";

/// A config with the one origin `shop`, whose timeout a busy machine does not reach. Append further lines to it.
pub fn shop_config(url: &str) -> String {
    format!("origins:\n  shop:\n    url: '{url}'\n    timeout: 30s\n")
}

/// The binary, or `CACHEGATE_BINARY`, with none of the settings that the developer's own environment may hold for it.
pub fn cachegate() -> Command {
    let binary = std::env::var_os("CACHEGATE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_cachegate").into());
    let mut command = Command::new(binary);
    let prefixes = ["CACHEGATE_", "OTEL_", "RUST_LOG"];
    for (name, _) in std::env::vars_os() {
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// A gateway's files and environment, before it is started.
pub struct Setup {
    folder: TempDir,
    env: Vec<(String, String)>,
    token: Option<String>,
    port: u16,
    admin_port: u16,
    resp_port: u16,
    http_port: u16,
}

impl Setup {
    /// `config` is block-style YAML. Unless it has them, `listen` and `admin_listen` are added with free ports, which
    /// it can also name as `${PORT}` and `${ADMIN_PORT}`.
    pub fn new(config: &str) -> Self {
        let mut config = config.to_owned();
        for (field, port) in [("listen:", "PORT"), ("admin_listen:", "ADMIN_PORT")] {
            if !config.lines().any(|line| line.starts_with(field)) {
                config += &format!("\n{field} 127.0.0.1:${{{port}}}\n");
            }
        }
        let (folder, ports) = (TempDir::new().unwrap(), [(); 4].map(|()| free_port()));
        fs::create_dir(folder.path().join("namespaces")).unwrap();
        let names = ["PORT", "ADMIN_PORT", "RESP_PORT", "HTTP_PORT"].map(String::from);
        let env = names.into_iter().zip(ports.map(|port| port.to_string())).collect();
        let [port, admin_port, resp_port, http_port] = ports;
        Self { folder, env, token: None, port, admin_port, resp_port, http_port }.file("cachegate.yaml", &config)
    }

    pub fn policy(self, namespace: &str, text: &str) -> Self {
        self.file(&format!("namespaces/{namespace}.yaml"), text)
    }

    /// A file beside the config, such as a certificate.
    pub fn file(self, name: &str, text: &str) -> Self {
        fs::write(self.folder.path().join(name), text).unwrap();
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// The bearer token that `Gateway::get` and its like send.
    pub fn token(mut self, token: &str) -> Self {
        self.token = Some(token.into());
        self
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `cachegate SUBCOMMAND --config FILE`, in this environment.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = cachegate();
        command.args([subcommand, "--config"]).arg(self.folder().join("cachegate.yaml")).envs(self.env.clone());
        command
    }

    pub async fn check(&self) -> Ran {
        Ran::of(self.command("check")).await
    }

    pub async fn check_offline(&self) -> Ran {
        let mut command = self.command("check");
        command.arg("--offline");
        Ran::of(command).await
    }

    /// Starts it without waiting.
    pub fn spawn(self) -> Gateway {
        let process = Process::spawn("cachegate", &mut self.command("serve"));
        Gateway { process, channel: endpoint(self.port).connect_lazy(), setup: self }
    }

    /// Starts it from a shell in its folder, after `script` has set a limit or redirected a stream.
    pub fn spawn_after(self, script: &str) -> Gateway {
        let serve = self.command("serve");
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("{script} && exec \"$@\"")).arg("sh");
        shell.arg(serve.get_program()).args(serve.get_args()).current_dir(self.folder());
        for (name, value) in serve.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        let process = Process::spawn("cachegate", &mut shell);
        Gateway { process, channel: endpoint(self.port).connect_lazy(), setup: self }
    }

    /// Starts it and waits until it is ready.
    pub async fn start(self) -> Gateway {
        let mut gateway = self.spawn();
        gateway.ready().await;
        gateway
    }
}

fn endpoint(port: u16) -> Endpoint {
    Endpoint::from_shared(format!("http://127.0.0.1:{port}")).unwrap()
}

pub struct Gateway {
    pub process: Process,
    channel: Channel,
    setup: Setup,
}

impl Gateway {
    /// Starts one with these `(namespace, policy)` pairs, and waits until it is ready. `Setup` offers more.
    pub async fn start(config: &str, policies: &[(&str, &str)]) -> Self {
        policies.iter().fold(Setup::new(config), |setup, (name, text)| setup.policy(name, text)).start().await
    }

    pub async fn ready(&mut self) {
        self.process.listening(self.admin_port()).await;
        eventually("the gateway is ready", async || {
            assert_eq!(self.process.exit_status(), None, "the gateway ended");
            self.try_http_get("/readyz", &[]).await.is_some_and(|reply| reply.status == 200)
        })
        .await;
    }

    /// Kills it if it runs, and starts it again on the same ports.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn("cachegate", &mut self.setup.command("serve"));
        self.channel = self.endpoint().connect_lazy();
        self.ready().await;
    }

    pub fn port(&self) -> u16 {
        self.setup.port
    }

    pub fn port_for(&self, protocol: Protocol) -> u16 {
        match protocol {
            Protocol::Grpc | Protocol::MultiGet => self.setup.port,
            Protocol::Resp => self.setup.resp_port,
            Protocol::Http => self.setup.http_port,
        }
    }

    pub fn admin_port(&self) -> u16 {
        self.setup.admin_port
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// For a connection of one's own, without TLS.
    pub fn endpoint(&self) -> Endpoint {
        endpoint(self.port())
    }

    pub fn folder(&self) -> &Path {
        self.setup.folder()
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// The bound of `docs/security.md`, with the one large reply that may come on top.
    #[track_caller]
    pub fn assert_memory_bounded(&self, l1_mib: usize, reply_mib: usize) {
        let peak = self.peak_mib();
        assert!(peak < l1_mib * 3 / 2 + 64 + reply_mib, "resident memory reached {peak} MiB");
    }

    /// The most resident memory that it has had.
    fn peak_mib(&self) -> usize {
        const RELEASE_CODE_MIB: usize = 16;
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.pid())).unwrap();
        let mebibytes = |field| {
            let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")).unwrap();
            kibibytes.trim().parse::<usize>().unwrap() >> 10
        };
        // An unoptimised build has several times the code of the one that users run.
        mebibytes("VmHWM:") - mebibytes("RssFile:") + RELEASE_CODE_MIB
    }

    pub fn policy_path(&self, namespace: &str) -> PathBuf {
        self.folder().join(format!("namespaces/{namespace}.yaml"))
    }

    /// It applies some seconds later.
    pub fn write_policy(&self, namespace: &str, text: &str) {
        fs::write(self.policy_path(namespace), text).unwrap();
    }

    /// All these clients share one connection.
    pub fn cache(&self) -> CacheServiceClient<Channel> {
        CacheServiceClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn admin(&self) -> AdminServiceClient<Channel> {
        AdminServiceClient::new(self.channel.clone())
    }

    /// With the set-up's token, if it has one.
    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(token) = &self.setup.token {
            request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        request
    }

    pub async fn get(&self, namespace: &str, key: impl ToString) -> Result<GetResponse, Status> {
        self.get_with(pb::GetRequest { namespace: namespace.into(), key: key.to_string(), ..Default::default() }).await
    }

    pub async fn get_with(&self, request: pb::GetRequest) -> Result<GetResponse, Status> {
        Ok(self.cache().get(self.request(request)).await?.into_inner())
    }

    pub async fn batch_get(
        &self,
        namespace: &str,
        keys: impl IntoIterator<Item: ToString>,
    ) -> Result<Vec<GetResponse>, Status> {
        let request = pb::BatchGetRequest { namespace: namespace.into(), keys: strings(keys), ..Default::default() };
        Ok(self.cache().batch_get(self.request(request)).await?.into_inner().results)
    }

    pub async fn invalidate(&self, namespace: &str, keys: impl IntoIterator<Item: ToString>) -> Result<(), Status> {
        let request = pb::InvalidateRequest { namespace: namespace.into(), keys: strings(keys) };
        self.cache().invalidate(self.request(request)).await.map(drop)
    }

    pub async fn invalidate_namespace(&self, namespace: &str) -> Result<(), Status> {
        let request = pb::InvalidateNamespaceRequest { namespace: namespace.into() };
        self.cache().invalidate_namespace(self.request(request)).await.map(drop)
    }

    pub async fn sync(&self, namespace: &str) -> Result<(), Status> {
        self.cache().sync(self.request(pb::SyncRequest { namespace: namespace.into() })).await.map(drop)
    }

    pub async fn status(&self) -> pb::StatusResponse {
        self.admin().status(self.request(pb::StatusRequest {})).await.unwrap().into_inner()
    }

    pub async fn namespace_status(&self, namespace: &str) -> pb::NamespaceStatus {
        self.status().await.namespaces.into_iter().find(|each| each.name == namespace).expect("the namespace exists")
    }

    pub async fn filter_in_use(&self, namespace: &str) {
        eventually("the filter is in use", async || self.namespace_status(namespace).await.bloom.unwrap().in_use).await;
    }

    /// A new epoch's first Invalidate waits out a whole lease, which would hide the lack of other waits. And while its
    /// log is empty, no change of policy needs to void anything.
    pub async fn age_the_epoch(&self, namespace: &str) {
        self.invalidate(namespace, [0]).await.unwrap();
    }

    /// Each sample is a whole line. Returns all the metrics.
    pub async fn assert_metrics(&self, samples: &[&str]) -> String {
        let metrics = self.http_get("/metrics").await.body;
        for sample in samples {
            assert!(metrics.lines().any(|line| line == *sample), "no `{sample}` in:\n{metrics}");
        }
        metrics
    }

    /// A GET on the admin port.
    pub async fn http_get(&self, path: &str) -> HttpReply {
        self.try_http_get(path, &[]).await.expect("the admin port answers")
    }

    /// `headers` are whole lines, such as `Host: example.org`. `None` if nothing answers.
    pub async fn try_http_get(&self, path: &str, headers: &[&str]) -> Option<HttpReply> {
        Http1::try_connect(self.admin_port()).await.ok()?.try_call(&format!("GET {path}"), headers).await.ok()
    }
}

/// The code, and the reason in `ErrorInfo`, of a call that has to fail.
pub fn failure<T>(outcome: Result<T, Status>) -> (Code, String) {
    let status = outcome.err().expect("the call fails");
    let info = status.get_details_error_info().unwrap_or_else(|| panic!("no ErrorInfo in {status:?}"));
    assert_eq!(info.domain, "cachegate");
    (status.code(), info.reason)
}

fn strings(keys: impl IntoIterator<Item: ToString>) -> Vec<String> {
    keys.into_iter().map(|key| key.to_string()).collect()
}
