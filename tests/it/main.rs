//! The integration tests: one binary, with a file per topic. Those that need a server are ignored unless
//! `scripts/test` runs them.

#[macro_use]
mod support;

mod fixtures;
mod generated;
mod origin;
