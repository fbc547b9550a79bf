//! What the commands that call a running gateway share: its address, TLS, the token and the wording of failures.

use super::output::printable;
use crate::config::parse_duration;
use crate::pb::admin_service_client::AdminServiceClient;
use crate::pb::cache_service_client::CacheServiceClient;
use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection (the bearer token is read from CACHEGATE_TOKEN)")]
pub struct ConnectionOptions {
    /// The gateway, as host:port or an http:// or https:// URL
    #[arg(long, env = "CACHEGATE_ADDR", default_value = "127.0.0.1:50051")]
    addr: String,
    /// Use TLS, and trust this PEM file in place of the system's roots
    #[arg(long, env = "CACHEGATE_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Use TLS, and show this PEM client certificate
    #[arg(long, env = "CACHEGATE_CERT", value_name = "FILE", requires = "cert_key")]
    cert: Option<PathBuf>,
    /// The client certificate's PEM private key
    #[arg(long, env = "CACHEGATE_CERT_KEY", value_name = "FILE", requires = "cert")]
    cert_key: Option<PathBuf>,
    /// Use TLS, and expect this name in the gateway's certificate in place of the address's host
    #[arg(long, env = "CACHEGATE_SERVER_NAME", value_name = "NAME")]
    server_name: Option<String>,
    /// The deadline of each call
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    timeout: Duration,
}

pub fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(365 * 86_400);
    Some(parse_duration(text)?).filter(|duration| allowed.contains(duration)).ok_or("must be from 1ms to 365d")
}

impl ConnectionOptions {
    /// A client with a connection of its own, which is made by the first call.
    pub fn client(&self) -> Result<Client, String> {
        Ok(Client { token: token()?, ..Client::new(self.endpoint()?, self.timeout) })
    }

    fn endpoint(&self) -> Result<Endpoint, String> {
        const EXPECTED: &str = "the address must be host:port, http://host:port or https://host:port";
        let wants_tls = self.ca.is_some() || self.cert.is_some() || self.server_name.is_some();
        let address = self.addr.trim().to_lowercase();
        let (tls, authority) = match address.trim_end_matches('/').split_once("://") {
            Some(("http", _)) if wants_tls => return Err("the address says http://, but TLS options are set".into()),
            Some(("http", authority)) => (false, authority),
            Some(("https", authority)) => (true, authority),
            None if address.contains(':') => (wants_tls, address.as_str()),
            _ => return Err(EXPECTED.into()),
        };
        let url = format!("{}://{authority}", if tls { "https" } else { "http" });
        if authority.contains(['@', '/']) || url::Url::parse(&url).is_err() {
            return Err(EXPECTED.into());
        }
        let endpoint = Endpoint::from_shared(url).map_err(|_| EXPECTED)?;
        if !tls {
            return Ok(endpoint);
        }
        endpoint.tls_config(self.tls()?).map_err(|error| format!("cannot set up TLS: {}", root_cause(&error)))
    }

    fn tls(&self) -> Result<ClientTlsConfig, String> {
        let mut tls = match &self.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_text(ca)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let (Some(cert), Some(key)) = (&self.cert, &self.cert_key) {
            tls = tls.identity(Identity::from_pem(read_text(cert)?, read_text(key)?));
        }
        if let Some(name) = &self.server_name {
            tls = tls.domain_name(name);
        }
        Ok(tls)
    }
}

pub fn read_text(file: &Path) -> Result<String, String> {
    let text = std::fs::read_to_string(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// There is no option for it, since every user of a machine can read a command line.
fn token() -> Result<Option<AsciiMetadataValue>, String> {
    let token = std::env::var_os("CACHEGATE_TOKEN").unwrap_or_default();
    match token.to_string_lossy().trim() {
        "" => Ok(None),
        token => {
            format!("Bearer {token}").parse().map(Some).map_err(|_| "CACHEGATE_TOKEN is not printable ASCII".into())
        }
    }
}

#[derive(Clone)]
pub struct Client {
    channel: Channel,
    url: String,
    token: Option<AsciiMetadataValue>,
    timeout: Duration,
}

impl Client {
    pub fn new(endpoint: Endpoint, timeout: Duration) -> Self {
        let url = endpoint.uri().to_string().trim_end_matches('/').to_owned();
        // Pings end a stream, which has no deadline, when the gateway has gone silent.
        let endpoint = endpoint.connect_timeout(timeout).http2_keep_alive_interval(Duration::from_secs(30));
        Self { channel: endpoint.connect_lazy(), url, token: None, timeout }
    }

    pub fn cache(&self) -> CacheServiceClient<Channel> {
        CacheServiceClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn admin(&self) -> AdminServiceClient<Channel> {
        AdminServiceClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = self.request_without_deadline(message);
        request.set_timeout(self.timeout);
        request
    }

    pub fn request_without_deadline<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(token) = &self.token {
            request.metadata_mut().insert("authorization", token.clone());
        }
        request
    }

    pub fn describe(&self, status: Status) -> String {
        let message = printable(status.message());
        match (status.source(), status.code()) {
            // tonic's own timer answers CANCELLED.
            (_, Code::DeadlineExceeded | Code::Cancelled) if is_timeout(&status) => {
                format!("no answer from {} within the --timeout of {:?}", self.url, self.timeout)
            }
            (Some(source), _) => {
                let hint = match io_error_kind(&status) {
                    Some(io::ErrorKind::ConnectionRefused) => "is a gateway running there? --addr names another",
                    _ => "is that the gateway's `listen` address, and do both ends agree on TLS?",
                };
                format!("cannot call {}: {}; {hint}", self.url, root_cause(source))
            }
            (None, Code::Unauthenticated) => format!("{message}; set CACHEGATE_TOKEN"),
            (None, code) => format!("{message} ({code:?})"),
        }
    }
}

/// Whether the same call could succeed later. A refused certificate will not.
pub fn is_transient(status: &Status) -> bool {
    match status.source() {
        Some(_) => io_error_kind(status) != Some(io::ErrorKind::InvalidData),
        None => matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled),
    }
}

fn is_timeout(status: &Status) -> bool {
    status.code() == Code::DeadlineExceeded || status.message() == tonic::TimeoutExpired(()).to_string()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

fn io_error_kind(status: &Status) -> Option<io::ErrorKind> {
    causes(status).find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind)
}
