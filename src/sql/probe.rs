//! Makes the queries that show how the origin compares a key.

use super::comparison::{Comparison, equalities, first_part_in};
use super::text::Text;
use sqlparser::ast::{self, Expr, Select, Value, Visit, Visitor, visit_expressions};
use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};

/// Each probe repeats its query's WITH and FROM, so together they can be far longer than the query.
const MAX_PROBE_BYTES: usize = 8 << 20;

/// A query of something that a part of the key is compared with, from which to learn its type and collation.
#[derive(Clone)]
pub struct Probe {
    pub part: usize,
    /// The column's name, if the part itself meets a plain column.
    pub column: Option<String>,
    /// Of one column, named `compared`. It has NULL for any parameter.
    pub select: String,
}

impl Probe {
    /// A scalar subquery that reads no row.
    pub fn nothing(&self) -> String {
        format!("({} LIMIT 0)", self.select)
    }
}

/// The error is for a person.
pub fn find(text: &Text, tree: &ast::Query) -> Result<Vec<Probe>, String> {
    let mut finder = ProbeFinder { text, with: Vec::new(), seen: HashSet::new(), bytes: 0, probes: Vec::new() };
    match tree.visit(&mut finder) {
        Continue(()) => Ok(finder.probes),
        Break(TooLong) => Err("the SQL's comparisons with the key, each with its WITH and FROM, exceed 8 MiB".into()),
    }
}

struct TooLong;

struct ProbeFinder<'a> {
    text: &'a Text,
    /// The WITH clause, or nothing, of each query around the one being visited.
    with: Vec<String>,
    /// The part and the text of each probe. None is made twice, since each is a round trip.
    seen: HashSet<(usize, String)>,
    bytes: usize,
    probes: Vec<Probe>,
}

impl ProbeFinder<'_> {
    fn read_condition(&mut self, condition: &Expr, from: &str) -> ControlFlow<TooLong> {
        for (left, others) in equalities(condition) {
            let left_part = first_part_in(self.text, left);
            let mut previous = None;
            for right in others {
                if previous.replace(right).is_some_and(|previous| are_literals_of_one_type(previous, right)) {
                    continue;
                }
                match (left_part, first_part_in(self.text, right)) {
                    (None, Some(part)) => self.add(part, left, right, from)?,
                    (Some(part), None) => self.add(part, right, left, from)?,
                    _ => {}
                }
            }
        }
        Continue(())
    }

    fn add(&mut self, part: usize, compared: &Expr, key_side: &Expr, from: &str) -> ControlFlow<TooLong> {
        let column = Comparison::new(self.text, compared, key_side).map(|comparison| join(comparison.column, "."));
        let compared = match key_side {
            Expr::Collate { collation, .. } => format!("{compared} COLLATE {collation}"),
            _ => compared.to_string(),
        };
        let select = format!("{} SELECT {compared} AS compared FROM {from}", self.with.concat());
        self.bytes += select.len();
        if self.bytes > MAX_PROBE_BYTES {
            return Break(TooLong);
        }
        if self.seen.insert((part, select.clone()))
            && let Ok(select) = Text::new(&select, self.text.driver(), self.text.part_names().to_vec())
        {
            self.probes.push(Probe { part, column, select: select.with_nulls() });
        }
        Continue(())
    }
}

impl Visitor for ProbeFinder<'_> {
    type Break = TooLong;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<TooLong> {
        self.with.push(query.with.as_ref().map(ToString::to_string).unwrap_or_default());
        Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<TooLong> {
        self.with.pop();
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<TooLong> {
        let from = join(&select.from, ", ");
        for join in select.from.iter().flat_map(|table| &table.joins) {
            // The first expression of a join is its whole ON condition.
            if let Break(read) = visit_expressions(&join.join_operator, |on| Break(self.read_condition(on, &from))) {
                read?;
            }
        }
        select.selection.as_ref().map_or(Continue(()), |condition| self.read_condition(condition, &from))
    }
}

/// One probe then stands for both, as in `:key IN (1, 2, 3)`.
fn are_literals_of_one_type(one: &Expr, other: &Expr) -> bool {
    let (Expr::Value(one), Expr::Value(other)) = (one, other) else { return false };
    match (&one.value, &other.value) {
        (Value::Number(one, _), Value::Number(other, _)) => one.parse::<i64>().is_ok() && other.parse::<i64>().is_ok(),
        (Value::SingleQuotedString(_), Value::SingleQuotedString(_)) => true,
        _ => false,
    }
}

fn join(items: &[impl ToString], separator: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}
