//! Who may see the status page and its data.

use crate::inbound::{Auth, names_loopback};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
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
        let host = headers.get(header::HOST).map(|value| value.as_bytes());
        match self {
            Self::Loopback => host.is_some_and(names_loopback).then_some(()).ok_or(Refusal::ForeignHost),
            Self::Remote(None) => Err(Refusal::NoAuth),
            Self::Remote(Some(auth)) => match headers.get(header::AUTHORIZATION) {
                Some(authorization) if auth.is_admin(authorization.as_bytes()) => Ok(()),
                _ => Err(Refusal::TokenNeeded),
            },
        }
    }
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
