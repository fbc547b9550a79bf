//! Where an origin is, and how a read-only session with a time limit is opened there.

mod mysql;
mod postgres;

use super::driver::{Connection, sqlite};
use super::failure::Failure;
use crate::config::{Driver, OriginConfig};
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use std::time::Duration;

pub enum Address {
    MySql(Box<MySqlConnectOptions>),
    Postgres(Box<PgConnectOptions>),
    Sqlite(Box<SqliteConnectOptions>),
}

impl Address {
    pub fn parse(config: &OriginConfig) -> Result<Self, String> {
        fn options<Options: ConnectOptions>(url: &str) -> Result<Box<Options>, String> {
            let options = url.parse::<Options>().map_err(|error| format!("the URL is not valid: {error}"))?;
            Ok(Box::new(options.disable_statement_logging()))
        }
        let url = config.url.expose();
        Ok(match config.driver {
            Driver::MySql => Self::MySql(options(url)?),
            Driver::Postgres => Self::Postgres(options(url)?),
            Driver::Sqlite => Self::Sqlite(options(url)?),
        })
    }

    /// All that decides which rows a query sees.
    pub fn identity(&self) -> String {
        macro_rules! server {
            ($options:expr) => {{
                let socket = $options.get_socket().map(|path| path.display().to_string());
                let place = socket.unwrap_or_else(|| $options.get_host().into());
                let database = $options.get_database().unwrap_or_default();
                format!("{}@{place}:{}/{database}", $options.get_username(), $options.get_port())
            }};
        }
        match self {
            Self::MySql(options) => format!("mysql://{}", server!(options)),
            Self::Postgres(options) => {
                let settings = options.get_options().map(|settings| format!("?options={settings}"));
                format!("postgres://{}{}", server!(options), settings.unwrap_or_default())
            }
            Self::Sqlite(options) => format!("sqlite:{}", options.get_filename().display()),
        }
    }

    /// The database itself ends any query on the connection after `timeout`.
    pub async fn connect(&self, timeout: Duration) -> Result<Connection, Failure> {
        Ok(match self {
            Self::MySql(options) => Connection::MySql(mysql::connect(options, timeout).await?),
            Self::Postgres(options) => Connection::Postgres(postgres::connect(options, timeout).await?),
            Self::Sqlite(options) => Connection::Sqlite(sqlite::Session::open(options, timeout).await?),
        })
    }
}
