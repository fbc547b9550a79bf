//! A document held against its table of fields: unknown names refused, values parsed and defaults filled in.

use super::environment::{Variables, expand};
use super::problems::{Place, Problems, closest, suggest};
use super::scalar::{NAME_RULE, is_name};
use super::spec::{BOOL, Field, Kind, LeftOut, VERBATIM};
use super::yaml::{self, Entry, Node, Shape};
use serde::de::DeserializeOwned;

/// A value of a checked document. One that was wrong reads as missing, so that checking can go on.
#[derive(Debug)]
pub struct Checked {
    pub place: Place,
    /// Its name in a mapping.
    pub name: String,
    /// Whether the file has it, rightly or wrongly.
    pub given: bool,
    value: Value,
}

#[derive(Debug)]
enum Value {
    Missing,
    Word,
    Scalar(serde_json::Value),
    Children(Vec<Checked>),
}

impl Checked {
    /// Without `variables`, `${NAME}` is ordinary text.
    pub fn parse(
        bytes: &[u8],
        fields: &'static [Field],
        variables: Option<Variables>,
        problems: &mut Problems,
    ) -> Option<Self> {
        let node = yaml::parse(bytes, problems)?;
        let root = Checker { variables, problems }.check(&node, Kind::Section(fields), "", Place::line(node.line));
        root.is_valid().then_some(root)
    }

    pub fn is_valid(&self) -> bool {
        !matches!(self.value, Value::Missing)
    }

    /// Whether it is the word of a `Kind::WordOr`, or the `null` of a `Kind::ScalarOrNull`.
    pub fn is_word(&self) -> bool {
        matches!(self.value, Value::Word)
    }

    pub fn children(&self) -> &[Checked] {
        if let Value::Children(children) = &self.value { children } else { &[] }
    }

    /// A field of this section. The fields of a missing section are missing.
    pub fn at(&self, name: &str) -> &Checked {
        static MISSING: Checked = Checked {
            place: Place { line: 0, field: String::new() },
            name: String::new(),
            given: false,
            value: Value::Missing,
        };
        let Value::Children(fields) = &self.value else { return &MISSING };
        fields.iter().find(|field| field.name == name).expect("the table declares each field that is read")
    }

    /// A section that may be left out.
    pub fn section(&self, name: &str) -> Option<&Checked> {
        Some(self.at(name)).filter(|section| matches!(section.value, Value::Children(_)))
    }

    pub fn value<T: DeserializeOwned>(&self) -> Option<T> {
        let Value::Scalar(value) = &self.value else { return None };
        Some(T::deserialize(value).expect("the table's kind and bounds fit the type that is read"))
    }

    /// A field that is required or has a default, and so is missing only from a file that is refused anyway.
    pub fn get<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        self.at(name).value().unwrap_or_default()
    }
}

struct Checker<'a> {
    variables: Option<Variables<'a>>,
    problems: &'a mut Problems,
}

