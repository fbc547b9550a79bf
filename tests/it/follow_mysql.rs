//! The binlog of MySQL and MariaDB, read without a gateway.

mod gates;
mod rows;
mod setup;

use crate::support::database::Database;
use crate::support::process::PATIENCE;
use cachegate::config::Driver;
use cachegate::follow::catalog::{Catalog, Name, Relation, SqlNames, TableId};
use cachegate::follow::log::{self, Commit, Datum, Event, Log, LogPosition, Problem, RowChange};
use futures_util::StreamExt;
use std::sync::Arc;
use std::time::Duration;

async fn start() -> Database {
    Database::start(Driver::MySql).await
}

fn followed(database: &Database, loads_url: String, log_url: String) -> Arc<dyn log::Database> {
    let origin = database.followed_config(&loads_url, &log_url);
    cachegate::follow::mysql::database(&origin).unwrap()
}

fn as_root(database: &Database) -> Arc<dyn log::Database> {
    followed(database, database.url(), database.url())
}

fn name(name: &str) -> Name {
    Name { schema: None, name: name.into() }
}

fn names(relations: &[&str]) -> SqlNames {
    SqlNames { relations: relations.iter().copied().map(name).collect(), ..SqlNames::default() }
}

fn id(catalog: &Catalog, table: &str) -> TableId {
    let Relation::Table(id) = catalog.relations[&name(table)] else { panic!("{table} is no table in {catalog:?}") };
    id
}

fn text(text: &str) -> Datum {
    Datum::Text(text.into())
}

fn row(table: TableId, old: &[i128], new: &[i128]) -> Event {
    let image = |values: &[i128]| (!values.is_empty()).then(|| values.iter().copied().map(Datum::Int).collect());
    Event::Row(RowChange { table, old: image(old), new: image(new) })
}

struct Follower {
    catalog: Catalog,
    log: Log,
    /// Every commit so far.
    commits: Vec<Commit>,
}

impl Follower {
    async fn open(database: &Arc<dyn log::Database>, tables: &[&str], resume: Option<&LogPosition>) -> Self {
        let catalog = database.catalog(&names(tables)).await.unwrap();
        let log = database.open(&catalog, resume).await.unwrap();
        Self { catalog, log, commits: Vec::new() }
    }

    async fn batch(&mut self) -> Result<Vec<Event>, Problem> {
        tokio::time::timeout(PATIENCE, self.log.events.next()).await.expect("a batch").expect("an error before the end")
    }

    /// The rows and doubts up to a barrier, which have passed the gate.
    async fn try_changes(&mut self) -> Result<Vec<Event>, Problem> {
        let asked = self.log.control.barrier(7).await;
        let (mut events, earlier) = (Vec::new(), self.commits.len());
        while events.last() != Some(&Event::Barrier(7)) {
            events.extend(self.batch().await?);
        }
        asked?;
        events.pop();
        assert!(matches!(events.last(), Some(Event::Commit(_))));
        let mut changes = Vec::new();
        for event in events {
            match event {
                Event::Commit(commit) => self.commits.push(commit),
                change => changes.push(change),
            }
        }
        let gate = self.log.control.wait_until_visible(&self.commits[earlier..]);
        tokio::time::timeout(PATIENCE, gate).await.expect("an open gate")?;
        Ok(changes)
    }

    async fn changes(&mut self) -> Vec<Event> {
        self.try_changes().await.unwrap()
    }

    async fn next_commit(&mut self) -> Commit {
        loop {
            if let Some(Event::Commit(commit)) = self.batch().await.unwrap().pop() {
                return commit;
            }
        }
    }

    fn position(&self) -> LogPosition {
        self.commits.last().unwrap().position.clone()
    }
}
