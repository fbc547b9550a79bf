//! The engine in process, on paused time, against a scripted source.

mod doubt;
mod expiry;
mod many_namespaces;
mod memory;
mod policies;
mod races;
mod shop;
mod watching;
