//! Places in the log, and their text.

use super::requirements::ServerFacts;
use crate::follow::catalog::Catalog;
use crate::follow::log::{LogPosition, Problem};
use std::fmt;
use xxhash_rust::xxh3::xxh3_64;

/// A byte's place in the write-ahead log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let lsn = text.split_once('/').and_then(|(high, low)| Some(Self((half(high)? << 32) | half(low)?)));
        lsn.ok_or_else(|| Problem("the server sent a log position that cannot be read".into()))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:X}/{:X}", self.0 >> 32, self.0 & 0xffff_ffff)
    }
}

/// What a position was read from.
#[derive(Clone, Copy)]
pub struct PositionSource {
    /// A hash of the server, its timeline, the database and the publication. A position holds only where it is equal.
    pub log: u64,
    /// A hash of the tables that were followed.
    pub tables: u64,
}

impl PositionSource {
    pub fn new(history: &str, facts: &ServerFacts, catalog: &Catalog) -> Self {
        let log = format!("{history} {} {:?}", facts.database, facts.publication_version);
        let tables: Vec<_> = catalog.tables.iter().flat_map(|table| table.digest.to_be_bytes()).collect();
        Self { log: xxh3_64(log.as_bytes()), tables: xxh3_64(&tables) }
    }
}

#[derive(Clone, Copy)]
pub struct WalPosition {
    pub source: PositionSource,
    pub lsn: Lsn,
}

impl WalPosition {
    pub fn parse(text: &LogPosition) -> Option<Self> {
        let mut words = text.0.splitn(3, ' ');
        let mut hash = || u64::from_str_radix(words.next()?, 16).ok();
        let source = PositionSource { log: hash()?, tables: hash()? };
        Some(Self { source, lsn: Lsn::parse(words.next()?).ok()? })
    }

    pub fn text(self) -> LogPosition {
        LogPosition(format!("{:x} {:x} {}", self.source.log, self.source.tables, self.lsn))
    }
}
