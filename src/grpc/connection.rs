//! Drives one HTTP/2 connection.

use super::lifetime::{Lifetime, Observed, TICK, Verdict};
use super::memory::Account;
use super::router::{self, Peer};
use super::socket::{Socket, Stream, Turn};
use crate::clock::Moment;
use crate::config::ConnectionsConfig;
use crate::telemetry::Throttle;
use hyper::server::conn::http2;
use hyper_util::rt::TokioIo;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

const MAX_HEADER_BYTES: u32 = 16 << 10;
/// Bounds the request bytes that h2 holds before a call has taken them.
const RECEIVE_WINDOW: u32 = 256 << 10;
/// What a reply may queue in h2 ahead of the socket.
const SEND_AHEAD: usize = 128 << 10;
/// The task, futures and h2 stream of a call that has to wait.
const CALL_BYTES: usize = 5 << 10;
const PREFACE_BYTES: usize = 24;
const LINGER: Duration = Duration::from_secs(2);

/// Runs a call in its connection's task, and gives it a task of its own only if it has to wait.
#[derive(Clone)]
struct InlineFirst(Arc<Account>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for InlineFirst {
    fn execute(&self, call: F) {
        let mut call = Box::pin(call);
        // The task's first poll replaces this waker.
        if call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            let held = self.0.hold(CALL_BYTES);
            tokio::spawn(async move {
                call.await;
                drop(held);
            });
        }
    }
}

/// Serves until the client leaves or `Lifetime` closes the connection. `retire` sends GOAWAY.
pub async fn serve(
    stream: Box<dyn Stream>,
    address: SocketAddr,
    peer: Arc<Peer>,
    limits: ConnectionsConfig,
    retire: CancellationToken,
) {
    let socket = Socket::new(stream);
    match drive(&socket, &peer, limits, retire).await {
        Ending::Orderly => drop(timeout(LINGER, socket.linger()).await),
        Ending::Abrupt => {}
        Ending::Stalled => {
            static STALLED: Throttle = Throttle::new();
            if let Some(suppressed) = STALLED.admit() {
                tracing::warn!(client = %address, suppressed, "closed a connection that did not read its replies");
            }
        }
    }
}

enum Ending {
    Orderly,
    Abrupt,
    Stalled,
}

async fn drive(socket: &Socket, peer: &Arc<Peer>, limits: ConnectionsConfig, retire: CancellationToken) -> Ending {
    let (account, called) = (&peer.account, AtomicBool::new(false));
    let service = hyper::service::service_fn(|request| {
        called.store(true, Relaxed);
        router::route(peer, request)
    });
    let mut http = pin!(builder(account, &limits).serve_connection(TokioIo::new(socket.clone()), service));
    let (mut timer, mut retired) = (pin!(sleep(TICK)), pin!(retire.cancelled()));
    let mut lifetime = Lifetime::new(&limits, Moment::now());
    let (mut is_retired, mut is_resting, mut in_socket) = (false, false, 0);

    poll_fn(|cx| {
        let mut is_due = !is_retired && retired.as_mut().poll(cx).is_ready();
        if is_due {
            is_retired = true;
            lifetime.retire();
        }
        while std::mem::take(&mut is_due) || timer.as_mut().poll(cx).is_ready() {
            let seen = Observed {
                greeted: socket.received() >= PREFACE_BYTES,
                has_calls: called.swap(false, Relaxed) || account.running() > 0,
                has_unsent: account.unsent() + in_socket > 0,
                sent: account.sent(),
                is_in_the_way: account.is_in_the_way(),
            };
            let mut rest = None;
            match lifetime.judge(seen, Moment::now()) {
                Verdict::Watch => {}
                Verdict::Rest(time) => rest = Some(time),
                Verdict::GoAway => http.as_mut().graceful_shutdown(),
                Verdict::Close => return Poll::Ready(Ending::Abrupt),
                Verdict::CloseStalled => return Poll::Ready(Ending::Stalled),
            }
            is_resting = rest.is_some();
            timer.set(sleep(rest.unwrap_or(TICK)));
        }

        let mut progress = Poll::Pending;
        let turn = socket.turn(cx, |cx| progress = http.as_mut().poll(cx));
        in_socket = match (progress, turn) {
            (Poll::Ready(Ok(())), _) => return Poll::Ready(Ending::Orderly),
            (Poll::Ready(Err(_)), _) | (_, Err(_)) => return Poll::Ready(Ending::Abrupt),
            (_, Ok(Turn::Blocked(bytes))) => bytes,
            (_, Ok(Turn::Complete)) => 0,
            (_, Ok(Turn::CutShort)) => {
                // Unlike a plain wake, this lets the runtime look at the other sockets first.
                let _ = pin!(tokio::task::yield_now()).poll(cx);
                0
            }
        };
        account.settle(in_socket);
        if is_resting && (called.load(Relaxed) || in_socket > 0) {
            is_resting = false;
            lifetime.resume(Moment::now());
            timer.set(sleep(TICK));
            let _ = timer.as_mut().poll(cx);
        }
        Poll::Pending
    })
    .await
}

fn builder(account: &Arc<Account>, limits: &ConnectionsConfig) -> http2::Builder<InlineFirst> {
    let mut builder = http2::Builder::new(InlineFirst(account.clone()));
    builder
        .auto_date_header(false)
        .max_concurrent_streams(limits.max_streams)
        // A client whose deadlines pass cancels all its calls at once; h2's default takes 20 for an attack.
        .max_pending_accept_reset_streams(limits.max_streams as usize)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_connection_window_size(RECEIVE_WINDOW)
        .initial_stream_window_size(RECEIVE_WINDOW)
        .max_send_buf_size(SEND_AHEAD);
    builder
}
