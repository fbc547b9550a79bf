//! The tables of fields as JSON Schema, for editors, and as Markdown, for the manual.

use super::fields;
use super::spec::{BOOL, Field, FieldKind, LeftOut, Scalar};
use serde_json::{Map, Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum FileKind {
    /// cachegate.yaml
    Config,
    /// A namespace's policy
    Policy,
}

impl FileKind {
    fn fields(self) -> &'static [Field] {
        match self {
            Self::Config => fields::GATEWAY,
            Self::Policy => &fields::POLICY,
        }
    }

    /// It covers names and types. Rules that span fields are left to `cachegate check`.
    pub fn json_schema(self) -> String {
        let title = if self == Self::Config { "cachegate config" } else { "cachegate policy" };
        let head = json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": title});
        format!("{:#}\n", merged(head, self.schema(FieldKind::Section(self.fields()))))
    }

    /// A table with a row for each field.
    pub fn markdown(self) -> String {
        let mut table = "| Field | Value | Default | Meaning |\n| --- | --- | --- | --- |\n".to_owned();
        add_rows(&mut table, "", FieldKind::Section(self.fields()));
        table
    }

    fn schema(self, kind: FieldKind) -> Value {
        match kind {
            FieldKind::Json => json!({}),
            FieldKind::ScalarOrNull => json!({"type": ["string", "integer", "boolean"]}),
            FieldKind::Scalar(scalar @ (Scalar::Bool | Scalar::Int(..))) if self == Self::Config => {
                json!({"anyOf": [scalar_schema(scalar), {"type": "string", "pattern": "\\$\\{"}]})
            }
            FieldKind::Scalar(scalar) => scalar_schema(scalar),
            FieldKind::List(item) => json!({"type": "array", "items": self.schema(*item)}),
            FieldKind::Named(each) => json!({"type": "object", "additionalProperties": self.schema(*each)}),
            FieldKind::WordOr(word, other) => json!({"anyOf": [{"const": word}, self.schema(*other)]}),
            FieldKind::Switch(fields) => json!({"anyOf": [self.schema(BOOL), self.schema(FieldKind::Section(fields))]}),
            FieldKind::Section(fields) => {
                let properties: Map<_, _> =
                    fields.iter().map(|field| (field.name.into(), self.property(field))).collect();
                let required = fields.iter().filter(|field| field.when_left_out == LeftOut::Refused);
                let required: Vec<_> = required.map(|field| field.name).collect();
                json!({"type": "object", "additionalProperties": false, "required": required, "properties": properties})
            }
        }
    }

    fn property(self, field: &Field) -> Value {
        let (mut head, mut schema) = (json!({"description": field.about}), self.schema(field.kind));
        if let LeftOut::Default(text) = field.when_left_out {
            head["default"] = text.parse().unwrap_or_else(|_| json!(text));
        }
        if field.when_left_out != LeftOut::Refused {
            allow_null(&mut schema);
        }
        merged(head, schema)
    }
}

fn merged(mut head: Value, rest: Value) -> Value {
    if let (Some(head), Value::Object(rest)) = (head.as_object_mut(), rest) {
        head.extend(rest);
    }
    head
}

fn allow_null(schema: &mut Value) {
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("type", Value::Array(types)) => types.push(json!("null")),
            ("type", single) => *single = json!([single.take(), "null"]),
            ("enum", Value::Array(words)) => words.push(Value::Null),
            ("anyOf", Value::Array(choices)) => choices.push(json!({"type": "null"})),
            _ => {}
        }
    }
}

fn scalar_schema(scalar: Scalar) -> Value {
    match scalar {
        Scalar::Text | Scalar::Verbatim | Scalar::Name | Scalar::Address | Scalar::Duration(..) => {
            json!({"type": "string"})
        }
        Scalar::Bool => json!({"type": "boolean"}),
        Scalar::Int(least, most) => json!({"type": "integer", "minimum": least, "maximum": most}),
        Scalar::Size(..) | Scalar::Share(..) => json!({"type": ["string", "number"]}),
        Scalar::Choice(words) => json!({"enum": words}),
    }
}

fn add_rows(table: &mut String, path: &str, kind: FieldKind) {
    match kind {
        FieldKind::Scalar(_) | FieldKind::Json | FieldKind::ScalarOrNull => {}
        FieldKind::List(item) => add_rows(table, &format!("{path}[]"), *item),
        FieldKind::Named(each) => add_rows(table, &format!("{path}.NAME"), *each),
        FieldKind::WordOr(_, other) => add_rows(table, path, *other),
        FieldKind::Section(fields) | FieldKind::Switch(fields) => {
            for field in fields {
                let path = if path.is_empty() { field.name.to_owned() } else { format!("{path}.{}", field.name) };
                let default = match field.when_left_out {
                    LeftOut::Refused => "required".into(),
                    LeftOut::Default(text) => format!("`{text}`"),
                    LeftOut::Unset | LeftOut::Defaults => String::new(),
                };
                table.push_str(&format!("| `{path}` | {} | {default} | {} |\n", describe(field.kind), field.about));
                add_rows(table, &path, field.kind);
            }
        }
    }
}

fn describe(kind: FieldKind) -> String {
    match kind {
        FieldKind::Json => "any".into(),
        FieldKind::ScalarOrNull => "one value, or `null`".into(),
        FieldKind::List(_) => "list".into(),
        FieldKind::Named(_) | FieldKind::Section(_) => "mapping".into(),
        FieldKind::Switch(_) => "boolean or mapping".into(),
        FieldKind::WordOr(word, other) => format!("{}, or `{word}`", describe(*other)),
        FieldKind::Scalar(Scalar::Text | Scalar::Verbatim) => "text".into(),
        FieldKind::Scalar(Scalar::Name) => "name".into(),
        FieldKind::Scalar(Scalar::Bool) => "boolean".into(),
        FieldKind::Scalar(Scalar::Address) => "IP:port".into(),
        FieldKind::Scalar(Scalar::Int(least, _)) if least < 0 => "64-bit integer".into(),
        FieldKind::Scalar(Scalar::Int(least, most)) => format!("{least} to {most}"),
        FieldKind::Scalar(Scalar::Duration(least, most) | Scalar::Size(least, most) | Scalar::Share(least, most)) => {
            format!("{least} to {most}")
        }
        FieldKind::Scalar(Scalar::Choice(words)) => format!("`{}`", words.join("`, `")),
    }
}
