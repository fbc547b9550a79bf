//! The wiring, and the order of starting and stopping.

use crate::admin::{self, Admin};
use crate::config::{self, Config};
use crate::engine::Engine;
use crate::grpc::{Auth, Health, Server, Tls};
use crate::policy::Policy;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// How long the admin listener gets to finish its requests.
const ADMIN_DRAIN: Duration = Duration::from_millis(500);

pub struct Listeners {
    pub grpc: TcpListener,
    pub admin: TcpListener,
}

/// Serves until `shutdown`. Then it turns readiness off, waits, drains and gives up the lease.
pub async fn run(
    config: Config,
    policies: Vec<Policy>,
    listeners: Listeners,
    shutdown: CancellationToken,
) -> Result<(), String> {
    let tls = config.tls.as_ref().map(Tls::load).transpose()?;
    let engine = Engine::start(&config, policies.clone())?;
    let auth = Arc::new(Auth::new(config.auth.clone()));
    let health = Health::not_ready().await;
    let (draining, stopped) = (CancellationToken::new(), CancellationToken::new());

    let is_admin = config.auth.as_ref().map(|_| auth.clone());
    let is_admin = is_admin.map(|auth| Arc::new(move |authorization: &[u8]| auth.is_admin(authorization)) as _);
    let admin = Admin { engine: engine.clone(), ready: health.flag(), is_admin };
    let admin = AbortOnDropHandle::new(tokio::spawn(admin::serve(listeners.admin, admin, stopped.clone())));

    let mut watchers = JoinSet::new();
    let watched = engine.clone();
    let apply = move |policies, problems| watched.apply(policies, problems);
    watchers.spawn(config::watch_policies(&config, policies, apply, shutdown.clone()));
    if let Some(tls) = &tls {
        watchers.spawn(tls.clone().follow_files());
    }

    shutdown.run_until_cancelled(engine.joined()).await.transpose()?;
    let server = Server::new(&config, engine.clone(), auth, &health, tls);
    let grpc = AbortOnDropHandle::new(tokio::spawn(server.serve(listeners.grpc, draining.clone())));

    if shutdown.run_until_cancelled(engine.warmed()).await.is_some() {
        health.set_ready(true).await;
        tracing::info!("ready");
        shutdown.cancelled().await;
        health.set_ready(false).await;
        // Load balancers take a while to notice, and go on sending calls meanwhile.
        tracing::info!(delay = ?config.shutdown.delay, "shutting down");
        sleep(config.shutdown.delay).await;
    }

    draining.cancel();
    health.end_watches().await;
    let drained = grpc.await;
    engine.stop().await;
    stopped.cancel();
    let _ = timeout(ADMIN_DRAIN, admin).await;
    tracing::info!("stopped");
    drained.map_err(|error| format!("the gRPC listener failed: {error}"))
}
