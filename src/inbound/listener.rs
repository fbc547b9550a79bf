//! Accepts connections, up to a limit, and drains them.

use super::connection::{Connection, Protocol, supervise};
use super::lifetime::HANDSHAKE_TIMEOUT;
use super::memory::{Account, Memory};
use super::tls::Tls;
use crate::config::ConnectionsConfig;
use crate::socket::Socket;
use crate::telemetry::Throttle;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// Running out of file descriptors fails every `accept` at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// One for all protocols' listeners, which thus share the limits on connections and memory.
pub struct Inbound {
    limits: ConnectionsConfig,
    places: Arc<Semaphore>,
    memory: Arc<Memory>,
    tls: Option<Arc<Tls>>,
    drain: Duration,
}

impl Inbound {
    pub fn new(limits: ConnectionsConfig, memory: Arc<Memory>, tls: Option<Arc<Tls>>, drain: Duration) -> Arc<Self> {
        Arc::new(Self { limits, places: Arc::new(Semaphore::new(limits.max)), memory, tls, drain })
    }

    /// Serves until `stop`. Then it asks clients to leave, and closes what is still open after `shutdown.drain`.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, protocol: impl Protocol, stop: CancellationToken) {
        static FAILED: Throttle = Throttle::new();
        let protocol = Arc::new(protocol);
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((stream, client)) => {
                    if let Some(place) = self.take_place() {
                        let retire = stop.child_token();
                        connections.spawn(self.clone().connection(protocol.clone(), stream, client, place, retire));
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
        let all_closed = async { while connections.join_next().await.is_some() {} };
        if timeout(self.drain, all_closed).await.is_err() {
            tracing::warn!(connections = connections.len(), "closing connections that outlasted shutdown.drain");
            connections.shutdown().await;
        }
    }

    fn take_place(&self) -> Option<OwnedSemaphorePermit> {
        static FULL: Throttle = Throttle::new();
        let place = self.places.clone().try_acquire_owned().ok();
        if place.is_none()
            && let Some(suppressed) = FULL.admit()
        {
            let max = self.limits.max;
            tracing::warn!(
                max,
                suppressed,
                "refused a connection: connections.max is reached, or the limit on open files"
            );
        }
        place
    }

    async fn connection<P: Protocol>(
        self: Arc<Self>,
        protocol: Arc<P>,
        stream: TcpStream,
        client: SocketAddr,
        _place: OwnedSemaphorePermit,
        retire: CancellationToken,
    ) {
        static REFUSED: Throttle = Throttle::new();
        // Boxed, so that a connection does not keep the handshake's state for life.
        let opening = Box::pin(retire.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, self.open(stream, P::ALPN))));
        let Some(Ok(opened)) = opening.await else { return };
        match opened {
            Ok(socket) => {
                let account = Account::new(self.memory.clone());
                let connection = Connection { socket, client, account, activity: Arc::default() };
                supervise(&*protocol, connection, self.limits, retire).await;
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                if let Some(suppressed) = REFUSED.admit() {
                    tracing::warn!(%client, %error, suppressed, "a TLS handshake failed");
                }
            }
            // A port check connects and leaves, which is not worth a line.
            Err(_) => {}
        }
    }

    async fn open(&self, stream: TcpStream, alpn: &[&[u8]]) -> io::Result<Box<dyn Socket>> {
        stream.set_nodelay(true)?;
        // With megabytes queued in the kernel, a small reply would wait behind them and a slow reader would look
        // stalled. Some sandboxes lack the option.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(256 << 10);
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.acceptor(alpn).accept(stream).await?),
            None => Box::new(stream),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    /// Returns one byte, and panics at a zero.
    struct Echo;

    impl Protocol for Echo {
        const ALPN: &[&[u8]] = &[];

        fn serve(&self, connection: Connection) -> impl Future<Output = io::Result<()>> + Send + 'static {
            let mut socket = connection.socket;
            async move {
                let byte = socket.read_u8().await?;
                assert_ne!(byte, 0);
                socket.write_u8(byte).await
            }
        }
    }

    #[tokio::test]
    async fn a_panic_ends_only_its_connection() {
        let hour = Duration::from_hours(1);
        let limits = ConnectionsConfig { max: 2, max_streams: 1, max_idle: hour, max_age: hour };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(
            Inbound::new(limits, Memory::new(0, Arc::new(crate::engine::RowMemory::new(0))), None, hour).serve(
                listener,
                Echo,
                CancellationToken::new(),
            ),
        );
        for (byte, reply) in [(0, None), (0, None), (0, None), (7, Some(7))] {
            let mut socket = TcpStream::connect(address).await.unwrap();
            socket.write_u8(byte).await.unwrap();
            assert_eq!(socket.read_u8().await.ok(), reply);
        }
    }
}
