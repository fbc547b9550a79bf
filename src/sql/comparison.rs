//! Finds `column = :part` in a query.

use super::{Query, Statement};
use sqlparser::ast::{self, BinaryOperator, Expr, Ident, Select, Value, Visit, Visitor, visit_expressions};
use std::ops::ControlFlow;

pub(super) struct Comparison<'a> {
    pub part: usize,
    /// The column's name, after those that qualify it.
    pub column: &'a [Ident],
}

/// A query that is only prepared, to learn the type of a column that a part of the key is compared with.
pub struct Probe {
    pub part: usize,
    pub column: String,
    pub statement: Statement,
}

impl Query {
    pub fn probes(&self) -> Vec<Probe> {
        let mut finder = ProbeFinder { query: self, with: Vec::new(), probes: Vec::new() };
        let _ = self.tree.visit(&mut finder);
        finder.probes
    }

    /// The comparisons among the terms of `condition` that `joiners` hold together.
    pub(super) fn comparisons<'a>(&self, condition: &'a Expr, joiners: &[BinaryOperator]) -> Vec<Comparison<'a>> {
        match condition {
            Expr::Nested(inner) => self.comparisons(inner, joiners),
            Expr::BinaryOp { left, op, right } if joiners.contains(op) => {
                [left, right].into_iter().flat_map(|side| self.comparisons(side, joiners)).collect()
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
        let Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. }) = parameter else { return None };
        let part = self.part_names.iter().position(|part| name.strip_prefix(':') == Some(part))?;
        Some(Comparison { part, column })
    }
}

struct ProbeFinder<'a> {
    query: &'a Query,
    /// The WITH clause, or nothing, of each query around the one being visited.
    with: Vec<String>,
    probes: Vec<Probe>,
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
        let (query, with, from) = (self.query, self.with.concat(), join(&select.from, ", "));
        let joiners = [BinaryOperator::And, BinaryOperator::Or];
        for Comparison { part, column } in conditions.iter().flat_map(|terms| query.comparisons(terms, &joiners)) {
            let column = join(column, ".");
            let text = format!("{with} SELECT {column} FROM {from}");
            if let Ok(probe) = Query::with_parts(&text, query.driver, query.part_names.clone()) {
                self.probes.push(Probe { part, column, statement: probe.single(&[]) });
            }
        }
        ControlFlow::Continue(())
    }
}

fn join(items: &[impl ToString], separator: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}
