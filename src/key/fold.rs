//! The fold: one name for all spellings that a database may take for the same key.
//!
//! Invalidation and the Bloom filter work on folds, where taking too many keys as equal is always safe. It looks
//! only at the text, so replicas whose policies give the key different types agree. Versions run side by side:
//! changing the fold or the hash breaks invalidation between them.

use compact_str::{CompactString, ToCompactString};
use serde_json::value::RawValue;
use std::sync::OnceLock;
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

pub(super) const BETWEEN_PARTS: char = '\u{1f}';

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Folded(CompactString);

impl Folded {
    pub fn of(text: &str) -> Self {
        if plain_number(text).is_some() {
            return Self(text.into());
        }
        let elements = text.starts_with('[').then(|| serde_json::from_str::<Vec<&RawValue>>(text).ok()).flatten();
        let Some(elements) = elements else { return Self(fold_part(text)) };
        Self::of_parts(elements.iter().map(|json| match serde_json::from_str::<String>(json.get()) {
            Ok(text) => text.into(),
            Err(_) => json.get().into(),
        }))
    }

    /// The same as `of` gives for the JSON array of these texts.
    pub(super) fn of_parts(texts: impl Iterator<Item = CompactString>) -> Self {
        let mut folded = CompactString::default();
        for (position, text) in texts.enumerate() {
            if position > 0 {
                folded.push(BETWEEN_PARTS);
            }
            folded.push_str(&fold_part(&text));
        }
        Self(folded)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn hash(&self) -> u64 {
        hash(&self.0)
    }
}

/// A namespace as the invalidation log names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct NamespaceId(pub u64);

impl NamespaceId {
    pub fn of(name: impl AsRef<[u8]>) -> Self {
        Self(hash(name))
    }
}

#[inline]
pub(super) fn hash(text: impl AsRef<[u8]>) -> u64 {
    xxhash_rust::xxh3::xxh3_64(text.as_ref())
}

/// The number, if the text is one of up to 19 digits with no sign or leading zero. Such a text is its own fold.
#[inline]
pub(super) fn plain_number(text: &str) -> Option<u64> {
    let digits = Some(text.as_bytes()).filter(|digits| matches!(digits, [b'1'..=b'9', ..]) && digits.len() <= 19)?;
    digits.iter().try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0')))
}

pub(super) fn is_integer(text: &str) -> bool {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

/// Such a text is folded as JSON only if it is valid as it stands, which `[true]` is and `[TRUE]` is not.
pub(super) fn is_like_an_array(text: &str) -> bool {
    let mut start = CompactString::default();
    for letter in text.chars() {
        push_letter(&mut start, letter);
        if !start.is_empty() {
            break;
        }
    }
    start.starts_with('[')
}

fn fold_part(text: &str) -> CompactString {
    let mut folded = CompactString::default();
    text.chars().for_each(|letter| push_letter(&mut folded, letter));
    folded.truncate(folded.trim_end_matches(' ').len());
    folded.parse::<i128>().map_or(folded, |int| int.to_compact_string())
}

/// Letters can be folded one by one: all that normalization reorders are marks, which the fold drops or makes alike.
#[inline]
fn push_letter(folded: &mut CompactString, letter: char) {
    if letter.is_ascii() {
        return push_folded(folded, letter.to_ascii_lowercase());
    }
    match remembered(letter) {
        Some(known) if folded.ends_with('s') => folded.push_str(known.strip_prefix('s').unwrap_or(known)),
        Some(known) => folded.push_str(known),
        None => push_decomposed(folded, [letter].into_iter()),
    }
}

/// The fold of a letter of the basic plane. Each block of 256 is worked out when first met; all take 1.5 MiB.
fn remembered(letter: char) -> Option<&'static str> {
    const BLOCK: usize = 256;
    static BLOCKS: [OnceLock<Vec<CompactString>>; BLOCK] = [const { OnceLock::new() }; BLOCK];
    let (block, place) = (letter as usize / BLOCK, letter as usize % BLOCK);
    let fold_of = |place| {
        let mut folded = CompactString::default();
        push_decomposed(&mut folded, char::from_u32((block * BLOCK + place) as u32).into_iter());
        folded
    };
    Some(&BLOCKS.get(block)?.get_or_init(|| (0..BLOCK).map(fold_of).collect())[place])
}

fn push_decomposed(folded: &mut CompactString, letters: impl Iterator<Item = char>) {
    for letter in letters.nfkd() {
        if letter > '\u{ffff}' {
            // `utf8mb4_general_ci` gives all characters beyond the basic plane one weight.
            folded.push('\u{fffd}');
        } else if !is_combining_mark(letter) {
            let caseless = letter.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
            caseless.for_each(|letter| push_folded(folded, letter));
        }
    }
}

/// Adds the equalities of MySQL's language-neutral collations that Unicode's decomposition lacks.
fn push_folded(folded: &mut CompactString, letter: char) {
    match letter {
        // `ß` equals `s` in one collation and `ss` in another.
        's' if folded.ends_with('s') => {}
        '\0'..='\u{1f}' | '\u{7f}'..='\u{9f}' | '\u{ad}' | '\u{640}' | '\u{feff}' => {}
        '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' => {}
        '\u{600}'..='\u{605}' | '\u{61c}' | '\u{6dd}' | '\u{70f}' | '\u{180e}' | '\u{fff9}'..='\u{fffb}' => {}
        ' '..='~' => folded.push(letter),
        // `ŀ` decomposes to `l·`, and equals `l`.
        '·' => {}
        'æ' => folded.push_str("ae"),
        'œ' => folded.push_str("oe"),
        'װ' => folded.push_str("וו"),
        'ױ' => folded.push_str("וי"),
        'ײ' => folded.push_str("יי"),
        // Katakana equals hiragana, and Georgian's church letters its everyday ones.
        'ァ'..='ヶ' => push_folded(folded, shifted(letter, 'ァ', 'ぁ')),
        'ⴀ'..='ⴥ' => folded.push(shifted(letter, 'ⴀ', 'ა')),
        _ => folded.push(ascii_digit(letter).or_else(|| base_letter(letter)).unwrap_or(letter)),
    }
}

fn shifted(letter: char, from: char, to: char) -> char {
    char::from_u32(letter as u32 - from as u32 + to as u32).unwrap_or(letter)
}

fn ascii_digit(letter: char) -> Option<char> {
    // The zero of each script in the basic plane.
    const ZEROS: [u32; 35] = [
        0x660, 0x6f0, 0x7c0, 0x966, 0x9e6, 0xa66, 0xae6, 0xb66, 0xbe6, 0xc66, 0xce6, 0xd66, 0xde6, 0xe50, 0xed0, 0xf20,
        0x1040, 0x1090, 0x17e0, 0x1810, 0x1946, 0x19d0, 0x1a80, 0x1a90, 0x1b50, 0x1bb0, 0x1c40, 0x1c50, 0xa620, 0xa8d0,
        0xa900, 0xa9d0, 0xa9f0, 0xaa50, 0xabf0,
    ];
    let value = |zero: &u32| char::from_digit((letter as u32).checked_sub(*zero)?, 10);
    letter.is_numeric().then(|| ZEROS.iter().find_map(value))?
}

fn base_letter(letter: char) -> Option<char> {
    // Latin with a stroke, Ukrainian, Hebrew's and Malayalam's final forms, and small kana.
    const VARIANTS: [(&str, &str); 5] = [
        ("øđðħł〇", "oddhl0"),
        ("ґ", "г"),
        ("ךםןףץ", "כמנפצ"),
        ("ൺൻർൽൾൿ", "ണനരലളക"),
        ("ぁぃぅぇぉっゃゅょゎゕゖ", "あいうえおつやゆよわかけ"),
    ];
    let mut pairs = VARIANTS.iter().flat_map(|(variants, bases)| variants.chars().zip(bases.chars()));
    pairs.find_map(|(variant, base)| (variant == letter).then_some(base))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_letter_by_letter_equals_folding_the_whole_text() {
        let assert_same = |text: &str| {
            let (mut by_letter, mut whole) = (CompactString::default(), CompactString::default());
            text.chars().for_each(|letter| push_letter(&mut by_letter, letter));
            push_decomposed(&mut whole, text.chars());
            assert_eq!(by_letter, whole, "{text:?}");
            assert_eq!(is_like_an_array(text), whole.starts_with('['), "{text:?}");
        };
        // Between marks of both planes, which normalization sorts, and after an `s`, which is never doubled.
        for letter in '\0'..='\u{2ffff}' {
            assert_same(&format!("{letter}s{letter}\u{1d16d}{letter}\u{1d165}\u{301}"));
        }
    }
}
