//! Reading, writing and closing a caller's socket.

use super::activity::Activity;
use super::memory::Account;
use crate::socket::Socket;
use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

pub const MOST_READ: usize = 64 << 10;
/// Any more of a reply has room of its own.
const MOST_COUNTED: usize = 256 << 10;
const LINGER: Duration = Duration::from_secs(2);

/// Reads up to `limit` bytes into a buffer that connections take turns with, so that an idle one has none. `take` gets
/// no bytes once the client has closed.
pub fn poll_read<T>(
    socket: &mut impl Socket,
    limit: usize,
    cx: &mut Context<'_>,
    take: impl FnOnce(&[u8]) -> T,
) -> Poll<io::Result<T>> {
    thread_local! {
        static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; MOST_READ]);
    }
    SCRATCH.with_borrow_mut(|scratch| {
        let mut read = ReadBuf::new(&mut scratch[..limit]);
        Pin::new(socket).poll_read(cx, &mut read).map_ok(|()| take(read.filled()))
    })
}

/// Reads until the client closes. Closing with bytes unread would reset the connection, and lose the last replies.
pub async fn linger(mut socket: impl Socket) -> io::Result<()> {
    let closing = async move {
        socket.shutdown().await?;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop)
    };
    Box::pin(tokio::time::timeout(LINGER, closing)).await?
}

/// A socket that tells the account what has left and what waits, by which a client that does not read is found.
pub struct Metered {
    pub socket: Box<dyn Socket>,
    pub account: Arc<Account>,
    pub activity: Arc<Activity>,
}

impl Metered {
    fn note(&self, offered: usize, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(count)) = written {
            self.account.note_sent(count);
        }
        self.account.settle(if written.is_pending() { offered.min(MOST_COUNTED) } else { 0 });
        if written.is_pending() {
            self.activity.wake_supervisor();
        }
        written
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(cx, bytes);
        self.note(bytes.len(), written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(cx, pieces);
        self.note(pieces.iter().map(|piece| piece.len()).sum(), written)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // It waits only for TLS, whose own buffer holds about this much.
        let flushed = Pin::new(&mut self.socket).poll_flush(cx).map_ok(|()| 0);
        self.note(MOST_READ, flushed).map_ok(drop)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
