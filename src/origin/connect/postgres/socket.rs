//! A socket to PostgreSQL and the login for it, for the replication protocol, which sqlx does not speak.

use crate::config::Secret;
use crate::origin::connect::relay::without_brackets;
use crate::origin::connect::tls::{Mode, Tls};
use bytes::BytesMut;
use percent_encoding::percent_decode_str;
use rustls_pki_types::ServerName;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use std::io;
use std::path::Path;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for Stream {}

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

pub async fn open(options: &PgConnectOptions, hostaddr: Option<&str>, tls: &Tls) -> sqlx::Result<Box<dyn Socket>> {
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
