//! TLS to a server that trusts a CA file and nothing else.
//!
//! sqlx adds a CA file to the system's roots, and takes neither a TLS configuration nor an open socket. So it connects
//! to a loopback port that accepts one connection, and a task relays that over the gateway's own TLS. The loopback leg
//! has TLS too: MySQL's logins depend on whether sqlx sees TLS, and a client certificate keeps other processes out.

use crate::socket::{tls_provider, without_brackets};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use rustls_pki_types::{PrivateKeyDer, ServerName};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy)]
pub enum DatabaseProtocol {
    MySql,
    Postgres,
}

pub struct RelayTarget<'a> {
    pub protocol: DatabaseProtocol,
    pub host: &'a str,
    pub port: u16,
    /// What the certificate is for.
    pub name: &'a str,
}

pub struct Relay {
    /// Where sqlx must connect.
    pub address: SocketAddr,
    /// What it must show there, as PEM. Both are made for this one connection.
    pub cert: String,
    pub key: String,
    task: AbortOnDropHandle<io::Result<()>>,
}

impl Relay {
    pub async fn start(target: RelayTarget<'_>, config: ClientConfig) -> io::Result<Self> {
        let name = ServerName::try_from(without_brackets(target.name).to_owned()).map_err(io::Error::other)?;
        let mut server = TcpStream::connect((without_brackets(target.host), target.port)).await?;
        server.set_nodelay(true)?;
        let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).map_err(io::Error::other)?;
        let acceptor = acceptor(&own).map_err(io::Error::other)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, protocol) = (listener.local_addr()?, target.protocol);
        let task = tokio::spawn(async move {
            let (mut driver, _) = listener.accept().await?;
            drop(listener);
            driver.set_nodelay(true)?;
            agree_on_tls(protocol, &mut driver, &mut server).await?;
            let driver = acceptor.accept(driver).await?;
            let server = TlsConnector::from(Arc::new(config)).connect(name, server).await?;
            let (mut from_driver, mut to_driver) = tokio::io::split(driver);
            let (mut from_server, mut to_server) = tokio::io::split(server);
            // Either side's end closes both, so that a silent server cannot keep the task alive.
            tokio::select! {
                copied = tokio::io::copy(&mut from_server, &mut to_driver) => copied.map(drop),
                copied = tokio::io::copy(&mut from_driver, &mut to_server) => copied.map(drop),
            }
        });
        let (cert, key) = (own.cert.pem(), own.signing_key.serialize_pem());
        Ok(Self { address, cert, key, task: AbortOnDropHandle::new(task) })
    }

    /// Takes what came of sqlx's attempt. After a success, the relay lasts as long as the connection.
    pub async fn finish<Connection>(self, attempt: sqlx::Result<Connection>) -> sqlx::Result<Connection> {
        match attempt {
            Ok(connection) => {
                self.task.detach();
                Ok(connection)
            }
            // sqlx saw only that the relay hung up.
            Err(sqlx::Error::Io(seen)) => Err(self.task.await.ok().and_then(Result::err).unwrap_or(seen).into()),
            Err(error) => Err(error),
        }
    }
}

/// Shows `own`, and admits only a client that shows it too.
fn acceptor(own: &rcgen::CertifiedKey<rcgen::KeyPair>) -> Result<TlsAcceptor, sqlx::error::BoxDynError> {
    let mut roots = RootCertStore::empty();
    roots.add(own.cert.der().clone())?;
    let clients = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), tls_provider()).build()?;
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let builder = ServerConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
    let builder = builder.with_client_cert_verifier(clients);
    Ok(Arc::new(builder.with_single_cert(vec![own.cert.der().clone()], key)?).into())
}

/// Passes on the two messages that come before TLS. If the server has no TLS, sqlx says so and hangs up.
async fn agree_on_tls(protocol: DatabaseProtocol, driver: &mut TcpStream, server: &mut TcpStream) -> io::Result<()> {
    match protocol {
        // The request for TLS, then yes or no.
        DatabaseProtocol::Postgres => {
            pass(8, driver, server).await?;
            pass(1, server, driver).await?;
        }
        // The greeting, then the request for TLS.
        DatabaseProtocol::MySql => {
            pass_mysql_packet(server, driver).await?;
            pass_mysql_packet(driver, server).await?;
        }
    }
    Ok(())
}

async fn pass_mysql_packet(from: &mut TcpStream, to: &mut TcpStream) -> io::Result<()> {
    let header = pass(4, from, to).await?;
    let length = u32::from_le_bytes([header[0], header[1], header[2], 0]);
    pass(length as usize, from, to).await.map(drop)
}

async fn pass(length: usize, from: &mut TcpStream, to: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).await?;
    to.write_all(&bytes).await?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use sqlx::{Connection, PgConnection};

    #[tokio::test]
    async fn a_client_without_the_certificate_does_not_reach_the_server() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let config = ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        let target = RelayTarget { protocol: DatabaseProtocol::Postgres, host: "127.0.0.1", port, name: "localhost" };
        let relay = Relay::start(target, config).await.unwrap();
        let (mut server, _) = listener.accept().await.unwrap();
        server.write_all(b"S").await.unwrap();

        PgConnection::connect(&format!("postgres://{}?sslmode=require", relay.address)).await.unwrap_err();
        let mut received = Vec::new();
        server.read_to_end(&mut received).await.unwrap();
        assert_eq!(received.len(), 8, "more than the request for TLS arrived");
    }
}
