//! The gRPC services and their transport.
//!
//! A call goes `listener` → `connection` → `router` → `cache` or `admin`, and back through `reply` and `socket`.

mod admin;
mod auth;
mod cache;
pub(crate) mod codec;
mod connection;
mod health;
mod lifetime;
mod listener;
mod memory;
mod reply;
mod request;
mod router;
mod socket;
mod status;
mod tls;

pub use auth::Auth;
pub use health::Health;
pub use listener::Server;
pub use reply::MAX_REPLY_BYTES;
pub use request::MAX_REQUEST_BYTES;
pub use tls::Tls;
