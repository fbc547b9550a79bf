//! YAML as a tree that keeps line numbers and each scalar's text, so that the field decides what `010` or `no` means.

use super::problems::{FieldPlace, Problems};
use super::scalar::is_name;
use granit_parser::{Event, Parser, ScalarStyle, ScanError};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 32;
/// Bounds what anchors and aliases copy, since a few lines of them can stand for gigabytes.
const MAX_COPIED_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct YamlNode {
    pub line: usize,
    pub shape: NodeShape,
}

#[derive(Clone, Debug)]
pub enum NodeShape {
    Null,
    Scalar { text: String, quoted: bool },
    List(Vec<YamlNode>),
    Map(Vec<MapEntry>),
}

#[derive(Clone, Debug)]
pub struct MapEntry {
    pub name: String,
    pub line: usize,
    pub value: YamlNode,
}

impl YamlNode {
    fn bytes(&self) -> usize {
        size_of::<MapEntry>()
            + match &self.shape {
                NodeShape::Null => 0,
                NodeShape::Scalar { text, .. } => text.len(),
                NodeShape::List(items) => items.iter().map(YamlNode::bytes).sum(),
                NodeShape::Map(entries) => entries.iter().map(|entry| entry.name.len() + entry.value.bytes()).sum(),
            }
    }

    fn depth(&self) -> usize {
        match &self.shape {
            NodeShape::Null | NodeShape::Scalar { .. } => 0,
            NodeShape::List(items) => 1 + items.iter().map(YamlNode::depth).max().unwrap_or(0),
            NodeShape::Map(entries) => 1 + entries.iter().map(|entry| entry.value.depth()).max().unwrap_or(0),
        }
    }
}

pub fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES { Err(io::Error::other("it is larger than 1 MiB")) } else { Ok(bytes) }
}

/// The file's one document.
pub fn parse(bytes: &[u8], problems: &mut Problems) -> Option<YamlNode> {
    let document = match str::from_utf8(bytes) {
        Ok(text) => Builder::new(text, problems).and_then(Builder::document),
        Err(error) => {
            let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            Err((line, "this is not UTF-8; save the file as UTF-8".into()))
        }
    };
    document.map_err(|(line, message)| problems.add(&FieldPlace::line(line), message)).ok()
}

/// A line and a message, after which nothing more can be read.
type Fatal = (usize, String);

fn syntax_error(text: &str, error: &ScanError) -> Fatal {
    let line = error.marker().line();
    // The parser may notice only on the next line.
    let near: Vec<_> = text.lines().take(line).skip(line.saturating_sub(2)).collect();
    let causes = [
        ("\0", "; save the file as UTF-8"),
        ("```", "; remove the Markdown fence"),
        ("\u{a0}", "; replace the no-break space (U+00A0) on this line or the one before with a plain one"),
        ("\t", "; indent with spaces, not tabs"),
        ("${", "; inside { } or [ ], put quotes around \"${NAME}\""),
    ];
    let cause = causes.iter().find(|(sign, _)| near.iter().any(|written| written.contains(sign)));
    let hint = cause.map_or("", |(_, hint)| hint);
    (line, format!("not valid YAML: {}{hint}", error.info()))
}

struct Builder<'a> {
    events: std::vec::IntoIter<(Event<'a>, usize)>,
    anchors: HashMap<usize, YamlNode>,
    copied: usize,
    problems: &'a mut Problems,
}

