//! Cuts what the server sends into messages. `postgres-protocol`'s own parser lacks those of replication, and would
//! hold a message of any size.

use crate::follow::log::Problem;
use crate::socket::Socket;
use bytes::{Buf, BytesMut};
use std::time::Duration;
use tokio::io::{AsyncReadExt, ReadHalf};

const HEADER: usize = 5;
const READ_SIZE: usize = 128 * 1024;
/// A row may have a gigabyte. Of a message above this size only the start is kept, which names its table.
const LARGEST: usize = 16 * 1024 * 1024;
const KEPT_OF_LARGER: usize = 64;

pub struct Frame<'a> {
    pub tag: u8,
    pub body: &'a [u8],
}

pub struct Frames {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    /// How many bytes to pass over before the next message.
    to_skip: usize,
}

impl Frames {
    pub fn new(socket: ReadHalf<Box<dyn Socket>>) -> Self {
        Self { socket, buffer: BytesMut::new(), to_skip: 0 }
    }

    /// The next message, if it has arrived.
    pub fn buffered(&mut self) -> Option<Frame<'_>> {
        let (size, kept) = self.next_sizes()?;
        self.to_skip = size;
        Some(Frame { tag: self.buffer[0], body: &self.buffer[HEADER..kept] })
    }

    /// Returns once `buffered` has a message. `patience` limits each silence.
    pub async fn wait(&mut self, patience: Duration) -> Result<(), Problem> {
        while self.next_sizes().is_none() {
            self.buffer.reserve(READ_SIZE);
            let mut socket = (&mut self.socket).take(READ_SIZE as u64);
            match tokio::time::timeout(patience, socket.read_buf(&mut self.buffer)).await {
                Ok(Ok(0)) => return Err(Problem("the server closed the replication connection".into())),
                Ok(Ok(_)) => {}
                Ok(Err(error)) => return Err(broken(error)),
                Err(_) => return Err(Problem(format!("the server has been silent for {patience:?}"))),
            }
        }
        Ok(())
    }

    /// The next message's size and how much of it is kept, once that much has arrived.
    fn next_sizes(&mut self) -> Option<(usize, usize)> {
        let skipped = self.to_skip.min(self.buffer.len());
        self.buffer.advance(skipped);
        self.to_skip -= skipped;
        let length = self.buffer.get(1..HEADER)?.get_u32() as usize;
        let size = length.saturating_add(1).max(HEADER);
        let kept = if size > LARGEST { KEPT_OF_LARGER } else { size };
        (self.buffer.len() >= kept).then_some((size, kept))
    }
}

pub fn broken(error: std::io::Error) -> Problem {
    Problem(format!("the replication connection broke: {error}"))
}

/// Takes a text that ends in a zero byte.
pub fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = bytes.iter().position(|byte| *byte == 0)?;
    Some(&bytes.split_off(..=end)?[..end])
}

/// Takes bytes that follow their length.
pub fn take_counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.try_get_u32().ok()? as usize;
    bytes.split_off(..length)
}

/// An ErrorResponse.
pub struct ServerError {
    pub code: String,
    message: String,
}

impl ServerError {
    pub fn parse(body: &[u8]) -> Self {
        let field = |tag: u8| {
            let value = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[tag]));
            String::from_utf8_lossy(value.unwrap_or_default()).into_owned()
        };
        Self { code: field(b'C'), message: field(b'M') }
    }

    pub fn problem(&self) -> Problem {
        // The words of a data exception may quote a value.
        let message = if self.code.starts_with("22") { "a value cannot be sent" } else { &self.message };
        Problem(format!("the database reported error {}: {message}", self.code))
    }
}
