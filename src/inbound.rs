//! What the callers' protocols share: accepting, TLS, tokens, limits on connections, and the memory of running calls.
//!
//! A protocol implements [`Protocol`] and is handed each connection. It gets a [`Peer`] for it from the [`Backend`],
//! and answers with [`read()`] and [`invalidate()`].

mod activity;
mod auth;
mod connection;
mod deadline;
mod host;
mod invalidate;
mod lifetime;
mod listener;
mod memory;
mod open_files;
mod peer;
mod read;
mod socket;
mod tls;
mod upload;

pub use activity::Activity;
pub use auth::{Auth, Grant, Identity};
pub use connection::{Connection, Protocol};
pub use deadline::within;
pub use host::names_loopback;
pub use invalidate::{Invalidation, invalidate};
pub use listener::Inbound;
pub use memory::{Account, CALL_BYTES, Held, Memory, ReplyRoom};
pub use open_files::OpenFiles;
pub use peer::{Backend, Peer};
pub use read::read;
pub use socket::{MOST_READ, Metered, linger, poll_read};
pub use tls::Tls;
pub use upload::next_piece;
