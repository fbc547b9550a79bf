//! `AdminService`. The router has checked the `admin` grant.

use crate::error::Error;
use crate::inbound::{Backend, Grant};
use crate::pb::{self, admin_service_server::AdminService};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use serde::{Serialize, de::DeserializeOwned};
use tonic::{Request, Response, Status};

pub struct AdminHandler(pub Backend);

impl AdminHandler {
    /// For a call that shows the namespace's keys or rows.
    fn require_read<T>(&self, request: &Request<T>, namespace: &str) -> Result<(), Error> {
        let identity = request.extensions().get().copied().unwrap_or_default();
        self.0.auth.require(identity, Grant::Read(namespace.as_bytes()))
    }
}

#[tonic::async_trait]
impl AdminService for AdminHandler {
    type WarmStream = BoxStream<'static, Result<pb::WarmResponse, Status>>;
    type AuditStream = BoxStream<'static, Result<pb::AuditResponse, Status>>;

    async fn status(&self, _: Request<pb::StatusRequest>) -> Result<Response<pb::StatusResponse>, Status> {
        Ok(Response::new(to_message(self.0.engine.status())))
    }

    async fn warm(&self, request: Request<pb::WarmRequest>) -> Result<Response<Self::WarmStream>, Status> {
        let progress = self.0.engine.warm(request.get_ref().namespace.as_bytes())?;
        Ok(Response::new(progress.map_ok(to_message).map_err(Status::from).boxed()))
    }

    async fn explain(&self, request: Request<pb::ExplainRequest>) -> Result<Response<pb::ExplainResponse>, Status> {
        let pb::ExplainRequest { namespace, key } = request.get_ref();
        self.require_read(&request, namespace)?;
        Ok(Response::new(to_message(self.0.engine.explain(namespace.as_bytes(), key.as_bytes()).await?)))
    }

    async fn audit(&self, request: Request<pb::AuditRequest>) -> Result<Response<Self::AuditStream>, Status> {
        let pb::AuditRequest { namespace, keys } = request.get_ref();
        self.require_read(&request, namespace)?;
        let progress = self.0.engine.audit(namespace.as_bytes(), *keys as usize)?;
        Ok(Response::new(progress.map_ok(to_message).map_err(Status::from).boxed()))
    }
}

/// By the fields' names. A field that only one side has is an error, which every test of the call would show.
fn to_message<Message: DeserializeOwned>(report: impl Serialize) -> Message {
    serde_json::to_value(report).and_then(serde_json::from_value).expect("`status.rs` and `admin.proto` agree")
}
