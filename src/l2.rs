//! Entries and fill tokens in Redis.

mod format;
mod large;
mod links;
mod listing;
mod place;
mod read;
mod scripts;
mod section;
mod session;
mod shard;
mod tier;
mod token;

pub use format::{Found, Large, Seen};
pub use section::Section;
pub use session::ShardSession;
pub use tier::{KEYS_PER_COMMAND, L2};
pub use token::{Claim, FillToken, TOKEN_LIFE};
