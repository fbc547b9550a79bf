//! Places in a binlog, and their stored form.

use crate::follow::log::LogPosition;

/// Ordered by the file's number, since `binlog.1000000` follows `binlog.999999`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BinlogPlace {
    pub file: u64,
    pub offset: u64,
}

impl BinlogPlace {
    pub fn parse(file_name: &str, offset: &str) -> Option<Self> {
        Some(Self { file: file_number(file_name)?, offset: offset.parse().ok()? })
    }
}

pub fn file_number(name: &str) -> Option<u64> {
    name.rsplit_once('.')?.1.parse().ok()
}

/// The end of the binlog.
pub struct Head {
    pub place: BinlogPlace,
    /// What comes before the number in each file's name.
    pub base_name: String,
}

impl Head {
    pub fn file_name(&self, file: u64) -> String {
        format!("{}.{file:06}", self.base_name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BinlogPosition {
    /// See `MySqlSession::server`.
    pub server: u64,
    /// When the file was begun, in seconds. A binlog that is reset uses the same names again.
    pub file_time: u32,
    pub place: BinlogPlace,
}

impl BinlogPosition {
    pub fn parse(stored: &LogPosition) -> Option<Self> {
        let parts: Vec<_> = stored.0.splitn(5, ':').collect();
        let ["binlog", server, file_time, file, offset] = parts[..] else { return None };
        let place = BinlogPlace { file: file.parse().ok()?, offset: offset.parse().ok()? };
        Some(Self { server: u64::from_str_radix(server, 16).ok()?, file_time: file_time.parse().ok()?, place })
    }

    pub fn stored(&self) -> LogPosition {
        let Self { server, file_time, place } = self;
        LogPosition(format!("binlog:{server:x}:{file_time}:{}:{}", place.file, place.offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_compared_by_number() {
        assert!(BinlogPlace::parse("a.b.999999", "900").unwrap() < BinlogPlace::parse("a.b.1000000", "4").unwrap());
    }
}
