//! Change logs to invalidations.

pub mod catalog;
pub mod log;
pub mod mysql;
pub mod postgres;
