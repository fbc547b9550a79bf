//! `CacheService`.

use super::messages;
use super::request::bare_request;
use super::transport::{Answering, LargeReply, Lean, ReplyShape, Results};
use crate::answer::Answer;
use crate::engine::{Call, Get, OnFailure};
use crate::error::CallError;
use crate::inbound::{Identity, Invalidation, Peer, invalidate, read, within};
use crate::pb;
use crate::telemetry::Trace;
use bytes::Bytes;
use http::HeaderValue;
use http_body_util::Full;
use smallvec::smallvec;
use std::sync::Arc;
use std::time::Duration;
use tonic::server::{Grpc, UnaryService};
use tonic::{Code, Request, Response, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Get,
    BatchGet,
    MultiGet,
    Invalidate,
    InvalidateNamespace,
    Sync,
}

impl Method {
    pub const ALL: [Self; 6] =
        [Self::Get, Self::BatchGet, Self::MultiGet, Self::Invalidate, Self::InvalidateNamespace, Self::Sync];

    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "Get",
            Self::BatchGet => "BatchGet",
            Self::MultiGet => "MultiGet",
            Self::Invalidate => "Invalidate",
            Self::InvalidateNamespace => "InvalidateNamespace",
            Self::Sync => "Sync",
        }
    }
}

/// Serves one call, with what the router read from its headers.
pub struct Handler {
    pub peer: Arc<Peer>,
    pub identity: Identity,
    pub timeout: Option<Duration>,
    pub trace: Option<Box<Trace>>,
}

impl Handler {
    /// Calls tonic directly, since its generated server would add three allocations to each call.
    pub fn serve(self, method: Method, encoding: Option<HeaderValue>, body: Bytes) -> Answering {
        match method {
            Method::Get => Box::pin(async move { unary(encoding, body, |message| self.get(message)).await }),
            Method::BatchGet | Method::MultiGet => {
                Box::pin(async move { unary(encoding, body, |message| self.get_many(method, message)).await })
            }
            Method::Invalidate | Method::InvalidateNamespace | Method::Sync => {
                Box::pin(async move { unary(encoding, body, |message| self.invalidate(method, message)).await })
            }
        }
    }

    pub fn finish<T>(&self, outcome: Result<T, CallError>) -> Result<T, Status> {
        let error = outcome.as_ref().err().map(|failure| failure.error);
        let outcome = outcome.map_err(Status::from);
        if let Some(trace) = &self.trace {
            trace.note_number("rpc.grpc.status_code", outcome.as_ref().map_or_else(Status::code, |_| Code::Ok) as i64);
            trace.note_errors(error);
        }
        outcome
    }

    fn call(&self, on_failure: OnFailure) -> Call<'_> {
        Call { on_failure, timeout: self.timeout, trace: self.trace.as_deref() }
    }

    async fn get(&self, message: Bytes) -> Result<Response<Results>, Status> {
        let (gets, call) = ([messages::get(&message)?], self.call(OnFailure::FailCall));
        let mut reply = Results { shape: ReplyShape::Get, results: smallvec![Ok(Answer::default())] };
        let outcome = read(&self.peer, self.identity, &gets, call, &mut reply.results).await;
        let room = self.finish(outcome.map_err(|failure| failure.error.into()))?;
        Ok(LargeReply::response_if_it_has(room, reply))
    }

    async fn get_many(&self, method: Method, message: Bytes) -> Result<Response<Results>, Status> {
        let (gets, shape, on_failure): (Vec<Get>, _, _) = match method {
            Method::MultiGet => (messages::multi_get(&message)?, ReplyShape::MultiGet, OnFailure::FailKey),
            _ => (messages::batch_get(&message)?, ReplyShape::BatchGet, OnFailure::FailCall),
        };
        let _held = self.peer.account.hold_keys(gets.len());
        let mut reply = Results { shape, results: vec![Ok(Answer::default()); gets.len()].into() };
        let outcome = read(&self.peer, self.identity, &gets, self.call(on_failure), &mut reply.results).await;
        if let Some(trace) = &self.trace {
            trace.note_errors(reply.results.iter().filter_map(|result| result.as_ref().err().copied()));
        }
        Ok(LargeReply::response_if_it_has(self.finish(outcome)?, reply))
    }

    async fn invalidate(&self, method: Method, message: Bytes) -> Result<Response<Results>, Status> {
        let mut keys = Vec::new();
        let (namespace, what) = match method {
            Method::Sync => (messages::sync(&message)?, Invalidation::Sync),
            Method::InvalidateNamespace => (messages::invalidate_namespace(&message)?, Invalidation::Namespace),
            _ => {
                let namespace;
                (namespace, keys) = messages::invalidate(&message)?;
                (namespace, Invalidation::Keys(&keys))
            }
        };
        let _held = self.peer.account.hold_keys(keys.len());
        let outcome = within(&mut { self.timeout }, invalidate(&self.peer, self.identity, namespace, what)).await;
        self.finish(outcome.unwrap_or_else(|late| Err(late.into())))?;
        // These stop compiling if a reply gains a field, which would otherwise never be sent.
        let _ = (pb::InvalidateResponse {}, pb::InvalidateNamespaceResponse {}, pb::SyncResponse {});
        Ok(Response::new(Results::default()))
    }
}

async fn unary<Work>(
    encoding: Option<HeaderValue>,
    body: Bytes,
    method: impl Fn(Bytes) -> Work,
) -> http::Response<tonic::body::Body>
where
    Work: Future<Output = Result<Response<Results>, Status>>,
{
    // tonic allocates what a message says its length is.
    let mut grpc = Grpc::new(Lean).max_decoding_message_size(body.len());
    grpc.unary(Unary(method), bare_request(encoding, Full::new(body))).await
}

struct Unary<F>(F);

impl<F, Work> UnaryService<Bytes> for Unary<F>
where
    F: Fn(Bytes) -> Work,
    Work: Future<Output = Result<Response<Results>, Status>>,
{
    type Response = Results;
    type Future = Work;

    fn call(&mut self, request: Request<Bytes>) -> Work {
        self.0(request.into_inner())
    }
}
