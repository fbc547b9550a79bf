//! What the callers' protocols share: accepting, TLS, tokens, limits on connections, and the memory of running calls.
//!
//! A protocol implements [`Protocol`] and is handed each connection. It makes a [`Peer`] for it, and answers
//! with [`read()`].

mod activity;
mod auth;
mod connection;
mod deadline;
mod lifetime;
mod listener;
mod memory;
mod open_files;
mod peer;
mod read;
mod tls;

pub use activity::Activity;
pub use auth::{Auth, Grant, Identity};
pub use connection::{Connection, Protocol, Socket};
pub use deadline::within;
pub use lifetime::PATIENCE_WHEN_SCARCE;
pub use listener::Inbound;
pub use memory::{Account, Held, Memory, Room};
pub use open_files::OpenFiles;
pub use peer::Peer;
pub use read::read;
pub use tls::Tls;
