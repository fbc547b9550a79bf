//! The engine in process, on paused time, against a scripted source.

mod expiry;
mod memory;
mod policies;
mod races;
mod shop;
