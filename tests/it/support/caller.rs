//! The same calls over each protocol.

use super::gateway::Gateway;
use super::http1::{Http1, HttpReply};
use super::resp::{Resp, command};
use cachegate::pb::cache_service_client::CacheServiceClient;
use cachegate::pb::multi_get_result::Outcome;
use cachegate::pb::{self, Freshness, GetResponse, Tier};
use cachegate::socket::{Socket, tls_provider};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls_pki_types::{CertificateDer, pem::PemObject};
use std::io;
use std::sync::Arc;
use tokio::net::TcpStream;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use tonic_types::StatusExt;

/// Makes a test over each protocol from each `async fn NAME(protocol: Protocol)`.
macro_rules! over_each_protocol {
    ($(#[$attribute:meta])? $test:ident) => {
        mod $test {
            over_protocol!($test, grpc, Grpc $(, $attribute)?);
            over_protocol!($test, multi_get, MultiGet $(, $attribute)?);
            over_protocol!($test, resp, Resp $(, $attribute)?);
            over_protocol!($test, http, Http $(, $attribute)?);
        }
    };
}

macro_rules! over_protocol {
    ($test:ident, $name:ident, $protocol:ident $(, $attribute:meta)?) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])?
        async fn $name() {
            super::$test($crate::support::caller::Protocol::$protocol).await;
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Grpc,
    /// gRPC, with MultiGet for each read.
    MultiGet,
    Resp,
    Http,
}

/// The reason of a failure that comes from no gateway.
pub const CUT_OFF: &str = "the connection failed";

/// It connects when it is first used, and again after its connection has failed. Errors are the gateway's reasons.
pub struct Caller {
    protocol: Protocol,
    port: u16,
    token: Option<String>,
    /// The authority that it trusts, as PEM, if it uses TLS.
    ca: Option<String>,
    require_fresh: bool,
    connection: Option<Connection>,
}

enum Connection {
    Grpc(CacheServiceClient<Channel>),
    Resp(Resp),
    Http(Http1),
}

#[derive(Clone, Copy)]
pub enum Write<'a> {
    Invalidate(&'a str),
    Flush,
    Sync,
}

impl Caller {
    pub fn new(gateway: &Gateway, protocol: Protocol) -> Self {
        Self {
            protocol,
            port: gateway.port_for(protocol),
            token: None,
            ca: None,
            require_fresh: false,
            connection: None,
        }
    }

    pub fn with_token(self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    pub fn trusting(self, ca: &str) -> Self {
        Self { ca: Some(ca.into()), ..self }
    }

    /// Only gRPC can.
    pub fn require_fresh(&mut self, is_required: bool) {
        self.require_fresh = is_required;
    }

    /// The row, if there is one.
    pub async fn get(&mut self, namespace: &str, key: impl ToString) -> Result<Option<String>, String> {
        let answer = self.read(namespace, &[key.to_string()]).await?.remove(0);
        Ok(answer.found.then_some(answer.json))
    }

    /// In as few calls as the protocol allows. The Redis protocol tells no tier, and counts as FRESH.
    pub async fn read(&mut self, namespace: &str, keys: &[String]) -> Result<Vec<GetResponse>, String> {
        let mut connection = self.take_connection().await?;
        let answers = async {
            match &mut connection {
                Connection::Grpc(client) => self.read_by_grpc(client, namespace, keys).await,
                Connection::Resp(resp) => {
                    let keys: Vec<_> = keys.iter().map(|key| format!("{namespace}:{key}")).collect();
                    let words: Vec<_> = ["MGET"].into_iter().chain(keys.iter().map(String::as_str)).collect();
                    Ok(call_resp(resp, &words).await?[1..].iter().map(|element| resp_answer(element)).collect())
                }
                Connection::Http(http) => {
                    let mut answers = Vec::new();
                    for key in keys {
                        answers.push(http_answer(self.call_http(http, "GET", &row_path(namespace, key)).await?)?);
                    }
                    Ok(answers)
                }
            }
        };
        let answers = answers.await;
        self.keep(connection, answers)
    }

    pub async fn write(&mut self, namespace: &str, what: Write<'_>) -> Result<(), String> {
        let mut connection = self.take_connection().await?;
        let outcome = match &mut connection {
            Connection::Grpc(client) => self.write_by_grpc(client, namespace.into(), what).await.map_err(reason_of),
            Connection::Resp(resp) => match what {
                Write::Invalidate(key) => call_resp(resp, &["DEL", &format!("{namespace}:{key}")]).await.map(drop),
                Write::Flush => call_resp(resp, &["CACHEGATE.FLUSH", namespace]).await.map(drop),
                Write::Sync => call_resp(resp, &["CACHEGATE.SYNC", namespace]).await.map(drop),
            },
            Connection::Http(http) => {
                let (method, path) = match what {
                    Write::Invalidate(key) => ("DELETE", row_path(namespace, key)),
                    Write::Flush => ("POST", format!("/v1/{namespace}:flush")),
                    Write::Sync => ("POST", format!("/v1/{namespace}:sync")),
                };
                let reply = self.call_http(http, method, &path).await;
                reply.and_then(|reply| if reply.status == 204 { Ok(()) } else { Err(reply.reason()) })
            }
        };
        self.keep(connection, outcome)
    }

    /// Taken out, so that a call which is given up leaves no reply behind for the next.
    async fn take_connection(&mut self) -> Result<Connection, String> {
        if let Some(connection) = self.connection.take() {
            return Ok(connection);
        }
        match self.protocol {
            Protocol::Grpc | Protocol::MultiGet => {
                let scheme = if self.ca.is_some() { "https" } else { "http" };
                let mut endpoint = Endpoint::from_shared(format!("{scheme}://127.0.0.1:{}", self.port)).unwrap();
                if let Some(ca) = &self.ca {
                    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).domain_name("localhost");
                    endpoint = endpoint.tls_config(tls).unwrap();
                }
                Ok(Connection::Grpc(
                    CacheServiceClient::new(endpoint.connect_lazy()).max_decoding_message_size(usize::MAX),
                ))
            }
            Protocol::Http => Ok(Connection::Http(Http1::over(self.socket().await.map_err(|_| CUT_OFF)?))),
            Protocol::Resp => {
                let mut resp = Resp::over(self.socket().await.map_err(|_| CUT_OFF)?);
                if let Some(token) = &self.token {
                    call_resp(&mut resp, &["AUTH", token]).await?;
                }
                Ok(Connection::Resp(resp))
            }
        }
    }

