//! Picks the reader of an origin's change log.

use super::log::Database;
use super::{mysql, postgres, sqlite};
use crate::config::{Driver, OriginConfig, RedisConfig};
use std::sync::Arc;

/// Connects to nothing yet.
pub fn database(name: &str, origin: &OriginConfig, redis: Option<&RedisConfig>) -> Result<Arc<dyn Database>, String> {
    // Each origin has its own follower, even where two name one database.
    let fleet = redis.map(|redis| format!("{}:{name}", redis.prefix));
    match origin.driver {
        Driver::MySql => mysql::database(origin),
        Driver::Postgres => postgres::database(origin, fleet.as_deref()),
        Driver::Sqlite => sqlite::database(origin),
    }
}
