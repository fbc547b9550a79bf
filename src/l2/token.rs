//! The fill token: the right to read the origin for a key and store the answer. Deleting the key voids it.

use std::time::Duration;

/// How long a holder that has died keeps the others waiting.
pub const TOKEN_LIFE: Duration = Duration::from_millis(2500);

#[derive(Clone, PartialEq, Eq)]
pub struct FillToken(Vec<u8>);

impl FillToken {
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

pub enum Claim {
    Won,
    /// The entry is no longer what was read: read again.
    Changed,
    HeldBy(FillToken),
}
