//! Moves one connection's bytes and runs its calls, a turn at a time.
//!
//! A turn goes in stages: read, parse, run the calls, encode, write. All of them together overflow the CPU's
//! instruction cache, so it pays to do one stage for many calls before the next.

use super::buffers::{Buffers, GatheredBytes};
use super::faults;
use super::reply::{Piece, STREAM_BYTES};
use super::stream::{self, Answering};
use crate::inbound::{Account, Activity, Connection, MOST_READ, linger};
use crate::socket::Socket;
use futures_util::FutureExt;
use h2::RecvStream;
use h2::server::{Handshake, SendResponse};
use http::Request;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use tokio::io::AsyncWriteExt;

const MAX_HEADER_BYTES: u32 = 16 << 10;
/// Bounds the request bytes that h2 holds before a call has taken them.
const RECEIVE_WINDOW: u32 = 256 << 10;
/// What a reply may queue in h2 ahead of the socket.
const SEND_AHEAD: usize = 128 << 10;
/// A turn with no more than this has too few calls to keep a stage warm, so connections go through each together.
const SMALL_READ: usize = 256;
const SMALL_WRITE: usize = 4 << 10;
/// The frames of a Get whose headers the client has sent before.
const SMALL_CALL: usize = 40;
/// The most calls that one read can bring, each as a HEADERS frame and a RST_STREAM.
const CALLS_PER_TURN: usize = MOST_READ / (9 + 13);
/// The most that h2 charges for a small DATA frame until it is read.
const DATA_FRAME_COST: usize = 256;
/// About a dozen calls, which are answered before more are parsed, so that h2's tables need not grow.
const READ_WHEN_SCARCE: usize = 512;

/// The waker that h2 is given.
struct Wakeup {
    /// h2 has to be polled. It stays set during a turn, so that the turn's own calls do not cause another.
    due: AtomicBool,
    activity: Arc<Activity>,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.due.swap(true, SeqCst) {
            self.activity.wake_task();
        }
    }
}

type Accepted = (Request<RecvStream>, SendResponse<Piece>);

enum Http2 {
    Greeting(Handshake<Buffers, Piece>),
    Open(h2::server::Connection<Buffers, Piece>),
    Over,
}

impl Http2 {
    fn new(buffers: Buffers, max_streams: u32) -> Self {
        let mut builder = h2::server::Builder::new();
        builder
            .max_concurrent_streams(max_streams)
            // After a pause, one read brings all the calls that a client made, and gave up, meanwhile. By default
            // h2 takes that for an attack. Each turn takes every call that was read, so no more can pile up.
            .max_pending_accept_reset_streams(CALLS_PER_TURN)
            .data_frame_budget(CALLS_PER_TURN * DATA_FRAME_COST)
            // This counts over the connection's whole life, and includes calls sent before the client knew
            // `max_streams`. It guards against resets queued for a client that does not read, as `send` does.
            .max_local_error_reset_streams(None)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_connection_window_size(RECEIVE_WINDOW)
            .initial_window_size(RECEIVE_WINDOW)
            .max_send_buffer_size(SEND_AHEAD);
        Self::Greeting(builder.handshake(buffers))
    }

    fn go_away(&mut self) {
        if let Self::Open(connection) = self {
            connection.graceful_shutdown();
        }
    }

    /// Parses what has been read, and encodes what is to be written.
    fn poll(&mut self, client: SocketAddr, activity: &Activity, waker: &Waker, mut accept: impl FnMut(Accepted)) {
        let cx = &mut Context::from_waker(waker);
        if let Self::Greeting(handshake) = self
            && let Poll::Ready(greeted) = handshake.poll_unpin(cx)
        {
            activity.note_greeting();
            *self = greeted.inspect_err(|error| faults::log_bad_greeting(client, error)).map_or(Self::Over, Self::Open);
        }
        let Self::Open(connection) = self else { return };
        while let Poll::Ready(accepted) = connection.poll_accept(cx) {
            let accepted = accepted.and_then(|call| call.inspect_err(|error| faults::log_closing(client, error)).ok());
            let Some(accepted) = accepted else {
                *self = Self::Over;
                break;
            };
            activity.note_call();
            accept(accepted);
        }
        faults::log_malformed_call(client);
    }
}

