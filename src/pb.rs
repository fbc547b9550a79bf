//! Code generated from `proto/`.

include!(concat!(env!("OUT_DIR"), "/cachegate.v1.rs"));

/// The encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
