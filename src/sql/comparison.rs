//! Finds what a query compares the parts of its key with.

use super::{Query, Statement};
use sqlparser::ast::{self, BinaryOperator, Expr, Ident, Select, Value, Visit, Visitor, visit_expressions};
use std::ops::ControlFlow;

/// `column = :part`.
pub(super) struct Comparison<'a> {
    pub part: usize,
    /// The column's name, after those that qualify it.
    pub column: &'a [Ident],
}

/// A query of something that a part of the key is compared with, from which to learn its type and collation.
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

impl Query {
    pub fn probes(&self) -> Vec<Probe> {
        let mut finder = ProbeFinder { query: self, with: Vec::new(), probes: Vec::new() };
        let _ = self.tree.visit(&mut finder);
        finder.probes
    }

    /// A statement that reads no row, and fails for a key that cannot be compared as each probe's part is.
    /// On PostgreSQL the casts alone tell that.
    pub fn key_test(&self, probes: &[Probe], casts: &[String]) -> Statement {
        let mut writer = super::Writer::new(self, casts);
        writer.push("SELECT 1");
        for part in 0..self.part_names.len() {
            writer.push(", ").placeholder(0, part);
        }
        for probe in probes {
            writer.push(", ").push(&probe.nothing()).push(" = ").placeholder(0, probe.part);
        }
        writer.finish()
    }

    /// The comparisons among the terms that AND joins.
    pub(super) fn comparisons<'a>(&self, condition: &'a Expr) -> Vec<Comparison<'a>> {
        match condition {
            Expr::Nested(inner) => self.comparisons(inner),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                [left, right].into_iter().flat_map(|side| self.comparisons(side)).collect()
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                self.comparison(left, right).or_else(|| self.comparison(right, left)).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    fn comparison<'a>(&self, column: &'a Expr, parameter: &Expr) -> Option<Comparison<'a>> {
        let column = match column {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(names) => names,
            _ => return None,
        };
        Some(Comparison { part: self.part_named_by(parameter)?, column })
    }

    fn part_named_by(&self, expression: &Expr) -> Option<usize> {
        let Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. }) = expression else { return None };
        self.part_names.iter().position(|part| name.strip_prefix(':') == Some(part))
    }

    fn first_part_in(&self, expression: &Expr) -> Option<usize> {
        let find = |inner: &Expr| self.part_named_by(inner).map_or(ControlFlow::Continue(()), ControlFlow::Break);
        visit_expressions(expression, find).break_value()
    }

    /// The text with NULL in place of each parameter.
    fn with_nulls(mut self) -> String {
        for parameter in self.parameters.iter().rev() {
            self.text.replace_range(parameter.at.clone(), "NULL");
        }
        self.text
    }
}

/// The two sides of each test for equality among the terms of a condition.
fn equalities(condition: &Expr) -> Vec<(&Expr, &Expr)> {
    match condition {
        Expr::Nested(inner) => equalities(inner),
        Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
            [equalities(left), equalities(right)].concat()
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::Spaceship, right }
        | Expr::IsNotDistinctFrom(left, right) => vec![(left, right)],
        Expr::In { expr, target: ast::InTarget::List(list), negated: false, .. } => {
            list.iter().map(|item| (&**expr, item)).collect()
        }
        _ => Vec::new(),
    }
}

struct ProbeFinder<'a> {
    query: &'a Query,
    /// The WITH clause, or nothing, of each query around the one being visited.
    with: Vec<String>,
    probes: Vec<Probe>,
}

impl ProbeFinder<'_> {
    fn probe(&self, compared: &Expr, key_side: &Expr, from: &str) -> Option<Probe> {
        let query = self.query;
        let part = query.first_part_in(key_side).filter(|_| query.first_part_in(compared).is_none())?;
        let column = query.comparison(compared, key_side).map(|comparison| join(comparison.column, "."));
        let compared = match key_side {
            Expr::Collate { collation, .. } => format!("{compared} COLLATE {collation}"),
            _ => compared.to_string(),
        };
        let select = format!("{} SELECT {compared} AS compared FROM {from}", self.with.concat());
        let select = Query::with_parts(&select, query.driver, query.part_names.clone()).ok()?.with_nulls();
        Some(Probe { part, column, select })
    }
}

impl Visitor for ProbeFinder<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        self.with.push(query.with.as_ref().map(ToString::to_string).unwrap_or_default());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.with.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        // The first expression of a join is its whole ON condition.
        let joins = select.from.iter().flat_map(|table| &table.joins);
        let on = joins.filter_map(|join| {
            visit_expressions(&join.join_operator, |on| ControlFlow::Break(on.clone())).break_value()
        });
        let conditions: Vec<_> = on.chain(select.selection.clone()).collect();
        let from = join(&select.from, ", ");
        for (left, right) in conditions.iter().flat_map(equalities) {
            let probe = self.probe(left, right, &from).or_else(|| self.probe(right, left, &from));
            // Each one is a round trip.
            let is_new =
                |new: &Probe| !self.probes.iter().any(|old| (old.part, &old.select) == (new.part, &new.select));
            self.probes.extend(probe.filter(is_new));
        }
        ControlFlow::Continue(())
    }
}

fn join(items: &[impl ToString], separator: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}
