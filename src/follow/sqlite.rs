//! SQLite has no log. It only tells that something has changed, once that is visible.

use super::catalog::{Catalog, SqlNames};
use super::log::{Cause, Commit, Database, Event, Log, LogControl, LogPosition, Problem};
use crate::config::OriginConfig;
use crate::origin::{FileVersion, FileWatcher};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;

const LOOK_EVERY: Duration = Duration::from_millis(20);

pub fn database(origin: &OriginConfig) -> Result<Arc<dyn Database>, String> {
    FileWatcher::new(origin)?;
    Ok(Arc::new(Sqlite(origin.clone())))
}

struct Sqlite(OriginConfig);

impl Database for Sqlite {
    fn problems(&self) -> BoxFuture<'_, Result<Vec<Problem>, Problem>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn catalog<'a>(&'a self, _: &'a SqlNames) -> BoxFuture<'a, Result<Catalog, Problem>> {
        Box::pin(async { Ok(Catalog::default()) })
    }

    fn open<'a>(&'a self, _: &'a Catalog, _: Option<&'a LogPosition>) -> BoxFuture<'a, Result<Log, Problem>> {
        Box::pin(async {
            let mut watcher = FileWatcher::new(&self.0).map_err(Problem)?;
            let version = watcher.version().await.map_err(Problem)?;
            let (asked, barriers) = mpsc::channel(1);
            let events = stream::try_unfold(Reader { watcher, version, barriers }, async |mut reader| {
                Ok(Some((reader.next().await?, reader)))
            });
            Ok(Log { is_resumed: false, events: events.boxed(), control: Arc::new(Barriers(asked)) })
        })
    }
}

struct Reader {
    watcher: FileWatcher,
    version: FileVersion,
    barriers: mpsc::Receiver<u64>,
}

impl Reader {
    async fn next(&mut self) -> Result<Vec<Event>, Problem> {
        let barrier = tokio::time::timeout(LOOK_EVERY, self.barriers.recv()).await.ok().flatten();
        let version = self.watcher.version().await.map_err(Problem)?;
        let mut events = Vec::new();
        if std::mem::replace(&mut self.version, version) != self.version {
            events.push(Event::Doubt(None, Cause::Statement));
        }
        if !events.is_empty() || barrier.is_some() {
            events.push(Event::Commit(Commit { position: LogPosition(String::new()), transaction: "".into() }));
        }
        events.extend(barrier.map(Event::Barrier));
        Ok(events)
    }
}

struct Barriers(mpsc::Sender<u64>);

impl LogControl for Barriers {
    fn barrier(&self, id: u64) -> BoxFuture<'_, Result<(), Problem>> {
        Box::pin(async move { self.0.send(id).await.map_err(|_| Problem("the file is no longer watched".into())) })
    }

    fn wait_until_visible<'a>(&'a self, _: &'a [Commit]) -> BoxFuture<'a, Result<(), Problem>> {
        Box::pin(async { Ok(()) })
    }

    fn release(&self, _: &LogPosition) {}

    fn retained_bytes(&self) -> Option<u64> {
        None
    }
}
