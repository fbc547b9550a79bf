//! gRPC as a protocol of `inbound`.

use super::health::Health;
use super::router::{other_services, route};
use super::transport::pump;
use crate::engine::Engine;
use crate::follow::Following;
use crate::inbound::{Auth, Connection, Peer, Protocol};
use std::io;
use std::sync::Arc;
use tonic::service::Routes;

pub struct Server {
    engine: Arc<Engine>,
    following: Arc<Following>,
    auth: Arc<Auth>,
    others: Routes,
    max_streams: u32,
}

impl Server {
    pub fn new(
        engine: Arc<Engine>,
        following: Arc<Following>,
        auth: Arc<Auth>,
        health: &Health,
        max_streams: u32,
    ) -> Self {
        Self { others: other_services(engine.clone(), health), engine, following, auth, max_streams }
    }
}

impl Protocol for Server {
    const ALPN: &[&[u8]] = &[b"h2"];

    fn serve(&self, connection: Connection) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let account = connection.account.clone();
        let peer = Arc::new(Peer {
            engine: self.engine.clone(),
            following: self.following.clone(),
            auth: self.auth.clone(),
            account,
        });
        let others = self.others.clone();
        pump(connection, self.max_streams, move |request| route(peer.clone(), &others, request))
    }
}
