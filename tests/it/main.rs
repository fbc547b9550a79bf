//! The integration tests: one binary, with a file per topic. Those that need a server are ignored unless
//! `scripts/test` runs them.

#[macro_use]
mod support;

mod admin;
mod api;
mod bloom;
mod check_and_init;
mod commands;
mod diagnosis;
mod expiry;
mod fixtures;
mod follow_differential;
mod follow_mysql;
mod follow_postgres;
mod following;
mod generated;
mod history;
mod hot_and_big_keys;
mod http2;
mod invalidation;
mod large_rows;
mod lifecycle;
mod live_policies;
mod origin;
mod protocols;
mod redis_failback;
mod redis_outage;
mod redis_pool;
mod redis_setup;
mod rollouts;
mod security;
mod shard_failures;
mod slow_clients;
mod spellings;
mod sqlite_file;
mod stampede;
mod topologies;
mod traces;
mod variants;
mod warm_failover;
mod warm_up;
