//! Tells whether a SQLite file has changed.

use super::connect::Address;
use super::driver::Connection;
use crate::config::OriginConfig;
use crate::file_stamp::{FileIdentity, FileStamp};
use std::path::PathBuf;
use std::time::Duration;

/// Differs from an earlier one of the same `FileWatcher` if anything has been committed between them.
#[derive(Clone, PartialEq, Eq)]
pub struct FileVersion {
    /// Shows that the file was replaced or overwritten, which SQLite may not notice.
    stamp: FileStamp,
    data_version: Vec<String>,
}

pub struct FileWatcher {
    address: Address,
    path: PathBuf,
    timeout: Duration,
    /// `data_version` counts only on one connection. It is kept with the identity of the file that it opened.
    open: Option<(Connection, FileIdentity)>,
}

impl FileWatcher {
    pub fn new(config: &OriginConfig) -> Result<Self, String> {
        let address = Address::parse(config)?;
        let Address::Sqlite(options) = &address else { return Err("the origin is no SQLite file".into()) };
        Ok(Self { path: options.get_filename().into(), address, timeout: config.timeout, open: None })
    }

    pub async fn version(&mut self) -> Result<FileVersion, String> {
        let file = std::fs::metadata(&self.path).map_err(|error| format!("the file cannot be opened: {error}"))?;
        let stamp = FileStamp::of(&file);
        if let Some((replaced, _)) = self.open.take_if(|(_, identity)| *identity != stamp.identity) {
            // First, since closing it gives up this process's locks on the `-shm` file, which the new one also uses.
            replaced.close().await;
        }
        let mut connection = match self.open.take() {
            Some((connection, _)) => connection,
            None => self.address.connect(self.timeout, 1).await.map_err(|failure| failure.cause)?,
        };
        let data_version = connection.ask("PRAGMA data_version").await.map_err(|failure| failure.cause)?;
        self.open = Some((connection, stamp.identity));
        Ok(FileVersion { stamp, data_version })
    }
}
