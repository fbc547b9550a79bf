//! Reads a query, and links the columns of its result with those that they come from.

use super::condition::{self, Filtered};
use super::graph::Node;
use super::reading::QueryReading;
use super::scope::{Columns, QueryScope, ScopeField};
use super::{from, uses};
use crate::sql::Driver;
use sqlparser::ast::{self, Distinct, Expr, GroupByExpr, OrderBy, Select, SelectItem, SetExpr, Value};
use sqlparser::ast::{SelectItemQualifiedWildcardKind as Qualifier, SetQuantifier};

pub fn query(reading: &mut QueryReading, query: &ast::Query, scope: &QueryScope) -> Columns {
    filtering_query(reading, query, scope, &[])
}

/// `filtered` are outer rows that are dropped unless a row passes this query's WHERE.
pub fn filtering_query(
    reading: &mut QueryReading,
    query: &ast::Query,
    outer: &QueryScope,
    filtered: &[Filtered],
) -> Columns {
    let (ctes, is_recursive) = query.with.as_ref().map_or((&[][..], false), |with| (&with.cte_tables, with.recursive));
    let scope = QueryScope { outer: Some(outer), ctes, is_recursive, ..QueryScope::default() };
    let start = Start::now(reading);
    let is_limited = query.limit_clause.is_some() || query.fetch.is_some();
    let columns = match &*query.body {
        SetExpr::Select(body) => {
            select(reading, body, query.order_by.as_ref(), &scope, if is_limited { &[] } else { filtered })
        }
        body => {
            let first_place = reading.graph.places().len();
            let columns = set(reading, body, &scope);
            if query.order_by.is_some() && matches!(body, SetExpr::Query(_)) {
                // After parentheses, ORDER BY may still name any column of the tables inside.
                let nodes: Vec<_> = reading.graph.places()[first_place..].iter().map(|at| at.nodes.clone()).collect();
                reading.note_uses(nodes.into_iter().flatten());
            }
            uses::note(reading, &query.order_by, &scope);
            columns
        }
    };
    uses::note(reading, &query.limit_clause, &scope);
    uses::note(reading, &query.fetch, &scope);
    if !query.pipe_operators.is_empty() {
        return reading.note_unreadable("the query");
    }
    if is_limited { result(reading, columns, start, true) } else { columns }
}

/// How far the reading was when a query began.
#[derive(Clone, Copy)]
struct Start {
    node: Node,
    uses: usize,
}

impl Start {
    fn now(reading: &QueryReading) -> Self {
        Self { node: reading.graph.next_node(), uses: reading.use_count() }
    }
}

/// Gives each column a node of its own. Where rows compete, as for a place within a LIMIT, a filter on the result does
/// not restrict them; but the result still has no values other than theirs.
fn result(reading: &mut QueryReading, mut columns: Columns, start: Start, do_rows_compete: bool) -> Columns {
    // Else a chain of links could lead out from one row and back to its competitor, as if they were one.
    let leads_in = !(do_rows_compete && reading.has_outer_use(start.uses, start.node));
    for field in &mut columns.fields {
        let Some(inner) = field.node else { continue };
        let outer = reading.graph.add(reading.graph.form(inner).clone());
        if leads_in {
            reading.graph.link(outer, inner);
        }
        if !do_rows_compete && inner >= start.node {
            reading.graph.link(inner, outer);
        }
        field.node = Some(outer);
    }
    columns
}

fn set(reading: &mut QueryReading, body: &SetExpr, scope: &QueryScope) -> Columns {
    match body {
        SetExpr::Select(body) => select(reading, body, None, scope, &[]),
        SetExpr::Query(inner) => query(reading, inner, scope),
        SetExpr::SetOperation {
            left,
            right,
            set_quantifier: SetQuantifier::None | SetQuantifier::All | SetQuantifier::Distinct,
            ..
        } => {
            let (left, right) = (set(reading, left, scope), set(reading, right, scope));
            combine(reading, &left, &right)
        }
        SetExpr::Values(values) => {
            uses::note(reading, values, scope);
            Columns::unknown()
        }
        _ => reading.note_unreadable("the query"),
    }
}

/// A filter on the result of a set operation restricts both sides. Neither side alone has all the result's values.
fn combine(reading: &mut QueryReading, left: &Columns, right: &Columns) -> Columns {
    let mut columns = left.clone();
    for (position, field) in columns.fields.iter_mut().enumerate() {
        field.node = match (left.node_at(position), right.node_at(position)) {
            (Some(left), Some(right)) if reading.graph.form(left) == reading.graph.form(right) => {
                let both = reading.graph.add(reading.graph.form(left).clone());
                reading.graph.link(left, both);
                reading.graph.link(right, both);
                Some(both)
            }
            _ => None,
        };
    }
    columns
}

