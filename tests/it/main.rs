//! The integration tests: one binary, with a file per topic. Those that need a server are ignored unless
//! `scripts/test` runs them.

#[macro_use]
mod support;

mod bloom;
mod expiry;
mod check_and_init;
mod admin;
mod fixtures;
mod generated;
mod origin;
mod history;
mod hot_and_big_keys;
mod invalidation;
mod redis_outage;
mod stampede;
mod topologies;
mod warm_up;
