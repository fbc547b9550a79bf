//! Where in Redis a key's entry and fill token are.
//!
//! An Invalidate of any version deletes three names for a fold: its entry, its token and its hash. So all that a fold
//! has beyond one entry is kept in that hash, whose fields `shared.lua` describes.

use crate::key::Key;
use crate::redis::NameKind;
use redis::Cmd;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    /// Under the fold's names for an entry and a token.
    #[default]
    Own,
    /// In the fold's hash: every variant, and a spelling that found the fold's entry taken.
    Shared,
}

impl Place {
    pub const ALL: [Self; 2] = [Self::Own, Self::Shared];

    /// Of the name under which the entry is.
    pub fn entry_kind(self) -> NameKind {
        match self {
            Self::Own => NameKind::Entry,
            Self::Shared => NameKind::Pieces,
        }
    }

    /// Of the name under which the fill token is.
    pub fn token_kind(self) -> NameKind {
        match self {
            Self::Own => NameKind::Token,
            Self::Shared => NameKind::Pieces,
        }
    }

    /// Adds the entry's field, if it has one.
    pub fn add_field(self, command: &mut Cmd, key: &Key) {
        if self == Self::Shared {
            command.arg(entry_field(key));
        }
    }

    /// The field of the fold's hash with one piece of a large value.
    pub fn piece_field(self, key: &Key, index: usize) -> String {
        match self {
            Self::Own => index.to_string(),
            Self::Shared => format!("{}:{index}", entry_field(key)),
        }
    }
}

/// The field of the fold's hash with the key's entry. The seal in the entry tells keys apart that share one.
pub fn entry_field(key: &Key) -> String {
    format!("#{:016x}", key.exact_hash())
}
