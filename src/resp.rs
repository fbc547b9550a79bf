//! The Redis protocol, RESP2 and RESP3.
//!
//! A `session` takes `frame`s from its `input`, reads each as a `command`, and gathers the `output` for its `client`.
//! Reads and deletes that follow each other run together, as a `pipeline`.

mod client;
mod command;
mod frame;
mod input;
mod output;
mod pipeline;
mod session;
mod wire;

use crate::engine::Accepts;
use crate::inbound::{Backend, Connection, Protocol};
use session::RespSession;
use std::io;

pub struct Server {
    pub backend: Backend,
    pub allow_unverified: bool,
}

impl Protocol for Server {
    const ALPN: &[&[u8]] = &[];

    fn serve(&self, connection: Connection) -> impl Future<Output = io::Result<()>> + Send + 'static {
        // A reply has no room for a mark.
        let accepts = Accepts { unverified: self.allow_unverified, ..Accepts::ANY_ROW };
        RespSession::new(self.backend.peer(&connection.account), accepts, connection).run()
    }
}
