//! The wiring.
#![allow(unused)]

use crate::{config::Config, policy::Policy};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub struct Listeners {
    pub grpc: TcpListener,
    pub admin: TcpListener,
}

/// Serves until `shutdown`, then drains.
pub async fn run(
    config: Config,
    policies: Vec<Policy>,
    listeners: Listeners,
    shutdown: CancellationToken,
) -> Result<(), String> {
    unimplemented!()
}
