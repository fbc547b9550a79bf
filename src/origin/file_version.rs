//! Tells whether a SQLite file has changed.

use super::connect::Address;
use super::driver::Connection;
use crate::config::OriginConfig;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

/// Differs from an earlier one of the same `FileWatcher` if anything has been committed between them.
#[derive(Clone, PartialEq, Eq)]
pub struct FileVersion {
    stamp: Stamp,
    data_version: Vec<String>,
}

/// Shows that the file was replaced or overwritten, which SQLite may not notice.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    identity: (u64, u64),
    changed: (i64, i64),
}

pub struct FileWatcher {
    address: Address,
    path: PathBuf,
    timeout: Duration,
    /// `data_version` counts only on one connection. It is kept with the identity of the file that it opened.
    open: Option<(Connection, (u64, u64))>,
}

impl FileWatcher {
    pub fn new(config: &OriginConfig) -> Result<Self, String> {
        let address = Address::parse(config)?;
        let Address::Sqlite(options) = &address else { return Err("the origin is no SQLite file".into()) };
        Ok(Self { path: options.get_filename().into(), address, timeout: config.timeout, open: None })
    }

    pub async fn version(&mut self) -> Result<FileVersion, String> {
        let file = std::fs::metadata(&self.path).map_err(|error| format!("the file cannot be opened: {error}"))?;
        let stamp = Stamp { identity: (file.dev(), file.ino()), changed: (file.ctime(), file.ctime_nsec()) };
        let mut connection = match self.open.take().filter(|(_, identity)| *identity == stamp.identity) {
            Some((connection, _)) => connection,
            None => self.address.connect(self.timeout, 1).await.map_err(|failure| failure.cause)?,
        };
        let data_version = connection.ask("PRAGMA data_version").await.map_err(|failure| failure.cause)?;
        self.open = Some((connection, stamp.identity));
        Ok(FileVersion { stamp, data_version })
    }
}
