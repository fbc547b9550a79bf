//! The fold: one name for all spellings that a database may take for the same key.
//!
//! Invalidation and the Bloom filter work on folds, where taking too many keys as equal is always safe. It looks
//! only at the text, so replicas whose policies give the key different types agree. Versions run side by side:
//! changing the fold or the hash breaks invalidation between them.

use compact_str::{CompactString, ToCompactString};
use serde_json::value::RawValue;
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Folded(CompactString);

impl Folded {
    pub fn of(text: &str) -> Self {
        if is_plain(text) {
            return Self(text.into());
        }
        let elements = text.starts_with('[').then(|| serde_json::from_str::<Vec<&RawValue>>(text).ok()).flatten();
        let Some(elements) = elements else { return Self(fold_part(text)) };
        let parts = elements.iter().map(|json| match serde_json::from_str::<String>(json.get()) {
            Ok(text) => fold_part(&text),
            Err(_) => fold_part(json.get()),
        });
        Self(parts.collect::<Vec<_>>().join("\u{1f}").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn hash(&self) -> u64 {
        hash(&self.0)
    }
}

/// A namespace as the invalidation log names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NamespaceId(pub u64);

impl NamespaceId {
    pub fn of(name: impl AsRef<[u8]>) -> Self {
        Self(hash(name))
    }
}

pub(super) fn hash(text: impl AsRef<[u8]>) -> u64 {
    xxhash_rust::xxh3::xxh3_64(text.as_ref())
}

/// Whether the text is a number that is its own fold, as most keys are.
pub(super) fn is_plain(text: &str) -> bool {
    !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn is_integer(text: &str) -> bool {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

fn fold_part(text: &str) -> CompactString {
    let mut folded = CompactString::default();
    if text.is_ascii() {
        text.chars().for_each(|letter| push_folded(&mut folded, letter.to_ascii_lowercase()));
    } else {
        // `utf8mb4_general_ci` gives all characters beyond the basic plane one weight.
        let letters = text.nfkd().map(|letter| if letter > '\u{ffff}' { '\u{fffd}' } else { letter });
        let letters = letters.filter(|letter| !is_combining_mark(*letter));
        let letters = letters.flat_map(char::to_lowercase).flat_map(char::to_uppercase).flat_map(char::to_lowercase);
        letters.for_each(|letter| push_folded(&mut folded, letter));
    }
    folded.truncate(folded.trim_end_matches(' ').len());
    folded.parse::<i128>().map_or(folded, |int| int.to_compact_string())
}

/// Adds the equalities of MySQL's language-neutral collations that Unicode's decomposition lacks.
fn push_folded(folded: &mut CompactString, letter: char) {
    match letter {
        // `ß` equals `s` in one collation and `ss` in another.
        's' if folded.ends_with('s') => {}
        '\0'..='\u{1f}' | '\u{7f}'..='\u{9f}' | '\u{ad}' | '\u{640}' | '\u{feff}' => {}
        '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' => {}
        'æ' => folded.push_str("ae"),
        'œ' => folded.push_str("oe"),
        'ø' => folded.push('o'),
        'đ' | 'ð' => folded.push('d'),
        'ħ' => folded.push('h'),
        'ł' => folded.push('l'),
        // Katakana equals hiragana, and a small kana its large form.
        'ァ'..='ヶ' => push_folded(folded, char::from_u32(letter as u32 - 0x60).unwrap_or(letter)),
        'ぁ' | 'ぃ' | 'ぅ' | 'ぇ' | 'ぉ' | 'っ' | 'ゃ' | 'ゅ' | 'ょ' | 'ゎ' => {
            folded.push(char::from_u32(letter as u32 + 1).unwrap_or(letter));
        }
        _ => folded.push(letter),
    }
}
