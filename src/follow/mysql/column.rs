//! From a column's type in the catalog to the meaning of its bytes in the binlog.

use super::wire::{Stored, big_endian, little_endian};
use crate::follow::catalog::DatumKind;
use crate::follow::log::Datum;
use compact_str::{CompactString, format_compact};
use xxhash_rust::xxh3::xxh3_128;

/// The server's latin1 is Windows-1252, which differs from Unicode in the bytes from 0x80 to 0x9f.
const LATIN1_FROM_0X80: [char; 32] = [
    '€', '\u{81}', '‚', 'ƒ', '„', '…', '†', '‡', 'ˆ', '‰', 'Š', '‹', 'Œ', '\u{8d}', 'Ž', '\u{8f}', '\u{90}', '‘', '’',
    '“', '”', '•', '–', '—', '˜', '™', 'š', '›', 'œ', '\u{9d}', 'ž', 'Ÿ',
];

/// The most digits that always fit a `Datum::Int`.
const MAX_DIGITS: u32 = 38;

#[derive(Clone, Debug, PartialEq)]
pub enum ValueReading {
    Signed,
    /// Also BIT and YEAR.
    Unsigned,
    WholeDecimal,
    Utf8,
    Latin1,
    /// Another character set that agrees with ASCII. Any other text in it is unknown.
    Ascii,
    Enum(Vec<CompactString>),
    Uuid,
    Date,
    /// The binlog leaves out the zeros that fill a BINARY up to this length.
    Bytes(usize),
    Opaque,
    /// A virtual column, which the server need not compute for the binlog.
    Unknown,
}

impl ValueReading {
    /// `full_type` is such as `int(10) unsigned`.
    pub fn of(data_type: &str, full_type: &str, character_set: &str) -> Self {
        let arguments = full_type.split(['(', ')']).nth(1).unwrap_or_default();
        match data_type {
            "enum" => Self::Enum(labels(full_type)),
            _ if full_type.contains("COMPRESSED") => Self::Opaque,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" if full_type.contains("unsigned") => Self::Unsigned,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Self::Signed,
            "bit" | "year" => Self::Unsigned,
            "decimal" => match arguments.strip_suffix(",0").map(str::parse::<u32>) {
                Some(Ok(..=MAX_DIGITS)) => Self::WholeDecimal,
                _ => Self::Opaque,
            },
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => match character_set {
                "utf8mb4" | "utf8mb3" | "utf8" => Self::Utf8,
                "latin1" => Self::Latin1,
                "ucs2" | "utf16" | "utf16le" | "utf32" | "swe7" => Self::Opaque,
                _ => Self::Ascii,
            },
            "uuid" => Self::Uuid,
            "date" => Self::Date,
            "binary" => arguments.parse().map_or(Self::Opaque, Self::Bytes),
            "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Self::Bytes(0),
            _ => Self::Opaque,
        }
    }

    pub fn kind(&self) -> DatumKind {
        match self {
            Self::Signed | Self::Unsigned | Self::WholeDecimal => DatumKind::Int,
            Self::Utf8 | Self::Latin1 | Self::Ascii | Self::Enum(_) | Self::Uuid | Self::Date => DatumKind::Text,
            Self::Bytes(_) => DatumKind::Bytes,
            Self::Opaque | Self::Unknown => DatumKind::Other,
        }
    }

