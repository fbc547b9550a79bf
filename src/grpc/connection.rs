//! Supervises one connection from a task of its own, so that its turns poll no timer.

use super::buffers::Stream;
use super::lifetime::{Lifetime, Observed, TICK, Verdict};
use super::pump::{Signals, pump};
use super::router::Peer;
use crate::clock::Moment;
use crate::config::ConnectionsConfig;
use crate::telemetry::Throttle;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// Serves until the client leaves or `Lifetime` closes the connection. `retire` sends GOAWAY.
pub async fn serve(
    stream: Box<dyn Stream>,
    address: SocketAddr,
    peer: Arc<Peer>,
    limits: ConnectionsConfig,
    retire: CancellationToken,
) {
    static STALLED: Throttle = Throttle::new();
    let (account, signals) = (peer.account.clone(), Arc::new(Signals::default()));
    let mut pump =
        AbortOnDropHandle::new(tokio::spawn(pump(stream, address, peer, limits.max_streams, signals.clone())));
    let (mut lifetime, mut rest, mut is_retired) = (Lifetime::new(&limits, Moment::now()), None, false);
    loop {
        tokio::select! {
            _ = &mut pump => return,
            () = sleep(rest.unwrap_or(TICK)) => {}
            () = signals.stirred.notified(), if rest.is_some() => {}
            () = retire.cancelled(), if !is_retired => {
                is_retired = true;
                lifetime.retire();
            }
        }
        if rest.take().is_some() {
            lifetime.resume(Moment::now());
        }
        let seen = Observed {
            greeted: signals.greeted.load(Relaxed),
            has_calls: signals.called.swap(false, Relaxed) || account.running() > 0,
            has_unsent: account.has_unsent(),
            sent: account.sent(),
            is_in_the_way: account.is_in_the_way(),
        };
        match lifetime.judge(seen, Moment::now()) {
            Verdict::Watch => {}
            Verdict::Rest(time) => rest = Some(time),
            Verdict::GoAway => signals.go_away(),
            Verdict::Close => return,
            Verdict::CloseStalled => break,
        }
    }
    if let Some(suppressed) = STALLED.admit() {
        tracing::warn!(client = %address, suppressed, "closed a connection that did not read its replies");
    }
}
