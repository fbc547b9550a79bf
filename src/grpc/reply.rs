//! Reply bodies, whose pieces count against their connection until they have left.

use super::memory::{Account, Room};
use super::request::PREFIX_BYTES;
use crate::error::Error;
use crate::pb::wire::GetResponse;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body::{Body, Frame};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, message};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tonic::{Response, Status};

/// The largest row, with a margin.
pub const MAX_REPLY_BYTES: usize = 65 << 20;
const PIECE_BYTES: usize = 32 << 10;
/// At least what an answer takes on the wire besides its JSON.
const ANSWER_BYTES: usize = 32;
/// What h2 keeps for a stream with a reply to send.
const STREAM_BYTES: usize = 2 << 10;
const RESULTS_FIELD: u32 = 1;
const JSON_FIELD: u32 = 2;

/// About the size of the reply that carries `answers`.
pub fn size(answers: &[GetResponse]) -> Result<usize, Error> {
    let size = answers.iter().map(|answer| answer.json.len() + ANSWER_BYTES).sum();
    if size > MAX_REPLY_BYTES { Err(Error::ReplyTooLarge { limit: MAX_REPLY_BYTES }) } else { Ok(size) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Get,
    BatchGet,
}

/// A reply that is encoded as the client takes it, its large rows shared with L1. tonic would first copy it whole.
#[derive(Clone)]
pub struct LargeReply {
    shape: Shape,
    prefix: Bytes,
    answers: std::vec::IntoIter<GetResponse>,
    row: Bytes,
    room: Arc<Room>,
    ended: bool,
}

impl LargeReply {
    /// An empty message for tonic, which `Reply::wrap` replaces.
    pub fn response<T: Default>(shape: Shape, answers: Vec<GetResponse>, room: Room) -> Response<T> {
        let length = match shape {
            Shape::Get => answers.iter().map(Message::encoded_len).sum(),
            Shape::BatchGet => message::encoded_len_repeated(RESULTS_FIELD, &answers),
        };
        let mut prefix = BytesMut::with_capacity(PREFIX_BYTES);
        prefix.put_u8(0);
        prefix.put_u32(length as u32);
        let (prefix, answers, room) = (prefix.freeze(), answers.into_iter(), Arc::new(room));
        let mut response = Response::new(T::default());
        response.extensions_mut().insert(Self { shape, prefix, answers, row: Bytes::new(), room, ended: false });
        response
    }

    fn next_frame(&mut self) -> Option<Frame<Bytes>> {
        if !self.row.is_empty() {
            return Some(Frame::data(self.row.split_to(self.row.len().min(PIECE_BYTES))));
        }
        let mut piece = BytesMut::from(&std::mem::take(&mut self.prefix)[..]);
        while piece.len() < PIECE_BYTES
            && self.row.is_empty()
            && let Some(answer) = self.answers.next()
        {
            self.encode(answer, &mut piece);
        }
        if !piece.is_empty() {
            return Some(Frame::data(piece.freeze()));
        }
        let trailers = http::HeaderMap::from_iter([(Status::GRPC_STATUS, http::HeaderValue::from_static("0"))]);
        (!std::mem::replace(&mut self.ended, true)).then(|| Frame::trailers(trailers))
    }

    fn encode(&mut self, mut answer: GetResponse, piece: &mut BytesMut) {
        if self.shape == Shape::BatchGet {
            begin_field(RESULTS_FIELD, answer.encoded_len(), piece);
        }
        // Fields may come in any order, so a large row follows the others in pieces of its own.
        if answer.json.len() > PIECE_BYTES {
            self.row = std::mem::take(&mut answer.json);
        }
        answer.encode_raw(piece);
        if !self.row.is_empty() {
            begin_field(JSON_FIELD, self.row.len(), piece);
        }
    }
}

fn begin_field(field: u32, length: usize, piece: &mut BytesMut) {
    encode_key(field, WireType::LengthDelimited, piece);
    encode_varint(length as u64, piece);
}

enum Source {
    Tonic(tonic::body::Body),
    Large(Box<LargeReply>),
}

pub struct Reply {
    source: Source,
    account: Arc<Account>,
}

impl Reply {
    pub fn wrap(mut response: http::Response<tonic::body::Body>, account: Arc<Account>) -> http::Response<Self> {
        let large = response.extensions_mut().remove::<LargeReply>().map(Box::new);
        response.map(|body| Self { source: large.map_or(Source::Tonic(body), Source::Large), account })
    }
}

impl Body for Reply {
    type Data = Piece;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Piece>, Status>>> {
        let Self { source, account } = &mut *self;
        let (frame, room) = match source {
            Source::Tonic(body) => (Pin::new(body).poll_frame(cx), None),
            Source::Large(large) => (Poll::Ready(large.next_frame().map(Ok)), Some(large.room.clone())),
        };
        frame.map_ok(|frame| frame.map_data(|bytes| Piece::new(bytes, room, account.clone())))
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Tonic(body) => body.is_end_stream(),
            Source::Large(large) => large.ended,
        }
    }
}

/// h2 drops a piece once it is written, or its stream is gone.
pub struct Piece {
    bytes: Bytes,
    length: usize,
    room: Option<Arc<Room>>,
    account: Arc<Account>,
}

impl Piece {
    fn new(bytes: Bytes, room: Option<Arc<Room>>, account: Arc<Account>) -> Self {
        let piece = Self { length: bytes.len(), bytes, room, account };
        piece.account.queued(piece.weight());
        piece
    }

    /// One with room is paid for, and only has to show that something is unsent.
    fn weight(&self) -> usize {
        if self.room.is_some() { 1 } else { self.length + STREAM_BYTES }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.account.released(self.weight(), self.length);
    }
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}
