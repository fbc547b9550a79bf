//! The gateway without its transport: answers keys from the tiers, and invalidates them.
//!
//! A miss goes from `get` to `loader`, and from there to L2 and the origin. `store` has what is at hand, `rules` says
//! what may be served, and `invalidator` makes an invalidation final.

mod audit;
mod background;
mod bloom;
mod bloom_builder;
mod call;
mod copies;
mod explain;
mod followed;
mod get;
mod inbox;
mod invalidator;
mod key_watch;
mod l2_access;
mod loader;
mod loads;
mod lookup;
mod missing;
mod named;
mod namespace;
mod namespaces;
mod progress;
mod refresh;
mod replica;
mod row_memory;
mod rules;
mod source;
mod spans;
mod stats;
mod store;
mod tasks;
mod warm;

pub use audit::MAX_AUDIT_KEYS;
pub use call::{Accepts, Call, Get, OnFailure};
pub use followed::{FollowStats, FollowedNamespace};
pub use replica::{Engine, MAX_GET_KEYS, MAX_INVALIDATE_KEYS};
pub use row_memory::{MAX_REPLY_BYTES, RowMemory, RowRoom};

#[cfg(test)]
mod tests;
