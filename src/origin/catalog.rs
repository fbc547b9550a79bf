//! What `cachegate init` needs to know about a table.

use super::cell::Cell;
use super::driver::{Argument, ColumnReading, QueryOutcome, ResultColumn, Sink, TypeClass};
use super::equality::equality;
use super::failure::Failure;
use super::pool::{ConnectionPool, TimedConnection};
use crate::config::{Driver, suggest};
use crate::key::{Equality, KeyType};
use crate::sql::quote;
use std::ops::ControlFlow::Continue;
use std::sync::Arc;

const SAMPLED_ROWS: usize = 20;

pub struct KeyedTable {
    /// As the database spells it, without its schema.
    pub name: String,
    /// `SELECT` of each column, `FROM` the table.
    pub select: String,
    /// The primary key's columns, in its order.
    pub key: Vec<(String, KeyType)>,
    /// Returns the keys of a few rows.
    pub some_keys: String,
    pub is_empty: bool,
}

pub async fn table(pool: &Arc<ConnectionPool>, written: &str) -> Result<KeyedTable, Failure> {
    let mut slot = pool.slot().await;
    TableFinder { connection: slot.connection().await?, driver: pool.config().driver }.table(written).await
}

struct TableFinder<'a> {
    connection: TimedConnection<'a>,
    driver: Driver,
}

impl TableFinder<'_> {
    async fn table(&mut self, written: &str) -> Result<KeyedTable, Failure> {
        let driver = self.driver;
        let (schema, name) = written.split_once('.').filter(|_| driver != Driver::Sqlite).unwrap_or(("", written));
        let name = choose(name, &self.tables(schema).await?)?;
        let prefix = if schema.is_empty() { String::new() } else { quote(schema, driver) + "." };
        let from = prefix + &quote(&name, driver);
        let columns = self.connection.describe(&format!("SELECT * FROM {from}")).await?.columns;

        let mut key = Vec::new();
        for key_column in self.primary_key(schema, &name, &from).await? {
            if let Some(column) = columns.iter().find(|column| column.name == key_column) {
                key.push((key_column, self.key_type(column, &from).await?));
            }
        }
        if key.is_empty() {
            return Err(Failure::rejected(format!(
                "`{name}` has no primary key, so its policy must be written by hand"
            )));
        }
        // Named one by one, so that a column added later is not served unasked.
        let selected = columns.iter().map(|column| match (quote(&column.name, driver), column.reading) {
            (name, ColumnReading::Through(function)) => format!("{function}({name}) AS {name}"),
            (name, _) => name,
        });
        let select = format!("SELECT {} FROM {from}", selected.collect::<Vec<_>>().join(", "));
        let key_columns: Vec<_> = key.iter().map(|(column, _)| quote(column, driver)).collect();
        let some_keys = format!("SELECT {} FROM {from} LIMIT {SAMPLED_ROWS}", key_columns.join(", "));
        let is_empty = self.connection.ask(&format!("SELECT 1 FROM {from} LIMIT 1")).await?.is_empty();
        Ok(KeyedTable { name, select, key, some_keys, is_empty })
    }

    async fn tables(&mut self, schema: &str) -> Result<Vec<String>, Failure> {
        let sql = match self.driver {
            Driver::MySql => {
                "SELECT table_name FROM information_schema.tables
                 WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) ORDER BY 1"
            }
            Driver::Postgres => {
                "SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
                 WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
                 AND CASE $1 WHEN '' THEN nspname = ANY (current_schemas(false)) ELSE nspname = $1 END ORDER BY 1"
            }
            Driver::Sqlite => "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND ? = '' ORDER BY 1",
        };
        self.texts(sql, &[schema]).await
    }

    async fn primary_key(&mut self, schema: &str, name: &str, quoted: &str) -> Result<Vec<String>, Failure> {
        let (sql, arguments): (_, &[_]) = match self.driver {
            Driver::MySql => (
                "SELECT column_name FROM information_schema.key_column_usage
                 WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ?
                 AND constraint_name = 'PRIMARY' ORDER BY ordinal_position",
                &[schema, name],
            ),
            Driver::Postgres => (
                "SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
                 WHERE conrelid = $1::regclass AND contype = 'p' ORDER BY array_position(conkey, attnum)",
                &[quoted],
            ),
            Driver::Sqlite => ("SELECT name FROM pragma_table_info(?) WHERE pk > 0 ORDER BY pk", &[name]),
        };
        self.texts(sql, arguments).await
    }

    /// Goes by some of the column's values wherever its type leaves a choice.
    async fn key_type(&mut self, column: &ResultColumn, from: &str) -> Result<KeyType, Failure> {
        let declared = match column.kind.class {
            TypeClass::Integer | TypeClass::Decimal | TypeClass::OtherNumber => return Ok(KeyType::Int),
            TypeClass::Uuid => return Ok(KeyType::Uuid),
            TypeClass::Enum | TypeClass::Other => return Ok(KeyType::String),
            TypeClass::Text => {
                let nothing = format!("(SELECT {} FROM {from} LIMIT 0)", quote(&column.name, self.driver));
                let compares =
                    equality(&mut self.connection, self.driver, KeyType::String, &column.kind, Some(&nothing));
                return Ok(if compares.await? == Equality::Uuid { KeyType::Uuid } else { KeyType::String });
            }
            // As a rule, MySQL's BINARY(16).
            TypeClass::Binary | TypeClass::TextInBinary if column.kind.name == "BINARY" => KeyType::Uuid,
            TypeClass::Binary | TypeClass::TextInBinary | TypeClass::Any => KeyType::String,
        };
        let sample = format!("SELECT {} FROM {from} LIMIT {SAMPLED_ROWS}", quote(&column.name, self.driver));
        let mut types = KeyTypes(Vec::new());
        let _ = self.connection.run(&sample.into(), &[], &mut types).await?;
        // Some UUIDs read as text, and in SQLite some strings read as numbers.
        let found = [KeyType::Uuid, KeyType::String, KeyType::Int].into_iter().find(|kind| types.0.contains(kind));
        Ok(found.unwrap_or(declared))
    }

    async fn texts(&mut self, sql: &str, arguments: &[&str]) -> Result<Vec<String>, Failure> {
        let arguments: Vec<_> = arguments.iter().map(|text| Argument::Text((*text).into())).collect();
        let mut texts = Texts(Vec::new());
        self.connection.run(&sql.into(), &arguments, &mut texts).await.map(|_| texts.0)
    }
}

