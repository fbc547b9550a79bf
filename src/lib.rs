//! A gRPC read-through cache gateway. The library exists for the binary and its tests, and is no stable API.
//!
//! A row imports only from the rows below it:
//!
//! | Modules | Job |
//! | --- | --- |
//! | [`cli`], [`server`] | a file per command; the wiring, and the supervision of background tasks |
//! | [`grpc`], [`resp`], [`http`] | each turns one protocol into calls of the engine, and back |
//! | [`admin`], [`pb`] | probes, metrics and the status page; the generated protobuf code |
//! | [`inbound`] | what listeners share: accepting, TLS, tokens, and the memory of running calls |
//! | [`follow`] | change logs to invalidations, the watermark, and Sync |
//! | [`engine`] | `Store`, `Loader`, `Invalidator` and the serving rules |
//! | [`l1`], [`l2`], [`coherence`], [`origin`] | moka; entries in Redis; the log and lease; SQL |
//! | [`redis`], [`telemetry`] | connections and key names; logs and traces |
//! | [`config`] | files to checked values |
//! | [`sql`] | reading a policy's SQL |
//! | [`answer`], [`key`], [`entry`], [`policy`], [`error`], [`fence`], [`position`], [`status`], [`clock`], [`socket`], [`file_stamp`], [`prefetch`] | the vocabulary, without I/O |
//!
//! A miss goes through `engine/get.rs`, `engine/loader.rs`, `origin/source.rs` and `origin/attempt.rs`, and back.

pub mod admin;
pub mod answer;
pub mod cli;
pub mod clock;
pub mod coherence;
pub mod config;
pub mod engine;
pub mod entry;
pub mod error;
pub mod fence;
pub mod file_stamp;
pub mod follow;
pub mod grpc;
pub mod http;
pub mod inbound;
pub mod key;
pub mod l1;
pub mod l2;
pub mod origin;
pub mod pb;
pub mod policy;
pub mod position;
pub mod prefetch;
pub mod redis;
pub mod resp;
pub mod server;
pub mod socket;
pub mod sql;
pub mod status;
pub mod telemetry;
