//! Code generated from `proto/`.

include!(concat!(env!("OUT_DIR"), "/cachegate.v1.rs"));

/// The encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The messages of `CacheService` as the server has them, with each string as `Bytes` so that nothing is copied.
pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/wire/cachegate.v1.rs"));
}
