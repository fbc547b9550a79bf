//! Turns the equalities that a condition requires into links.

use super::graph::Node;
use super::reading::QueryReading;
use super::scope::QueryScope;
use super::{select, uses};
use crate::sql::{Driver, terms};
use sqlparser::ast::{self, BinaryOperator, Expr, GroupByExpr, InTarget, SelectItem, SetExpr, Value};
use std::ops::{ControlFlow, Range};

/// The nodes of the rows that are dropped where a condition does not hold.
pub type Filtered = Range<Node>;

/// Returns whether one row's outcome depends on other rows.
pub fn read(reading: &mut QueryReading, condition: &Expr, scope: &QueryScope, filtered: &[Filtered]) -> bool {
    if may_be_misread(condition, reading.driver()) {
        return uses::note(reading, condition, scope).window;
    }
    let mut has_window = false;
    for term in terms(condition, &[BinaryOperator::And]) {
        match term {
            Expr::In { expr, target: InTarget::Subquery(subquery), negated: false, .. } => {
                has_window |= uses::note(reading, expr, scope).window;
                let result = select::query(reading, subquery, scope);
                for (position, element) in elements(expr).iter().enumerate() {
                    let (outer, inner) = (operand(reading, element, scope), result.node_at(position));
                    let (Some(outer), Some(inner)) = (outer, inner) else { continue };
                    equate(reading, outer, inner, filtered);
                    reading.graph.link(inner, outer);
                }
            }
            Expr::Exists { subquery, negated: false } if is_only_a_filter(subquery) => {
                select::filtering_query(reading, subquery, scope, filtered);
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                for (left, right) in pairs(left, right) {
                    let sides = [left, right].map(|side| side_of_equality(reading, side, scope, &mut has_window));
                    if let [Some(left), Some(right)] = sides {
                        equate(reading, left, right, filtered);
                    }
                }
            }
            other => has_window |= uses::note(reading, other, scope).window,
        }
    }
    has_window
}

pub fn equate(reading: &mut QueryReading, left: Node, right: Node, filtered: &[Filtered]) {
    for (from, to) in [(left, right), (right, left)] {
        if filtered.iter().any(|nodes| nodes.contains(&from)) {
            reading.graph.link(from, to);
        }
    }
}

fn side_of_equality(
    reading: &mut QueryReading,
    side: &Expr,
    scope: &QueryScope,
    has_window: &mut bool,
) -> Option<Node> {
    if let Expr::Subquery(subquery) = side {
        let result = select::query(reading, subquery, scope);
        return result.node_at(0).filter(|_| result.fields.len() == 1);
    }
    *has_window |= uses::note(reading, side, scope).window;
    operand(reading, side, scope)
}

fn operand(reading: &QueryReading, expression: &Expr, scope: &QueryScope) -> Option<Node> {
    match expression {
        Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. }) => reading.part(name),
        Expr::Nested(inner) => operand(reading, inner, scope),
        other => uses::plain_column(reading, other, scope),
    }
}

/// Those of a row such as `(a, b)`, unless a `*` among them leaves their positions open.
fn elements(expression: &Expr) -> &[Expr] {
    match expression {
        Expr::Tuple(row) if !row.iter().any(|element| matches!(element, Expr::QualifiedWildcard(..))) => row,
        other => std::slice::from_ref(other),
    }
}

fn pairs<'e>(left: &'e Expr, right: &'e Expr) -> Vec<(&'e Expr, &'e Expr)> {
    if elements(left).len() == elements(right).len() {
        elements(left).iter().zip(elements(right)).collect()
    } else {
        vec![(left, right)]
    }
}

/// Whether it has a row exactly if one passes its WHERE. An aggregate has one in any case.
fn is_only_a_filter(query: &ast::Query) -> bool {
    let SetExpr::Select(select) = &*query.body else { return false };
    let is_plain = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
            matches!(expr, Expr::Value(_) | Expr::Identifier(_) | Expr::CompoundIdentifier(_))
        }
        other => matches!(other, SelectItem::Wildcard(_)),
    };
    let is_ungrouped = matches!(&select.group_by, GroupByExpr::Expressions(by, _) if by.is_empty());
    select.projection.iter().all(is_plain) && is_ungrouped && select.having.is_none() && query.order_by.is_none()
}

/// Whether it has an operator that the database may bind more loosely than AND, and the parser more tightly.
fn may_be_misread(condition: &Expr, driver: Driver) -> bool {
    let is_loose = |expression: &Expr| match expression {
        Expr::BinaryOp { op: BinaryOperator::StringConcat, .. } => driver == Driver::MySql,
        Expr::BinaryOp { op: BinaryOperator::Xor | BinaryOperator::Assignment, .. } => true,
        Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => {
            matches!(**right, Expr::BinaryOp { op: BinaryOperator::Or, .. })
        }
        _ => false,
    };
    let find = |inner: &Expr| if is_loose(inner) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    ast::visit_expressions(condition, find).is_break()
}
