//! The gRPC services and their transport.
//!
//! A call goes `listener` → `connection` → `pump` → `router` → `cache` or `admin`, and back through `reply` and `stream`.

mod admin;
mod auth;
mod buffers;
mod cache;
mod codec;
mod connection;
mod faults;
mod health;
mod lifetime;
mod listener;
mod memory;
mod pump;
mod reply;
mod request;
mod router;
mod status;
mod stream;
mod tls;

pub use auth::Auth;
pub use health::Health;
pub use listener::Server;
pub use reply::MAX_REPLY_BYTES;
pub use request::MAX_REQUEST_BYTES;
pub use tls::Tls;
