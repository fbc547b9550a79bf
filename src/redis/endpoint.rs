//! Where one Redis node is, and how to log in to it.

use crate::config::{RedisTls, Secret};
use redis::cluster::ClusterClient;
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo,
    RedisResult, TlsCertificates,
};
use std::path::PathBuf;
use std::time::Duration;

pub type Address = (String, u16);

#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    pub username: Option<&'a str>,
    pub password: Option<&'a Secret>,
}

impl Credentials<'_> {
    fn over(self, mut settings: RedisConnectionInfo) -> RedisConnectionInfo {
        if let Some(username) = self.username {
            settings = settings.set_username(username);
        }
        if let Some(password) = self.password {
            settings = settings.set_password(password.expose());
        }
        settings.set_protocol(ProtocolVersion::RESP2).set_skip_set_lib_name()
    }
}

#[derive(Clone)]
pub struct Endpoint {
    pub info: ConnectionInfo,
    certificates: Option<TlsCertificates>,
}

impl Endpoint {
    pub fn new(url: &Secret, credentials: Credentials, tls: Option<&RedisTls>) -> Result<Self, String> {
        let info = url.expose().into_connection_info().map_err(|error| format!("a Redis URL is not valid: {error}"))?;
        let settings = credentials.over(info.redis_settings().clone());
        let mut info = info.set_redis_settings(settings).set_tcp_settings(tcp_settings());
        let certificates = tls.map(read_certificates).transpose()?;
        if let Some(certificates) = certificates.clone() {
            if let ConnectionAddr::Tcp(host, port) = info.addr().clone() {
                info = info.set_addr(ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None });
            }
            let client = Client::build_with_tls(info, certificates).map_err(|error| format!("redis.tls: {error}"))?;
            info = client.get_connection_info().clone();
        }
        Ok(Self { info, certificates })
    }

    /// With this one's TLS settings, but none of its login.
    pub fn with_only(&self, credentials: Credentials) -> Self {
        let info = self.info.clone().set_redis_settings(credentials.over(RedisConnectionInfo::default()));
        Self { info, ..self.clone() }
    }

    pub fn at(&self, address: Address) -> Self {
        let mut addr = self.info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut addr {
            (*host, *port) = address;
        }
        Self { info: self.info.clone().set_addr(addr), ..self.clone() }
    }

    pub fn address(&self) -> Option<Address> {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => Some((host.clone(), *port)),
            _ => None,
        }
    }

    pub fn client(&self) -> RedisResult<Client> {
        Client::open(self.info.clone())
    }
}

pub fn cluster_client(seeds: &[Endpoint], timeout: Duration) -> RedisResult<ClusterClient> {
    let builder = ClusterClient::builder(seeds.iter().map(|seed| seed.info.clone()))
        .tcp_settings(tcp_settings())
        .connection_timeout(timeout)
        // Enough to follow MOVED and ASK. The default waits through a whole failover.
        .retries(3)
        .min_retry_wait(1)
        .max_retry_wait(5);
    match seeds[0].certificates.clone() {
        Some(certificates) => builder.certs(certificates).build(),
        None => builder.build(),
    }
}

fn tcp_settings() -> TcpSettings {
    let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(30));
    TcpSettings::default().set_nodelay(true).set_keepalive(keepalive)
}

fn read_certificates(tls: &RedisTls) -> Result<TlsCertificates, String> {
    let read = |path: &Option<PathBuf>| {
        let read = |path| std::fs::read(path).map_err(|error| format!("redis.tls: cannot read {path:?}: {error}"));
        path.as_ref().map(read).transpose()
    };
    let pair = read(&tls.cert)?.zip(read(&tls.key)?);
    let client_tls = pair.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    Ok(TlsCertificates { client_tls, root_cert: read(&tls.ca)? })
}
