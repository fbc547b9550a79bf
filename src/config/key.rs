//! A policy's `key` to its `KeyRules`.

use super::checked::Checked;
use super::problems::Problems;
use super::scalar::is_identifier;
use crate::key::{KeyPart, KeyRules, KeyType, KeyValue, MAX_KEY_BYTES, Pattern};

/// `None` if the parts cannot be told.
pub fn key_rules(key: &Checked, problems: &mut Problems) -> Option<KeyRules> {
    if !key.is_valid() {
        return (!key.given).then(KeyRules::default);
    }
    let (listed, visible) = (key.at("parts"), key.get("visible"));
    if !listed.given {
        if !key.at("type").given {
            problems.add(&key.at("type").place, "is required: `int`, `string`, `uuid` or `bool` (or give `key.parts`)");
        }
        return Some(KeyRules { parts: vec![key_part("key", key, problems)?], composite: false, visible });
    }
    for field in ["type", "min", "max", "pattern"].map(|name| key.at(name)).into_iter().filter(|field| field.given) {
        problems.add(&field.place, "belongs inside each of `parts`");
    }
    if listed.is_valid() && listed.children().is_empty() {
        problems.add(&listed.place, "needs at least one entry");
    }
    let mut parts = Vec::new();
    for part in listed.children() {
        let Some(name) = part.at("name").value::<String>() else { continue };
        if !is_identifier(&name) {
            problems.add(&part.at("name").place, "must be ASCII letters, digits and `_`, not starting with a digit");
        } else if parts.iter().any(|other: &KeyPart| other.name == name) {
            problems.add(&part.at("name").place, "another part has this name");
        } else {
            parts.extend(named_part(&name, part, problems));
        }
    }
    (!parts.is_empty() && parts.len() == listed.children().len()).then_some(KeyRules {
        parts,
        composite: true,
        visible,
    })
}

fn named_part(name: &str, written: &Checked, problems: &mut Problems) -> Option<KeyPart> {
    let (part, field) = (key_part(name, written, problems)?, written.at("default"));
    let default = match field.value::<String>() {
        Some(text) => default_value(&part, &text).map_err(|message| problems.add(&field.place, message)).ok(),
        None => field.is_word().then_some(KeyValue::Null),
    };
    Some(KeyPart { variant: written.get("variant"), default, ..part })
}

fn default_value(part: &KeyPart, text: &str) -> Result<KeyValue, String> {
    if text.len() > MAX_KEY_BYTES {
        return Err("is longer than a key may be, which is 1 KiB".into());
    }
    // YAML also writes `True` and `TRUE`.
    let text = if part.kind == KeyType::Bool { text.to_lowercase() } else { text.into() };
    match KeyValue::parse(part.kind, &text) {
        Ok(value) if part.admits(&value) => Ok(value),
        Ok(_) => Err("is ruled out by the part's range or pattern".into()),
        Err(_) => Err(format!("is no value of `type: {}`", part.kind.name())),
    }
}

fn key_part(name: &str, part: &Checked, problems: &mut Problems) -> Option<KeyPart> {
    let (min, max) = (part.at("min").value(), part.at("max").value());
    if min.zip(max).is_some_and(|(min, max)| min > max) {
        problems.add(&part.at("max").place, "is less than `min`");
    }
    let pattern = part
        .at("pattern")
        .value::<String>()
        .and_then(|pattern| compile(&pattern).map_err(|message| problems.add(&part.at("pattern").place, message)).ok());
    let type_name: String = part.at("type").value()?;
    for (field, needs) in [("min", "int"), ("max", "int"), ("pattern", "string")] {
        if part.at(field).given && type_name != needs {
            problems.add(&part.at(field).place, format!("applies only to `type: {needs}`"));
        }
    }
    let kind = match type_name.as_str() {
        "int" => KeyType::Int,
        "uuid" => KeyType::Uuid,
        "bool" => KeyType::Bool,
        _ => KeyType::String,
    };
    Some(KeyPart { min, max, pattern, ..KeyPart::new(name, kind) })
}

fn compile(written: &str) -> Result<Pattern, String> {
    // A YAML block ends in a line break, which would make every key absent.
    match written.trim_end_matches('\n') {
        "" => Err("is empty, so no key would match".into()),
        pattern => Pattern::new(pattern),
    }
}
