//! Keys: what callers may send, and the one spelling under which each is cached.

mod fold;
mod spellings;

pub use fold::{Folded, NamespaceId};
pub use spellings::{Equality, Spellings};

use crate::error::Error;
use compact_str::{CompactString, ToCompactString, format_compact};
use regex::Regex;
use serde_json::value::RawValue;
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;
use uuid::Uuid;

pub const MAX_KEY_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    Int,
    String,
    Uuid,
}

impl KeyType {
    /// As a policy writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Int => "int",
            Self::String => "string",
            Self::Uuid => "uuid",
        }
    }
}

/// A regular expression that a whole string must match.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, regex::Error> {
        // Compiled alone first, so that errors quote what the user wrote and `a)(b` cannot pass.
        Regex::new(pattern)?;
        Regex::new(&format!("^(?:{pattern})$")).map(Self)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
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
}

impl KeyPart {
    pub fn new(name: &str, kind: KeyType) -> Self {
        Self { name: name.into(), kind, min: None, max: None, pattern: None }
    }

    #[inline]
    fn admits(&self, value: &KeyValue) -> bool {
        match value {
            KeyValue::Int(int) => {
                // No column holds more than 64 bits.
                let (least, most) = (i128::from(i64::MIN), i128::from(u64::MAX));
                (self.min.unwrap_or(least).max(least)..=self.max.unwrap_or(most).min(most)).contains(int)
            }
            KeyValue::Text(text) => self.pattern.as_ref().is_none_or(|pattern| pattern.0.is_match(text)),
            KeyValue::Uuid(_) => true,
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
        }
    }

    fn spelling(&self) -> CompactString {
        match self {
            Self::Int(int) => int.to_compact_string(),
            Self::Text(text) => text.clone(),
            Self::Uuid(uuid) => uuid.to_compact_string(),
        }
    }
}

pub type KeyValues = SmallVec<[KeyValue; 2]>;

/// A valid key in its canonical spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    text: CompactString,
    fold_hash: u64,
    /// Of the exact spelling. Tables must not hash by the fold, which many spellings share.
    hash: u64,
}

impl Key {
    fn new(text: CompactString) -> Self {
        let hash = fold::hash(&text);
        let fold_hash = if fold::plain_number(&text).is_some() { hash } else { Folded::of(&text).hash() };
        Self { text, fold_hash, hash }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn folded(&self) -> Folded {
        Folded::of(&self.text)
    }

    /// Equal for all spellings that a database may take for the same key.
    pub fn fold_hash(&self) -> u64 {
        self.fold_hash
    }

    pub fn exact_hash(&self) -> u64 {
        self.hash
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parsed {
    Admitted(Key),
    /// Well formed, but outside the policy's range or pattern: absent without a query.
    RuledOut(Key),
}

impl Parsed {
    pub fn key(&self) -> &Key {
        let (Self::Admitted(key) | Self::RuledOut(key)) = self;
        key
    }

    pub fn into_key(self) -> Key {
        let (Self::Admitted(key) | Self::RuledOut(key)) = self;
        key
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyRules {
    /// None for a query without parameters; one named `key` for a plain key.
    pub parts: Vec<KeyPart>,
    /// Whether callers send a JSON array.
    pub composite: bool,
    pub visible: bool,
}

impl KeyRules {
    pub fn single(kind: KeyType) -> Self {
        Self { parts: vec![KeyPart::new("key", kind)], ..Self::default() }
    }

    #[inline]
    pub fn parse(&self, sent: &[u8]) -> Result<Parsed, Error> {
        if sent.len() > MAX_KEY_BYTES {
            return Err(Error::InvalidKey("longer than 1 KiB"));
        }
        let text = str::from_utf8(sent).map_err(|_| Error::InvalidKey("not UTF-8"))?;
        let (admitted, key) = match (&self.parts[..], fold::plain_number(text)) {
            // Most keys are numbers that arrive in their canonical spelling.
            ([part], Some(number)) if part.kind == KeyType::Int && !self.composite => {
                let hash = fold::hash(text);
                (part.admits(&KeyValue::Int(number.into())), Key { text: text.into(), fold_hash: hash, hash })
            }
            _ => {
                let values = self.split(text)?;
                (self.parts.iter().zip(&values).all(|(part, value)| part.admits(value)), self.join(&values))
            }
        };
        Ok(if admitted { Parsed::Admitted(key) } else { Parsed::RuledOut(key) })
    }

    /// The values to bind for a key that these rules made, in the order of `parts`.
    pub fn values(&self, key: &Key) -> KeyValues {
        self.split(key.as_str()).expect("a canonical spelling parses")
    }

    /// The key of these values, which are in the order of `parts`.
    pub fn join(&self, values: &[KeyValue]) -> Key {
        if !self.composite {
            return Key::new(values.first().map(KeyValue::spelling).unwrap_or_default());
        }
        let parts = values.iter().map(|value| match value {
            KeyValue::Int(int) => int.to_string(),
            other => serde_json::Value::from(other.spelling().as_str()).to_string(),
        });
        Key::new(format_compact!("[{}]", parts.collect::<Vec<_>>().join(",")))
    }

    /// The key as logs, traces and the status page may show it.
    pub fn display(&self, key: &Key) -> String {
        // Salted, since the plain hash of a small number or an address is easily reversed.
        static SALT: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        if self.visible { key.as_str().into() } else { format!("#{:08x}", SALT.hash_one(key) as u32) }
    }

    fn split(&self, text: &str) -> Result<KeyValues, Error> {
        match &self.parts[..] {
            [] if text.is_empty() => Ok(KeyValues::new()),
            [] => Err(Error::InvalidKey("this namespace's one key is the empty string")),
            _ if text.is_empty() => Err(Error::InvalidKey("empty")),
            [part] if !self.composite => Ok(smallvec::smallvec![KeyValue::parse(part.kind, text)?]),
            parts => {
                let sent: Vec<&RawValue> =
                    serde_json::from_str(text).map_err(|_| Error::InvalidKey("not a JSON array"))?;
                if sent.len() != parts.len() {
                    return Err(Error::InvalidKey("the array needs one element for each of the key's parts"));
                }
                parts.iter().zip(sent).map(|(part, json)| parse_element(part.kind, json.get())).collect()
            }
        }
    }
}

/// An int may be quoted, because JavaScript cannot write every 64-bit number.
fn parse_element(kind: KeyType, json: &str) -> Result<KeyValue, Error> {
    match serde_json::from_str::<String>(json) {
        Ok(text) => KeyValue::parse(kind, &text),
        Err(_) if kind == KeyType::Int => KeyValue::parse(kind, json),
        Err(_) => Err(Error::InvalidKey("a string or UUID part must be a JSON string")),
    }
}

#[cfg(test)]
mod tests;
