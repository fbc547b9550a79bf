//! Finds what a condition compares the parts of a key with.

use super::text::Text;
use sqlparser::ast::{self, BinaryOperator, Expr, Ident, Value, visit_expressions};
use std::ops::ControlFlow;

/// `column = :part`.
pub struct Comparison<'a> {
    pub part: usize,
    /// The column's name, after those that qualify it.
    pub column: &'a [Ident],
}

impl<'a> Comparison<'a> {
    pub fn new(text: &Text, column: &'a Expr, parameter: &Expr) -> Option<Self> {
        let column = match column {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(names) => names,
            _ => return None,
        };
        Some(Self { part: part_named_by(text, parameter)?, column })
    }
}

/// The comparisons among the terms that AND joins.
pub fn comparisons<'a>(text: &Text, condition: &'a Expr) -> Vec<Comparison<'a>> {
    let comparison = |term: &'a Expr| {
        let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = term else { return None };
        Comparison::new(text, left, right).or_else(|| Comparison::new(text, right, left))
    };
    terms(condition, &[BinaryOperator::And]).into_iter().filter_map(comparison).collect()
}

/// Each test for equality among the terms of a condition: one side, and all that it is compared with.
pub fn equalities(condition: &Expr) -> Vec<(&Expr, &[Expr])> {
    let mut found = Vec::new();
    for term in terms(condition, &[BinaryOperator::And, BinaryOperator::Or]) {
        match term {
            Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::Spaceship, right }
            | Expr::IsNotDistinctFrom(left, right) => found.push((&**left, std::slice::from_ref(&**right))),
            Expr::In { expr, target: ast::InTarget::List(list), negated: false, .. } => {
                found.push((&**expr, &list[..]))
            }
            _ => {}
        }
    }
    found
}

/// What the operators join, in the order of the text.
pub fn terms<'a>(condition: &'a Expr, joined_by: &[BinaryOperator]) -> Vec<&'a Expr> {
    let (mut terms, mut unread) = (Vec::new(), vec![condition]);
    while let Some(expression) = unread.pop() {
        match expression {
            Expr::Nested(inner) => unread.push(inner),
            Expr::BinaryOp { left, op, right } if joined_by.contains(op) => unread.extend([&**right, &**left]),
            term => terms.push(term),
        }
    }
    terms
}

pub fn first_part_in(text: &Text, expression: &Expr) -> Option<usize> {
    let find = |inner: &Expr| part_named_by(text, inner).map_or(ControlFlow::Continue(()), ControlFlow::Break);
    visit_expressions(expression, find).break_value()
}

fn part_named_by(text: &Text, expression: &Expr) -> Option<usize> {
    let Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. }) = expression else { return None };
    text.part_names().iter().position(|part| name.strip_prefix(':') == Some(part))
}
