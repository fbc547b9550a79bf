//! Who may see the status page and its data.

use crate::inbound::Auth;
use axum::http::{HeaderMap, HeaderName, StatusCode, header, uri::Authority};
use axum::response::{IntoResponse, Response};
use std::net::IpAddr;
use std::sync::Arc;

pub const CHALLENGE: [(HeaderName, &str); 1] = [(header::WWW_AUTHENTICATE, "Bearer")];

/// Follows the listener's address and not the peer's, since a sidecar proxy makes every peer look local.
pub enum Access {
    Loopback,
    Remote(Option<Arc<Auth>>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the status page answers only to localhost or a loopback address in the Host header")]
    ForeignHost,
    #[error("the status page needs the bearer token of a client with `admin: true`")]
    TokenNeeded,
    #[error("admin_listen is not loopback, so the status page needs a client with `admin: true` under `auth`")]
    NoAuth,
}

impl Access {
    pub fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = headers.get(header::HOST).and_then(|value| value.to_str().ok());
        match self {
            // Any web site can point a name of its own at 127.0.0.1, but the browser then sends that name.
            Self::Loopback => host.is_some_and(names_loopback).then_some(()).ok_or(Refusal::ForeignHost),
            Self::Remote(None) => Err(Refusal::NoAuth),
            Self::Remote(Some(auth)) => match headers.get(header::AUTHORIZATION) {
                Some(authorization) if auth.is_admin(authorization.as_bytes()) => Ok(()),
                _ => Err(Refusal::TokenNeeded),
            },
        }
    }
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    })
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let message = format!("{self}\n");
        match self {
            Self::TokenNeeded => (StatusCode::UNAUTHORIZED, CHALLENGE, message).into_response(),
            Self::ForeignHost | Self::NoAuth => (StatusCode::FORBIDDEN, message).into_response(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_hosts_are_local() {
        for host in ["localhost", "LOCALHOST:9464", "127.0.0.1:9464", "127.8.0.1", "[::1]:9464", "[::ffff:127.0.0.1]"] {
            assert!(names_loopback(host), "{host}");
        }
        for host in ["", "example.com", "localhost.example.com", "127.0.0.1.example.com:9464", "0.0.0.0", "[::]"] {
            assert!(!names_loopback(host), "{host}");
        }
    }
}
