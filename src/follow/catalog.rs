//! What a database says about the tables, views and functions that followed policies use.

use std::collections::{BTreeMap, BTreeSet};

/// A name as a query writes it: each part as the database would look it up, and the schema only if it is written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
}

/// What to look up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SqlNames {
    pub relations: BTreeSet<Name>,
    pub functions: BTreeSet<Name>,
}

/// A position in `Catalog::tables`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(pub usize);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// What it was asked for.
    pub asked: SqlNames,
    /// A name that the database does not have is left out.
    pub relations: BTreeMap<Name, Relation>,
    /// Each table once, with those whose changes reach it by `Table::cascades`.
    pub tables: Vec<Table>,
    /// Those of the functions that are not built in, and so may read any table.
    pub user_functions: BTreeSet<Name>,
    /// Operators and casts that may read any table: the text that a query must have to use one, and its name for a person.
    pub user_operators: BTreeMap<String, String>,
    /// Changes with the body of any function that those two may call, where the log does not show that.
    pub routines_digest: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Relation {
    Table(TableId),
    View(SqlView),
    /// Completes "it cannot be followed, because".
    Unfollowable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SqlView {
    /// The query, whose names resolve as a policy's do.
    pub definition: String,
    pub columns: Vec<String>,
}

/// A partitioned or inherited table stands for all its parts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    /// With its schema, quoted for SQL.
    pub sql_name: String,
    pub columns: Vec<Column>,
    /// Changes with anything that decides which rows it shows, or which of its changes the log has.
    pub digest: u64,
    /// Changes of its rows that the log does not show.
    pub cascades: Vec<Cascade>,
    /// Rules beside the query decide which rows are seen, and may read any column.
    pub has_row_security: bool,
    /// Why its changes would be missed, if they would, with the SQL or setting that mends that.
    pub problem: Option<String>,
    /// SQL after which the log's old rows have every column, if they lack some.
    pub full_old_rows_sql: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: DatumKind,
    /// The type as a cast must spell it.
    pub sql_type: String,
    /// Empty where text is equal only if its bytes are.
    pub collation: String,
    /// Whether the log gives its value from before an update or a delete.
    pub is_in_old_rows: bool,
    /// Its value follows from other columns, and the log may lack it.
    pub is_generated: bool,
}

/// How a column's values come as a `Datum`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DatumKind {
    /// `Datum::Int`. Also a decimal without a fraction, and a year.
    Int,
    /// `Datum::Int`, 0 or 1.
    Bool,
    /// `Datum::Text`, as the gateway writes the value in JSON: text, an enum's label, a UUID, a date.
    Text,
    /// `Datum::Bytes`.
    Bytes,
    /// `Datum::Opaque`.
    #[default]
    Other,
}

/// A foreign key along which the database deletes or updates a table's rows without logging that.
#[derive(Clone, Debug, PartialEq)]
pub struct Cascade {
    pub parent: TableId,
    /// Pairs of positions: a column of this table, and the parent's column that it refers to.
    pub columns: Vec<(usize, usize)>,
}
