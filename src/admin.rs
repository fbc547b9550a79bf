//! Probes, metrics and the status page.

mod access;
mod metrics;
mod page;
mod transport;

use crate::{engine::Engine, inbound::Auth, status::Phase, status::Status};
use access::{Access, Refusal};
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, middleware, routing::get};
use std::sync::Arc;
use tokio::{net::TcpListener, sync::Mutex};
use tokio_util::sync::CancellationToken;

pub struct Admin {
    pub engine: Arc<Engine>,
    /// `None` when no `auth` is configured.
    pub auth: Option<Arc<Auth>>,
    pub max_connections: usize,
}

struct AdminContext {
    engine: Arc<Engine>,
    access: Access,
    rendering: Arc<Mutex<()>>,
}

pub async fn serve(listener: TcpListener, admin: Admin, shutdown: CancellationToken) {
    let loopback = listener.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback());
    let access = if loopback { Access::Loopback } else { Access::Remote(admin.auth) };
    let context = AdminContext { engine: admin.engine, access, rendering: Arc::default() };
    let router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .route("/status.json", get(status_json))
        .route("/", get(status_page))
        .layer(middleware::map_response(forbid_caching_and_sniffing))
        .with_state(Arc::new(context));
    shutdown.run_until_cancelled(transport::serve(listener, router, admin.max_connections)).await;
}

impl AdminContext {
    /// A snapshot of many namespaces takes milliseconds, so one is rendered at a time, off the threads that serve hits.
    async fn render(&self, render: fn(Status) -> Response) -> Response {
        let turn = self.rendering.clone().lock_owned().await;
        let engine = self.engine.clone();
        let rendered = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            render(engine.status())
        });
        rendered.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    }
}

async fn readiness(State(context): State<Arc<AdminContext>>) -> impl IntoResponse {
    if context.engine.phase() == Phase::Serving {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready: warming up or shutting down\n")
    }
}

async fn scrape(State(context): State<Arc<AdminContext>>) -> Response {
    context.render(metrics::response).await
}

async fn status_json(State(context): State<Arc<AdminContext>>, headers: HeaderMap) -> Result<Response, Refusal> {
    context.access.check(&headers)?;
    Ok(context.render(|status| Json(status).into_response()).await)
}

async fn status_page(State(context): State<Arc<AdminContext>>, headers: HeaderMap) -> Response {
    match context.access.check(&headers) {
        Ok(()) => page::response(),
        // A browser cannot add a token to a navigation. The page holds no data, and asks for one.
        Err(Refusal::TokenNeeded) => (StatusCode::UNAUTHORIZED, access::CHALLENGE, page::response()).into_response(),
        Err(refusal) => refusal.into_response(),
    }
}

async fn forbid_caching_and_sniffing(mut response: Response) -> Response {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
