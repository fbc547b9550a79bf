//! The one kind of value that every driver emits, and its JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use std::borrow::Cow;
use std::fmt::Write;

#[derive(Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Int(i128),
    Float(f32),
    Double(f64),
    Text(Cow<'a, str>),
    Binary(&'a [u8]),
    /// Valid JSON, on the origin's word.
    Json(Vec<u8>),
    Array(Vec<Cell<'a>>),
}

impl<'a> Cell<'a> {
    pub fn text(bytes: &'a [u8]) -> Option<Self> {
        str::from_utf8(bytes).ok().map(|text| Self::Text(text.into()))
    }

    /// Drops the white space between tokens. Parsing and printing it would round long numbers.
    pub fn json(bytes: &[u8]) -> Option<Self> {
        let (mut quoted, mut escaped) = (false, false);
        let compact = str::from_utf8(bytes).ok()?.bytes().filter(|byte| {
            quoted ^= *byte == b'"' && !escaped;
            escaped = *byte == b'\\' && !escaped;
            quoted || !byte.is_ascii_whitespace()
        });
        Some(Self::Json(compact.collect()))
    }

    /// Its JSON is at least this long.
    pub fn least_size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Binary(bytes) => bytes.len(),
            Self::Json(json) => json.len(),
            Self::Array(cells) => cells.iter().map(Self::least_size).sum(),
            _ => 1,
        }
    }

    pub fn write(&self, json: &mut Vec<u8>) {
        match self {
            Self::Null => json.extend_from_slice(b"null"),
            Self::Bool(bool) => serialize(bool, json),
            Self::Int(int) => serialize(int, json),
            Self::Float(float) if float.is_finite() => serialize(float, json),
            Self::Float(float) => Self::Double((*float).into()).write(json),
            Self::Double(double) if double.is_finite() => serialize(double, json),
            Self::Double(double) if double.is_nan() => serialize("NaN", json),
            Self::Double(double) => serialize(if *double > 0.0 { "Infinity" } else { "-Infinity" }, json),
            Self::Text(text) => serialize(text, json),
            Self::Binary(bytes) => serialize(&BASE64_STANDARD.encode(bytes), json),
            Self::Json(nested) => json.extend_from_slice(nested),
            Self::Array(cells) => {
                json.push(b'[');
                for (index, cell) in cells.iter().enumerate() {
                    json.extend((index > 0).then_some(b','));
                    cell.write(json);
                }
                json.push(b']');
            }
        }
    }
}

pub fn serialize(value: &(impl Serialize + ?Sized), json: &mut Vec<u8>) {
    serde_json::to_writer(json, value).expect("a scalar can be written to memory");
}

pub fn date_text(year: i64, month: u32, day: u32) -> String {
    format!("{year:04}-{month:02}-{day:02}")
}

/// Hours are not wrapped at 24, and the fraction has no trailing zeros.
pub fn time_text(micros: u64) -> String {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    let mut text = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if fraction > 0 {
        let _ = write!(text, ".{fraction:06}");
        text.truncate(text.trim_end_matches('0').len());
    }
    text
}
