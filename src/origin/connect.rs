//! Where an origin is, and how a read-only session with a time limit is opened there.

mod cause;
pub mod mysql;
mod parameters;
pub mod postgres;
mod relay;
mod sqlite;
mod tls;
mod verifier;

use super::driver::{self, Connection};
use super::failure::Failure;
use crate::config::{Driver, OriginConfig};
use sqlx::sqlite::SqliteConnectOptions;
use std::time::Duration;

pub enum Address {
    MySql(Box<mysql::Server>),
    Postgres(Box<postgres::Server>),
    Sqlite(Box<SqliteConnectOptions>),
}

impl Address {
    /// Refuses whatever in the URL would have no effect. The error holds no value from it.
    pub fn parse(config: &OriginConfig) -> Result<Self, String> {
        let (url, password) = (config.url.expose(), config.password.as_ref());
        Ok(match config.driver {
            Driver::MySql => Self::MySql(Box::new(mysql::Server::parse(url, password)?)),
            Driver::Postgres => Self::Postgres(Box::new(postgres::Server::parse(url, password)?)),
            Driver::Sqlite => Self::Sqlite(Box::new(sqlite::parse(url)?)),
        })
    }

    /// Which rows a query sees. Replicas of other versions share entries only if they spell it alike.
    pub fn identity(&self) -> String {
        match self {
            Self::MySql(server) => server.identity(),
            Self::Postgres(server) => server.identity(),
            Self::Sqlite(options) => format!("sqlite:{}", options.get_filename().display()),
        }
    }

    /// The database itself ends any query on the connection after `timeout`. SQLite's thread reads at most
    /// `rows_ahead` rows before they are taken; a server's rows wait in the socket.
    pub async fn connect(&self, timeout: Duration, rows_ahead: usize) -> Result<Connection, Failure> {
        Ok(match self {
            Self::MySql(server) => Connection::MySql(server.connect(timeout).await?),
            Self::Postgres(server) => Connection::Postgres(server.connect(timeout).await?),
            Self::Sqlite(options) => {
                Connection::Sqlite(driver::sqlite::SqliteFile::open(options, timeout, rows_ahead).await?)
            }
        })
    }
}
