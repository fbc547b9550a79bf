//! MySQL and MariaDB. Values are read from the binary protocol, since sqlx's types refuse zero dates and lose digits.

use super::rows::{ColumnDecoder, QueryOutcome, Sink, bound, stream, unreadable};
use super::types::{Argument, ColumnReading, Description, ResultColumn, Type, TypeClass};
use crate::origin::cell::{Cell, date_text, time_text};
use crate::origin::failure::Failure;
use bytes::Buf;
use sqlx::mysql::{MySqlRow, MySqlTypeInfo};
use sqlx::{AssertSqlSafe, Column as _, Connection, Decode, Executor, MySql, MySqlConnection};
use sqlx::{Row, SqlSafeStr, Statement, TypeInfo};
use std::sync::Arc;

pub async fn describe(connection: &mut MySqlConnection, sql: &str) -> Result<Description, Failure> {
    connection.clear_cached_statements().await?;
    let statement = connection.prepare(AssertSqlSafe(sql).into_sql_str()).await?;
    let columns = statement.columns().iter().map(|column| {
        let format = Format::of(column.type_info());
        let kind = Type { name: column.type_info().name().into(), class: class(column.type_info()) };
        let reading = format.map_or_else(ColumnReading::Through, |_| ColumnReading::Direct);
        ResultColumn { name: column.name().into(), kind, reading, has_binary_form: true }
    });
    Ok(Description { columns: columns.collect(), parameters: Vec::new() })
}

pub async fn run(
    connection: &mut MySqlConnection,
    sql: &Arc<str>,
    arguments: &[Argument<'_>],
    sink: &mut impl Sink,
) -> QueryOutcome {
    stream::<Field, _>(connection.fetch_many(bound!(sql, arguments, u64::from)), sink).await
}

fn class(kind: &MySqlTypeInfo) -> TypeClass {
    match (kind.name(), Format::of(kind)) {
        ("NULL", _) => TypeClass::Any,
        ("DECIMAL", _) => TypeClass::Decimal,
        ("YEAR" | "BIT" | "FLOAT" | "DOUBLE", _) => TypeClass::OtherNumber,
        ("ENUM", _) => TypeClass::Enum,
        ("SET", _) => TypeClass::Other,
        (_, Ok(Format::Signed | Format::Unsigned)) => TypeClass::Integer,
        (_, Ok(Format::Text)) => TypeClass::Text,
        (_, Ok(Format::Binary)) => TypeClass::Binary,
        _ => TypeClass::Other,
    }
}

#[derive(Clone, Copy)]
enum Format {
    Signed,
    Unsigned,
    Bits,
    Float,
    Double,
    Text,
    Binary,
    Json,
    Date,
    Time,
    DateTime { zone: &'static str },
}

impl Format {
    /// The error is the function that gives the type's text form.
    fn of(kind: &MySqlTypeInfo) -> Result<Self, &'static str> {
        Ok(match kind.name() {
            "GEOMETRY" => return Err("ST_AsText"),
            "VECTOR" => return Err("VECTOR_TO_STRING"),
            "BIT" => Self::Bits,
            "YEAR" => Self::Unsigned,
            "FLOAT" => Self::Float,
            "DOUBLE" => Self::Double,
            "DECIMAL" | "SET" => Self::Text,
            "JSON" => Self::Json,
            "DATE" => Self::Date,
            "TIME" => Self::Time,
            "DATETIME" => Self::DateTime { zone: "" },
            "TIMESTAMP" => Self::DateTime { zone: "Z" },
            _ if <i64 as sqlx::Type<MySql>>::compatible(kind) => Self::Signed,
            _ if <u64 as sqlx::Type<MySql>>::compatible(kind) => Self::Unsigned,
            // This goes by the collation. The type's name calls `_bin` text binary.
            _ if <str as sqlx::Type<MySql>>::compatible(kind) => Self::Text,
            _ => Self::Binary,
        })
    }
}

struct Field(usize, Format);

impl ColumnDecoder for Field {
    type Row = MySqlRow;

    fn for_row(row: &MySqlRow) -> Result<Vec<(&str, Self)>, Failure> {
        let fields = row.columns().iter().map(|column| match Format::of(column.type_info()) {
            Ok(format) => Ok((column.name(), Self(column.ordinal(), format))),
            Err(function) => Err(unreadable(column.name(), column.type_info().name(), function)),
        });
        fields.collect()
    }

    fn cell<'r>(&self, row: &'r MySqlRow) -> Option<Cell<'r>> {
        // Only a null has no bytes. `is_null` would take a zero date for one too.
        let Ok(mut bytes) = <&[u8] as Decode<MySql>>::decode(row.try_get_raw(self.0).ok()?) else {
            return Some(Cell::Null);
        };
        let width = bytes.len().min(8);
        Some(match self.1 {
            Format::Signed => {
                let unused = 64 - 8 * width as u32;
                Cell::Int((bytes.get_uint_le(width).checked_shl(unused)?.cast_signed() >> unused).into())
            }
            Format::Unsigned => Cell::Int(bytes.get_uint_le(width).into()),
            Format::Bits => Cell::Int(bytes.get_uint(width).into()),
            Format::Float => Cell::Float(bytes.try_get_f32_le().ok()?),
            Format::Double => Cell::Double(bytes.try_get_f64_le().ok()?),
            Format::Text => Cell::text(bytes)?,
            Format::Binary => Cell::Binary(bytes),
            Format::Json => Cell::json(bytes)?,
            Format::Date => Cell::Text(date(&mut &padded(bytes)?[..]).into()),
            Format::Time => {
                let mut fields = &padded(bytes)?[..];
                let sign = if fields.get_u8() == 0 { "" } else { "-" };
                let days = u64::from(fields.get_u32_le());
                Cell::Text(format!("{sign}{}", time_text(days * 86_400_000_000 + micros(&mut fields))).into())
            }
            Format::DateTime { zone } => {
                let mut fields = &padded(bytes)?[..];
                let (date, time) = (date(&mut fields), time_text(micros(&mut fields)));
                let zero = date == "0000-00-00";
                Cell::Text(if zero { format!("{date} {time}") } else { format!("{date}T{time}{zone}") }.into())
            }
        })
    }
}

/// A date or time starts with its length, and leaves out trailing fields that are zero.
fn padded(bytes: &[u8]) -> Option<[u8; 12]> {
    let (mut fields, sent) = ([0; 12], bytes.get(1..)?);
    fields.get_mut(..sent.len())?.copy_from_slice(sent);
    Some(fields)
}

fn date(fields: &mut &[u8]) -> String {
    date_text(fields.get_u16_le().into(), fields.get_u8().into(), fields.get_u8().into())
}

fn micros(fields: &mut &[u8]) -> u64 {
    let seconds = (0..3).fold(0, |sum, _| sum * 60 + u64::from(fields.get_u8()));
    seconds * 1_000_000 + u64::from(fields.get_u32_le())
}
