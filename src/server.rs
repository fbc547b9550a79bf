//! The wiring, and the order of starting and stopping.

mod tasks;

use crate::admin::{self, Admin};
use crate::config::{self, Config, ConnectionsConfig, PolicyUser};
use crate::engine::Engine;
use crate::follow::Following;
use crate::grpc::{self, Health};
use crate::inbound::{Auth, Backend, Inbound, Memory, OpenFiles, Tls};
use crate::policy::Policy;
use crate::status::Phase;
use crate::{http, resp, telemetry};
use futures_util::future::BoxFuture;
use std::sync::Arc;
use std::time::Duration;
use tasks::ServerTasks;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// How long the admin listener gets to finish its requests.
const ADMIN_DRAIN: Duration = Duration::from_millis(500);
const ADMIN_LISTENER: &str = "the admin listener";
const RESIGNING: Duration = Duration::from_millis(500);
const FOLLOWING: &str = "following the origins";
const GRPC_LISTENER: &str = "the gRPC listener";
const RESP_LISTENER: &str = "the listener for the Redis protocol";
const HTTP_LISTENER: &str = "the HTTP listener";

pub struct Listeners {
    pub grpc: TcpListener,
    pub resp: Option<TcpListener>,
    pub http: Option<TcpListener>,
    pub admin: TcpListener,
}

struct Served(Arc<Engine>, Arc<Following>);

impl PolicyUser for Served {
    fn objections(&self, policy: &Policy) -> BoxFuture<'_, Vec<String>> {
        let source = self.0.trial_source(policy);
        Box::pin(async move { source.objections().await })
    }

    fn apply(&self, policies: Vec<Policy>, problems: Vec<String>) {
        self.0.apply(policies, problems);
        self.1.take_policies();
    }
}

/// Serves until `shutdown`. Then it turns readiness off, waits, drains and gives up the lease.
///
/// If a background task ends sooner, it stops in the same way but without the wait, and returns which one it was.
pub async fn run(
    config: Config,
    policies: Vec<Policy>,
    listeners: Listeners,
    shutdown: CancellationToken,
) -> Result<(), String> {
    let tls = config.tls.as_ref().map(Tls::load).transpose()?;
    let open_files = OpenFiles::share_out(&config)?;
    let engine = Engine::start(&config, policies.clone())?;
    let following = Following::new(&config, engine.clone())?;
    let auth = Arc::new(Auth::new(config.auth.clone()));
    let health = Health::not_ready().await;
    let (draining, stopped) = (CancellationToken::new(), CancellationToken::new());

    let mut tasks = ServerTasks::default();
    let admin = Admin {
        engine: engine.clone(),
        auth: config.auth.is_some().then(|| auth.clone()),
        max_connections: open_files.admin,
    };
    tasks.spawn(ADMIN_LISTENER, admin::serve(listeners.admin, admin, stopped.clone()));
    let stop_following = CancellationToken::new();
    let run_following = stop_following.clone().run_until_cancelled_owned(following.clone().run());
    tasks.spawn(FOLLOWING, async { _ = run_following.await });
    let watching = config::watch_policies(&config, policies, Served(engine.clone(), following.clone()));
    let watching = draining.clone().run_until_cancelled_owned(watching);
    tasks.spawn("the policy watcher", async { _ = watching.await });
    if let Some(tls) = &tls {
        tasks.spawn("the TLS watcher", tls.clone().follow_files());
    }
    let supervised = engine.clone();
    tasks.spawn("the engine", async move {
        let task = supervised.failed().await;
        tracing::error!(task, "a background task of the engine has died");
    });
    tasks.spawn("the export of traces", telemetry::export_ended());

    let joined = tasks.supervise(shutdown.run_until_cancelled(engine.joined())).await?;
    joined.transpose()?;
    let limits = ConnectionsConfig { max: open_files.callers, ..config.connections };
    let memory = Memory::new(config.l1_capacity, engine.row_memory().clone());
    let inbound = Inbound::new(limits, memory, tls, config.shutdown.drain);
    let backend = Backend { engine: engine.clone(), following: following.clone(), auth };
    if let Some((listener, resp)) = listeners.resp.zip(config.resp) {
        let server = resp::Server { backend: backend.clone(), allow_unverified: resp.allow_unverified };
        tasks.spawn(RESP_LISTENER, inbound.clone().serve(listener, server, draining.clone()));
    }
    if let Some((listener, address)) = listeners.http.zip(config.http_listen) {
        let server = http::Server { backend: backend.clone(), is_loopback: address.ip().to_canonical().is_loopback() };
        tasks.spawn(HTTP_LISTENER, inbound.clone().serve(listener, server, draining.clone()));
    }
    let server = grpc::Server::new(backend, &health, limits.max_streams);
    tasks.spawn(GRPC_LISTENER, inbound.serve(listeners.grpc, server, draining.clone()));

    let served = tasks.supervise(be_ready(&engine, &health, &shutdown, config.shutdown.delay)).await;

    enter(Phase::Draining, &engine, &health).await;
    draining.cancel();
    health.end_watches().await;
    let mut drained = Ok(());
    for listener in [GRPC_LISTENER, RESP_LISTENER, HTTP_LISTENER] {
        drained = drained.and(tasks.join(listener).await);
    }
    stop_following.cancel();
    let _ = tasks.join(FOLLOWING).await;
    let _ = timeout(RESIGNING, following.resign()).await;
    engine.stop().await;
    stopped.cancel();
    let _ = timeout(ADMIN_DRAIN, tasks.join(ADMIN_LISTENER)).await;
    tracing::info!("stopped");
    served.and(drained)
}

/// Keeps readiness on from the end of the warm-up until `shutdown`, and then waits for `delay`.
async fn be_ready(engine: &Engine, health: &Health, shutdown: &CancellationToken, delay: Duration) {
    if shutdown.run_until_cancelled(engine.warmed()).await.is_none() {
        return;
    }
    enter(Phase::Serving, engine, health).await;
    tracing::info!("ready");
    shutdown.cancelled().await;
    enter(Phase::Draining, engine, health).await;
    // Load balancers take a while to notice, and go on sending calls meanwhile.
    tracing::info!(?delay, "shutting down");
    sleep(delay).await;
}

async fn enter(phase: Phase, engine: &Engine, health: &Health) {
    health.set_ready(phase == Phase::Serving).await;
    engine.set_phase(phase);
}
