//! Supervises one connection from a task of its own, so that serving it polls no timer.

use super::activity::Activity;
use super::lifetime::{Lifetime, Observed, TICK, Verdict};
use super::memory::Account;
use crate::clock::Moment;
use crate::config::ConnectionsConfig;
use crate::socket::Socket;
use crate::telemetry::Throttle;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// An accepted connection, past its TLS handshake.
pub struct Connection {
    pub socket: Box<dyn Socket>,
    pub client: SocketAddr,
    pub account: Arc<Account>,
    pub activity: Arc<Activity>,
}

pub trait Protocol: Send + Sync + 'static {
    /// The names that TLS offers for it.
    const ALPN: &[&[u8]];

    /// Serves until either side closes. It is dropped if the connection outstays its limits.
    fn serve(&self, connection: Connection) -> impl Future<Output = io::Result<()>> + Send + 'static;
}

/// Ends when the client leaves, serving it panics or `Lifetime` closes it. `retire` asks the client to leave.
pub async fn supervise(
    protocol: &impl Protocol,
    connection: Connection,
    limits: ConnectionsConfig,
    retire: CancellationToken,
) {
    static STALLED: Throttle = Throttle::new();
    let (client, account, activity) = (connection.client, connection.account.clone(), connection.activity.clone());
    let mut serving = AbortOnDropHandle::new(tokio::spawn(protocol.serve(connection)));
    let mut lifetime = Lifetime::new(&limits, Moment::now());
    let mut rest = None;
    let mut is_retired = false;
    loop {
        tokio::select! {
            _ = &mut serving => return,
            () = sleep(rest.unwrap_or(TICK)) => {}
            () = activity.supervisor_woken(), if rest.is_some() => {}
            () = retire.cancelled(), if !is_retired => {
                is_retired = true;
                lifetime.retire();
            }
        }
        if rest.take().is_some() {
            lifetime.resume(Moment::now());
        }
        let seen = Observed {
            greeted: activity.has_greeted(),
            has_calls: activity.take_called() || account.running() > 0,
            has_unsent: account.has_unsent(),
            sent: account.sent(),
            is_in_the_way: account.is_in_the_way(),
            growth: account.growth(),
        };
        match lifetime.judge(seen, Moment::now()) {
            Verdict::Watch => {}
            Verdict::Rest(time) => rest = Some(time),
            Verdict::AskToLeave => activity.ask_to_leave(),
            Verdict::Close => break,
            Verdict::CloseStalled => {
                if let Some(suppressed) = STALLED.admit() {
                    tracing::warn!(%client, suppressed, "closed a connection that did not read its replies");
                }
                break;
            }
        }
    }
    // The socket has to be closed before its place goes to another.
    serving.abort();
    let _ = serving.await;
}
