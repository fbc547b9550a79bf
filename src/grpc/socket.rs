//! A socket that gathers a turn's writes into one.
//!
//! h2 flushes after every reply. Here its writes only fill a buffer, which the connection sends when h2 has nothing
//! more to do. A turn reads and writes a bounded amount, so that no connection keeps the thread from the others.

use parking_lot::Mutex;
use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const WRITE_PER_TURN: usize = 128 << 10;
const READ_PER_TURN: usize = 64 << 10;

thread_local! {
    /// Connections take turns with one buffer, so an idle one has none.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// h2 owns one handle and the connection the other. Both run in one task, so the lock is never contended.
#[derive(Clone)]
pub struct Socket(Arc<Mutex<State>>);

struct State {
    stream: Box<dyn Stream>,
    gathered: Vec<u8>,
    written: usize,
    may_read: usize,
    /// h2 was told to wait because the turn was used up, and nothing will wake it.
    cut_short: bool,
    received: usize,
}

/// How a turn ended.
pub enum Turn {
    Complete,
    /// There is more to do at once.
    CutShort,
    /// The client is not taking what was written; this many bytes are held for it.
    Blocked(usize),
}

impl Socket {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let state = State { stream, gathered: Vec::new(), written: 0, may_read: 0, cut_short: false, received: 0 };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Runs `work`, which uses the other handle, and sends what it wrote. While the client has not taken the last
    /// turn's bytes there is no new turn, so none of its requests are read either.
    pub fn turn(&self, cx: &mut Context<'_>, work: impl FnOnce(&mut Context<'_>)) -> io::Result<Turn> {
        let mut state = self.0.lock();
        if state.poll_send(cx)?.is_ready() {
            (state.may_read, state.cut_short) = (READ_PER_TURN, false);
            drop(state);
            work(cx);
            state = self.0.lock();
            if state.poll_send(cx)?.is_ready() {
                return Ok(if state.cut_short { Turn::CutShort } else { Turn::Complete });
            }
        }
        state.gathered.shrink_to_fit();
        Ok(Turn::Blocked(state.gathered.len()))
    }

    pub fn received(&self) -> usize {
        self.0.lock().received
    }

    /// Reads until the client closes. Closing with bytes unread would reset the connection, and lose the last replies.
    pub async fn linger(self) {
        if let Some(state) = Arc::into_inner(self.0) {
            let _ = tokio::io::copy(&mut state.into_inner().stream, &mut tokio::io::sink()).await;
        }
    }
}

impl State {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.gathered.is_empty() {
            return Poll::Ready(Ok(()));
        }
        while self.written < self.gathered.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.gathered[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.written = 0;
        self.gathered.clear();
        SPARE.set(std::mem::take(&mut self.gathered));
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.lock();
        if state.may_read == 0 {
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let read = Pin::new(&mut state.stream).poll_read(cx, buffer);
        let count = buffer.filled().len() - before;
        state.received = state.received.saturating_add(count);
        // h2 asks again before every call it accepts; one "nothing yet" answers for the whole turn.
        state.may_read = if read.is_pending() { 0 } else { state.may_read.saturating_sub(count) };
        state.cut_short |= read.is_ready() && state.may_read == 0;
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.lock();
        if state.gathered.len() >= WRITE_PER_TURN {
            state.cut_short = true;
            return Poll::Pending;
        }
        if state.gathered.is_empty() {
            state.gathered = SPARE.take();
        }
        let count = bytes.len().min(WRITE_PER_TURN - state.gathered.len());
        state.gathered.extend_from_slice(&bytes[..count]);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.lock();
        ready!(state.poll_send(cx))?;
        Pin::new(&mut state.stream).poll_shutdown(cx)
    }
}
