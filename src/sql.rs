//! Reads a policy's SQL: where its parameters are, what they are compared with, and whether keys can share a query.

mod batch;
mod comparison;
mod driver;
mod probe;
mod query;
mod text;
mod tree;
mod writer;

pub use batch::{BatchTemplate, LABEL_COLUMN, Label};
pub use comparison::terms;
pub use driver::Driver;
pub use probe::Probe;
pub use query::{Query, batching_obstacle, check_parameters};
pub use tree::{TOO_MANY_OPERATORS, read_tree};
pub use writer::{Statement, quote};

#[cfg(test)]
mod tests;
