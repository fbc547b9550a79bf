//! Tells whether a file may have changed, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// The device and the inode. A replaced file has another, and so does a link that a ConfigMap has swapped.
pub type FileIdentity = (u64, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileStamp {
    pub identity: FileIdentity,
    length: u64,
    /// Unlike the time of modification, no tool can set this back.
    changed: (i64, i64),
}

impl FileStamp {
    pub fn of(file: &Metadata) -> Self {
        Self { identity: (file.dev(), file.ino()), length: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}
