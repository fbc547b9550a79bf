//! Logs what h2 refuses by itself, of which the client sees only a closed connection or a reset call.

use crate::telemetry::{Malformed, Throttle, take_malformed};
use std::net::SocketAddr;

pub fn log_bad_greeting(client: SocketAddr, error: &h2::Error) {
    static LOG: Throttle = Throttle::new();
    // A port check connects and leaves, which is an I/O error.
    if error.is_library()
        && let Some(suppressed) = LOG.admit()
    {
        tracing::warn!(%client, suppressed, "closed a connection that did not begin as HTTP/2 (HTTP/1, or stray TLS)");
    }
}

pub fn log_closing(client: SocketAddr, error: &h2::Error) {
    static LOG: Throttle = Throttle::new();
    if error.is_library()
        && let Some(suppressed) = LOG.admit()
    {
        tracing::warn!(%client, %error, suppressed, "closed a connection that broke a rule or limit of HTTP/2");
    }
}

/// Call it right after polling h2, on the same thread.
pub fn log_malformed_call(client: SocketAddr) {
    static LOG: Throttle = Throttle::new();
    let cause = match take_malformed() {
        Some(Malformed::Authority) => {
            "its :authority is not one host and port; set grpc.default_authority in the client"
        }
        Some(Malformed::OtherHeader) => "its :method, :scheme or :path is missing or not valid",
        None => return,
    };
    if let Some(suppressed) = LOG.admit() {
        tracing::warn!(%client, cause, suppressed, "reset a malformed call");
    }
}
