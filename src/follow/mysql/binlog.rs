//! The connection on which a server sends its binlog.

use super::decoder::FORMAT_DESCRIPTION;
use super::position::{BinlogPlace, BinlogPosition, Head};
use super::session::{IDENTITY, TIMEOUT, another_server};
use crate::follow::log::Problem;
use crate::origin::{MySqlServer, connect_for_binlog};
use futures_util::StreamExt;
use mysql_async::binlog::events::Event;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest};
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_64;

const HEARTBEAT: Duration = Duration::from_millis(500);

/// The server's error for a file or an offset that it does not have.
const NOT_IN_BINLOG: u16 = 1236;

pub struct Binlog {
    stream: BinlogStream,
    pub start: BinlogPosition,
}

pub enum OpenError {
    NotInBinlog(Problem),
    Other(Problem),
}

impl From<mysql_async::Error> for OpenError {
    fn from(error: mysql_async::Error) -> Self {
        match &error {
            mysql_async::Error::Server(refusal) if refusal.code == NOT_IN_BINLOG => Self::NotInBinlog(failed(error)),
            _ => Self::Other(failed(error)),
        }
    }
}

impl From<OpenError> for Problem {
    fn from(error: OpenError) -> Self {
        let (OpenError::NotInBinlog(problem) | OpenError::Other(problem)) = error;
        problem
    }
}

impl Binlog {
    /// Gives `None` if the server no longer has the position.
    pub async fn resume(address: &MySqlServer, head: &Head, position: BinlogPosition) -> Result<Option<Self>, Problem> {
        // The request has 32 bits for it.
        if position.place.offset > u32::MAX.into() {
            return Ok(None);
        }
        match Self::open(address, position.server, head, position.place).await {
            Ok(binlog) => Ok((binlog.start == position).then_some(binlog)),
            Err(OpenError::NotInBinlog(_)) => Ok(None),
            Err(OpenError::Other(problem)) => Err(problem),
        }
    }

    pub async fn open(address: &MySqlServer, server: u64, head: &Head, place: BinlogPlace) -> Result<Self, OpenError> {
        let opened = tokio::time::timeout(TIMEOUT, Self::request(address, server, head.file_name(place.file), place));
        opened.await.map_err(|_| OpenError::Other(Problem(format!("the binlog did not begin within {TIMEOUT:?}"))))?
    }

    async fn request(
        address: &MySqlServer,
        server: u64,
        file_name: String,
        place: BinlogPlace,
    ) -> Result<Self, OpenError> {
        let connection = connect_for_binlog(address).await;
        let mut connection = connection.map_err(|cause| OpenError::Other(Problem(cause)))?;
        let identity: Option<mysql_async::Row> = connection.query_first(IDENTITY).await?;
        let identity = identity.and_then(|row| row.get_opt::<Vec<u8>, _>(0)?.ok());
        if identity.map(|identity| xxh3_64(&identity)) != Some(server) {
            return Err(OpenError::Other(another_server()));
        }
        // Without the capability, MariaDB sends no GTIDs.
        let period = HEARTBEAT.as_nanos();
        let settings = format!(
            "SET @master_heartbeat_period = {period}, @source_heartbeat_period = {period}, \
             @source_binlog_checksum = 'ALL', @mariadb_slave_capability = 4"
        );
        connection.query_drop(settings).await?;

        // The server cuts off any other replica with the same id. People choose low ones.
        let request = BinlogStreamRequest::new(fastrand::u32(1 << 31..));
        let request = request.with_filename(file_name.as_bytes()).with_pos(place.offset);
        let mut stream = connection.get_binlog_stream(request).await?;
        // This skips the first Rotate, whose name may end in checksum bytes.
        while let Some(event) = stream.next().await {
            let header = event?.header();
            if header.event_type_raw() == FORMAT_DESCRIPTION {
                return Ok(Self { stream, start: BinlogPosition { server, file_time: header.timestamp(), place } });
            }
        }
        Err(OpenError::Other(ended()))
    }

    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Event, Problem> {
        self.stream.next().await.ok_or_else(ended)?.map_err(failed)
    }
}

fn ended() -> Problem {
    Problem("the server ended the binlog".into())
}

fn failed(error: mysql_async::Error) -> Problem {
    Problem(format!("cannot read the binlog: {error}"))
}
