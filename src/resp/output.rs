//! Replies that have yet to be sent.

use super::command::{Fixed, Refusal};
use crate::error::{CallError, Error};

/// A larger buffer is not kept between turns.
const KEPT_BYTES: usize = 16 << 10;
/// Clients choose their commands by it.
const REDIS_VERSION: &str = "7.0.0";

#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    pub is_resp3: bool,
}

impl Output {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        if self.bytes.capacity() > KEPT_BYTES {
            self.bytes = Vec::new();
        }
    }

    pub fn status(&mut self, text: &str) {
        self.line(b'+', text);
    }

    pub fn integer(&mut self, number: usize) {
        self.counted(b':', number);
    }

    pub fn array(&mut self, length: usize) {
        self.counted(b'*', length);
    }

    fn map(&mut self, pairs: usize) {
        if self.is_resp3 { self.counted(b'%', pairs) } else { self.array(2 * pairs) }
    }

    pub fn nil(&mut self) {
        self.bytes.extend_from_slice(if self.is_resp3 { b"_\r\n" } else { b"$-1\r\n" });
    }

    #[inline]
    pub fn string(&mut self, bytes: &[u8]) {
        self.begin_string(bytes.len());
        self.bytes.extend_from_slice(bytes);
        self.end_line();
    }

    /// The caller sends the bytes next, and then calls `end_line`.
    #[inline]
    pub fn begin_string(&mut self, length: usize) {
        self.counted(b'$', length);
    }

    #[inline]
    pub fn end_line(&mut self) {
        self.bytes.extend_from_slice(b"\r\n");
    }

    pub fn error(&mut self, failure: impl Into<CallError>) {
        let failure = failure.into();
        let line = match failure.error {
            Error::Unauthenticated => "NOAUTH send AUTH with your token as the password".into(),
            Error::PermissionDenied => format!("NOPERM {failure}"),
            error => format!("ERR {} {failure}", error.reason()),
        };
        self.line(b'-', &line);
    }

    pub fn refusal(&mut self, refusal: Refusal) {
        match refusal {
            Refusal::Error(error) => self.error(error),
            Refusal::Said(line) => self.line(b'-', line),
            Refusal::Unsupported(name) => {
                let advice = "cachegate reads rows from your database: write there, and then DEL the key or send \
                              CACHEGATE.SYNC; read with GET, MGET and EXISTS";
                self.line(b'-', &format!("ERR UNSUPPORTED {name} is not served. {advice}"));
            }
        }
    }

    pub fn fixed(&mut self, reply: Fixed) {
        match reply {
            Fixed::Ok => self.status("OK"),
            Fixed::Pong => self.status("PONG"),
            Fixed::Echo(text) => self.string(text),
            Fixed::EmptyArray => self.array(0),
            Fixed::EmptyMap => self.map(0),
            Fixed::Info => {
                let version = env!("CARGO_PKG_VERSION");
                let info = format!(
                    "# Server\r\nredis_version:{REDIS_VERSION}\r\ncachegate_version:{version}\r\n\
                     redis_mode:standalone\r\n\r\n# Persistence\r\nloading:0\r\n\r\n# Replication\r\nrole:master\r\n"
                );
                self.string(info.as_bytes());
            }
        }
    }

    pub fn hello(&mut self) {
        let texts = [("server", "cachegate"), ("version", REDIS_VERSION), ("mode", "standalone"), ("role", "master")];
        let numbers = [("proto", if self.is_resp3 { 3 } else { 2 }), ("id", 1)];
        self.map(texts.len() + numbers.len() + 1);
        for (name, text) in texts {
            self.string(name.as_bytes());
            self.string(text.as_bytes());
        }
        for (name, number) in numbers {
            self.string(name.as_bytes());
            self.integer(number);
        }
        self.string(b"modules");
        self.array(0);
    }

    #[inline]
    fn counted(&mut self, kind: u8, number: usize) {
        self.line(kind, itoa::Buffer::new().format(number));
    }

    #[inline]
    fn line(&mut self, kind: u8, text: &str) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(text.as_bytes());
        self.end_line();
    }
}
