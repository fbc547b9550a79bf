//! A document held against its table of fields: unknown names refused, values parsed and defaults filled in.

use super::environment::{Variables, expand};
use super::problems::{FieldPlace, Problems, closest, suggest};
use super::scalar::{NAME_RULE, is_name};
use super::spec::{BOOL, Field, FieldKind, LeftOut, VERBATIM};
use super::yaml::{self, MapEntry, NodeShape, YamlNode};
use serde::de::DeserializeOwned;

/// A value of a checked document. One that was wrong reads as missing, so that checking can go on.
#[derive(Debug)]
pub struct Checked {
    pub place: FieldPlace,
    /// Its name in a mapping.
    pub name: String,
    /// Whether the file has it, rightly or wrongly.
    pub given: bool,
    value: CheckedValue,
}

#[derive(Debug)]
enum CheckedValue {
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
        let root =
            Checker { variables, problems }.check(&node, FieldKind::Section(fields), "", FieldPlace::line(node.line));
        root.is_valid().then_some(root)
    }

    pub fn is_valid(&self) -> bool {
        !matches!(self.value, CheckedValue::Missing)
    }

    /// Whether it is the word of a `FieldKind::WordOr`, or the `null` of a `FieldKind::ScalarOrNull`.
    pub fn is_word(&self) -> bool {
        matches!(self.value, CheckedValue::Word)
    }

    pub fn children(&self) -> &[Checked] {
        if let CheckedValue::Children(children) = &self.value { children } else { &[] }
    }

    /// A field of this section. The fields of a missing section are missing.
    pub fn at(&self, name: &str) -> &Checked {
        static MISSING: Checked = Checked {
            place: FieldPlace { line: 0, field: String::new() },
            name: String::new(),
            given: false,
            value: CheckedValue::Missing,
        };
        let CheckedValue::Children(fields) = &self.value else { return &MISSING };
        fields.iter().find(|field| field.name == name).expect("the table declares each field that is read")
    }

    /// A section that may be left out.
    pub fn section(&self, name: &str) -> Option<&Checked> {
        Some(self.at(name)).filter(|section| matches!(section.value, CheckedValue::Children(_)))
    }

    pub fn value<T: DeserializeOwned>(&self) -> Option<T> {
        let CheckedValue::Scalar(value) = &self.value else { return None };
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
    fn check(&mut self, node: &YamlNode, kind: FieldKind, name: &str, place: FieldPlace) -> Checked {
        let value = self.value(node, kind, &place).unwrap_or_else(|message| {
            self.problems.add(&place, message);
            CheckedValue::Missing
        });
        Checked { place, name: name.into(), given: true, value }
    }

    fn expand(&mut self, text: &str, place: &FieldPlace) -> Result<String, String> {
        let Some(variables) = self.variables else { return Ok(text.into()) };
        let expanded = expand(text, variables)?;
        if expanded.is_guess {
            self.problems.excuse(place);
        }
        Ok(expanded.text)
    }

    fn value(&mut self, node: &YamlNode, kind: FieldKind, place: &FieldPlace) -> Result<CheckedValue, String> {
        Ok(match (kind, &node.shape) {
            (FieldKind::Json, _) => CheckedValue::Scalar(node.to_json().into()),
            (FieldKind::ScalarOrNull, NodeShape::Null) => CheckedValue::Word,
            (FieldKind::ScalarOrNull, _) => self.value(node, VERBATIM, place)?,
            (FieldKind::WordOr(word, _), NodeShape::Scalar { text, .. })
                if self.expand(text, place)?.trim().eq_ignore_ascii_case(word) =>
            {
                CheckedValue::Word
            }
            (FieldKind::WordOr(word, other), _) => {
                self.value(node, *other, place).map_err(|message| format!("{message}, or `{word}`"))?
            }
            (FieldKind::Switch(fields), NodeShape::Map(entries)) => self.section(entries, fields, place),
            (FieldKind::Switch(fields), _) => {
                match self.value(node, BOOL, place).map_err(|message| format!("{message}, or a mapping"))? {
                    CheckedValue::Scalar(serde_json::Value::Bool(true)) => self.section(&[], fields, place),
                    off => off,
                }
            }
            (FieldKind::Scalar(scalar), NodeShape::Scalar { text, .. }) => {
                CheckedValue::Scalar(scalar.parse(&self.expand(text, place)?)?)
            }
            (FieldKind::Scalar(_), NodeShape::Null) => return Err("is empty".into()),
            (FieldKind::Scalar(_), _) => {
                return Err("expected one value; quote text that holds `: `, `[` or `{`".into());
            }
            (FieldKind::List(kind), NodeShape::List(items)) => {
                let items = items.iter().enumerate();
                CheckedValue::Children(
                    items.map(|(at, item)| self.check(item, *kind, "", place.item(at, item.line))).collect(),
                )
            }
            (FieldKind::List(_), _) => return Err("expected a list, such as [a, b]".into()),
            (FieldKind::Named(kind), NodeShape::Map(entries)) => {
                CheckedValue::Children(entries.iter().filter_map(|entry| self.named(entry, *kind, place)).collect())
            }
            (FieldKind::Named(_), _) => return Err("expected a mapping from names to their settings".into()),
            (FieldKind::Section(fields), NodeShape::Map(entries)) => self.section(entries, fields, place),
            (FieldKind::Section(fields), _) => {
                return Err(format!("expected a mapping, with fields such as `{}: ...`", fields[0].name));
            }
        })
    }

    fn named(&mut self, entry: &MapEntry, kind: FieldKind, parent: &FieldPlace) -> Option<Checked> {
        if !is_name(&entry.name) {
            self.problems.add(&FieldPlace { line: entry.line, ..parent.clone() }, format!("a name is {NAME_RULE}"));
            return None;
        }
        Some(self.check(&entry.value, kind, &entry.name, parent.child(&entry.name, entry.line)))
    }

    fn section(&mut self, entries: &[MapEntry], fields: &[Field], place: &FieldPlace) -> CheckedValue {
        let names: Vec<_> = fields.iter().map(|field| field.name).collect();
        let unknown = entries.iter().filter(|entry| !names.contains(&entry.name.as_str()));
        let misspelt: Vec<_> = unknown.filter_map(|entry| self.refuse_unknown(entry, &names, place)).collect();
        let checked = fields.iter().map(|field| {
            let entry = entries.iter().find(|entry| entry.name == field.name);
            let place = place.child(field.name, entry.map_or(place.line, |entry| entry.line));
            let takes_null = matches!(field.kind, FieldKind::ScalarOrNull);
            match entry.filter(|entry| takes_null || !matches!(entry.value.shape, NodeShape::Null)) {
                Some(entry) => self.check(&entry.value, field.kind, field.name, place),
                // One slip is one problem: the field is not also reported as missing.
                None if entry.is_none() && misspelt.contains(&field.name) => {
                    Checked { place, name: field.name.into(), given: true, value: CheckedValue::Missing }
                }
                None => self.left_out(field, place),
            }
        });
        CheckedValue::Children(checked.collect())
    }

    /// Returns the field that was probably meant.
    fn refuse_unknown<'a>(&mut self, entry: &MapEntry, names: &[&'a str], parent: &FieldPlace) -> Option<&'a str> {
        let meant = closest(&entry.name, names.iter().copied());
        // In `{token:abc}` and `{password: a,b}`, YAML takes part of the secret for a name without a value.
        if is_name(&entry.name) && (meant.is_some() || !matches!(entry.value.shape, NodeShape::Null)) {
            let message = format!("unknown field; {}", suggest(&entry.name, names));
            self.problems.add(&parent.child(&entry.name, entry.line), message);
        } else {
            let message =
                "unknown field; write `name: value`, indent with plain spaces, and quote a value with a comma";
            self.problems.add(&FieldPlace { line: entry.line, ..parent.clone() }, message);
        }
        meant
    }

    fn left_out(&mut self, field: &Field, place: FieldPlace) -> Checked {
        let shape = match field.when_left_out {
            LeftOut::Default(text) => NodeShape::Scalar { text: text.into(), quoted: false },
            LeftOut::Defaults => NodeShape::Map(Vec::new()),
            LeftOut::Refused | LeftOut::Unset => {
                if field.when_left_out == LeftOut::Refused {
                    self.problems.add(&place, "is required");
                }
                return Checked { place, name: field.name.into(), given: false, value: CheckedValue::Missing };
            }
        };
        Checked { given: false, ..self.check(&YamlNode { line: place.line, shape }, field.kind, field.name, place) }
    }
}
