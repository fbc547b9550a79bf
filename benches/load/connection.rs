//! Just enough HTTP/2.

use crate::totals::Totals;
use crate::workload::{Call, Method, Workload};
use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const RECEIVE_WINDOW: u32 = 1 << 30;

const MAX_FRAME: i64 = 16_384;

fn put_frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    out.extend(&(payload.len() as u32).to_be_bytes()[1..]);
    out.extend([kind, flags]);
    out.extend(stream.to_be_bytes());
    out.extend(payload);
}

fn be32(bytes: &[u8]) -> u32 {
    u32::from_be_bytes(bytes[..4].try_into().expect("four bytes"))
}

/// The first header block of a connection and its later ones, which as in real clients refer to it by HPACK index.
fn header_blocks(method: Method, token: Option<&str>) -> [Vec<u8>; 2] {
    let authorization = token.map(|token| format!("Bearer {token}"));
    let headers = [
        (":path", method.path()),
        (":authority", "localhost"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
        ("grpc-timeout", "10S"),
    ];
    let headers: Vec<_> =
        headers.into_iter().chain(authorization.as_deref().map(|value| ("authorization", value))).collect();
    let (mut first, mut later) = (vec![0x83, 0x86], vec![0x83, 0x86]);
    for (index, (name, value)) in headers.iter().enumerate() {
        first.extend([&[0x40, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat());
        later.push(0x80 | (61 + headers.len() - index) as u8);
    }
    [first, later]
}

pub struct Connection {
    pub socket: TcpStream,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    calls: HashMap<u32, Call>,
    header_blocks: [Vec<u8>; 2],
    next_stream: u32,
    send_window: i64,
    received: u32,
}

impl Connection {
    pub fn open(address: &str, workload: &Workload) -> Self {
        let socket = TcpStream::connect(address).expect("connect");
        socket.set_nodelay(true).expect("TCP_NODELAY");
        let mut outgoing = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
        put_frame(&mut outgoing, SETTINGS, 0, 0, &[&[0, 4][..], &RECEIVE_WINDOW.to_be_bytes()].concat());
        put_frame(&mut outgoing, WINDOW_UPDATE, 0, 0, &RECEIVE_WINDOW.to_be_bytes());
        let (incoming, calls) = (Vec::new(), HashMap::new());
        let header_blocks = header_blocks(workload.usual_method(), workload.token.as_deref());
        Self { socket, incoming, outgoing, calls, header_blocks, next_stream: 1, send_window: 65_535, received: 0 }
    }

    pub fn is_busy(&self) -> bool {
        !self.calls.is_empty() || self.send_window <= MAX_FRAME
    }

    pub fn send(&mut self, workload: &mut Workload, streams: usize) {
        while self.calls.len() < streams && self.send_window > MAX_FRAME {
            let first = self.next_stream == 1;
            let Some((call, message)) = workload.next_call(first) else { break };
            let block = &self.header_blocks[usize::from(!first)];
            if call.method == workload.usual_method() {
                put_frame(&mut self.outgoing, HEADERS, END_HEADERS, self.next_stream, block);
            } else {
                // A literal `:path` that is not indexed, in place of the usual one.
                let path = call.method.path();
                let block = [&block[..2], &[0x04, path.len() as u8], path.as_bytes(), &block[3..]].concat();
                put_frame(&mut self.outgoing, HEADERS, END_HEADERS, self.next_stream, &block);
            }
            put_frame(&mut self.outgoing, DATA, END_STREAM, self.next_stream, &message);
            self.calls.insert(self.next_stream, call);
            self.send_window -= message.len() as i64;
            self.next_stream += 2;
        }
        self.socket.write_all(&self.outgoing).expect("write");
        self.outgoing.clear();
    }

    pub fn receive(&mut self, buffer: &mut [u8], totals: &mut Totals, absent: bool) {
        let count = self.socket.read(buffer).expect("read");
        assert!(count > 0, "the server closed a connection");
        self.incoming.extend(&buffer[..count]);
        let mut rest = &self.incoming[..];
        while let Some((frame, after)) =
            rest.get(..9).and_then(|head| rest.split_at_checked(9 + (be32(head) >> 8) as usize))
        {
            let (kind, flags, stream, payload) = (frame[3], frame[4], be32(&frame[5..]), &frame[9..]);
            match kind {
                DATA => {
                    self.received += payload.len() as u32;
                    self.calls.get_mut(&stream).expect("an open stream").body.extend(payload);
                }
                SETTINGS if flags & ACK == 0 => put_frame(&mut self.outgoing, SETTINGS, ACK, 0, &[]),
                PING if flags & ACK == 0 => put_frame(&mut self.outgoing, PING, ACK, 0, payload),
                WINDOW_UPDATE if stream == 0 => self.send_window += i64::from(be32(payload)),
                GOAWAY => panic!("GOAWAY with code {}", be32(&payload[4..])),
                _ => {}
            }
            let ended = kind == RST_STREAM || (kind == HEADERS && flags & END_STREAM != 0);
            if ended && let Some(call) = self.calls.remove(&stream) {
                totals.record(&call, absent);
            }
            rest = after;
        }
        self.incoming.drain(..self.incoming.len() - rest.len());
        if self.received > RECEIVE_WINDOW / 2 {
            put_frame(&mut self.outgoing, WINDOW_UPDATE, 0, 0, &std::mem::take(&mut self.received).to_be_bytes());
        }
    }
}
