//! The columns of a query, and which of them restrict which.
//!
//! A link from A to B says that the answer stays the same without the rows whose A equals no value of B. Links have a
//! direction, because an outer join keeps rows that equal nothing. They can be chained.

use crate::follow::catalog::{Column, DatumKind, Table, TableId};
use crate::key::KeyType;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

/// A part of the key, a column of a table in one place of the query, or a column of a subquery's result. Nodes are
/// numbered as they are met, so those of one FROM clause, or of one side of a join, form a range.
pub type Node = usize;

/// Two values of one form are equal only if the log shows them alike. `7` may equal `'07'`, a date a time, and
/// `ä` under another column's collation `ae`.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Part(KeyType),
    Int,
    Bool,
    Bytes,
    /// Text of any length, by its collation.
    Text(String),
    /// Another type that comes as text, by its name and collation.
    Written(String, String),
    Unknown,
}

impl Form {
    fn of(column: &Column) -> Self {
        const TEXT: [&str; 7] = ["text", "character varying", "varchar", "char", "tinytext", "mediumtext", "longtext"];
        let name = column.sql_type.to_lowercase();
        match column.kind {
            DatumKind::Int => Self::Int,
            DatumKind::Bool => Self::Bool,
            DatumKind::Bytes => Self::Bytes,
            DatumKind::Text if name.split('(').next().is_some_and(|name| TEXT.contains(&name)) => {
                Self::Text(column.collation.clone())
            }
            DatumKind::Text => Self::Written(name, column.collation.clone()),
            DatumKind::Other => Self::Unknown,
        }
    }

    fn can_name(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unknown | Self::Part(_), _) => false,
            (Self::Int | Self::Bool, Self::Part(kind)) => matches!(kind, KeyType::Int | KeyType::Bool),
            (_, Self::Part(kind)) => matches!(kind, KeyType::String | KeyType::Uuid),
            _ => self == other,
        }
    }
}

/// One place where a query reads a table.
pub struct QueryPlace {
    pub table: TableId,
    /// A node for each of the table's columns.
    pub nodes: Range<Node>,
    /// Whether a reverse query sees all the rows that the query sees here.
    pub can_be_searched: bool,
}

struct NodeFacts {
    form: Form,
    is_used: bool,
    links: Vec<Node>,
}

#[derive(Default)]
pub struct Graph {
    nodes: Vec<NodeFacts>,
    /// The key's parts that are no variants.
    parts: Vec<Node>,
    places: Vec<QueryPlace>,
}

impl Graph {
    pub fn add(&mut self, form: Form) -> Node {
        self.nodes.push(NodeFacts { form, is_used: false, links: Vec::new() });
        self.nodes.len() - 1
    }

    pub fn add_part(&mut self, kind: KeyType) -> Node {
        let node = self.add(Form::Part(kind));
        self.parts.push(node);
        node
    }

    pub fn add_place(&mut self, id: TableId, table: &Table, is_in_view: bool) -> Range<Node> {
        let start = self.next_node();
        for column in &table.columns {
            self.add(Form::of(column));
        }
        // A view reads with its owner's rights, and so may see rows that are hidden from the gateway's user.
        let can_be_searched = !(is_in_view && table.has_row_security);
        self.places.push(QueryPlace { table: id, nodes: start..self.next_node(), can_be_searched });
        start..self.next_node()
    }

    pub fn next_node(&self) -> Node {
        self.nodes.len()
    }

    pub fn parts(&self) -> &[Node] {
        &self.parts
    }

    pub fn places(&self) -> &[QueryPlace] {
        &self.places
    }

    pub fn form(&self, node: Node) -> &Form {
        &self.nodes[node].form
    }

    pub fn note_use(&mut self, node: Node) {
        self.nodes[node].is_used = true;
    }

    pub fn is_used(&self, node: Node) -> bool {
        self.nodes[node].is_used
    }

    /// Does nothing unless a value of the one tells the value of the other.
    pub fn link(&mut self, from: Node, to: Node) {
        if self.form(from).can_name(self.form(to)) {
            self.nodes[from].links.push(to);
        }
    }

    /// All that restricts a node, the nearest first.
    pub fn reach(&self, from: Node) -> Vec<Node> {
        let (mut reached, mut seen, mut unread) = (Vec::new(), BTreeSet::from([from]), VecDeque::from([from]));
        while let Some(node) = unread.pop_front() {
            for &next in &self.nodes[node].links {
                if seen.insert(next) {
                    reached.push(next);
                    unread.push_back(next);
                }
            }
        }
        reached
    }
}
