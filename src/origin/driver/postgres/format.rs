//! PostgreSQL's binary formats. sqlx's own types refuse NaN numerics, infinite dates and nested arrays.

use crate::origin::cell::{Cell, date_text, time_text};
use bytes::Buf;
use chrono::{Datelike, Days, NaiveDate};
use sqlx::TypeInfo;
use sqlx::postgres::{PgTypeInfo, PgTypeKind};
use std::fmt::Write;

const MICROS_A_DAY: i64 = 86_400_000_000;

pub enum Format {
    Bool,
    Int,
    Oid,
    Float,
    Double,
    Numeric,
    Text,
    Binary,
    Uuid,
    Json,
    Jsonb,
    Date,
    Time,
    Timestamp { zone: &'static str },
    Array(Box<Format>),
}

impl Format {
    pub fn of(kind: &PgTypeInfo) -> Option<Self> {
        Some(match kind.kind() {
            PgTypeKind::Domain(base) => Self::of(base)?,
            PgTypeKind::Array(element) => Self::Array(Box::new(Self::of(element)?)),
            PgTypeKind::Enum(_) => Self::Text,
            PgTypeKind::Simple => match kind.name() {
                "BOOL" => Self::Bool,
                "INT2" | "INT4" | "INT8" => Self::Int,
                "OID" => Self::Oid,
                "FLOAT4" => Self::Float,
                "FLOAT8" => Self::Double,
                "NUMERIC" => Self::Numeric,
                "TEXT" | "VARCHAR" | "CHAR" | "NAME" | "citext" => Self::Text,
                "BYTEA" => Self::Binary,
                "UUID" => Self::Uuid,
                "JSON" => Self::Json,
                "JSONB" => Self::Jsonb,
                "DATE" => Self::Date,
                "TIME" => Self::Time,
                "TIMESTAMP" => Self::Timestamp { zone: "" },
                "TIMESTAMPTZ" => Self::Timestamp { zone: "Z" },
                _ => return None,
            },
            _ => return None,
        })
    }

    pub fn read<'a>(&self, mut bytes: &'a [u8]) -> Option<Cell<'a>> {
        let owned = |text: String| Cell::Text(text.into());
        Some(match self {
            Self::Bool => Cell::Bool(*bytes.first()? != 0),
            Self::Int => Cell::Int(match bytes.len() {
                2 => bytes.get_i16().into(),
                4 => bytes.get_i32().into(),
                _ => bytes.try_get_i64().ok()?.into(),
            }),
            Self::Oid => Cell::Int(bytes.try_get_u32().ok()?.into()),
            Self::Float => Cell::Float(bytes.try_get_f32().ok()?),
            Self::Double => Cell::Double(bytes.try_get_f64().ok()?),
            Self::Numeric => owned(numeric(bytes)?),
            Self::Text => Cell::text(bytes)?,
            Self::Binary => Cell::Binary(bytes),
            Self::Uuid => owned(uuid::Uuid::from_slice(bytes).ok()?.to_string()),
            Self::Json => Cell::json(bytes)?,
            Self::Jsonb => Cell::json(bytes.strip_prefix(&[1])?)?,
            Self::Date => owned(match bytes.try_get_i32().ok()? {
                i32::MAX => "infinity".into(),
                i32::MIN => "-infinity".into(),
                days => date(days.into(), ""),
            }),
            Self::Time => owned(time_text(bytes.try_get_u64().ok()?)),
            Self::Timestamp { zone } => owned(match bytes.try_get_i64().ok()? {
                i64::MAX => "infinity".into(),
                i64::MIN => "-infinity".into(),
                micros => {
                    let time = time_text(micros.rem_euclid(MICROS_A_DAY).cast_unsigned());
                    date(micros.div_euclid(MICROS_A_DAY), &format!("T{time}{zone}"))
                }
            }),
            Self::Array(element) => {
                let (dimensions, _has_nulls, _element_type) = (int(&mut bytes)?, int(&mut bytes)?, int(&mut bytes)?);
                let lengths = (0..dimensions).map(|_| {
                    let (length, _lower_bound) = (int(&mut bytes)?, int(&mut bytes)?);
                    Some(length)
                });
                let lengths: Vec<_> = lengths.collect::<Option<_>>()?;
                if lengths.is_empty() { Cell::Array(Vec::new()) } else { element.read_nested(&lengths, &mut bytes)? }
            }
        })
    }

    fn read_nested<'a>(&self, lengths: &[i32], bytes: &mut &'a [u8]) -> Option<Cell<'a>> {
        if let Some((length, inner)) = lengths.split_first() {
            return (0..*length).map(|_| self.read_nested(inner, bytes)).collect::<Option<_>>().map(Cell::Array);
        }
        match usize::try_from(int(bytes)?) {
            Ok(size) => self.read(bytes.split_off(..size)?),
            Err(_) => Some(Cell::Null),
        }
    }
}

fn int(bytes: &mut &[u8]) -> Option<i32> {
    bytes.try_get_i32().ok()
}

/// Days count from 2000-01-01. The calendar repeats every 400 years, which brings any date into chrono's range.
fn date(days: i64, time: &str) -> String {
    const CYCLE: i64 = 146_097;
    const START: NaiveDate = NaiveDate::from_ymd_opt(2000, 1, 1).unwrap();
    let date = START + Days::new(days.rem_euclid(CYCLE).cast_unsigned());
    let year = i64::from(date.year()) + 400 * days.div_euclid(CYCLE);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    format!("{}{time}{era}", date_text(year, date.month(), date.day()))
}

/// The digits are in base 10,000, and `weight` is the power of the first.
fn numeric(mut bytes: &[u8]) -> Option<String> {
    let mut field = || bytes.try_get_u16().ok();
    let (_count, weight, sign, scale) = (field()?, i32::from(field()?.cast_signed()), field()?, field()?);
    let mut text = String::from(match sign {
        0 => "",
        0x4000 => "-",
        0xd000 => return Some("Infinity".into()),
        0xf000 => return Some("-Infinity".into()),
        _ => return Some("NaN".into()),
    });
    let digits = bytes.as_chunks().0;
    let digit = |power: i32| {
        let index = usize::try_from(weight - power).ok();
        index.and_then(|index| digits.get(index)).map_or(0, |digit| u16::from_be_bytes(*digit))
    };
    let _ = write!(text, "{}", digit(weight.max(0)));
    for power in (0..weight).rev() {
        let _ = write!(text, "{:04}", digit(power));
    }
    if scale > 0 {
        text.push('.');
        let end = text.len() + usize::from(scale);
        for place in 1..=scale.div_ceil(4) {
            let _ = write!(text, "{:04}", digit(-i32::from(place)));
        }
        text.truncate(end);
    }
    Some(text)
}
