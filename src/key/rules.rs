//! From what a caller sends to a `Key`.

use super::composite;
use super::fold::{self, Folded};
use super::hiding;
use super::part::{KeyPart, KeyType, KeyValue, KeyValues};
use crate::error::Error;
use compact_str::CompactString;
use std::hash::{Hash, Hasher};

pub const MAX_KEY_BYTES: usize = 1024;
/// Hangul triples in the fold. Only ligatures and signs for whole words grow more, up to eleven times.
const MAX_FOLD_BYTES: usize = 3 * MAX_KEY_BYTES;

/// A valid key in its canonical spelling, or a group: the parts of a key that are no variants.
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

    /// Of a group, or of a key without variants. `KeyRules::fold` takes any key.
    pub fn folded(&self) -> Folded {
        let folded = Folded::of(&self.text);
        debug_assert_eq!(folded.hash(), self.fold_hash, "a key with variants needs its rules to be folded");
        folded
    }

    /// Equal for all variants of a group, and all spellings that a database may take for the same.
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
    /// Whether callers send JSON.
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
        // Most keys are plain numbers, perhaps padded with zeros.
        if let ([part], false) = (&self.parts[..], self.composite)
            && part.kind == KeyType::Int
            && let digits = &text[text.bytes().take_while(|byte| *byte == b'0').count()..]
            && let Some(number) = fold::plain_number(digits)
        {
            let hash = fold::hash(digits);
            let key = Key { text: digits.into(), fold_hash: hash, hash };
            return Ok(Parsed::new(key, part.admits(&KeyValue::Int(number.into()))));
        }
        self.parse_text(text)
    }

    fn parse_text(&self, text: &str) -> Result<Parsed, Error> {
        let values = self.split(text)?;
        let folded = checked_fold(self.fold_values(self.without_variants(&values)))?;
        let is_admitted = self.parts.iter().zip(&values).all(|(part, value)| part.admits(value));
        Ok(Parsed::new(Key::new(self.spelling(&values), &folded), is_admitted))
    }

    /// What an Invalidate names, with its fold. It may send a whole key, or leave the variants out.
    pub fn parse_group(&self, sent: &[u8]) -> Result<(Key, Folded), Error> {
        let values = self.split_group(checked_text(sent)?)?;
        let folded = checked_fold(self.fold_values(values.iter()))?;
        Ok((Key::new(self.spelling(&values), &folded), folded))
    }

    pub fn has_variants(&self) -> bool {
        self.parts.iter().any(|part| part.variant)
    }

    /// The parts that are no variants.
    pub fn group_parts(&self) -> impl Iterator<Item = &KeyPart> {
        self.parts.iter().filter(|part| !part.variant)
    }

    /// The key of these values, which are in the order of `parts`.
    pub fn join(&self, values: &[KeyValue]) -> Key {
        Key::new(self.spelling(values), &self.fold_values(self.without_variants(values)))
    }

    /// The key to invalidate for these values, which are in the order of `group_parts`. It cannot be loaded.
    pub fn group(&self, values: &[KeyValue]) -> Key {
        Key::new(self.spelling(values), &self.fold_values(values.iter()))
    }

    /// The group that another namespace's `group_values` name here, if they name one.
    pub fn group_like(&self, values: &[KeyValue]) -> Option<Key> {
        let convert = |(part, value): (&KeyPart, &KeyValue)| match value {
            KeyValue::Null => Some(KeyValue::Null),
            _ => KeyValue::parse(part.kind, &value.spelling()).ok(),
        };
        let converted: KeyValues = self.group_parts().zip(values).map(convert).collect::<Option<_>>()?;
        Some(self.group(&converted))
    }

    /// The values to bind for a key that these rules made, in the order of `parts`.
    pub fn values(&self, key: &Key) -> KeyValues {
        self.split(key.as_str()).expect("a canonical spelling parses")
    }

    /// Of a key or a group that these rules made, in the order of `group_parts`.
    pub fn group_values(&self, key: &Key) -> KeyValues {
        self.split_group(key.as_str()).expect("a canonical spelling parses")
    }

    /// The fold of the key's group. Worked out anew, since L1 keeps keys and should not keep their folds.
    pub fn fold(&self, key: &Key) -> Folded {
        if self.has_variants() { self.fold_values(self.group_values(key).iter()) } else { key.folded() }
    }

    fn without_variants<'a>(&'a self, values: &'a [KeyValue]) -> impl Iterator<Item = &'a KeyValue> {
        self.parts.iter().zip(values).filter(|(part, _)| !part.variant).map(|(_, value)| value)
    }

    fn fold_values<'a>(&self, values: impl Iterator<Item = &'a KeyValue>) -> Folded {
        let mut texts = values.map(KeyValue::spelling);
        if self.composite { Folded::of_parts(texts) } else { Folded::of(&texts.next().unwrap_or_default()) }
    }

    fn spelling(&self, values: &[KeyValue]) -> CompactString {
        if !self.composite {
            return values.first().map(KeyValue::spelling).unwrap_or_default();
        }
        let mut text = CompactString::new("[");
        for (position, value) in values.iter().enumerate() {
            if position > 0 {
                text.push(',');
            }
            text.push_str(&value.to_json());
        }
        text.push(']');
        text
    }

    /// The key as logs, traces and the status page may show it.
    pub fn display(&self, key: &Key) -> String {
        if self.visible { key.as_str().into() } else { hiding::hide(key.as_str()) }
    }

    /// The key that is spelt like this fold. Other spellings, and variants, cannot be told from it.
    pub fn spelt_as_fold(&self, fold: &str) -> Option<Key> {
        let texts = self.parts.iter().zip(fold.splitn(self.parts.len().max(1), fold::BETWEEN_PARTS));
        let values: KeyValues =
            texts.map(|(part, text)| KeyValue::parse(part.kind, text).ok()).collect::<Option<_>>()?;
        let spelling = (values.len() == self.parts.len()).then(|| self.spelling(&values))?;
        match self.parse(spelling.as_bytes()) {
            Ok(Parsed::Admitted(key)) => Some(key),
            _ => None,
        }
    }

    fn split(&self, text: &str) -> Result<KeyValues, Error> {
        match &self.parts[..] {
            [] if text.is_empty() => Ok(KeyValues::new()),
            [] => Err(Error::InvalidKey("this namespace's one key is the empty string")),
            _ if text.is_empty() => Err(Error::InvalidKey("empty")),
            [part] if !self.composite => Ok(smallvec::smallvec![KeyValue::parse(part.kind, text)?]),
            parts => composite::whole(parts, text),
        }
    }

    fn split_group(&self, text: &str) -> Result<KeyValues, Error> {
        if self.has_variants() { composite::group(&self.parts, text) } else { self.split(text) }
    }
}

#[inline]
fn checked_text(sent: &[u8]) -> Result<&str, Error> {
    if sent.len() > MAX_KEY_BYTES {
        return Err(Error::InvalidKey("longer than 1 KiB"));
    }
    str::from_utf8(sent).map_err(|_| Error::InvalidKey("not UTF-8"))
}

fn checked_fold(folded: Folded) -> Result<Folded, Error> {
    if folded.as_str().len() > MAX_FOLD_BYTES {
        return Err(Error::InvalidKey("longer than 3 KiB with its ligatures spelled out"));
    }
    Ok(folded)
}
