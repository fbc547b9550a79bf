//! SQL: limits, then the breaker, then a batch, then JSON.
//!
//! A miss waits in `dispatcher` until the limits admit it, and `attempt` sends its query and answers it.

mod answers;
mod attempt;
mod batch;
mod binding;
mod breaker;
mod catalog;
mod cell;
mod check;
mod connect;
mod counters;
mod database;
mod dispatcher;
mod driver;
mod equality;
mod failure;
mod file_version;
mod lookup;
mod plan;
mod policy_query;
mod pool;
mod queue;
mod rate;
mod recheck;
mod room;
mod runtime;
mod scan;
mod share;
mod sizing;
mod source;

pub use batch::Fetched;
pub use catalog::KeyedTable;
pub(crate) use connect::mysql::{Server as MySqlServer, connect_for_binlog};
pub(crate) use connect::postgres::{Login, Server as PostgresServer};
pub use counters::QueryCounters;
pub use database::Origin;
pub(crate) use driver::postgres::PostgresConnection;
pub use equality::of_mysql_collation as equality_of_mysql_collation;
pub use file_version::{FileVersion, FileWatcher};
pub use recheck::Purpose;
pub use room::QueryRoom;
pub use source::Source;
