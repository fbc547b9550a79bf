//! What the names in a query stand for.

use super::graph::Node;
use crate::sql::Driver;
use sqlparser::ast::{Cte, Ident};

/// A name as the database looks it up.
pub fn spelling(name: &Ident, driver: Driver) -> String {
    const MOST_POSTGRES_BYTES: usize = 63;
    if driver != Driver::Postgres {
        return name.value.clone();
    }
    let kept = &name.value[..name.value.floor_char_boundary(MOST_POSTGRES_BYTES)];
    if name.quote_style.is_some() { kept.into() } else { kept.to_ascii_lowercase() }
}

/// Equal for all names of one column.
pub fn column_name(spelling: &str, driver: Driver) -> String {
    if driver == Driver::Postgres { spelling.into() } else { spelling.to_lowercase() }
}

#[derive(Clone)]
pub struct ScopeField {
    /// Empty where the database makes one up.
    pub name: String,
    /// `None` for what is computed.
    pub node: Option<Node>,
}

/// Those of a table, a join or a query's result.
#[derive(Clone, Default)]
pub struct Columns {
    pub fields: Vec<ScopeField>,
    /// Some of their names are not among the fields.
    pub has_unknown_names: bool,
    /// The fields' positions may not be theirs.
    pub has_unknown_order: bool,
}

impl Columns {
    pub fn unknown() -> Self {
        Self { fields: Vec::new(), has_unknown_names: true, has_unknown_order: true }
    }

    pub fn append(&mut self, other: Self) {
        self.fields.extend(other.fields);
        self.has_unknown_names |= other.has_unknown_names;
        self.has_unknown_order |= other.has_unknown_order;
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.fields.iter().filter_map(|field| field.node)
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = Option<Node>> {
        self.fields.iter().filter(move |field| field.name == name).map(|field| field.node)
    }

    pub fn node_at(&self, position: usize) -> Option<Node> {
        self.fields.get(position).filter(|_| !self.has_unknown_order)?.node
    }

    /// With other names for the first of them.
    pub fn renamed(mut self, names: Vec<String>) -> Self {
        if names.is_empty() {
            return self;
        }
        if self.has_unknown_order || names.len() > self.fields.len() {
            return Self::unknown();
        }
        self.has_unknown_names &= names.len() < self.fields.len();
        self.fields.iter_mut().zip(names).for_each(|(field, name)| field.name = name);
        self
    }
}

/// One item of a FROM clause.
#[derive(Clone)]
pub struct RowSource {
    pub schema: Option<String>,
    pub name: String,
    pub columns: Columns,
}

/// A FROM clause, or a part of one.
#[derive(Clone, Default)]
pub struct Sources {
    pub each: Vec<RowSource>,
    /// What `*` selects, and what a name without a table may be.
    pub columns: Columns,
}

impl Sources {
    pub fn one(source: RowSource) -> Self {
        Self { columns: source.columns.clone(), each: vec![source] }
    }

    pub fn append(&mut self, other: Self) {
        self.each.extend(other.each);
        self.columns.append(other.columns);
    }
}

/// What a name may stand for.
#[derive(Default)]
pub struct Meaning {
    pub candidates: Vec<Option<Node>>,
    pub is_in_doubt: bool,
}

impl Meaning {
    pub fn certain(&self) -> Option<Node> {
        match self.candidates[..] {
            [node] if !self.is_in_doubt => node,
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct QueryScope<'a> {
    pub outer: Option<&'a QueryScope<'a>>,
    pub sources: Option<&'a Sources>,
    /// Those of the select list, which MySQL lets a subquery use.
    pub aliases: &'a [String],
    pub ctes: &'a [Cte],
    pub is_recursive: bool,
}

impl<'a> QueryScope<'a> {
    pub fn inner(&'a self, sources: &'a Sources) -> Self {
        Self { outer: Some(self), sources: Some(sources), ..Self::default() }
    }

    /// This one, and then each around it.
    pub fn levels(&self) -> impl Iterator<Item = &QueryScope<'a>> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }

    /// At every level, and in any letter case, since a setting decides whether MySQL minds that.
    pub fn sources_named(&self, name: &str) -> impl Iterator<Item = &RowSource> {
        let all = self.levels().filter_map(|scope| scope.sources).flat_map(|sources| &sources.each);
        all.filter(move |source| source.name.to_lowercase() == name.to_lowercase())
    }

    pub fn column(&self, name: &str) -> Meaning {
        let mut meaning = Meaning::default();
        for (depth, scope) in self.levels().enumerate() {
            meaning.is_in_doubt |= depth > 0 && scope.aliases.iter().any(|alias| alias == name);
            let Some(sources) = scope.sources else { continue };
            meaning.candidates.extend(sources.columns.named(name));
            if !meaning.candidates.is_empty() {
                break;
            }
            meaning.is_in_doubt |= sources.columns.has_unknown_names;
        }
        meaning
    }

    pub fn column_of(&self, schema: Option<&str>, table: &str, name: &str) -> Meaning {
        let mut meaning = Meaning::default();
        for source in self.sources_named(table) {
            meaning.candidates.extend(source.columns.named(name));
            meaning.is_in_doubt |= source.columns.has_unknown_names && meaning.candidates.is_empty();
            let is_exact = source.name == table && (schema.is_none() || schema == source.schema.as_deref());
            if is_exact && !meaning.candidates.is_empty() {
                break;
            }
        }
        meaning
    }
}
