//! PostgreSQL's change log, through `follow::log::Database` and without a gateway.

mod catalog;
mod gates;
mod rows;
mod setup;
mod slot;

use crate::support::database::Database as Server;
use crate::support::process::{PATIENCE, eventually};
use cachegate::config::Driver;
use cachegate::follow::catalog::{Catalog, Name, Relation, SqlNames, Table};
use cachegate::follow::log::{Commit, Database, Datum, Event, Log, LogPosition, Problem};
use futures_util::StreamExt;
use std::sync::Arc;
use std::time::Duration;

const ITEM: &str = "CREATE TABLE item (id int PRIMARY KEY, name text); INSERT INTO item VALUES (1, 'old');
    CREATE PUBLICATION cachegate FOR TABLE item";

async fn server_with(sql: &str) -> Server {
    let server = Server::start(Driver::Postgres).await;
    server.execute(sql).await;
    server
}

fn followed(server: &Server) -> Arc<dyn Database> {
    followed_at(server, &server.url(), Some("shop"))
}

/// Loads read `loads`, and the log is read at `url`.
fn followed_at(loads: &Server, url: &str, fleet: Option<&str>) -> Arc<dyn Database> {
    let origin = loads.followed_config(&loads.url(), url);
    cachegate::follow::postgres::database(&origin, fleet).unwrap()
}

fn name(written: &str) -> Name {
    match written.split_once('.') {
        Some((schema, name)) => Name { schema: Some(schema.into()), name: name.into() },
        None => Name { schema: None, name: written.into() },
    }
}

async fn catalog_of(database: &dyn Database, relations: &[&str]) -> Catalog {
    let names = SqlNames { relations: relations.iter().copied().map(name).collect(), ..SqlNames::default() };
    database.catalog(&names).await.unwrap()
}

fn table<'a>(catalog: &'a Catalog, written: &str) -> &'a Table {
    match &catalog.relations[&name(written)] {
        Relation::Table(id) => &catalog.tables[id.0],
        other => panic!("{written} is {other:?}"),
    }
}

async fn open(database: &dyn Database, relations: &[&str], resume: Option<&LogPosition>) -> Log {
    database.open(&catalog_of(database, relations).await, resume).await.unwrap()
}

async fn next_batch(log: &mut Log) -> Result<Vec<Event>, Problem> {
    tokio::time::timeout(PATIENCE, log.events.next()).await.expect("an event in time").expect("an open log")
}

/// The events before a new barrier.
async fn until_barrier(log: &mut Log) -> Result<Vec<Event>, Problem> {
    let (id, mut events) = (fastrand::u64(..), Vec::new());
    log.control.barrier(id).await?;
    while !matches!(events.last(), Some(Event::Barrier(_))) {
        events.extend(next_batch(log).await?);
    }
    assert_eq!(events.pop(), Some(Event::Barrier(id)));
    assert!(matches!(events.last(), Some(Event::Commit(_))));
    Ok(events)
}

/// Each change before a new barrier, as `old > new`.
async fn changes(log: &mut Log) -> Vec<String> {
    let value = |datum: &Datum| match datum {
        Datum::Unknown => "?".into(),
        Datum::Null => "null".into(),
        Datum::Int(int) => int.to_string(),
        Datum::Text(text) => format!("'{text:.36}'"),
        Datum::Bytes(bytes) => format!("{bytes:?}"),
        Datum::Opaque(_) => "#".into(),
    };
    let row =
        |row: Option<Vec<Datum>>| row.map_or("-".into(), |row| row.iter().map(value).collect::<Vec<_>>().join(" "));
    let shown = until_barrier(log).await.unwrap().into_iter().filter_map(|event| match event {
        Event::Row(change) => Some(format!("{} > {}", row(change.old), row(change.new))),
        Event::Doubt(_, cause) => Some(cause.name().into()),
        Event::Commit(_) | Event::Barrier(_) => None,
    });
    shown.collect()
}

async fn commits(log: &mut Log) -> Vec<Commit> {
    let events = until_barrier(log).await.unwrap().into_iter();
    events.filter_map(|event| if let Event::Commit(commit) = event { Some(commit) } else { None }).collect()
}

async fn position(log: &mut Log) -> LogPosition {
    commits(log).await.pop().unwrap().position
}

/// The error that ends the log, with no barrier asked for.
async fn ending(log: &mut Log) -> String {
    loop {
        if let Err(problem) = next_batch(log).await {
            return problem.0;
        }
    }
}

async fn until_true(server: &Server, condition: &str) {
    eventually(condition, async || server.rows(&format!("SELECT {condition}")).await == [["t"]]).await;
}

/// Returns once new sessions have the setting.
async fn configure(server: &Server, setting: &str, value: &str) {
    server.execute(&format!("ALTER SYSTEM SET {setting} = '{value}'")).await;
    server.execute("SELECT pg_reload_conf()").await;
    until_true(server, &format!("current_setting('{setting}') = '{value}'")).await;
}

/// Runs the SQL that a problem advises, which it has between backticks.
async fn mend(server: &Server, problem: &str) {
    for sql in problem.split('`').filter(|piece| piece.ends_with(';')) {
        server.execute(sql).await;
    }
}

async fn is_pending(future: impl Future) -> bool {
    tokio::time::timeout(Duration::from_millis(400), future).await.is_err()
}
