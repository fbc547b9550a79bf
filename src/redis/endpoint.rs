//! Where one Redis node is, and how to log in to it.

use super::failure::Failure;
use crate::config::{RedisTls, Secret};
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo,
    TlsCertificates,
};
use rustls_pki_types::{CertificateDer, pem::PemObject};
use std::path::PathBuf;
use std::time::Duration;

pub type NodeAddress = (String, u16);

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
    info: ConnectionInfo,
    /// The files are read for each new connection, so that renewing them needs no restart.
    tls: Option<RedisTls>,
}

impl Endpoint {
    pub fn new(url: &Secret, credentials: Credentials, tls: Option<&RedisTls>) -> Result<Self, String> {
        let info = url.expose().into_connection_info().map_err(|error| format!("a Redis URL is not valid: {error}"))?;
        let settings = credentials.over(info.redis_settings().clone());
        let mut info = info.set_redis_settings(settings).set_tcp_settings(tcp_settings());
        if let (Some(_), ConnectionAddr::Tcp(host, port)) = (tls, info.addr().clone()) {
            info = info.set_addr(ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None });
        }
        let endpoint = Self { info, tls: tls.cloned() };
        // Reads the files, so that a mistake in them stops the start.
        endpoint.client().map_err(|failure| failure.to_string())?;
        Ok(endpoint)
    }

    /// With this one's TLS settings, but none of its login.
    pub fn with_only(&self, credentials: Credentials) -> Self {
        let info = self.info.clone().set_redis_settings(credentials.over(RedisConnectionInfo::default()));
        Self { info, ..self.clone() }
    }

    pub fn at(&self, address: NodeAddress) -> Self {
        let mut addr = self.info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut addr {
            (*host, *port) = address;
        }
        Self { info: self.info.clone().set_addr(addr), ..self.clone() }
    }

    pub fn address(&self) -> Option<NodeAddress> {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => Some((host.clone(), *port)),
            _ => None,
        }
    }

    pub fn client(&self) -> Result<Client, Failure> {
        let Some(tls) = &self.tls else { return Ok(Client::open(self.info.clone())?) };
        Client::build_with_tls(self.info.clone(), read_certificates(tls)?).map_err(tls_failure)
    }
}

fn tcp_settings() -> TcpSettings {
    let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(30));
    TcpSettings::default().set_nodelay(true).set_keepalive(keepalive)
}

fn read_certificates(tls: &RedisTls) -> Result<TlsCertificates, Failure> {
    let read = |path: &Option<PathBuf>| {
        let read = |path| std::fs::read(path).map_err(|error| tls_failure(format!("cannot read {path:?}: {error}")));
        path.as_ref().map(read).transpose()
    };
    let pair = read(&tls.cert)?.zip(read(&tls.key)?);
    let client_tls = pair.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    let root_cert = read(&tls.ca)?;
    if root_cert.as_ref().is_some_and(|pem| CertificateDer::pem_slice_iter(pem).next().is_none()) {
        return Err(tls_failure("`ca` holds no PEM certificate"));
    }
    Ok(TlsCertificates { client_tls, root_cert })
}

fn tls_failure(cause: impl std::fmt::Display) -> Failure {
    Failure::Unreachable(format!("redis.tls: {cause}"))
}