fn choose(written: &str, tables: &[String]) -> Result<String, Failure> {
    let tables: Vec<_> = tables.iter().map(String::as_str).collect();
    let alike: Vec<_> = tables.iter().copied().filter(|name| name.to_lowercase() == written.to_lowercase()).collect();
    match alike[..] {
        _ if alike.contains(&written) => Ok(written.into()),
        [name] => Ok(name.into()),
        [] => Err(Failure::rejected(format!("the database has no table `{written}`; {}", suggest(written, &tables)))),
        _ => Err(Failure::rejected(format!("`{written}` could be `{}`", alike.join("` or `")))),
    }
}

struct Texts(Vec<String>);

impl Sink for Texts {
    fn row(&mut self, cells: &[Cell]) -> QueryOutcome {
        let [Cell::Text(text)] = cells else { return Err(Failure::rejected("the catalog has a name that is no text")) };
        self.0.push(text.to_string());
        Ok(Continue(()))
    }
}

/// The key type that each value would need.
struct KeyTypes(Vec<KeyType>);

impl Sink for KeyTypes {
    fn row(&mut self, cells: &[Cell]) -> QueryOutcome {
        let is_text = |bytes| str::from_utf8(bytes).is_ok_and(|text| !text.contains(char::is_control));
        match cells {
            [Cell::Null] => {}
            [Cell::Int(_)] => self.0.push(KeyType::Int),
            [Cell::Binary(bytes)] if bytes.len() == 16 && !is_text(bytes) => self.0.push(KeyType::Uuid),
            _ => self.0.push(KeyType::String),
        }
        Ok(Continue(()))
    }
}