    /// The type that CAST takes for it, where that is not its own.
    pub fn cast_type(&self) -> Option<&'static str> {
        match self {
            Self::Signed => Some("SIGNED"),
            Self::Unsigned => Some("UNSIGNED"),
            Self::Utf8 | Self::Latin1 | Self::Ascii | Self::Enum(_) => Some("CHAR"),
            Self::Bytes(_) => Some("BINARY"),
            Self::WholeDecimal | Self::Uuid | Self::Date | Self::Opaque | Self::Unknown => None,
        }
    }

    /// Gives `None` if the column had another type when the value was logged.
    pub fn datum(&self, stored: Stored, bytes: &[u8]) -> Option<Datum> {
        Some(match (self, stored) {
            (Self::Signed, Stored::Integer(width)) => {
                let unused = 64 - 8 * width;
                Datum::Int(((little_endian(bytes) << unused).cast_signed() >> unused).into())
            }
            (Self::Unsigned, Stored::Integer(_)) => Datum::Int(little_endian(bytes).into()),
            (Self::Unsigned, Stored::Bit(_)) => Datum::Int(big_endian(bytes).into()),
            (Self::Unsigned, Stored::Year) => Datum::Int(match little_endian(bytes) {
                0 => 0,
                since => 1900 + i128::from(since),
            }),
            (Self::WholeDecimal, Stored::Decimal { fraction_digits: 0, .. }) => Datum::Int(whole_decimal(bytes)?),
            (Self::Ascii, Stored::String(_)) if !bytes.is_ascii() => Datum::Unknown,
            (Self::Utf8 | Self::Ascii, Stored::String(_)) => {
                CompactString::from_utf8(bytes).map_or(Datum::Unknown, Datum::Text)
            }
            (Self::Latin1, Stored::String(_)) => Datum::Text(bytes.iter().copied().map(latin1).collect()),
            (Self::Enum(labels), Stored::Enum(_)) => match little_endian(bytes).checked_sub(1) {
                None => Datum::Text("".into()),
                // The catalog shows `?` for a letter beyond three bytes.
                Some(at) => Some(labels.get(at as usize)?)
                    .filter(|label| !label.contains('?'))
                    .map_or(Datum::Unknown, |label| Datum::Text(label.clone())),
            },
            (Self::Uuid, Stored::String(_)) => {
                Datum::Text(format_compact!("{}", uuid::Uuid::from_slice(&padded(bytes, 16)).ok()?))
            }
            (Self::Date, Stored::Date) => {
                let date = little_endian(bytes);
                Datum::Text(format_compact!("{:04}-{:02}-{:02}", date >> 9, (date >> 5) & 15, date & 31))
            }
            (Self::Bytes(length), Stored::String(_)) => Datum::Bytes(padded(bytes, *length)),
            (Self::Opaque, _) => Datum::Opaque(xxh3_128(bytes)),
            (Self::Unknown, _) => Datum::Unknown,
            _ => return None,
        })
    }
}

fn padded(bytes: &[u8], length: usize) -> Vec<u8> {
    let mut padded = bytes.to_vec();
    padded.resize(length.max(bytes.len()), 0);
    padded
}

fn latin1(byte: u8) -> char {
    match byte {
        0x80..=0x9f => LATIN1_FROM_0X80[usize::from(byte - 0x80)],
        _ => byte.into(),
    }
}

/// Groups of nine digits, of which the first may be short. The first bit is clear in a negative number, whose other
/// bits are inverted.
fn whole_decimal(bytes: &[u8]) -> Option<i128> {
    let is_negative = bytes.first()? & 0x80 == 0;
    let mut plain: Vec<u8> = bytes.iter().map(|byte| if is_negative { !byte } else { *byte }).collect();
    plain[0] &= 0x7f;
    let mut groups = plain.rchunks(4).rev().map(big_endian);
    let size = groups.try_fold(0, |sum: i128, group| sum.checked_mul(1_000_000_000)?.checked_add(group.into()))?;
    Some(if is_negative { -size } else { size })
}

/// From such as `enum('a','it''s')`.
fn labels(full_type: &str) -> Vec<CompactString> {
    let mut labels = Vec::new();
    let mut letters = full_type.chars().peekable();
    while letters.any(|letter| letter == '\'') {
        let mut label = CompactString::default();
        while let Some(letter) = letters.next() {
            label.push(match letter {
                '\'' if letters.next_if_eq(&'\'').is_none() => break,
                '\\' => match letters.next() {
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('0') => '\0',
                    other => other.unwrap_or(letter),
                },
                _ => letter,
            });
        }
        labels.push(label);
    }
    labels
}
