//! gRPC as a protocol of `inbound`.

use super::health::Health;
use super::router::{other_services, route};
use super::transport::pump;
use crate::inbound::{Backend, Connection, Protocol};
use std::io;
use std::sync::Arc;
use tonic::service::Routes;

pub struct Server {
    backend: Backend,
    others: Routes,
    max_streams: u32,
}

impl Server {
    pub fn new(backend: Backend, health: &Health, max_streams: u32) -> Self {
        Self { others: other_services(&backend, health), backend, max_streams }
    }
}

impl Protocol for Server {
    const ALPN: &[&[u8]] = &[b"h2"];

    fn serve(&self, connection: Connection) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (peer, others) = (Arc::new(self.backend.peer(&connection.account)), self.others.clone());
        pump(connection, self.max_streams, move |request| route(peer.clone(), &others, request))
    }
}
