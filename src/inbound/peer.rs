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
