//! PostgreSQL.

mod format;

use super::rows::{ColumnDecoder, QueryOutcome, Sink, bound, first_row, is_finished, stream, unreadable};
use super::types::{Argument, ColumnReading, Description, ResultColumn, Type, TypeClass};
use crate::config::Driver;
use crate::origin::cell::Cell;
use crate::origin::failure::Failure;
use crate::sql::quote;
use format::Format;
use sqlx::postgres::{PgColumn, PgRow, PgTypeInfo, PgTypeKind};
use sqlx::{AssertSqlSafe, Column as _, Connection, Executor, PgConnection, Row, SqlSafeStr};
use sqlx::{Statement, TypeInfo};
use std::sync::Arc;

const TEXT_FORM: &str = "cachegate_text_";

pub struct PostgresConnection {
    connection: PgConnection,
    /// Behind a pooler, what opens each query's transaction. Settings for the session would leak to its other clients.
    begin: Option<Arc<str>>,
}

impl PostgresConnection {
    pub fn new(connection: PgConnection, begin: Option<Arc<str>>) -> Self {
        Self { connection, begin }
    }

    pub async fn close(self) -> sqlx::Result<()> {
        self.connection.close().await
    }

    pub async fn describe(&mut self, sql: &str) -> Result<Description, Failure> {
        self.begin().await?;
        self.connection.clear_cached_statements().await?;
        let statement = self.connection.prepare(AssertSqlSafe(sql).into_sql_str()).await;
        self.end().await?;
        let statement = statement.map_err(|error| match error {
            // sqlx gives up on the whole description, so the column is not known.
            sqlx::Error::ColumnDecode { .. } => Failure::rejected("a column is a multirange; cast it with `::text`"),
            other => other.into(),
        })?;
        let mut parameters = Vec::new();
        for kind in statement.parameters().and_then(|types| types.left()).unwrap_or_default() {
            // The name as a cast must spell it.
            let name = format!("SELECT pg_catalog.format_type({}, -1)", kind.oid().map_or(0, |oid| oid.0));
            let name = self.connection.fetch_one(AssertSqlSafe(name)).await?.try_get(0)?;
            parameters.push(Type { name, class: class(kind) });
        }
        // A query with this text must not inherit the parameters' types that were inferred here.
        self.connection.clear_cached_statements().await?;
        let mut columns = Vec::new();
        for column in statement.columns() {
            columns.push(self.describe_column(column).await?);
        }
        Ok(Description { columns, parameters })
    }

    async fn describe_column(&mut self, column: &PgColumn) -> Result<ResultColumn, Failure> {
        let kind = column.type_info();
        let reading = match (Format::of(kind), kind.kind()) {
            (Some(_), _) => ColumnReading::Direct,
            (None, PgTypeKind::Array(_)) => ColumnReading::AsTextArray,
            (None, _) => ColumnReading::AsText,
        };
        let has_binary_form = reading == ColumnReading::Direct || {
            let oids = base_types(kind).join(", ");
            self.ask(&format!("SELECT 1 FROM pg_catalog.pg_type WHERE oid IN ({oids}) AND typsend = 0"))
                .await?
                .is_empty()
        };
        let kind = Type { name: kind.name().into(), class: class(kind) };
        Ok(ResultColumn { name: column.name().into(), kind, reading, has_binary_form })
    }

    pub async fn ask(&mut self, sql: &str) -> Result<Vec<String>, Failure> {
        self.begin().await?;
        let row = first_row!(self.connection, sql);
        self.end().await?;
        row
    }

