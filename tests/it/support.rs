//! Real servers on free loopback ports, and ways to break them.

#[macro_use]
pub mod caller;
pub mod cli;
#[macro_use]
pub mod database;
pub mod frames;
pub mod gateway;
pub mod http1;
pub mod http2;
pub mod otlp;
pub mod process;
pub mod proxy;
pub mod redis;
pub mod resp;
pub mod shop;
pub mod sqlite;
pub mod tls;