impl<'a> Builder<'a> {
    fn new(text: &'a str, problems: &'a mut Problems) -> Result<Self, Fatal> {
        let mut events = Vec::new();
        for event in Parser::new_from_str(text.trim_start_matches('\u{feff}')) {
            let (event, span) = event.map_err(|error| syntax_error(text, &error))?;
            if event.is_node() || matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. }) {
                events.push((event, span.start.line()));
            }
        }
        Ok(Self { events: events.into_iter(), anchors: HashMap::new(), copied: 0, problems })
    }

    fn document(mut self) -> Result<YamlNode, Fatal> {
        let mut documents = self.children(0)?.into_iter().filter(|node| !matches!(node.shape, NodeShape::Null));
        match (documents.next(), documents.next()) {
            (None, _) => Err((1, "the file is empty".into())),
            (Some(document), None) => Ok(document),
            (_, Some(second)) => Err((second.line, "a second YAML document starts here; a file holds one".into())),
        }
    }

    /// The nodes up to the end of the enclosing collection.
    fn children(&mut self, depth: usize) -> Result<Vec<YamlNode>, Fatal> {
        let mut nodes = Vec::new();
        while let Some((event, line)) = self.events.next().filter(|(event, _)| event.is_node()) {
            nodes.push(self.node(event, line, depth)?);
        }
        Ok(nodes)
    }

    fn node(&mut self, event: Event, line: usize, depth: usize) -> Result<YamlNode, Fatal> {
        let aliased = event.alias_id().and_then(|id| self.anchors.get(&id));
        if depth + aliased.map_or(0, YamlNode::depth) > MAX_DEPTH {
            return Err((line, format!("values are nested more than {MAX_DEPTH} deep")));
        }
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Err((line, "`!` starts a YAML tag, which has no meaning here; put the value in quotes".into()));
        }
        let shape = match &event {
            Event::Scalar { value, style, tag, .. } => {
                let quoted = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.as_ref().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                match &**value {
                    "" | "~" | "null" | "Null" | "NULL" if !quoted => NodeShape::Null,
                    text => NodeShape::Scalar { text: text.into(), quoted },
                }
            }
            Event::SequenceStart { .. } => NodeShape::List(self.children(depth + 1)?),
            Event::MappingStart { .. } => NodeShape::Map(self.entries(depth + 1)?),
            _ => aliased.ok_or((line, "this alias stands inside its own anchor".to_owned()))?.shape.clone(),
        };
        let node = YamlNode { line, shape };
        if event.is_alias() || event.anchor_id().is_some() {
            self.copied += node.bytes();
            if self.copied > MAX_COPIED_BYTES {
                return Err((line, "the aliases expand to more than 16 MiB".into()));
            }
        }
        self.anchors.extend(event.anchor_id().map(|id| (id, node.clone())));
        Ok(node)
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<MapEntry>, Fatal> {
        let mut nodes = self.children(depth)?.into_iter();
        let (mut entries, mut merged, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        while let (Some(YamlNode { line, shape }), Some(value)) = (nodes.next(), nodes.next()) {
            let NodeShape::Scalar { text: name, quoted } = shape else {
                return Err((line, "a field's name must be text".into()));
            };
            if name == "<<" && !quoted {
                merged.extend(if let NodeShape::List(sources) = value.shape { sources } else { vec![value] });
            } else if names.insert(name.clone()) {
                entries.push(MapEntry { name, line, value });
            } else {
                let field = if is_name(&name) { name } else { String::new() };
                self.problems.add(&FieldPlace { line, field }, "this field is given twice");
            }
        }
        for source in merged {
            let NodeShape::Map(inherited) = source.shape else {
                return Err((source.line, "`<<` takes a mapping, or a list of them".into()));
            };
            entries.extend(inherited.into_iter().filter(|entry| names.insert(entry.name.clone())));
        }
        Ok(entries)
    }
}

impl YamlNode {
    /// Compact JSON. Numbers keep the digits they were written with.
    pub fn to_json(&self) -> String {
        let string = |text: &str| serde_json::Value::from(text).to_string();
        match &self.shape {
            NodeShape::Null => "null".into(),
            NodeShape::Scalar { text, quoted: false } => match text.as_str() {
                "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => text.to_lowercase(),
                _ if text.parse::<serde_json::Number>().is_ok() => text.clone(),
                _ => string(text),
            },
            NodeShape::Scalar { text, .. } => string(text),
            NodeShape::List(items) => {
                format!("[{}]", items.iter().map(YamlNode::to_json).collect::<Vec<_>>().join(","))
            }
            NodeShape::Map(entries) => {
                let members = entries.iter().map(|entry| format!("{}:{}", string(&entry.name), entry.value.to_json()));
                format!("{{{}}}", members.collect::<Vec<_>>().join(","))
            }
        }
    }
}
