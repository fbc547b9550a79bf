//! The bytes of commands that have arrived and are not done with.

use super::frame::{MAX_REQUEST_BYTES, Splitter, TOO_LARGE};
use super::wire::Wire;
use crate::clock::Moment;
use crate::error::Error;
use crate::inbound::{Account, Held, next_piece};
use std::sync::Arc;

/// A connection's own allowance covers this much. It is also all that a client may send before its token.
const UNCOUNTED_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    cursor: Cursor,
    held: Option<Held>,
    /// Since when more than `UNCOUNTED_BYTES` have been waiting for their end.
    large_since: Option<Moment>,
}

#[derive(Default)]
pub struct Cursor {
    next: usize,
    /// Where a transaction's commands begin. They are kept, and read again when it runs.
    mark: Option<usize>,
    splitter: Splitter,
}

impl Cursor {
    /// Whether there was a whole command.
    #[inline]
    pub fn next_command<'a>(&mut self, bytes: &'a [u8], words: &mut Vec<&'a [u8]>) -> Result<bool, Error> {
        let length = self.splitter.next(&bytes[self.next..], words)?;
        self.next += length.unwrap_or(0);
        Ok(length.is_some())
    }

    pub fn mark(&mut self) {
        self.mark = Some(self.next);
    }

    pub fn unmark(&mut self) {
        self.mark = None;
    }

    pub fn return_to_mark(&mut self) {
        self.next = self.mark.take().unwrap_or(self.next);
    }
}

impl Input {
    pub fn parts(&mut self) -> (&[u8], &mut Cursor) {
        (&self.bytes, &mut self.cursor)
    }

    /// Waits for more bytes. False if the connection is to end.
    pub async fn receive(&mut self, wire: &mut Wire, account: &Arc<Account>, has_token: bool) -> Result<bool, Error> {
        self.forget_what_is_done();
        let waiting = self.bytes.len();
        if waiting > MAX_REQUEST_BYTES {
            return Err(TOO_LARGE);
        }
        let received = if waiting <= UNCOUNTED_BYTES {
            self.bytes.shrink_to(UNCOUNTED_BYTES);
            (self.held, self.large_since) = (None, None);
            wire.receive(&mut self.bytes, waiting == 0).await
        } else if has_token {
            let began = *self.large_since.get_or_insert_with(Moment::now);
            Box::pin(next_piece(account, began, wire.receive(&mut self.bytes, false))).await?
        } else {
            return Err(Error::Unauthenticated);
        };
        // The rest of the buffer's capacity is never touched, and so takes no memory.
        self.held = (self.bytes.len() > UNCOUNTED_BYTES).then(|| account.hold(self.bytes.len()));
        Ok(received.unwrap_or(false))
    }

    fn forget_what_is_done(&mut self) {
        let done = self.cursor.mark.unwrap_or(self.cursor.next);
        if done > 0 {
            self.bytes.drain(..done);
            self.bytes.shrink_to(UNCOUNTED_BYTES);
            self.cursor.next -= done;
            self.cursor.mark = self.cursor.mark.map(|_| 0);
            self.large_since = None;
        }
    }
}