fn select(
    reading: &mut QueryReading,
    select: &Select,
    order_by: Option<&OrderBy>,
    outer: &QueryScope,
    also_filtered: &[Filtered],
) -> Columns {
    if has_foreign_clause(select) {
        reading.note_unreadable("the query");
    }
    let start = Start::now(reading);
    let sources = from::read(reading, &select.from, outer);
    let aliases = aliases(reading, select);
    let scope = QueryScope { aliases: &aliases, ..outer.inner(&sources) };
    let mut filtered = also_filtered.to_vec();
    filtered.push(start.node..reading.graph.next_node());
    let mut do_rows_compete = matches!(select.distinct, Some(Distinct::On(_)));
    if let Some(selection) = &select.selection {
        do_rows_compete |= condition::read(reading, selection, &scope, &filtered);
    }

    let uses_before = reading.use_count();
    let mut seen = vec![
        uses::note(reading, &select.projection, &scope),
        uses::note(reading, &select.distinct, &scope),
        uses::note(reading, &select.group_by, &scope),
        uses::note(reading, &select.having, &scope),
        uses::note(reading, &select.named_window, &scope),
    ];
    seen.extend(order_by.map(|order_by| uses::note(reading, order_by, &scope)));
    do_rows_compete |= seen.iter().any(|seen| seen.window);
    let is_aggregate = seen.iter().any(|seen| seen.aggregate) || reading.has_outer_aggregate();
    if is_aggregate && reading.has_outer_use(uses_before, start.node) {
        reading.note_outer_aggregate();
    }

    let mut columns = Columns::default();
    for item in &select.projection {
        columns.append(selected(reading, item, &scope, &sources.columns));
    }
    if let Some(grouped) = grouped(reading, select, is_aggregate, &columns, &scope) {
        // Any other column stands for many rows' values.
        columns.fields.iter_mut().for_each(|field| field.node = field.node.filter(|node| grouped.contains(node)));
    }
    result(reading, columns, start, do_rows_compete)
}

/// The parser takes clauses of other databases, which may be what it makes of something else.
fn has_foreign_clause(select: &Select) -> bool {
    let has_list = !select.lateral_views.is_empty() || !select.connect_by.is_empty() || !select.sort_by.is_empty();
    let has_layout = !select.cluster_by.is_empty() || !select.distribute_by.is_empty();
    has_list || has_layout || select.top.is_some() || select.prewhere.is_some() || select.qualify.is_some()
}

fn aliases(reading: &QueryReading, select: &Select) -> Vec<String> {
    let alias = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias, .. } if reading.driver() == Driver::MySql => {
            Some(reading.column_name(alias))
        }
        _ => None,
    };
    select.projection.iter().filter_map(alias).collect()
}

fn selected(reading: &mut QueryReading, item: &SelectItem, scope: &QueryScope, all: &Columns) -> Columns {
    let (expression, name) = match item {
        SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
        SelectItem::UnnamedExpr(expr @ Expr::Identifier(name)) => (expr, Some(name)),
        SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(names)) => (expr, names.last()),
        // As in `(address).*`, which is many columns.
        SelectItem::UnnamedExpr(Expr::CompoundFieldAccess { .. } | Expr::Nested(_)) => return Columns::unknown(),
        SelectItem::UnnamedExpr(expr) => (expr, None),
        SelectItem::Wildcard(_) => {
            reading.note_uses(all.nodes());
            return all.clone();
        }
        SelectItem::QualifiedWildcard(Qualifier::ObjectName(table), _) => {
            let table = reading.name(table).name;
            uses::note_whole_rows(reading, &table, scope);
            return match scope.sources_named(&table).collect::<Vec<_>>()[..] {
                [source] => source.columns.clone(),
                _ => Columns::unknown(),
            };
        }
        _ => return Columns::unknown(),
    };
    let node = uses::plain_column(reading, expression, scope);
    let field = ScopeField { name: name.map(|name| reading.column_name(name)).unwrap_or_default(), node };
    Columns { fields: vec![field], has_unknown_names: name.is_none(), has_unknown_order: false }
}

/// The columns that have one value within each group, or `None` if rows are not grouped.
fn grouped(
    reading: &QueryReading,
    select: &Select,
    is_aggregate: bool,
    columns: &Columns,
    scope: &QueryScope,
) -> Option<Vec<Node>> {
    let node = |expression: &Expr| match expression {
        Expr::Value(ast::ValueWithSpan { value: Value::Number(position, _), .. }) => {
            columns.node_at(position.parse::<usize>().ok()?.checked_sub(1)?)
        }
        other => uses::plain_column(reading, other, scope),
    };
    match &select.group_by {
        GroupByExpr::Expressions(by, _) if by.is_empty() && !is_aggregate && select.having.is_none() => None,
        GroupByExpr::Expressions(by, modifiers) if modifiers.is_empty() => Some(by.iter().filter_map(node).collect()),
        // WITH ROLLUP adds rows for many groups.
        _ => Some(Vec::new()),
    }
}
