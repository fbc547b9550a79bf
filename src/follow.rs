//! Change logs to invalidations.
//!
//! One replica runs the `follower` of an origin: it reads the `log`, works out the `effects` of each row, and invalidates
//! them. Every replica keeps asking it for a barrier, and its `watermark` moves with each answer. Sync is one more ask.

pub mod catalog;
mod check;
mod coverage;
mod effects;
mod election;
mod exchange;
mod follower;
mod following;
pub mod log;
pub mod mysql;
mod open;
pub mod postgres;
mod round;
mod sqlite;
mod watermark;

pub use check::check;
pub use following::Following;
