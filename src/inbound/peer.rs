//! What the calls of one connection share.

use super::auth::Auth;
use super::memory::Account;
use crate::engine::Engine;
use std::sync::Arc;

pub struct Peer {
    pub engine: Arc<Engine>,
    pub auth: Arc<Auth>,
    pub account: Arc<Account>,
}
