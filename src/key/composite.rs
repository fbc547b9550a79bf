//! Reads the JSON of a composite key: an array in the order of its parts, or an object with their names.

use super::part::{KeyPart, KeyType, KeyValue, KeyValues};
use crate::error::Error;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::fmt;

const MALFORMED: Error = Error::InvalidKey("not a JSON array or object");
const LEFT_OUT: Error = Error::InvalidKey("the object leaves out a part that has no default");

/// A value for every part.
pub fn whole(parts: &[KeyPart], text: &str) -> Result<KeyValues, Error> {
    if is_object(text) {
        return by_name(parts, text)?.into_iter().map(|value| value.ok_or(LEFT_OUT)).collect();
    }
    let sent: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| MALFORMED)?;
    if sent.len() != parts.len() {
        return Err(Error::InvalidKey("the array needs one element for each of the key's parts"));
    }
    parts.iter().zip(sent).map(|(part, json)| element(part, json)).collect()
}

/// A value for each part that is no variant. The text may have the variants too.
pub fn group(parts: &[KeyPart], text: &str) -> Result<KeyValues, Error> {
    if is_object(text) {
        let values = parts.iter().zip(by_name(parts, text)?).filter(|(part, _)| !part.variant);
        return values.map(|(_, value)| value.ok_or(LEFT_OUT)).collect();
    }
    let sent: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| MALFORMED)?;
    let group_parts = parts.iter().filter(|part| !part.variant);
    if sent.len() == group_parts.clone().count() {
        return group_parts.zip(sent).map(|(part, json)| element(part, json)).collect();
    }
    if sent.len() != parts.len() {
        return Err(Error::InvalidKey("the array needs one element for each part, or for each that is no variant"));
    }
    Ok(parts.iter().zip(whole(parts, text)?).filter(|(part, _)| !part.variant).map(|(_, value)| value).collect())
}

fn is_object(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

/// For each part, its member's value or else its default.
fn by_name(parts: &[KeyPart], text: &str) -> Result<Vec<Option<KeyValue>>, Error> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let members = reader.deserialize_map(Members).map_err(|_| MALFORMED)?;
    reader.end().map_err(|_| MALFORMED)?;
    let mut values = vec![None; parts.len()];
    for (name, json) in members {
        let position = parts.iter().position(|part| part.name == name);
        let position = position.ok_or(Error::InvalidKey("the object has a member that is no part of the key"))?;
        if values[position].replace(element(&parts[position], json)?).is_some() {
            return Err(Error::InvalidKey("the object has a member twice"));
        }
    }
    Ok(parts.iter().zip(values).map(|(part, value)| value.or_else(|| part.default.clone())).collect())
}

/// An int may be quoted, because JavaScript cannot write every 64-bit number, and a bool because a URL has only text.
fn element(part: &KeyPart, json: &RawValue) -> Result<KeyValue, Error> {
    match json.get() {
        "null" if part.may_be_null() => Ok(KeyValue::Null),
        "null" => Err(Error::InvalidKey("only a part with `default: null` may be null")),
        quoted if quoted.starts_with('"') => {
            KeyValue::parse(part.kind, &serde_json::from_str::<String>(quoted).map_err(|_| MALFORMED)?)
        }
        bare if matches!(part.kind, KeyType::Int | KeyType::Bool) => KeyValue::parse(part.kind, bare),
        _ => Err(Error::InvalidKey("a string or UUID part must be a JSON string")),
    }
}

/// Reads an object's members as a list, since a map would hide one that is given twice.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<Self::Value, Map::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
