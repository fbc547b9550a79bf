//! Reply bodies, whose pieces count against their connection until they have left.

use super::codec::{PREFIX_BYTES, ReplyShape, Results};
use crate::answer::KeyResult;
use crate::inbound::{Account, ReplyRoom};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body::{Body, Frame};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tonic::{Response, Status};

const PIECE_BYTES: usize = 32 << 10;
/// A larger row is sent in pieces of its own.
const COPIED_BYTES: usize = 8 << 10;
/// What h2 keeps for a stream with a reply to send.
pub const STREAM_BYTES: usize = 2 << 10;

/// A reply that is encoded as the client takes it, its large rows shared with L1. tonic would first copy it whole.
#[derive(Clone)]
pub struct LargeReply {
    shape: ReplyShape,
    prefix: Bytes,
    results: std::vec::IntoIter<KeyResult>,
    row: Bytes,
    room: Arc<ReplyRoom>,
}

impl LargeReply {
    /// With room, tonic gets an empty message, which `Reply::new` replaces.
    #[inline]
    pub fn response_if_it_has(room: Option<ReplyRoom>, reply: Results) -> Response<Results> {
        let Some(room) = room else { return Response::new(reply) };
        let Results { shape, results } = reply;
        let mut prefix = BytesMut::with_capacity(PREFIX_BYTES);
        prefix.put_u8(0);
        prefix.put_u32(results.iter().map(|result| shape.size(result)).sum::<usize>() as u32);
        let (prefix, results, room) = (prefix.freeze(), results.into_vec().into_iter(), Arc::new(room));
        let mut response = Response::new(Results::default());
        response.extensions_mut().insert(Self { shape, prefix, results, row: Bytes::new(), room });
        response
    }

    fn next_frame(&mut self) -> Frame<Bytes> {
        if !self.row.is_empty() {
            return Frame::data(self.row.split_to(self.row.len().min(PIECE_BYTES)));
        }
        let mut piece = BytesMut::from(&std::mem::take(&mut self.prefix)[..]);
        while piece.len() < PIECE_BYTES
            && self.row.is_empty()
            && let Some(result) = self.results.next()
        {
            self.shape.put_head(&result, &mut piece);
            let json = result.ok().and_then(|answer| answer.json).unwrap_or_default();
            if json.len() > COPIED_BYTES { self.row = json } else { piece.put_slice(&json) }
        }
        if !piece.is_empty() {
            return Frame::data(piece.freeze());
        }
        Frame::trailers(http::HeaderMap::from_iter([(Status::GRPC_STATUS, http::HeaderValue::from_static("0"))]))
    }
}

pub enum Reply {
    Tonic(tonic::body::Body),
    Large(Box<LargeReply>),
}

impl Reply {
    pub fn new(body: tonic::body::Body, extensions: &mut http::Extensions) -> Self {
        extensions.remove().map(Box::new).map_or(Self::Tonic(body), Self::Large)
    }

    /// The last frame is the trailers. `None` if the body breaks off before them.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>, account: &Arc<Account>) -> Poll<Option<Frame<Piece>>> {
        let (frame, room) = match self {
            Self::Tonic(body) => (ready!(Pin::new(body).poll_frame(cx)).and_then(Result::ok), None),
            Self::Large(large) => (Some(large.next_frame()), Some(large.room.clone())),
        };
        Poll::Ready(frame.map(|frame| frame.map_data(|bytes| Piece::new(bytes, room, account.clone()))))
    }
}

/// h2 drops a piece once it is written, or its stream is gone.
pub struct Piece {
    bytes: Bytes,
    length: usize,
    room: Option<Arc<ReplyRoom>>,
    account: Arc<Account>,
}

impl Piece {
    fn new(bytes: Bytes, room: Option<Arc<ReplyRoom>>, account: Arc<Account>) -> Self {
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
