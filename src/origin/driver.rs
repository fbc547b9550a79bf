//! The three databases behind one face: describe a query, and stream its rows.

mod connection;
mod mysql;
pub mod postgres;
mod rows;
pub mod sqlite;
mod types;

pub use connection::Connection;
pub use postgres::with_text_forms;
pub use rows::{QueryOutcome, Sink, is_finished, unreadable};
pub use types::{Argument, ColumnReading, Description, ResultColumn, Type, TypeClass};
