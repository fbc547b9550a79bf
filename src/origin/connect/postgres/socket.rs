//! A socket to PostgreSQL and the login for it, for the replication protocol, which sqlx does not speak.

use crate::config::Secret;
use crate::origin::connect::tls::{Mode, OriginTls};
use crate::socket::{Socket, without_brackets};
use bytes::BytesMut;
use percent_encoding::percent_decode_str;
use rustls_pki_types::ServerName;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use std::io;
use std::path::Path;
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

pub struct Login {
    pub user: String,
    pub password: Option<Secret>,
    pub database: String,
    pub application_name: String,
    pub options: String,
}

impl Login {
    pub(super) fn of(options: &PgConnectOptions) -> Self {
        // sqlx shows the password, which may be from the environment or `.pgpass`, only in a URL. It panics on a user
        // or host that does not fit in one.
        let url = options.clone().username("user").socket("socket").to_url_lossy();
        let password = url.password().map(|encoded| percent_decode_str(encoded).decode_utf8_lossy().into_owned());
        Self {
            user: options.get_username().into(),
            password: password.map(Secret::new),
            database: options.get_database().unwrap_or(options.get_username()).into(),
            application_name: options.get_application_name().unwrap_or_default().into(),
            options: options.get_options().unwrap_or_default().into(),
        }
    }
}

pub async fn open(
    options: &PgConnectOptions,
    hostaddr: Option<&str>,
    tls: &OriginTls,
) -> sqlx::Result<Box<dyn Socket>> {
    let (host, port) = (without_brackets(options.get_host()), options.get_port());
    let folder = options.get_socket().map(|folder| folder.as_path());
    if let Some(folder) = folder.or(host.starts_with('/').then(|| Path::new(host))) {
        return Ok(Box::new(UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await?));
    }
    let mut stream = TcpStream::connect((hostaddr.unwrap_or(host), port)).await?;
    stream.set_nodelay(true)?;
    if tls.mode == Mode::Off {
        return Ok(Box::new(stream));
    }
    let mut request = BytesMut::new();
    postgres_protocol::message::frontend::ssl_request(&mut request);
    stream.write_all(&request).await?;
    // One byte and no more, so that nothing sent before the handshake passes for protected.
    match stream.read_u8().await? {
        b'S' => {
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            let connector = TlsConnector::from(Arc::new(tls.config().await?));
            Ok(Box::new(connector.connect(name, stream).await?))
        }
        b'N' if tls.mode == Mode::IfOffered => Ok(Box::new(stream)),
        _ => Err(sqlx::Error::Tls("the server does not support TLS".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Server;
    use super::*;
    use crate::socket::tls_provider;
    use rustls_pki_types::PrivateKeyDer;
    use tokio::net::TcpListener;

    /// Whether a socket opens to a server that gives `answer` to the request for TLS, and then shows `own`.
    async fn opens(own: &rcgen::CertifiedKey<rcgen::KeyPair>, answer: u8, host: &str, parameters: &str) -> bool {
        let builder = rustls::ServerConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions();
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        let config = builder.unwrap().with_no_client_auth().with_single_cert(vec![own.cert.der().clone()], key);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = format!("postgres://user@{host}:{port}/db?hostaddr=127.0.0.1&{parameters}");
        let server = Server::parse(&url, None).unwrap();
        let serve = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.read_u64().await.unwrap();
            stream.write_u8(answer).await.unwrap();
            tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap())).accept(stream).await.ok()
        };
        tokio::join!(serve, async { server.socket().await.is_ok() }).1
    }

    #[tokio::test]
    async fn the_server_is_checked_as_the_url_asks() {
        let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
        let folder = tempfile::tempdir().unwrap();
        let ca = |name: &str, pem: String| {
            std::fs::write(folder.path().join(name), pem).unwrap();
            format!("sslrootcert={}", folder.path().join(name).display())
        };
        let (own_ca, other_ca) = (ca("own", own.cert.pem()), ca("other", other.cert.pem()));
        let full = format!("sslmode=verify-full&{own_ca}");
        for (answer, host, parameters, expected) in [
            (b'N', "localhost", "sslmode=prefer", true),
            (b'N', "localhost", "sslmode=require", false),
            (b'N', "localhost", &own_ca, false),
            (b'S', "localhost", "sslmode=require", true),
            (b'S', "localhost", "sslmode=verify-full", false),
            (b'S', "localhost", &other_ca, false),
            (b'S', "127.0.0.1", &own_ca, true),
            (b'S', "127.0.0.1", &full, false),
            (b'S', "localhost", &full, true),
        ] {
            assert_eq!(opens(&own, answer, host, parameters).await, expected, "{host} {parameters}");
        }
    }
}
