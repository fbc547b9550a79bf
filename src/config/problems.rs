//! What is wrong with one file.

use std::path::Path;

/// Where a value stands in its file.
#[derive(Clone, Debug, Default)]
pub struct FieldPlace {
    /// Zero for the file as a whole.
    pub line: usize,
    /// Such as `auth.clients[0].token`.
    pub field: String,
}

impl FieldPlace {
    pub fn line(line: usize) -> Self {
        Self { line, field: String::new() }
    }

    pub fn child(&self, name: &str, line: usize) -> Self {
        let dot = if self.field.is_empty() { "" } else { "." };
        Self { line, field: format!("{}{dot}{name}", self.field) }
    }

    pub fn item(&self, index: usize, line: usize) -> Self {
        Self { line, field: format!("{}[{index}]", self.field) }
    }
}

/// Messages never repeat a config's values: a slip of the hand can put a secret in any field.
pub struct Problems {
    file: String,
    found: Vec<(FieldPlace, String)>,
    /// Fields whose value is not known, and so cannot be wrong.
    excused: Vec<String>,
}

impl Problems {
    pub fn new(file: &Path) -> Self {
        Self { file: file.display().to_string().replace(char::is_control, "?"), found: Vec::new(), excused: Vec::new() }
    }

    pub fn add(&mut self, place: &FieldPlace, message: impl Into<String>) {
        if !self.excused.contains(&place.field) {
            self.found.push((place.clone(), message.into()));
        }
    }

    pub fn excuse(&mut self, place: &FieldPlace) {
        self.excused.push(place.field.clone());
        self.excused.dedup();
    }

    pub fn excused(&self) -> &[String] {
        &self.excused
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn into_lines(mut self) -> Vec<String> {
        self.found.sort_by_key(|(place, _)| place.line);
        let lines = self.found.iter().map(|(place, message)| {
            let line = if place.line == 0 { String::new() } else { format!(":{}", place.line) };
            let field = if place.field.is_empty() { String::new() } else { format!(" {}:", place.field) };
            format!("{}{line}:{field} {message}", self.file)
        });
        lines.collect()
    }
}

/// The known name that `written` is most likely a slip for.
pub fn closest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_lowercase();
    let scored =
        known.into_iter().map(|name| (strsim::normalized_damerau_levenshtein(&written, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Advice for a name that is not among `known`.
pub fn suggest(written: &str, known: &[&str]) -> String {
    match closest(written, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none".into(),
        None if known.len() > 25 => "check the spelling".into(),
        None => format!("expected one of `{}`", known.join("`, `")),
    }
}
