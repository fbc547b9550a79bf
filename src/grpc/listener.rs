//! Accepts connections, up to a limit, and drains them.

use super::buffers::Stream;
use super::lifetime::HANDSHAKE_TIMEOUT;
use super::memory::{Account, Memory};
use super::router::{Peer, Services};
use super::{Auth, Health, Tls, connection};
use crate::config::{Config, ConnectionsConfig};
use crate::engine::Engine;
use crate::telemetry::Throttle;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// Running out of file descriptors fails every `accept` at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub struct Server {
    services: Arc<Services>,
    memory: Arc<Memory>,
    tls: Option<Arc<Tls>>,
    limits: ConnectionsConfig,
    drain: Duration,
}

impl Server {
    pub fn new(config: &Config, engine: Arc<Engine>, auth: Arc<Auth>, health: &Health, tls: Option<Arc<Tls>>) -> Self {
        let (services, memory) = (Arc::new(Services::new(engine, auth, health)), Memory::new(config.l1_capacity));
        Self { services, memory, tls, limits: config.connections, drain: config.shutdown.drain }
    }

    /// Serves until `stop`. Then it sends GOAWAY, and closes what is still open after `shutdown.drain`.
    pub async fn serve(self, listener: TcpListener, stop: CancellationToken) {
        static FULL: Throttle = Throttle::new();
        static FAILED: Throttle = Throttle::new();
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((stream, address)) if connections.len() < self.limits.max => {
                    connections.spawn(self.connection(stream, address, stop.child_token()));
                }
                Ok(_) => {
                    if let Some(suppressed) = FULL.admit() {
                        let max = self.limits.max;
                        tracing::warn!(max, suppressed, "refused a connection: connections.max is reached");
                    }
                }
                Err(error) => {
                    if let Some(suppressed) = FAILED.admit() {
                        tracing::warn!(%error, suppressed, "cannot accept a connection");
                    }
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
        drop(listener);
        if timeout(self.drain, async { while connections.join_next().await.is_some() {} }).await.is_err() {
            tracing::warn!(connections = connections.len(), "closing connections that outlasted shutdown.drain");
            connections.shutdown().await;
        }
    }

    fn connection(
        &self,
        stream: TcpStream,
        address: SocketAddr,
        retire: CancellationToken,
    ) -> impl Future<Output = ()> + use<> {
        static REFUSED: Throttle = Throttle::new();
        let peer = Arc::new(Peer { services: self.services.clone(), account: Account::new(self.memory.clone()) });
        let (tls, limits) = (self.tls.clone(), self.limits);
        async move {
            let opening = Box::pin(retire.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, open(stream, tls))));
            match opening.await {
                Some(Ok(Ok(stream))) => connection::serve(stream, address, peer, limits, retire).await,
                // A port check connects and leaves, which is not worth a line.
                Some(Ok(Err(error))) if error.kind() == io::ErrorKind::InvalidData => {
                    if let Some(suppressed) = REFUSED.admit() {
                        tracing::warn!(client = %address, %error, suppressed, "a TLS handshake failed");
                    }
                }
                _ => {}
            }
        }
    }
}

async fn open(stream: TcpStream, tls: Option<Arc<Tls>>) -> io::Result<Box<dyn Stream>> {
    stream.set_nodelay(true)?;
    // With megabytes queued in the kernel, a small reply would wait behind them and a slow reader would look stalled.
    // Some sandboxes lack the option.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(256 << 10);
    Ok(match tls {
        Some(tls) => Box::new(tls.acceptor().accept(stream).await?),
        None => Box::new(stream),
    })
}
