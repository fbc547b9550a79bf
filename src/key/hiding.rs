//! The hash that stands for a key which may not be shown.

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use std::sync::LazyLock;

/// Without it, the hash of a small number or an address is easily reversed. Replicas agree on one through Redis.
static SALT: LazyLock<Mutex<String>> = LazyLock::new(|| Mutex::new(format!("{:032x}", fastrand::u128(..))));

pub fn salt() -> String {
    SALT.lock().clone()
}

pub fn set_salt(salt: String) {
    *SALT.lock() = salt;
}

pub(super) fn hide(key: &str) -> String {
    let digest = Sha256::new().chain_update(salt()).chain_update(key).finalize();
    format!("#{:08x}", u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]))
}