/// Runs until either side has closed the connection. `route` starts each call.
pub async fn pump(
    connection: Connection,
    max_streams: u32,
    route: impl Fn(Request<RecvStream>) -> Answering,
) -> io::Result<()> {
    let Connection { mut socket, client, account, activity } = connection;
    let wakeup = Arc::new(Wakeup { due: AtomicBool::new(false), activity: activity.clone() });
    let waker = Waker::from(wakeup.clone());
    let buffers = Buffers::default();
    let mut http = Http2::new(buffers.clone(), max_streams);
    let run = |(request, reply): Accepted| stream::answer(route(request), reply, &account);
    let mut is_leaving = false;
    let mut read_since_call = 0;
    loop {
        let read = poll_fn(|cx| {
            activity.register(cx.waker());
            if !is_leaving && activity.is_asked_to_leave() {
                is_leaving = true;
                http.go_away();
                wakeup.due.store(true, SeqCst);
            }
            let limit = if account.may_grow() { MOST_READ } else { READ_WHEN_SCARCE };
            match buffers.poll_fill(&mut socket, limit, cx) {
                Poll::Pending if wakeup.due.load(SeqCst) => Poll::Ready(Ok(0)),
                read => read,
            }
        });
        let read = read.await?;
        wakeup.due.store(true, SeqCst);
        let is_small = (1..=SMALL_READ).contains(&read);
        if read > 0 {
            let_others_catch_up(is_small).await;
            let mut accepted = Vec::with_capacity(read.div_ceil(SMALL_CALL).min(max_streams as usize));
            http.poll(client, &activity, &waker, |call| accepted.push(call));
            read_since_call += read;
            if account.note_state(state_bytes(account.open() + accepted.len(), read_since_call)) {
                activity.wake_supervisor();
            }
            if !accepted.is_empty() {
                read_since_call = 0;
            }
            let_others_catch_up(is_small).await;
            accepted.into_iter().for_each(run);
            let_others_catch_up(is_small).await;
        }
        wakeup.due.store(false, SeqCst);
        http.poll(client, &activity, &waker, run);

        let GatheredBytes { bytes, is_full } = buffers.take_gathered();
        let_others_catch_up(is_small && bytes.len() <= SMALL_WRITE).await;
        send(&mut socket, bytes, &account, &activity).await?;
        if matches!(http, Http2::Over) {
            return linger(socket).await;
        }
        if is_full {
            wakeup.due.store(true, SeqCst);
            tokio::task::yield_now().await;
        }
    }
}

/// About what h2 allocates, and then keeps, for this many calls at once. Long frames and headers also grow the buffer
/// that they are read into and the one that they are decoded into.
fn state_bytes(calls: usize, read_since_call: usize) -> usize {
    calls * STREAM_BYTES + 2 * read_since_call.min(MAX_HEADER_BYTES as usize)
}

/// Goes to the back of the runtime's queue. `yield_now` would also wait for the next look at the sockets.
async fn let_others_catch_up(mut is_wanted: bool) {
    poll_fn(|cx| {
        if std::mem::take(&mut is_wanted) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    })
    .await;
}

/// While this waits there is no new turn, so a client that does not read has none of its requests read either.
async fn send(stream: &mut Box<dyn Socket>, bytes: Vec<u8>, account: &Account, activity: &Activity) -> io::Result<()> {
    let mut sending = pin!(async {
        stream.write_all(&bytes).await?;
        stream.flush().await
    });
    let sent = poll_fn(|cx| {
        let sent = sending.as_mut().poll(cx);
        account.settle(if sent.is_pending() { bytes.capacity() } else { 0 });
        if sent.is_pending() {
            activity.wake_supervisor();
        }
        sent
    });
    sent.await
}
