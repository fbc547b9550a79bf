//! `AdminService`. The router has checked the grant.

use crate::engine::Engine;
use crate::pb::{self, admin_service_server::AdminService};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use std::sync::Arc;
use tonic::{Request, Response, Status};

pub struct Admin(pub Arc<Engine>);

#[tonic::async_trait]
impl AdminService for Admin {
    type WarmStream = BoxStream<'static, Result<pb::WarmResponse, Status>>;

    async fn status(&self, _: Request<pb::StatusRequest>) -> Result<Response<pb::StatusResponse>, Status> {
        Ok(Response::new(self.0.status()))
    }

    async fn warm(&self, request: Request<pb::WarmRequest>) -> Result<Response<Self::WarmStream>, Status> {
        let progress = self.0.warm(request.get_ref().namespace.as_bytes())?;
        Ok(Response::new(progress.map_err(Status::from).boxed()))
    }
}
