//! What the calls of one connection share.

use super::auth::Auth;
use super::memory::Account;
use crate::engine::Engine;
use crate::follow::Following;
use std::sync::Arc;

pub struct Peer {
    pub engine: Arc<Engine>,
    pub following: Arc<Following>,
    pub auth: Arc<Auth>,
    pub account: Arc<Account>,
}

/// What all connections share.
#[derive(Clone)]
pub struct Backend {
    pub engine: Arc<Engine>,
    pub following: Arc<Following>,
    pub auth: Arc<Auth>,
}

impl Backend {
    pub fn peer(&self, account: &Arc<Account>) -> Peer {
        let Self { engine, following, auth } = self.clone();
        Peer { engine, following, auth, account: account.clone() }
    }
}
