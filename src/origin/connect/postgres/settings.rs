//! The settings of a PostgreSQL session: the gateway's, and those in the URL's `options`.

use crate::origin::connect::parameters::Refused;
use std::time::Duration;

/// They take the place of a server's, database's or role's defaults, but `options` may choose others.
const DEFAULTS: &[(&str, &str)] = &[
    // A standby refuses `serializable`, and a primary may fail a read under it.
    ("default_transaction_isolation", "read committed"),
    // Any other value drops rows at random.
    ("gin_fuzzy_search_limit", "0"),
    // These decide the text form of values.
    ("extra_float_digits", "3"),
    ("intervalstyle", "postgres"),
    ("bytea_output", "hex"),
    // The gateway looks for a query's parameters on this assumption.
    ("standard_conforming_strings", "on"),
];

/// What the gateway or sqlx sets, whatever `options` says.
const FIXED: &[Refused] = &[
    Refused { names: &["statement_timeout"], unless: &[], advice: "set the origin's `timeout`" },
    Refused { names: &["default_transaction_read_only"], unless: &["on", "true", "1"], advice: "sessions only read" },
    Refused { names: &["timezone"], unless: &["utc"], advice: "sessions are in UTC; use AT TIME ZONE in the query" },
    Refused { names: &["datestyle"], unless: &["iso", "iso,mdy", "iso,+mdy"], advice: "dates are in ISO form" },
    Refused { names: &["client_encoding"], unless: &["utf8", "utf-8"], advice: "answers are UTF-8" },
];

pub struct Settings {
    /// From `options`, with names in lower case.
    chosen: Vec<(String, String)>,
    /// Whether `options` also has something else, such as a word by which a proxy picks the server.
    pub has_other_words: bool,
}

impl Settings {
    pub fn read(options: &str) -> Result<Self, String> {
        let mut settings = Self { chosen: Vec::new(), has_other_words: false };
        let mut words = words(options).into_iter();
        while let Some(word) = words.next() {
            let setting = match word.as_str() {
                "-c" => words.next(),
                _ => word.strip_prefix("-c").or(word.strip_prefix("--")).map(str::to_owned),
            };
            let Some((name, value)) = setting.as_ref().and_then(|setting| setting.split_once('=')) else {
                settings.has_other_words = true;
                continue;
            };
            let name = name.to_lowercase().replace('-', "_");
            if let Some(fixed) = FIXED.iter().find(|fixed| fixed.names.contains(&&*name) && !fixed.allows(value)) {
                return Err(format!("`{name}` in `options` or PGOPTIONS is not supported: {}", fixed.advice));
            }
            settings.chosen.push((name, value.into()));
        }
        Ok(settings)
    }

    /// What the gateway adds to `options`.
    pub fn added(&self, timeout: Duration) -> Vec<(String, String)> {
        let millis = timeout.as_millis().clamp(1, i32::MAX as u128).to_string();
        let fixed = [("default_transaction_read_only", "on"), ("statement_timeout", &millis)];
        let defaults = DEFAULTS.iter().filter(|(name, _)| self.chosen.iter().all(|(chosen, _)| chosen != name));
        defaults.copied().chain(fixed).map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// Opens a transaction in which all the settings hold, and no longer.
    pub fn begin(&self, timeout: Duration) -> String {
        let literal = |text: &str| format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"));
        let (mut begin, mut calls) = ("BEGIN READ ONLY".to_owned(), Vec::new());
        for (name, value) in self.chosen.iter().chain(&self.added(timeout)) {
            if name == "default_transaction_isolation" {
                // The default is for later transactions, and this one's level must be set before any SELECT.
                begin += &format!("; SET LOCAL transaction_isolation = {}", literal(value));
            } else {
                // Unlike SET, this reads a list such as `search_path` as `options` does.
                calls.push(format!("pg_catalog.set_config({}, {}, true)", literal(name), literal(value)));
            }
        }
        format!("{begin}; SELECT {}", calls.join(", "))
    }
}

/// Splits as the server does: at spaces, where a backslash takes the next character as it is.
fn words(options: &str) -> Vec<String> {
    let (mut words, mut word) = (Vec::new(), String::new());
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}
