//! Buffers between h2 and the socket.
//!
//! h2 would make a system call for every reply. Here it reads and writes only memory, and its connection fills and
//! empties that once a turn. Both directions are bounded, so that no connection keeps the thread from the others.

use crate::inbound::poll_read;
use crate::socket::Socket;
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const WRITE_PER_TURN: usize = 128 << 10;

/// h2 owns one handle and the connection the other. Both run in one task, so the lock is never contended.
/// It wakes nobody: the connection polls h2 again after filling or emptying it.
#[derive(Clone, Default)]
pub struct Buffers(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    incoming: Bytes,
    ended: bool,
    outgoing: Vec<u8>,
}

pub struct GatheredBytes {
    pub bytes: Vec<u8>,
    /// h2 may have more to write.
    pub is_full: bool,
}

impl Buffers {
    /// Reads up to `limit` bytes once h2 has taken the last ones. Ready with the number that h2 has yet to read.
    pub fn poll_fill(
        &self,
        socket: &mut Box<dyn Socket>,
        limit: usize,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.lock();
        if state.incoming.is_empty() {
            state.incoming = ready!(poll_read(socket, limit, cx, Bytes::copy_from_slice))?;
            state.ended = state.incoming.is_empty();
        }
        Poll::Ready(Ok(state.incoming.len()))
    }

    pub fn take_gathered(&self) -> GatheredBytes {
        let bytes = std::mem::take(&mut self.0.lock().outgoing);
        GatheredBytes { is_full: bytes.len() == WRITE_PER_TURN, bytes }
    }
}

impl AsyncRead for Buffers {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let State { incoming, ended, .. } = &mut *self.0.lock();
        if incoming.is_empty() && !*ended {
            return Poll::Pending;
        }
        let count = incoming.len().min(buffer.remaining());
        buffer.put_slice(&incoming[..count]);
        incoming.advance(count);
        if incoming.is_empty() {
            *incoming = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Buffers {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let outgoing = &mut self.0.lock().outgoing;
        let count = bytes.len().min(WRITE_PER_TURN - outgoing.len());
        if count == 0 {
            return Poll::Pending;
        }
        if outgoing.len() + count > outgoing.capacity() {
            // A turn that writes more than h2's own buffer holds is a bulk transfer.
            let capacity =
                if outgoing.len() + count > 16 << 10 { WRITE_PER_TURN } else { 2 * (outgoing.len() + count) };
            outgoing.reserve_exact(capacity - outgoing.len());
        }
        outgoing.extend_from_slice(&bytes[..count]);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
