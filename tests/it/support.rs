//! Real servers on free loopback ports, and ways to break them.
#![allow(dead_code, unused_macros)]

#[macro_use]
pub mod database;
pub mod gateway;
pub mod process;
pub mod proxy;
pub mod redis;
pub mod shop;
