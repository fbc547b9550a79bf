//! The connection that reads a binlog, which sqlx cannot do. Its TLS goes through the relay, because `mysql_async`
//! takes no TLS configuration either, and has roots of its own in place of the system's.

use super::Server;
use crate::origin::connect::cause;
use crate::origin::connect::relay::{DatabaseProtocol, Relay, RelayTarget};
use crate::origin::connect::tls::Mode;
use crate::socket::without_brackets;
use mysql_async::{ClientIdentity, Conn, DriverError, Error, OptsBuilder, SslOpts};

/// The most that a server sends at once. An event holds a whole row, twice for an update.
const MAX_PACKET: usize = 1 << 30;

pub async fn connect(server: &Server) -> Result<Conn, String> {
    attempt(server).await.map_err(|error| cause::explain(error).cause)
}

async fn attempt(server: &Server) -> sqlx::Result<Conn> {
    let (host, port) = (server.options.get_host(), server.options.get_port());
    let socket = server.options.get_socket().map(|path| path.display().to_string());
    let plain = OptsBuilder::default()
        .ip_or_hostname(without_brackets(host))
        .tcp_port(port)
        .socket(socket.clone())
        .prefer_socket(false)
        .user(Some(server.options.get_username()))
        .pass(server.password.as_ref().map(|password| password.expose()))
        .max_allowed_packet(Some(MAX_PACKET));
    if server.tls.mode == Mode::Off || socket.is_some() {
        return Conn::new(plain).await.map_err(as_sqlx);
    }

    let target = RelayTarget { protocol: DatabaseProtocol::MySql, host, port, name: &server.name };
    let relay = Relay::start(target, server.tls.config().await?).await?;
    let identity = ClientIdentity::new(relay.cert.clone().into_bytes().into(), relay.key.clone().into_bytes().into());
    // The certificate that it accepts is the relay's, which checks the server's.
    let tls = SslOpts::default().with_client_identity(Some(identity)).with_danger_accept_invalid_certs(true);
    let relayed = plain.clone().ip_or_hostname(relay.address.ip().to_string()).tcp_port(relay.address.port());
    match Conn::new(relayed.ssl_opts(tls)).await {
        Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if server.tls.mode == Mode::IfOffered => {
            Conn::new(plain).await.map_err(as_sqlx)
        }
        result => relay.finish(result.map_err(as_sqlx)).await,
    }
}

fn as_sqlx(error: Error) -> sqlx::Error {
    match error {
        Error::Io(error) => std::io::Error::other(error).into(),
        other => sqlx::Error::Protocol(other.to_string()),
    }
}
