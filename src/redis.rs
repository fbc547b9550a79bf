//! Connections to Redis in each topology, and every key name.

mod client;
mod cluster;
mod connection;
mod context;
mod endpoint;
mod failure;
mod link;
mod names;
mod nodes;
mod probe;
mod script;
mod sentinel;
mod servers;
mod slots;
mod url;

pub use client::Redis;
pub use connection::{Connection, info_field};
pub use failure::Failure;
pub use link::Link;
pub use names::{NameKind, Names, SHARDS, Shard, ShardSet};
pub use script::Script;
