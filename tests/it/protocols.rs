//! gRPC, the Redis protocol and HTTP: what holds over each of them, and what is particular to one.

mod http;
mod listeners;
mod multi_get;
mod promises;
mod resp;
