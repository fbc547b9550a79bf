//! Which spellings of a key the fold can be trusted with.
//!
//! A database may take two spellings as equal that the fold keeps apart: `2024-2-9` and `2024-02-09`, or `ae` and `ä`.
//! So each way of comparing has its plain spellings, of which two that are equal always have the same fold. Any other
//! spelling is unusual: its answer is dropped by every invalidation in its namespace, and its invalidation drops them all.

use super::fold::is_like_an_array;
use super::part::{KeyPart, KeyType, KeyValue};
use super::rules::{Key, KeyRules};
use regex::Regex;
use std::sync::LazyLock;

/// How a database compares one part of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Equality {
    /// Byte for byte, but perhaps for trailing spaces.
    Exact,
    /// Letter case is ignored too.
    Caseless,
    /// As `Caseless`, but text that reads as a number is compared as one.
    CaselessOrNumber,
    /// One of MySQL's language-neutral collations.
    Unicode,
    /// A collation that is only known to tell ASCII letters, digits and signs apart.
    Ascii,
    /// MySQL's ENUM, which may take a number for a label's position.
    Label,
    /// Through a double, which holds 15 digits.
    Number,
    /// MySQL's YEAR, to which 24 is 2024.
    Year,
    Bool,
    Date,
    Time,
    DateTime,
    DateTimeInUtc,
    Uuid,
    Ipv4,
    /// No spelling is plain.
    Unknown,
}

/// The characters that the fold joins wherever a language-neutral collation does. A test holds this against the server.
const COMMON_CHARACTERS: &str = concat!(
    r"\x20-\x7e\xa1-\xa7\xa9-\xac\xae\xb0-\xb3\xb5\xb6\xb9-\xbb\xbf-\u0131\u0134-\u0137\u0139-\u013e\u0141-\u0148\u014a-\u017e",
    // Vietnamese and Romanian letters, and combining accents.
    r"\u01a0\u01a1\u01af\u01b0\u0218-\u021b\u1ea0-\u1ef9\u0300-\u0333",
    // Greek, Cyrillic, Armenian, Hebrew and Arabic.
    r"\u0386\u0388-\u03ce\u0400-\u045f\u0490\u0491\u0531-\u0556\u0561-\u0586\u05d0-\u05ea",
    r"\u0621-\u063a\u0641-\u064a\u0660-\u0669\u067e\u0686\u0698\u06a9\u06af\u06cc\u06f0-\u06f9",
    // Devanagari, Bengali, Tamil, Thai and Georgian.
    r"\u0901-\u094d\u0966-\u096f\u0981-\u09cd\u09e6-\u09ef\u0b82-\u0bcd\u0e01-\u0e3a\u0e45-\u0e4d\u10d0-\u10f0",
    // Dashes, quotes, the euro, kana, Han, Hangul and emoji.
    r"\u2013\u2014\u2018\u2019\u201c\u201d\u20ac\u3001\u3002\u3005\u3041-\u3094\u30a1-\u30f4\u30fb\u30fc",
    r"\u4e00-\u9fff\uac00-\ud7a3\u{1f300}-\u{1faff}",
);

/// A leading vowel is compared as if it followed its consonant, and so equals one that really does.
const THAI_SYLLABLE: &str = r"[\u0e40-\u0e44][\u0e01-\u0e2e]";

const DATE: &str = r"[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])";
const TIME: &str = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{0,5}[1-9])?";

/// Whether a regular expression, which is compiled once, matches the whole text.
macro_rules! is_whole_match {
    ($text:expr, $($pattern:tt)+) => {{
        static PATTERN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!("^(?:{})$", format!($($pattern)+))).expect("the pattern is valid"));
        PATTERN.is_match($text)
    }};
}

impl Equality {
    /// Dates and times are plain as the gateway writes them in JSON.
    pub fn is_plain(self, text: &str) -> bool {
        let is_number = || text.trim().parse::<f64>().is_ok_and(f64::is_finite);
        match self {
            Self::Exact => true,
            Self::Caseless => !is_like_an_array(text),
            Self::CaselessOrNumber if is_number() => text.parse::<i64>().is_ok(),
            Self::CaselessOrNumber => Self::Caseless.is_plain(text),
            Self::Unicode => {
                is_whole_match!(text, "([{COMMON_CHARACTERS}]|{THAI_SYLLABLE})*") && !is_like_an_array(text)
            }
            // Some old collations put a letter of their own in the place of these two signs.
            Self::Ascii => is_whole_match!(text, "[ -~&&[^`~]]*") && !is_like_an_array(text),
            Self::Label => Self::Ascii.is_plain(text) && !is_number(),
            Self::Number => is_whole_match!(text, "-?[0-9]{{1,15}}"),
            Self::Year => is_whole_match!(text, "[1-9][0-9]{{3}}"),
            Self::Bool => matches!(text, "true" | "false"),
            Self::Date => is_whole_match!(text, "{DATE}"),
            Self::Time => is_whole_match!(text, "{TIME}"),
            Self::DateTime => is_whole_match!(text, "{DATE}T{TIME}"),
            Self::DateTimeInUtc => is_whole_match!(text, "{DATE}T{TIME}Z"),
            Self::Uuid => text.len() == uuid::fmt::Hyphenated::LENGTH && uuid::Uuid::try_parse(text).is_ok(),
            Self::Ipv4 => text.parse::<std::net::Ipv4Addr>().is_ok(),
            Self::Unknown => false,
        }
    }
}

/// Each comparison that a query makes with a part of its key, by the part's position in the group. Variants are
/// invalidated whatever their spelling.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spellings(Vec<(usize, Equality)>);

impl Spellings {
    /// For as long as the origin has not told how it compares. The own key of a date or a UUID is ASCII too.
    pub fn assumed(rules: &KeyRules) -> Self {
        let strings = rules.group_parts().enumerate().filter(|(_, part)| part.kind == KeyType::String);
        Self(strings.map(|(position, _)| (position, Equality::Ascii)).collect())
    }

    /// `position` is among all of `parts`.
    pub fn add(&mut self, parts: &[KeyPart], position: usize, equality: Equality) {
        if equality != Equality::Exact && !parts[position].variant {
            self.0.push((parts[..position].iter().filter(|part| !part.variant).count(), equality));
        }
    }

    /// `key` may be a group.
    pub fn is_plain(&self, rules: &KeyRules, key: &Key) -> bool {
        self.0.is_empty() || self.are_plain(&rules.group_values(key))
    }

    /// `values` are those of the parts that are no variants.
    pub fn are_plain(&self, values: &[KeyValue]) -> bool {
        self.0.iter().all(|(part, equality)| match values.get(*part) {
            Some(KeyValue::Null) => true,
            Some(value) => equality.is_plain(&value.spelling()),
            None => false,
        })
    }
}
