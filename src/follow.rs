//! Change logs to invalidations.

pub mod catalog;
pub mod effects;
pub mod log;
