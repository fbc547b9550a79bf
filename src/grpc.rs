//! The gRPC services.
//!
//! A call goes `server` → `transport` → `router` → `cache` or `admin`, and its reply back through `transport`.

mod admin;
mod cache;
mod health;
mod messages;
mod request;
mod router;
mod server;
mod status;
mod transport;

pub use health::Health;
pub use request::MAX_REQUEST_BYTES;
pub use server::Server;
