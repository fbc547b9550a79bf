//! A gRPC read-through cache gateway. The library exists for the binary and its tests, and is no stable API.
//!
//! A row imports only from the rows below it:
//!
//! | Modules | Job |
//! | --- | --- |
//! | [`cli`], [`server`] | a file per command; the wiring |
//! | [`grpc`], [`admin`] | the gRPC services and their transport; probes, metrics and the status page |
//! | [`engine`] | the serving rules, loads, refresh, warm-up, the Bloom filter and invalidation |
//! | [`l1`], [`l2`], [`coherence`], [`origin`] | moka; entries in Redis; the log and lease; SQL |
//! | [`redis`], [`config`], [`sql`], [`telemetry`] | connections and key names; files to checked values; reading SQL; logs and traces |
//! | [`fence`], [`key`], [`entry`], [`policy`], [`error`], [`clock`], [`pb`] | the vocabulary, without I/O |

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
pub mod grpc;
pub mod inbound;
pub mod key;
pub mod l1;
pub mod l2;
pub mod origin;
pub mod pb;
pub mod policy;
pub mod position;
pub mod redis;
pub mod server;
pub mod sql;
pub mod status;
pub mod telemetry;
