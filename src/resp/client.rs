//! Who is at the other end of a connection, and the way back to them.

use super::output::Output;
use super::wire::Wire;
use crate::inbound::{Identity, Peer};
use std::io;

/// Replies gather up to this size before they are sent.
const GATHERED_BYTES: usize = 64 << 10;

pub struct RespClient {
    pub peer: Peer,
    /// `None` until it has sent a token, where one is needed.
    pub identity: Option<Identity>,
    pub output: Output,
    pub wire: Wire,
}

impl RespClient {
    pub fn identity(&self) -> Identity {
        self.identity.unwrap_or_default()
    }

    /// Whether to add so many bytes to the output, or to send that first.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.output.bytes().len() + bytes <= GATHERED_BYTES
    }

    pub async fn send(&mut self) -> io::Result<()> {
        if !self.output.bytes().is_empty() {
            self.wire.send(self.output.bytes(), self.identity.is_some()).await?;
            self.output.clear();
        }
        Ok(())
    }

    /// For a string that the output has no room for. A large one is sent from where it lies.
    pub async fn send_string(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() < GATHERED_BYTES / 2 {
            self.output.string(bytes);
            return self.send().await;
        }
        self.output.begin_string(bytes.len());
        self.send().await?;
        self.wire.send(bytes, true).await?;
        self.output.end_line();
        Ok(())
    }
}
