//! `cachegate serve`.

use crate::server::{self, Listeners};
use crate::telemetry::LogFormat;
use crate::{config, telemetry};
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Args {
    /// The config file
    #[arg(short, long, value_name = "FILE", default_value = "cachegate.yaml")]
    config: PathBuf,
    /// The form of log lines, which go to standard error
    #[arg(long, env = "CACHEGATE_LOG_FORMAT", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
}

pub async fn run(args: Args) -> Result<(), String> {
    let (config, policies) = config::load(&args.config)?;
    let _telemetry = telemetry::init(args.log_format)?;
    let shutdown = shutdown_on_signal()?;
    let (grpc, grpc_address) = bind("listen", config.listen)?;
    let (admin, admin_address) = bind("admin_listen", config.admin_listen)?;
    let (resp, resp_address) = config.resp.map(|resp| bind("resp.listen", resp.listen)).transpose()?.unzip();
    let (http, http_address) = config.http_listen.map(|address| bind("http.listen", address)).transpose()?.unzip();
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(
        grpc = %grpc_address,
        resp = resp_address.map(tracing::field::display),
        http = http_address.map(tracing::field::display),
        admin = %admin_address,
        namespaces = policies.len(),
        version,
        "listening"
    );
    if policies.is_empty() {
        tracing::warn!(folder = %config.namespaces_dir.display(), "there is no policy yet; add a NAME.yaml");
    }
    server::run(config, policies, Listeners { grpc, resp, http, admin }, shutdown).await
}

/// The listener and the address that it got. `field` is the config's name for it.
pub fn bind(field: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr), String> {
    // The usual 128 drops connections when a fleet of clients arrives together.
    const BACKLOG: u32 = 4096;
    let listen = || -> io::Result<_> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        Ok((socket.listen(BACKLOG)?, bound))
    };
    listen().map_err(|error| format!("cannot listen on {address} (`{field}`): {error}"))
}

pub fn shutdown_on_signal() -> Result<CancellationToken, String> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = signal(kind).map_err(|error| format!("cannot handle signals: {error}"))?;
        let shutdown = shutdown.clone();
        tokio::spawn(async move {
            signals.recv().await;
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}
