//! One part of a key: its type, its range and its value.

use super::fold;
use super::pattern::Pattern;
use crate::error::Error;
use compact_str::{CompactString, ToCompactString};
use smallvec::SmallVec;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    Int,
    String,
    Uuid,
    Bool,
}

impl KeyType {
    /// As a policy writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Int => "int",
            Self::String => "string",
            Self::Uuid => "uuid",
            Self::Bool => "bool",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct KeyPart {
    /// The query's parameter, without its colon.
    pub name: String,
    pub kind: KeyType,
    pub min: Option<i128>,
    pub max: Option<i128>,
    pub pattern: Option<Pattern>,
    /// It picks among answers that are invalidated together, as a page number does.
    pub variant: bool,
    /// Stands in where a JSON object leaves the part out.
    pub default: Option<KeyValue>,
}

impl KeyPart {
    pub fn new(name: &str, kind: KeyType) -> Self {
        Self { name: name.into(), kind, min: None, max: None, pattern: None, variant: false, default: None }
    }

    pub fn may_be_null(&self) -> bool {
        self.default == Some(KeyValue::Null)
    }

    #[inline]
    pub fn admits(&self, value: &KeyValue) -> bool {
        match value {
            KeyValue::Int(int) => {
                // No column holds more than 64 bits.
                let (least, most) = (i128::from(i64::MIN), i128::from(u64::MAX));
                (self.min.unwrap_or(least).max(least)..=self.max.unwrap_or(most).min(most)).contains(int)
            }
            KeyValue::Text(text) => self.pattern.as_ref().is_none_or(|pattern| pattern.matches(text)),
            KeyValue::Uuid(_) | KeyValue::Bool(_) | KeyValue::Null => true,
        }
    }
}

/// One part of a key, as it is bound to the query.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeyValue {
    /// Saturates, which leaves an endless number outside every column's range.
    Int(i128),
    Text(CompactString),
    Uuid(Uuid),
    Bool(bool),
    /// Only of a part with `default: null`.
    Null,
}

impl KeyValue {
    pub fn parse(kind: KeyType, text: &str) -> Result<Self, Error> {
        use std::num::IntErrorKind::{NegOverflow, PosOverflow};
        match kind {
            KeyType::Int => match text.parse::<i128>() {
                Ok(int) => Ok(Self::Int(int)),
                Err(error) if fold::is_integer(text) && *error.kind() == PosOverflow => Ok(Self::Int(i128::MAX)),
                Err(error) if fold::is_integer(text) && *error.kind() == NegOverflow => Ok(Self::Int(i128::MIN)),
                Err(_) => Err(Error::InvalidKey("not an integer")),
            },
            KeyType::String if text.contains('\0') => Err(Error::InvalidKey("contains NUL")),
            KeyType::String => Ok(Self::Text(text.into())),
            KeyType::Uuid => Uuid::try_parse(text).map(Self::Uuid).map_err(|_| Error::InvalidKey("not a UUID")),
            KeyType::Bool => text.parse().map(Self::Bool).map_err(|_| Error::InvalidKey("neither true nor false")),
        }
    }

    pub(super) fn spelling(&self) -> CompactString {
        match self {
            Self::Int(int) => int.to_compact_string(),
            Self::Text(text) => text.clone(),
            Self::Uuid(uuid) => uuid.to_compact_string(),
            Self::Bool(bool) => bool.to_compact_string(),
            Self::Null => "null".into(),
        }
    }

    /// As an element of a composite key.
    pub fn to_json(&self) -> CompactString {
        match self {
            Self::Int(_) | Self::Bool(_) | Self::Null => self.spelling(),
            Self::Text(_) | Self::Uuid(_) => serde_json::Value::from(self.spelling().as_str()).to_compact_string(),
        }
    }
}

pub type KeyValues = SmallVec<[KeyValue; 2]>;