    fn keep<T>(&mut self, connection: Connection, outcome: Result<T, String>) -> Result<T, String> {
        self.connection = (!outcome.as_ref().is_err_and(|reason| reason == CUT_OFF)).then_some(connection);
        outcome
    }

    async fn socket(&self) -> io::Result<Box<dyn Socket>> {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
        stream.set_nodelay(true)?;
        let Some(ca) = &self.ca else { return Ok(Box::new(stream)) };
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.as_bytes()).unwrap()).unwrap();
        let config =
            rustls::ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots).with_no_client_auth();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        Ok(Box::new(connector.connect("localhost".try_into().unwrap(), stream).await?))
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(token) = &self.token {
            request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        request
    }

    async fn read_by_grpc(
        &self,
        client: &mut CacheServiceClient<Channel>,
        namespace: &str,
        keys: &[String],
    ) -> Result<Vec<GetResponse>, String> {
        let (namespace, require_fresh, allow_fallback) = (namespace.to_owned(), self.require_fresh, false);
        let get = |key: &String| pb::GetRequest {
            namespace: namespace.clone(),
            key: key.clone(),
            require_fresh,
            allow_fallback,
        };
        if self.protocol == Protocol::MultiGet {
            let reply =
                client.multi_get(self.request(pb::MultiGetRequest { gets: keys.iter().map(get).collect() })).await;
            let outcomes = reply.map_err(reason_of)?.into_inner().results.into_iter().map(|it| it.outcome.unwrap());
            let answer = |outcome| match outcome {
                Outcome::Answer(answer) => Ok(answer),
                Outcome::Failure(failure) => Err(failure.reason),
            };
            return outcomes.map(answer).collect();
        }
        if let [key] = keys {
            return Ok(vec![client.get(self.request(get(key))).await.map_err(reason_of)?.into_inner()]);
        }
        let request = pb::BatchGetRequest { namespace, keys: keys.into(), require_fresh, allow_fallback };
        Ok(client.batch_get(self.request(request)).await.map_err(reason_of)?.into_inner().results)
    }

    async fn write_by_grpc(
        &self,
        client: &mut CacheServiceClient<Channel>,
        namespace: String,
        what: Write<'_>,
    ) -> Result<(), Status> {
        match what {
            Write::Invalidate(key) => client
                .invalidate(self.request(pb::InvalidateRequest { namespace, keys: vec![key.into()] }))
                .await
                .map(drop),
            Write::Flush => {
                client.invalidate_namespace(self.request(pb::InvalidateNamespaceRequest { namespace })).await.map(drop)
            }
            Write::Sync => client.sync(self.request(pb::SyncRequest { namespace })).await.map(drop),
        }
    }

    async fn call_http(&self, http: &mut Http1, method: &str, path: &str) -> Result<HttpReply, String> {
        let authorization = self.token.as_ref().map(|token| format!("Authorization: Bearer {token}"));
        let headers: Vec<_> = authorization.as_deref().into_iter().collect();
        Ok(http.try_call(&format!("{method} {path}"), &headers).await.map_err(|_| CUT_OFF)?)
    }
}

pub fn reason_of(status: Status) -> String {
    status.get_details_error_info().map_or(CUT_OFF.into(), |info| info.reason)
}

async fn call_resp(resp: &mut Resp, words: &[&str]) -> Result<Vec<String>, String> {
    resp.send(&command(words)).await.map_err(|_| CUT_OFF)?;
    let elements = resp.elements().await.map_err(|_| CUT_OFF)?;
    match elements[0].split(' ').collect::<Vec<_>>()[..] {
        ["-NOAUTH" | "-WRONGPASS", ..] => Err("UNAUTHENTICATED".into()),
        ["-NOPERM", ..] => Err("PERMISSION_DENIED".into()),
        ["-ERR", reason, ..] => Err(reason.into()),
        _ => Ok(elements),
    }
}

fn resp_answer(element: &str) -> GetResponse {
    let json = if element == "$-1" { "" } else { element.strip_prefix('$').unwrap() };
    GetResponse { found: !json.is_empty(), json: json.into(), freshness: Freshness::Fresh.into(), ..Default::default() }
}

fn row_path(namespace: &str, key: &str) -> String {
    format!("/v1/{namespace}/{}", utf8_percent_encode(key, NON_ALPHANUMERIC))
}

fn http_answer(reply: HttpReply) -> Result<GetResponse, String> {
    let found = reply.status == 200;
    if !found && (reply.status, &*reply.reason()) != (404, "ABSENT") {
        return Err(reply.reason());
    }
    let name = |kind: &str| format!("{kind}_{}", reply.header(&format!("cachegate-{kind}"))).to_uppercase();
    let (tier, freshness) = (Tier::from_str_name(&name("tier")), Freshness::from_str_name(&name("freshness")));
    let (tier, freshness) = (tier.unwrap().into(), freshness.unwrap().into());
    Ok(GetResponse { found, json: if found { reply.body } else { String::new() }, tier, freshness, age_ms: 0 })
}
