//! `CacheService`.

use super::auth::{Grant, Identity};
use super::memory::Room;
use super::reply::{self, LargeReply, Shape};
use super::request::within;
use super::router::Peer;
use super::status::is_fault_of_server;
use crate::engine::Call;
use crate::error::CallError;
use crate::pb::wire::{self, GetResponse, cache_service_server::CacheService};
use crate::telemetry::Trace;
use bytes::Bytes;
use std::slice;
use std::sync::Arc;
use std::time::Duration;
use tonic::{Code, Request, Response, Status};

/// Serves one call, with what the router read from its headers.
pub struct Handler {
    pub peer: Arc<Peer>,
    pub identity: Identity,
    pub timeout: Option<Duration>,
    pub trace: Option<Box<Trace>>,
}

impl Handler {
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

    /// Fills `answers`, and returns the room for them if they make a large reply.
    async fn read(
        &self,
        namespace: &[u8],
        keys: &[Bytes],
        mut call: Call<'_>,
        answers: &mut [GetResponse],
    ) -> Result<Option<Room>, CallError> {
        let Peer { services, account } = &*self.peer;
        services.auth.require(self.identity, Grant::Read(namespace))?;
        let mut reserved: Option<Room> = None;
        loop {
            services.engine.get(namespace, keys, call, answers).await?;
            let size = reply::size(answers)?;
            if !account.needs_room(size) {
                return Ok(None);
            }
            if let Some(room) = reserved.filter(|room| room.bytes >= size).or_else(|| account.try_reserve(size)) {
                return Ok(Some(room));
            }
            // To wait with the rows in hand would keep them in memory after L1 has let them go.
            answers.fill(GetResponse::default());
            reserved = Some(Box::pin(within(&mut call.timeout, account.reserve(size))).await?);
        }
    }

    async fn invalidating(
        &self,
        namespace: &[u8],
        work: impl Future<Output = Result<(), CallError>>,
    ) -> Result<(), CallError> {
        self.peer.services.auth.require(self.identity, Grant::Invalidate(namespace))?;
        within(&mut { self.timeout }, work).await?
    }
}

#[tonic::async_trait]
impl CacheService for Handler {
    async fn get(&self, request: Request<wire::GetRequest>) -> Result<Response<GetResponse>, Status> {
        let wire::GetRequest { namespace, key, require_fresh, allow_fallback } = request.into_inner();
        let (call, mut answer) = (self.call(require_fresh, allow_fallback), GetResponse::default());
        let outcome = self.read(&namespace, slice::from_ref(&key), call, slice::from_mut(&mut answer)).await;
        Ok(match self.finish(outcome.map_err(|failure| failure.error.into()))? {
            Some(room) => LargeReply::response(Shape::Get, vec![answer], room),
            None => Response::new(answer),
        })
    }

    async fn batch_get(
        &self,
        request: Request<wire::BatchGetRequest>,
    ) -> Result<Response<wire::BatchGetResponse>, Status> {
        let wire::BatchGetRequest { namespace, keys, require_fresh, allow_fallback } = request.into_inner();
        let mut results = vec![GetResponse::default(); keys.len()];
        let outcome = self.read(&namespace, &keys, self.call(require_fresh, allow_fallback), &mut results).await;
        Ok(match self.finish(outcome)? {
            Some(room) => LargeReply::response(Shape::BatchGet, results, room),
            None => Response::new(wire::BatchGetResponse { results }),
        })
    }

    async fn invalidate(
        &self,
        request: Request<wire::InvalidateRequest>,
    ) -> Result<Response<wire::InvalidateResponse>, Status> {
        let wire::InvalidateRequest { namespace, keys } = request.into_inner();
        self.finish(self.invalidating(&namespace, self.peer.services.engine.invalidate(&namespace, &keys)).await)?;
        Ok(Response::new(wire::InvalidateResponse {}))
    }

    async fn invalidate_namespace(
        &self,
        request: Request<wire::InvalidateNamespaceRequest>,
    ) -> Result<Response<wire::InvalidateNamespaceResponse>, Status> {
        let namespace = request.into_inner().namespace;
        self.finish(self.invalidating(&namespace, self.peer.services.engine.invalidate_namespace(&namespace)).await)?;
        Ok(Response::new(wire::InvalidateNamespaceResponse {}))
    }
}
