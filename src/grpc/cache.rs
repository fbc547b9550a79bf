//! `CacheService`.

use super::request::bare_request;
use super::status::is_fault_of_server;
use super::transport::{Answering, Answers, LargeReply, Lean};
use crate::answer::Answer;
use crate::engine::{Call, MAX_GET_KEYS, MAX_INVALIDATE_KEYS};
use crate::error::CallError;
use crate::inbound::{Grant, Identity, Peer, read, within};
use crate::pb::wire;
use crate::telemetry::Trace;
use bytes::Bytes;
use http::HeaderValue;
use http_body_util::Full;
use prost::Message;
use std::slice;
use std::sync::Arc;
use std::time::Duration;
use tonic::server::{Grpc, UnaryService};
use tonic::{Code, Request, Response, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Get,
    BatchGet,
    Invalidate,
    InvalidateNamespace,
    Sync,
}

impl Method {
    pub const ALL: [Self; 5] = [Self::Get, Self::BatchGet, Self::Invalidate, Self::InvalidateNamespace, Self::Sync];

    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "Get",
            Self::BatchGet => "BatchGet",
            Self::Invalidate => "Invalidate",
            Self::InvalidateNamespace => "InvalidateNamespace",
            Self::Sync => "Sync",
        }
    }

    /// `None` where the request has no list of keys.
    pub fn max_keys(self) -> Option<usize> {
        match self {
            Self::BatchGet => Some(MAX_GET_KEYS),
            Self::Invalidate => Some(MAX_INVALIDATE_KEYS),
            Self::Get | Self::InvalidateNamespace | Self::Sync => None,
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
            Method::Get => Box::pin(async move { unary(encoding, body, |request| self.get(request)).await }),
            Method::BatchGet => Box::pin(async move { unary(encoding, body, |request| self.batch_get(request)).await }),
            Method::Invalidate => {
                Box::pin(async move { unary(encoding, body, |request| self.invalidate(request)).await })
            }
            Method::Sync => Box::pin(async move { unary(encoding, body, |request| self.sync(request)).await }),
            Method::InvalidateNamespace => {
                Box::pin(async move { unary(encoding, body, |request| self.invalidate_namespace(request)).await })
            }
        }
    }

    pub fn finish<T>(&self, outcome: Result<T, CallError>) -> Result<T, Status> {
        let fault = outcome.as_ref().err().map(|failure| failure.error).filter(|error| is_fault_of_server(*error));
        let outcome = outcome.map_err(Status::from);
        if let Some(trace) = &self.trace {
            let code = outcome.as_ref().map_or_else(Status::code, |_| Code::Ok);
            trace.answered(code.into(), fault.map(|error| error.reason()));
        }
        outcome
    }

    fn call(&self, require_fresh: bool, allow_fallback: bool) -> Call<'_> {
        Call { require_fresh, allow_fallback, timeout: self.timeout, trace: self.trace.as_deref() }
    }

    async fn invalidating(
        &self,
        namespace: &[u8],
        work: impl Future<Output = Result<(), CallError>>,
    ) -> Result<(), CallError> {
        self.peer.auth.require(self.identity, Grant::Invalidate(namespace))?;
        let mut time_left = self.timeout;
        within(&mut time_left, work).await?
    }

    async fn get(&self, request: wire::GetRequest) -> Result<Response<Answer>, Status> {
        let wire::GetRequest { namespace, key, require_fresh, allow_fallback } = request;
        let (call, mut answer) = (self.call(require_fresh, allow_fallback), Answer::default());
        let outcome =
            read(&self.peer, self.identity, &namespace, slice::from_ref(&key), call, slice::from_mut(&mut answer))
                .await;
        Ok(match self.finish(outcome.map_err(|failure| failure.error.into()))? {
            Some(room) => LargeReply::response(vec![answer], room),
            None => Response::new(answer),
        })
    }

    async fn batch_get(&self, request: wire::BatchGetRequest) -> Result<Response<Vec<Answer>>, Status> {
        let wire::BatchGetRequest { namespace, keys, require_fresh, allow_fallback } = request;
        let (call, mut results) = (self.call(require_fresh, allow_fallback), vec![Answer::default(); keys.len()]);
        let outcome = read(&self.peer, self.identity, &namespace, &keys, call, &mut results).await;
        Ok(match self.finish(outcome)? {
            Some(room) => LargeReply::response(results, room),
            None => Response::new(results),
        })
    }

    async fn invalidate(&self, request: wire::InvalidateRequest) -> Result<Response<wire::InvalidateResponse>, Status> {
        let wire::InvalidateRequest { namespace, keys } = request;
        self.finish(self.invalidating(&namespace, self.peer.engine.invalidate(&namespace, &keys)).await)?;
        Ok(Response::new(wire::InvalidateResponse {}))
    }

    async fn sync(&self, request: wire::SyncRequest) -> Result<Response<wire::SyncResponse>, Status> {
        let wire::SyncRequest { namespace } = request;
        let syncing = async {
            let grant = if namespace.is_empty() { Grant::InvalidateAny } else { Grant::Invalidate(&namespace) };
            self.peer.auth.require(self.identity, grant)?;
            within(&mut { self.timeout }, self.peer.following.sync(&namespace)).await?
        };
        self.finish(syncing.await.map_err(CallError::from))?;
        Ok(Response::new(wire::SyncResponse {}))
    }

    async fn invalidate_namespace(
        &self,
        request: wire::InvalidateNamespaceRequest,
    ) -> Result<Response<wire::InvalidateNamespaceResponse>, Status> {
        let wire::InvalidateNamespaceRequest { namespace } = request;
        self.finish(self.invalidating(&namespace, self.peer.engine.invalidate_namespace(&namespace)).await)?;
        Ok(Response::new(wire::InvalidateNamespaceResponse {}))
    }
}

async fn unary<Asked, Reply, Work>(
    encoding: Option<HeaderValue>,
    body: Bytes,
    method: impl Fn(Asked) -> Work,
) -> http::Response<tonic::body::Body>
where
    Asked: Message + Default + 'static,
    Reply: Answers + Send + 'static,
    Work: Future<Output = Result<Response<Reply>, Status>>,
{
    // tonic allocates what a message says its length is.
    let mut grpc = Grpc::new(Lean::default()).max_decoding_message_size(body.len());
    grpc.unary(Unary(method), bare_request(encoding, Full::new(body))).await
}

struct Unary<F>(F);

impl<F, Asked, Reply, Work> UnaryService<Asked> for Unary<F>
where
    F: Fn(Asked) -> Work,
    Work: Future<Output = Result<Response<Reply>, Status>>,
{
    type Response = Reply;
    type Future = Work;

    fn call(&mut self, request: Request<Asked>) -> Work {
        self.0(request.into_inner())
    }
}