    pub async fn run(&mut self, sql: &Arc<str>, arguments: &[Argument<'_>], sink: &mut impl Sink) -> QueryOutcome {
        self.begin().await?;
        let query = bound!(sql, arguments, |int: u64| int.to_string()).persistent(self.begin.is_none());
        let outcome = stream::<Field, _>(self.connection.fetch_many(query), sink).await;
        if is_finished(&outcome) {
            self.end().await?;
        }
        outcome
    }

    async fn begin(&mut self) -> Result<(), Failure> {
        if let Some(begin) = &self.begin {
            self.connection.execute(AssertSqlSafe(begin.clone())).await?;
        }
        Ok(())
    }

    async fn end(&mut self) -> Result<(), Failure> {
        if self.begin.is_some() {
            self.connection.execute("ROLLBACK").await?;
        }
        Ok(())
    }
}

/// The OIDs of the types that this one is made of.
fn base_types(kind: &PgTypeInfo) -> Vec<String> {
    match kind.kind() {
        PgTypeKind::Domain(inner) | PgTypeKind::Array(inner) | PgTypeKind::Range(inner) => base_types(inner),
        PgTypeKind::Composite(fields) if !fields.is_empty() => {
            fields.iter().flat_map(|(_, field)| base_types(field)).collect()
        }
        _ => vec![kind.oid().map_or(0, |oid| oid.0).to_string()],
    }
}

fn class(kind: &PgTypeInfo) -> TypeClass {
    match (kind.kind(), Format::of(kind)) {
        (PgTypeKind::Enum(_), _) => TypeClass::Enum,
        (_, Some(Format::Int)) => TypeClass::Integer,
        (_, Some(Format::Numeric)) => TypeClass::Decimal,
        (_, Some(Format::Oid | Format::Float | Format::Double)) => TypeClass::OtherNumber,
        (_, Some(Format::Text)) => TypeClass::Text,
        (_, Some(Format::Uuid)) => TypeClass::Uuid,
        (_, Some(Format::Binary)) => TypeClass::Binary,
        _ => TypeClass::Other,
    }
}

/// `sql`, with the text form of each column that has no `Format`. sqlx always asks for binary results, and only the
/// server knows every type. `label` names a column that `sql` has beyond `columns`.
pub fn with_text_forms(sql: Arc<str>, columns: &[ResultColumn], label: Option<&str>) -> Arc<str> {
    let quoted = |name: &str| quote(name, Driver::Postgres);
    let form = |column: &ResultColumn| {
        let value = format!("result.{}", quoted(&column.name));
        match column.reading {
            ColumnReading::AsText => format!("CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END"),
            ColumnReading::AsTextArray => format!("{value}::text[]"),
            ColumnReading::Direct | ColumnReading::Through(_) => value,
        }
    };
    let as_text =
        columns.iter().filter(|column| matches!(column.reading, ColumnReading::AsText | ColumnReading::AsTextArray));
    let selected: Vec<_> = if as_text.clone().next().is_none() {
        return sql;
    } else if columns.iter().all(|column| column.has_binary_form) {
        // The `*` keeps up with altered tables.
        let further = as_text.map(|column| format!("{} AS {}", form(column), text_form_name(&column.name)));
        ["result.*".into()].into_iter().chain(further).collect()
    } else {
        let listed = columns.iter().map(|column| format!("{} AS {}", form(column), quoted(&column.name)));
        listed.chain(label.map(quoted)).collect()
    };
    format!("SELECT {} FROM ({sql}\n) AS result", selected.join(", ")).into()
}

/// Hashed, because a name has at most 63 bytes.
fn text_form_name(column: &str) -> String {
    format!("{TEXT_FORM}{:x}", xxhash_rust::xxh3::xxh3_64(column.as_bytes()))
}

struct Field(usize, Format);

impl ColumnDecoder for Field {
    type Row = PgRow;

    fn for_row(row: &PgRow) -> Result<Vec<(&str, Self)>, Failure> {
        let direct = |column: &PgColumn| Some(Self(column.ordinal(), Format::of(column.type_info())?));
        let text_form = |column: &PgColumn| direct(row.try_column(&*text_form_name(column.name())).ok()?);
        let fields = row.columns().iter().filter(|column| !column.name().starts_with(TEXT_FORM)).map(|column| {
            let field = direct(column).or_else(|| text_form(column));
            Ok((column.name(), field.ok_or_else(|| unreadable(column.name(), column.type_info().name(), "text"))?))
        });
        fields.collect()
    }

    fn cell<'r>(&self, row: &'r PgRow) -> Option<Cell<'r>> {
        row.try_get_raw(self.0).ok()?.as_bytes().map_or(Some(Cell::Null), |bytes| self.1.read(bytes))
    }
}
