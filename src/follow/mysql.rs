//! The binlog of MySQL and MariaDB.
//!
//! `mysql_async` carries the stream, and every query goes through sqlx as the origin's do. Rows are decoded here,
//! because the library's decoder loses signs, knows none of MariaDB's own types, and panics on a negative TIME.

mod binlog;
mod catalog;
mod column;
mod decoder;
mod gate;
mod position;
mod problems;
mod reader;
mod rows;
mod session;
mod statement;
mod wire;
mod xa;

use self::binlog::Binlog;
use self::decoder::Decoder;
use self::gate::Gate;
use self::position::{BinlogPlace, BinlogPosition};
use self::reader::{PlacedBarrier, Reader};
use self::session::{MySqlSession, Sessions};
use super::catalog::{Catalog, SqlNames};
use super::log::{Commit, Database, Log, LogControl, LogPosition, Problem};
use crate::config::OriginConfig;
use crate::origin::MySqlServer;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::sync::mpsc;

pub fn database(origin: &OriginConfig) -> Result<Arc<dyn Database>, String> {
    let follow = origin.follow.as_ref().ok_or("the origin is not followed")?;
    let loads = MySqlServer::parse(origin.url.expose(), origin.password.as_ref())?;
    let log = MySqlServer::parse(follow.url.expose(), follow.password.as_ref())?;
    Ok(Arc::new(MySql { loads: Arc::new(loads), log: Arc::new(log) }))
}

struct MySql {
    /// Where loads read.
    loads: Arc<MySqlServer>,
    /// Where the binlog is read.
    log: Arc<MySqlServer>,
}

impl MySql {
    async fn find_problems(&self) -> Result<Vec<Problem>, Problem> {
        let mut log = MySqlSession::connect(&self.log).await?;
        let loads = MySqlSession::connect(&self.loads).await?;
        let found = problems::find(&mut log, &loads).await;
        log.close().await;
        loads.close().await;
        found
    }

    async fn open_log(&self, catalog: &Catalog, resume: Option<&LogPosition>) -> Result<Log, Problem> {
        let mut log = MySqlSession::connect(&self.log).await?;
        let mut loads = MySqlSession::connect(&self.loads).await?;
        problems::refuse_any(&mut log, &loads).await?;
        let layouts = catalog::confirm(&mut loads, catalog).await?;

        let head = log.head().await?;
        let resume = resume.and_then(BinlogPosition::parse);
        let resumed = match resume.filter(|position| position.server == log.server && position.place <= head.place) {
            Some(position) => Binlog::resume(&self.log, &head, position).await?,
            None => None,
        };
        let is_resumed = resumed.is_some();
        let binlog = match resumed {
            Some(binlog) => binlog,
            None => Binlog::open(&self.log, log.server, &head, head.place).await?,
        };

        let decoder = Decoder::new(binlog.start, catalog, layouts, log.ignores_case);
        let server = log.server;
        let log = Arc::new(Sessions::new(self.log.clone(), log, Some(server)));
        let loads = Arc::new(Sessions::new(self.loads.clone(), loads, None));
        let last_head = Mutex::new(head.place);
        let gate = Arc::new(Gate::new(loads.clone(), log.clone(), server, head));
        let (barriers, asked) = mpsc::channel(1);
        let reader = Reader { binlog, decoder, asked, gate: gate.clone(), catalog: catalog.clone(), loads };
        let events = reader.start(log.clone());
        Ok(Log { is_resumed, events, control: Arc::new(BinlogControl { log, gate, barriers, last_head }) })
    }
}

impl Database for MySql {
    fn problems(&self) -> BoxFuture<'_, Result<Vec<Problem>, Problem>> {
        Box::pin(self.find_problems())
    }

    fn catalog<'a>(&'a self, names: &'a SqlNames) -> BoxFuture<'a, Result<Catalog, Problem>> {
        Box::pin(async move {
            let mut session = MySqlSession::connect(&self.loads).await?;
            let (catalog, _) = catalog::read(&mut session, names).await?;
            session.close().await;
            Ok(catalog)
        })
    }

    fn open<'a>(
        &'a self,
        catalog: &'a Catalog,
        resume: Option<&'a LogPosition>,
    ) -> BoxFuture<'a, Result<Log, Problem>> {
        Box::pin(self.open_log(catalog, resume))
    }
}

struct BinlogControl {
    log: Arc<Sessions>,
    gate: Arc<Gate>,
    barriers: mpsc::Sender<PlacedBarrier>,
    last_head: Mutex<BinlogPlace>,
}

impl LogControl for BinlogControl {
    fn barrier(&self, id: u64) -> BoxFuture<'_, Result<(), Problem>> {
        Box::pin(async move {
            let mut session = self.log.take().await?;
            let place = session.head().await?.place;
            self.log.keep(session);
            // The reader would take an earlier place for one that it has passed.
            if place < *self.last_head.lock() {
                return Err(Problem("the binlog was reset".into()));
            }
            *self.last_head.lock() = place;
            self.barriers.send(PlacedBarrier { id, place }).await.map_err(|_| Problem("the binlog is closed".into()))
        })
    }

    fn wait_until_visible<'a>(&'a self, commits: &'a [Commit]) -> BoxFuture<'a, Result<(), Problem>> {
        Box::pin(self.gate.wait(commits))
    }

    /// The server purges its binlog by age, whoever has read it.
    fn release(&self, _position: &LogPosition) {}

    fn retained_bytes(&self) -> Option<u64> {
        None
    }
}
