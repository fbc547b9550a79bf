//! `AdminService`. The router has checked the grant.

use crate::engine::Engine;
use crate::pb::{self, admin_service_server::AdminService};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use serde::{Serialize, de::DeserializeOwned};
use std::sync::Arc;
use tonic::{Request, Response, Status};

pub struct Admin(pub Arc<Engine>);

#[tonic::async_trait]
impl AdminService for Admin {
    type WarmStream = BoxStream<'static, Result<pb::WarmResponse, Status>>;

    async fn status(&self, _: Request<pb::StatusRequest>) -> Result<Response<pb::StatusResponse>, Status> {
        Ok(Response::new(to_message(self.0.status())))
    }

    async fn warm(&self, request: Request<pb::WarmRequest>) -> Result<Response<Self::WarmStream>, Status> {
        let progress = self.0.warm(request.get_ref().namespace.as_bytes())?;
        Ok(Response::new(progress.map_ok(to_message).map_err(Status::from).boxed()))
    }
}

/// By the fields' names. A field that only one side has is an error, which every test of the call would show.
fn to_message<Message: DeserializeOwned>(report: impl Serialize) -> Message {
    serde_json::to_value(report).and_then(serde_json::from_value).expect("`status.rs` and `admin.proto` agree")
}
