//! From what a caller sends to a `Key`.

use super::fold::{self, Folded};
use super::part::{KeyPart, KeyType, KeyValue, KeyValues};
use crate::error::Error;
use compact_str::{CompactString, format_compact};
use serde_json::value::RawValue;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

pub const MAX_KEY_BYTES: usize = 1024;
/// Hangul triples in the fold. Only ligatures and signs for whole words grow more, up to eleven times.
const MAX_FOLD_BYTES: usize = 3 * MAX_KEY_BYTES;

/// A valid key in its canonical spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    text: CompactString,
    fold_hash: u64,
    /// Of the exact spelling. Tables must not hash by the fold, which many spellings share.
    hash: u64,
}

impl Key {
    fn new(text: CompactString, folded: &Folded) -> Self {
        Self { hash: fold::hash(&text), fold_hash: folded.hash(), text }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Worked out anew, since L1 keeps keys and should not keep their folds.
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
    #[inline]
    fn new(key: Key, is_admitted: bool) -> Self {
        if is_admitted { Self::Admitted(key) } else { Self::RuledOut(key) }
    }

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
        let text = checked_text(sent)?;
        match (&self.parts[..], fold::plain_number(text)) {
            // Most keys are numbers that arrive in their canonical spelling.
            ([part], Some(number)) if part.kind == KeyType::Int && !self.composite => {
                let hash = fold::hash(text);
                let key = Key { text: text.into(), fold_hash: hash, hash };
                Ok(Parsed::new(key, part.admits(&KeyValue::Int(number.into()))))
            }
            _ => Ok(self.parse_text(text)?.0),
        }
    }

    /// The key to invalidate for these values, which are those of the parts that are no variants, in their order.
    pub fn group(&self, values: &[KeyValue]) -> Key {
        self.join(values)
    }

    /// As `parse`, for a caller that needs the fold too.
    pub fn parse_with_fold(&self, sent: &[u8]) -> Result<(Parsed, Folded), Error> {
        self.parse_text(checked_text(sent)?)
    }

    fn parse_text(&self, text: &str) -> Result<(Parsed, Folded), Error> {
        let values = self.split(text)?;
        let spelling = self.spelling(&values);
        let folded = Folded::of(&spelling);
        if folded.as_str().len() > MAX_FOLD_BYTES {
            return Err(Error::InvalidKey("longer than 3 KiB with its ligatures spelled out"));
        }
        let is_admitted = self.parts.iter().zip(&values).all(|(part, value)| part.admits(value));
        Ok((Parsed::new(Key::new(spelling, &folded), is_admitted), folded))
    }

    /// The values to bind for a key that these rules made, in the order of `parts`.
    pub fn values(&self, key: &Key) -> KeyValues {
        self.split(key.as_str()).expect("a canonical spelling parses")
    }

    /// The key of these values, which are in the order of `parts`.
    pub fn join(&self, values: &[KeyValue]) -> Key {
        let spelling = self.spelling(values);
        let folded = Folded::of(&spelling);
        Key::new(spelling, &folded)
    }

    fn spelling(&self, values: &[KeyValue]) -> CompactString {
        if !self.composite {
            return values.first().map(KeyValue::spelling).unwrap_or_default();
        }
        let parts = values.iter().map(|value| match value {
            KeyValue::Int(int) => int.to_string(),
            other => serde_json::Value::from(other.spelling().as_str()).to_string(),
        });
        format_compact!("[{}]", parts.collect::<Vec<_>>().join(","))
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

#[inline]
fn checked_text(sent: &[u8]) -> Result<&str, Error> {
    if sent.len() > MAX_KEY_BYTES {
        return Err(Error::InvalidKey("longer than 1 KiB"));
    }
    str::from_utf8(sent).map_err(|_| Error::InvalidKey("not UTF-8"))
}

/// An int may be quoted, because JavaScript cannot write every 64-bit number.
fn parse_element(kind: KeyType, json: &str) -> Result<KeyValue, Error> {
    match serde_json::from_str::<String>(json) {
        Ok(text) => KeyValue::parse(kind, &text),
        Err(_) if kind == KeyType::Int => KeyValue::parse(kind, json),
        Err(_) => Err(Error::InvalidKey("a string or UUID part must be a JSON string")),
    }
}
