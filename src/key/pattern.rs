//! `key.pattern`.

use regex::Regex;

/// The `regex` crate limits what it compiles, but not what it parses first: some hundred bytes for each character.
const MAX_PATTERN_BYTES: usize = 32 << 10;
/// Each of these is parsed to a table of several KiB. Far fewer already exceed the crate's own limit.
const LARGE_CLASSES: [&str; 4] = [r"\w", r"\W", r"\p", r"\P"];
const MAX_LARGE_CLASSES: usize = 1000;

/// A regular expression that a whole string must match.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// The error is for a person.
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err("is longer than 32 KiB".into());
        }
        let large_classes: usize = LARGE_CLASSES.iter().map(|class| pattern.matches(class).count()).sum();
        if large_classes > MAX_LARGE_CLASSES {
            return Err(r"has more than 1,000 of the classes `\w`, `\W`, `\p` and `\P`".into());
        }
        // Compiled alone first, so that `a)(b` cannot pass.
        compile(pattern)?;
        compile(&format!("^(?:{pattern})$")).map(Self)
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("not a valid regular expression: {cause}")
    })
}
