//! HTTP/1 with a bound on connections and on the time that each may take.

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::{collections::VecDeque, time::Duration};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

const MAX_HEADER_BYTES: usize = 64 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection carries one request, so this also ends a client that never reads its reply.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// Dropping the future closes every connection.
pub async fn serve(mut listener: TcpListener, router: Router, max_connections: usize) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES).keep_alive(false);
    let mut open = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let (socket, _) = Listener::accept(&mut listener).await;
        open.retain(|connection| !connection.is_finished());
        // The oldest gives way: were the newest refused, idle sockets could fail the liveness probe.
        if open.len() == max_connections
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            // Its socket has to be closed before the next is accepted.
            let _ = oldest.await;
        }
        let connection = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router.clone()));
        open.push_back(AbortOnDropHandle::new(tokio::spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection))));
    }
}
