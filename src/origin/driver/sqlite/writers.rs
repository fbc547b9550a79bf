//! Lets another process write to a SQLite file that the gateway keeps reading.
//!
//! A writer marks the file, and waits for its readers to finish. SQLite looks for that mark only when its process has
//! no other reader, so queries that overlap would keep the writer out for ever. Here every query looks.

use crate::file_stamp::{FileIdentity, FileStamp};
use parking_lot::Mutex;
use rustix::process::{Flock, FlockOffsetType, FlockType, fcntl_getlk};
use std::fs::File;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// The byte that a writer locks while it waits, and until it has committed, in SQLite's file format.
const PENDING_BYTE: u64 = 0x4000_0000;
const LOOK_EVERY: Duration = Duration::from_millis(1);

/// Closing a file gives up all of the process's locks on it, SQLite's too. So each is opened once, and closed only
/// when no session has it or can get it.
static OPEN: Mutex<Vec<Arc<Writers>>> = Mutex::new(Vec::new());

pub struct Writers {
    file: File,
    identity: FileIdentity,
}

impl Writers {
    /// Keep it for as long as a connection to the file.
    pub fn of(path: &Path, wanted: FileIdentity) -> std::io::Result<Arc<Self>> {
        let mut open = OPEN.lock();
        open.retain(|known| known.identity == wanted || Arc::strong_count(known) > 1);
        if let Some(known) = open.iter().find(|known| known.identity == wanted) {
            return Ok(known.clone());
        }
        let file = File::open(path)?;
        let opened = Arc::new(Self { identity: FileStamp::of(&file.metadata()?).identity, file });
        open.push(opened.clone());
        Ok(opened)
    }

    /// Returns once no other process is waiting to write, or writing.
    pub async fn finished(&self) {
        let (typ, offset_type) = (FlockType::ReadLock, FlockOffsetType::Set);
        let read_lock = Flock { start: PENDING_BYTE, length: 1, pid: None, typ, offset_type };
        while let Ok(Some(_conflict)) = fcntl_getlk(&self.file, &read_lock) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}
