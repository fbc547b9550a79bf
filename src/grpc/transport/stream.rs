//! One call's HTTP/2 stream: its request body, and the sending of its reply.

use super::reply::{Piece, Reply};
use crate::inbound::{Account, CALL_BYTES};
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::Response;
use http_body::{Body, Frame};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

pub type Answering = BoxFuture<'static, Response<tonic::body::Body>>;

/// A request's body. Reading it lets the client send more.
pub struct Incoming(pub RecvStream);

impl Body for Incoming {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let data = ready!(self.0.poll_data(cx)).map(|data| {
            let data = data?;
            self.0.flow_control().release_capacity(data.len())?;
            Ok(Frame::data(data))
        });
        Poll::Ready(data)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}

/// A call gets a task of its own only if it has to wait, which a hit does not.
pub fn answer(answering: Answering, stream: SendResponse<Piece>, account: &Arc<Account>) {
    let mut call = Box::pin(send_reply(answering, stream, account.clone()));
    if (&mut call).now_or_never().is_none() {
        let held = account.hold(CALL_BYTES);
        tokio::spawn(call.map(|_| drop(held)));
    }
}

/// An error means that the client has reset the stream or left. That drops the call.
async fn send_reply(
    mut answering: Answering,
    mut stream: SendResponse<Piece>,
    account: Arc<Account>,
) -> Result<(), h2::Error> {
    let (mut reply, mut stream) = poll_fn(|cx| {
        let Poll::Ready(response) = answering.poll_unpin(cx) else { return stream.poll_reset(cx).map(as_error) };
        let (mut head, body) = response.into_parts();
        let is_empty = body.is_end_stream();
        let reply = (!is_empty).then(|| Reply::new(body, &mut head.extensions));
        Poll::Ready(Ok((reply, stream.send_response(Response::from_parts(head, ()), is_empty)?)))
    })
    .await?;
    let Some(reply) = &mut reply else { return Ok(()) };
    let mut is_first = true;
    loop {
        let piece = poll_fn(|cx| {
            let Poll::Ready(frame) = reply.poll_frame(cx, &account) else { return stream.poll_reset(cx).map(as_error) };
            Poll::Ready(match frame.ok_or(Reason::INTERNAL_ERROR)?.into_data() {
                Ok(piece) => Ok(Some(piece)),
                Err(last) => stream.send_trailers(last.into_trailers().unwrap_or_default()).map(|()| None),
            })
        });
        let Some(piece) = piece.await? else { return Ok(()) };
        // Most replies are one piece, which the account bounds. Further ones wait for the client.
        if !std::mem::take(&mut is_first) {
            stream.reserve_capacity(1);
            poll_fn(|cx| poll_window(&mut stream, cx)).await?;
        }
        stream.send_data(piece, false)?;
    }
}

fn poll_window(stream: &mut SendStream<Piece>, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
    while stream.capacity() == 0 {
        ready!(stream.poll_capacity(cx)).ok_or(Reason::CANCEL)??;
    }
    Poll::Ready(Ok(()))
}

fn as_error<T>(reset: Result<Reason, h2::Error>) -> Result<T, h2::Error> {
    Err(reset?.into())
}