impl Checker<'_> {
    fn check(&mut self, node: &Node, kind: Kind, name: &str, place: Place) -> Checked {
        let value = self.value(node, kind, &place).unwrap_or_else(|message| {
            self.problems.add(&place, message);
            Value::Missing
        });
        Checked { place, name: name.into(), given: true, value }
    }

    fn expand(&mut self, text: &str, place: &Place) -> Result<String, String> {
        let Some(variables) = self.variables else { return Ok(text.into()) };
        let expanded = expand(text, variables)?;
        if expanded.is_guess {
            self.problems.excuse(place);
        }
        Ok(expanded.text)
    }

    fn value(&mut self, node: &Node, kind: Kind, place: &Place) -> Result<Value, String> {
        Ok(match (kind, &node.shape) {
            (Kind::Json, _) => Value::Scalar(node.to_json().into()),
            (Kind::ScalarOrNull, Shape::Null) => Value::Word,
            (Kind::ScalarOrNull, _) => self.value(node, VERBATIM, place)?,
            (Kind::WordOr(word, _), Shape::Scalar { text, .. })
                if self.expand(text, place)?.trim().eq_ignore_ascii_case(word) =>
            {
                Value::Word
            }
            (Kind::WordOr(word, other), _) => {
                self.value(node, *other, place).map_err(|message| format!("{message}, or `{word}`"))?
            }
            (Kind::Switch(fields), Shape::Map(entries)) => self.section(entries, fields, place),
            (Kind::Switch(fields), _) => {
                match self.value(node, BOOL, place).map_err(|message| format!("{message}, or a mapping"))? {
                    Value::Scalar(serde_json::Value::Bool(true)) => self.section(&[], fields, place),
                    off => off,
                }
            }
            (Kind::Scalar(scalar), Shape::Scalar { text, .. }) => {
                Value::Scalar(scalar.parse(&self.expand(text, place)?)?)
            }
            (Kind::Scalar(_), Shape::Null) => return Err("is empty".into()),
            (Kind::Scalar(_), _) => return Err("expected one value; quote text that holds `: `, `[` or `{`".into()),
            (Kind::List(kind), Shape::List(items)) => {
                let items = items.iter().enumerate();
                Value::Children(
                    items.map(|(at, item)| self.check(item, *kind, "", place.item(at, item.line))).collect(),
                )
            }
            (Kind::List(_), _) => return Err("expected a list, such as [a, b]".into()),
            (Kind::Named(kind), Shape::Map(entries)) => {
                Value::Children(entries.iter().filter_map(|entry| self.named(entry, *kind, place)).collect())
            }
            (Kind::Named(_), _) => return Err("expected a mapping from names to their settings".into()),
            (Kind::Section(fields), Shape::Map(entries)) => self.section(entries, fields, place),
            (Kind::Section(fields), _) => {
                return Err(format!("expected a mapping, with fields such as `{}: ...`", fields[0].name));
            }
        })
    }

    fn named(&mut self, entry: &Entry, kind: Kind, parent: &Place) -> Option<Checked> {
        if !is_name(&entry.name) {
            self.problems.add(&Place { line: entry.line, ..parent.clone() }, format!("a name is {NAME_RULE}"));
            return None;
        }
        Some(self.check(&entry.value, kind, &entry.name, parent.child(&entry.name, entry.line)))
    }

    fn section(&mut self, entries: &[Entry], fields: &[Field], place: &Place) -> Value {
        let names: Vec<_> = fields.iter().map(|field| field.name).collect();
        let unknown = entries.iter().filter(|entry| !names.contains(&entry.name.as_str()));
        let misspelt: Vec<_> = unknown.filter_map(|entry| self.refuse_unknown(entry, &names, place)).collect();
        let checked = fields.iter().map(|field| {
            let entry = entries.iter().find(|entry| entry.name == field.name);
            let place = place.child(field.name, entry.map_or(place.line, |entry| entry.line));
            let takes_null = matches!(field.kind, Kind::ScalarOrNull);
            match entry.filter(|entry| takes_null || !matches!(entry.value.shape, Shape::Null)) {
                Some(entry) => self.check(&entry.value, field.kind, field.name, place),
                // One slip is one problem: the field is not also reported as missing.
                None if entry.is_none() && misspelt.contains(&field.name) => {
                    Checked { place, name: field.name.into(), given: true, value: Value::Missing }
                }
                None => self.left_out(field, place),
            }
        });
        Value::Children(checked.collect())
    }

    /// Returns the field that was probably meant.
    fn refuse_unknown<'a>(&mut self, entry: &Entry, names: &[&'a str], parent: &Place) -> Option<&'a str> {
        let meant = closest(&entry.name, names.iter().copied());
        // In `{token:abc}` and `{password: a,b}`, YAML takes part of the secret for a name without a value.
        if is_name(&entry.name) && (meant.is_some() || !matches!(entry.value.shape, Shape::Null)) {
            let message = format!("unknown field; {}", suggest(&entry.name, names));
            self.problems.add(&parent.child(&entry.name, entry.line), message);
        } else {
            let message =
                "unknown field; write `name: value`, indent with plain spaces, and quote a value with a comma";
            self.problems.add(&Place { line: entry.line, ..parent.clone() }, message);
        }
        meant
    }

    fn left_out(&mut self, field: &Field, place: Place) -> Checked {
        let shape = match field.when_left_out {
            LeftOut::Default(text) => Shape::Scalar { text: text.into(), quoted: false },
            LeftOut::Defaults => Shape::Map(Vec::new()),
            LeftOut::Refused | LeftOut::Unset => {
                if field.when_left_out == LeftOut::Refused {
                    self.problems.add(&place, "is required");
                }
                return Checked { place, name: field.name.into(), given: false, value: Value::Missing };
            }
        };
        Checked { given: false, ..self.check(&Node { line: place.line, shape }, field.kind, field.name, place) }
    }
}
