//! Picks the reader of an origin's change log.

use super::log::Database;
use super::{mysql, postgres, sqlite};
use crate::config::{Driver, OriginConfig};
use std::sync::Arc;

/// Connects to nothing yet. `fleet` is the Redis prefix, if there is a Redis.
pub fn database(origin: &OriginConfig, fleet: Option<&str>) -> Result<Arc<dyn Database>, String> {
    match origin.driver {
        Driver::MySql => mysql::database(origin, fleet),
        Driver::Postgres => postgres::database(origin, fleet),
        Driver::Sqlite => sqlite::database(origin),
    }
}
