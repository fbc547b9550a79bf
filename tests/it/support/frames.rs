//! HTTP/2 frame by frame, for what even a bare client would not send.

use super::gateway::Gateway;
use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const DATA: u8 = 0;
const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
pub const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
pub const CANCEL: u32 = 8;

/// A client's frames, gathered so that they arrive together, as they do after the gateway has paused.
pub struct Frames {
    pub bytes: Vec<u8>,
    /// Of the latest call.
    stream: u32,
}

impl Frames {
    pub fn new() -> Self {
        let mut frames = Self { bytes: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), stream: 0 };
        frames.add(SETTINGS, 0, &[]);
        frames
    }

    pub fn add(&mut self, kind: u8, flags: u8, payload: &[u8]) {
        self.bytes.put_uint(payload.len() as u64, 3);
        self.bytes.extend([kind, flags]);
        self.bytes.put_u32(self.stream);
        self.bytes.extend(payload);
    }

    /// Lets the gateway send 1 GiB, on each stream and in all. It must come before the first call.
    pub fn open_windows(&mut self) {
        const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
        let size = (1_u32 << 30).to_be_bytes();
        self.add(SETTINGS, 0, &[&INITIAL_WINDOW_SIZE[..], &size].concat());
        self.add(WINDOW_UPDATE, 0, &size);
    }

    /// A Get up to its message. Later calls repeat the first one's headers, by HPACK's indexes.
    pub fn begin_get(&mut self, authority: &str, body: &[u8]) {
        // POST and http.
        let mut block = vec![0x83, 0x86];
        if self.stream == 0 {
            for (name, value) in [(1, authority), (4, "/cachegate.v1.CacheService/Get"), (31, "application/grpc")] {
                block.extend([0x40 | name, value.len() as u8]);
                block.extend(value.bytes());
            }
        } else {
            block.extend([64, 63, 62].map(|index| 0x80 | index));
        }
        self.stream += if self.stream == 0 { 1 } else { 2 };
        self.add(HEADERS, END_HEADERS, &block);
        self.add(DATA, 0, body);
    }

    pub fn get(&mut self, authority: &str, body: &[u8]) {
        self.begin_get(authority, body);
        self.add(DATA, END_STREAM, &[]);
    }

    /// Returns the kind of the frame that answers the latest call: DATA, RST_STREAM or GOAWAY.
    pub async fn send(self, gateway: &Gateway) -> u8 {
        let mut socket = TcpStream::connect(gateway.address()).await.unwrap();
        socket.write_all(&self.bytes).await.unwrap();
        loop {
            let (kind, stream) = read_frame(&mut socket).await;
            if kind == GOAWAY || (stream == self.stream && [DATA, RST_STREAM].contains(&kind)) {
                return kind;
            }
        }
    }
}

/// Returns the next frame's kind and stream.
pub async fn read_frame(socket: &mut (impl AsyncRead + Unpin)) -> (u8, u32) {
    let (length_and_kind, _flags) = (socket.read_u32().await.unwrap(), socket.read_u8().await.unwrap());
    let stream = socket.read_u32().await.unwrap();
    let length = u16::try_from(length_and_kind >> 8).expect("a frame is too long");
    socket.read_exact(&mut vec![0; length.into()]).await.unwrap();
    (length_and_kind as u8, stream)
}
