//! The fill token: the right to read the origin for a key and store the answer. Deleting the key voids it.

use super::place::Place;
use crate::key::Key;
use std::time::Duration;

/// How long a holder that has died keeps the others waiting.
pub const TOKEN_LIFE: Duration = Duration::from_millis(2500);

#[derive(Clone, Default)]
pub struct FillToken {
    /// One script claims each place, and each makes its own token.
    own: Vec<u8>,
    shared: Vec<u8>,
    /// The exact hashes of the keys that were claimed in their fold's hash.
    shared_keys: Vec<u64>,
}

impl FillToken {
    pub(super) fn set<'a>(&mut self, place: Place, bytes: Vec<u8>, keys: impl Iterator<Item = &'a Key>) {
        match place {
            Place::Own => self.own = bytes,
            Place::Shared => (self.shared, self.shared_keys) = (bytes, keys.map(Key::exact_hash).collect()),
        }
    }

    pub(super) fn place_of(&self, key: &Key) -> Place {
        if self.shared_keys.contains(&key.exact_hash()) { Place::Shared } else { Place::Own }
    }

    pub(super) fn bytes(&self, place: Place) -> &[u8] {
        match place {
            Place::Own => &self.own,
            Place::Shared => &self.shared,
        }
    }
}

pub enum Claim {
    Won,
    /// The entry is no longer what was read: read again.
    Changed,
    /// With a hash of another replica's token.
    HeldBy(u64),
}
