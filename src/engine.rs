//! Engine.
#![allow(unused)]

use crate::{
    clock::Moment,
    config::Config,
    error::{CallError, Error},
    pb,
    policy::Policy,
    telemetry::Trace,
};
use futures_util::stream::BoxStream;
use std::{sync::Arc, time::Duration};

pub const MAX_GET_KEYS: usize = 1_000;
pub const MAX_INVALIDATE_KEYS: usize = 10_000;

#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub require_fresh: bool,
    pub allow_fallback: bool,
    /// The engine enforces it.
    pub timeout: Option<Duration>,
    pub trace: Option<&'a Trace>,
}

pub struct Engine;

impl Engine {
    /// Starts the background tasks; waits for neither Redis nor an origin. Errors are for a person.
    pub fn start(config: &Config, policies: Vec<Policy>) -> Result<Arc<Self>, String> {
        unimplemented!()
    }
    /// Returns once the first try for a lease has ended, in bounded time. Accept calls after it.
    pub async fn joined(&self) {}
    /// Returns once warm-up has ended or run out of time. Readiness waits for it.
    pub async fn warmed(&self) {}
    /// Makes these the policies (the whole set). Unchanged ones keep their cache. `problems` show in `status`.
    pub fn apply(&self, policies: Vec<Policy>, problems: Vec<String>) {}
    /// Writes one answer per key; `answers` is as long as `keys`. Ready at the first poll when L1 has them all.
    pub async fn get(
        &self,
        namespace: &[u8],
        keys: &[bytes::Bytes],
        call: Call<'_>,
        answers: &mut [pb::wire::GetResponse],
    ) -> Result<(), CallError> {
        unimplemented!()
    }
    /// Goes on to its end if the future is dropped, so the caller may put a deadline around it.
    pub async fn invalidate(&self, namespace: &[u8], keys: &[bytes::Bytes]) -> Result<(), CallError> {
        unimplemented!()
    }
    pub async fn invalidate_namespace(&self, namespace: &[u8]) -> Result<(), CallError> {
        unimplemented!()
    }
    pub fn warm(&self, namespace: &[u8]) -> Result<BoxStream<'static, Result<pb::WarmResponse, Error>>, Error> {
        unimplemented!()
    }
    pub fn status(&self) -> pb::StatusResponse {
        unimplemented!()
    }
    /// Stops the background tasks and gives up the lease, in at most about 2 s. Call it after draining.
    pub async fn stop(&self) {}
}

/// For `cachegate check`: connects and runs what the gateway needs. `Ok` describes the server.
pub async fn check_redis(config: &crate::config::RedisConfig) -> Result<String, String> {
    unimplemented!()
}
