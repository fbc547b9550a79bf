//! A connection's socket, which goes on reading while a reply waits for the client.
//!
//! Many clients write a whole pipeline before they read. Were its end not taken in, each side would wait for the other.

use super::frame::MAX_REQUEST_BYTES;
use crate::inbound::{Connection, Held, MOST_READ, Metered, linger, poll_read};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::AsyncWrite;

/// Few enough commands for them to stay within what any connection may hold.
const READ_WHEN_SCARCE: usize = 1 << 10;
/// What a piece that was read ahead costs beside its bytes.
const PIECE_BYTES: usize = 64;

pub struct Wire {
    socket: Metered,
    /// What has arrived while a reply was waiting. An empty piece is the end.
    ahead: VecDeque<(Vec<u8>, Held)>,
    ahead_bytes: usize,
}

impl Wire {
    pub fn new(Connection { socket, account, activity, .. }: Connection) -> Self {
        Self { socket: Metered { socket, account, activity }, ahead: VecDeque::new(), ahead_bytes: 0 }
    }

    /// Adds to `bytes`. False once the client has closed, or is asked to leave and `is_between_commands`.
    pub async fn receive(&mut self, bytes: &mut Vec<u8>, is_between_commands: bool) -> io::Result<bool> {
        if let Some((piece, _)) = self.ahead.pop_front() {
            self.ahead_bytes -= PIECE_BYTES + piece.len();
            self.ahead.shrink_to(2 * self.ahead.len());
            bytes.extend_from_slice(&piece);
            // No socket is polled meanwhile, which would give other connections their turn.
            tokio::task::yield_now().await;
            return Ok(!piece.is_empty());
        }
        let limit = if self.socket.account.is_scarce() { READ_WHEN_SCARCE } else { MOST_READ };
        let take = |bytes: &mut Vec<u8>, read: &[u8]| {
            bytes.extend_from_slice(read);
            !read.is_empty()
        };
        poll_fn(|cx| {
            let read = poll_read(&mut self.socket, limit, cx, |read| take(bytes, read));
            if read.is_pending() && is_between_commands {
                self.socket.activity.register(cx.waker());
                if self.socket.activity.is_asked_to_leave() {
                    return Poll::Ready(Ok(false));
                }
            }
            read
        })
        .await
    }

    pub async fn send(&mut self, mut bytes: &[u8], may_read_ahead: bool) -> io::Result<()> {
        poll_fn(|cx| {
            let sent = self.poll_send(&mut bytes, cx);
            if sent.is_pending() && may_read_ahead {
                self.read_ahead(cx)?;
            }
            sent
        })
        .await
    }

    fn poll_send(&mut self, bytes: &mut &[u8], cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !bytes.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, bytes))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => *bytes = &bytes[written..],
            }
        }
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn read_ahead(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while self.ahead_bytes < MAX_REQUEST_BYTES
            && self.ahead.back().is_none_or(|(last, _)| !last.is_empty())
            && self.socket.account.admit().is_ok()
            && let Poll::Ready(piece) = poll_read(&mut self.socket, MOST_READ, cx, <[u8]>::to_vec)?
        {
            let held = self.socket.account.hold(PIECE_BYTES + piece.len());
            self.ahead_bytes += PIECE_BYTES + piece.len();
            self.ahead.push_back((piece, held));
        }
        Ok(())
    }

    pub async fn close(self) -> io::Result<()> {
        drop(self.ahead);
        linger(self.socket).await
    }
}
