//! Probes, metrics and the status page.
#![allow(unused)]

use crate::engine::Engine;
use std::sync::{Arc, atomic::AtomicBool};
use tokio_util::sync::CancellationToken;

pub struct Admin {
    pub engine: Arc<Engine>,
    pub ready: Arc<AtomicBool>,
    /// Whether a bearer token has the admin grant; `None` when no `auth` is configured.
    pub is_admin: Option<Arc<dyn Fn(&str) -> bool + Send + Sync>>,
}

pub async fn serve(listener: tokio::net::TcpListener, admin: Admin, shutdown: CancellationToken) {
    shutdown.cancelled().await
}
