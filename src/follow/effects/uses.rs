//! Finds the columns, functions and subqueries in any part of a query.

use super::graph::{Form, Node};
use super::reading::QueryReading;
use super::scope::{Meaning, QueryScope, column_name, spelling};
use super::select;
use crate::follow::catalog::Name;
use crate::sql::Driver;
use sqlparser::ast::{self, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName};
use sqlparser::ast::{InTarget, Value, Visit, Visitor};
use std::ops::ControlFlow::{self, Continue};

/// PostgreSQL's need no list, since it refuses a plain column beside one unless the rows are grouped by that.
const MYSQL_AGGREGATES: &str = "avg bit_and bit_or bit_xor count group_concat json_arrayagg json_objectagg max min \
                                st_collect std stddev stddev_pop stddev_samp sum var_pop var_samp variance";

/// What it has seen outside subqueries.
#[derive(Default)]
pub struct SeenFunctions {
    pub aggregate: bool,
    /// A window, a row's number or a variable, by which one row's result depends on other rows.
    pub window: bool,
}

pub fn note(reading: &mut QueryReading, part: &impl Visit, scope: &QueryScope) -> SeenFunctions {
    let mut finder = UseFinder { reading, scope, depth: 0, seen: SeenFunctions::default() };
    let _ = part.visit(&mut finder);
    finder.seen
}

/// The column that an expression is, if that is certain.
pub fn plain_column(reading: &QueryReading, expression: &Expr, scope: &QueryScope) -> Option<Node> {
    match expression {
        Expr::Identifier(name) => meaning(reading, std::slice::from_ref(name), scope).certain(),
        Expr::CompoundIdentifier(names) => meaning(reading, names, scope).certain(),
        Expr::Nested(inner) => plain_column(reading, inner, scope),
        // PostgreSQL adds this cast to each `varchar` that a view compares.
        Expr::Cast { expr, data_type: DataType::Text, .. } => {
            plain_column(reading, expr, scope).filter(|node| matches!(reading.graph.form(*node), Form::Text(_)))
        }
        _ => None,
    }
}

fn meaning(reading: &QueryReading, names: &[Ident], scope: &QueryScope) -> Meaning {
    let spelled = |name| spelling(name, reading.driver());
    match names {
        [] => Meaning::default(),
        [column] => scope.column(&reading.column_name(column)),
        [table, column] => scope.column_of(None, &spelled(table), &reading.column_name(column)),
        [.., schema, table, column] => {
            scope.column_of(Some(&spelled(schema)), &spelled(table), &reading.column_name(column))
        }
    }
}

pub fn note_whole_rows(reading: &mut QueryReading, table: &str, scope: &QueryScope) {
    scope.sources_named(table).for_each(|source| reading.note_uses(source.columns.nodes()));
}

/// The visitor does not show a `*` among a function's arguments as an expression.
pub fn note_stars(reading: &mut QueryReading, arguments: &[FunctionArg], scope: &QueryScope) {
    for argument in arguments {
        let (FunctionArg::Named { arg, .. } | FunctionArg::ExprNamed { arg, .. } | FunctionArg::Unnamed(arg)) =
            argument;
        if let FunctionArgExpr::QualifiedWildcard(table) = arg {
            note_whole_rows(reading, &reading.name(table).name, scope);
        }
    }
}

struct UseFinder<'f, 'a> {
    reading: &'f mut QueryReading<'a>,
    scope: &'f QueryScope<'f>,
    /// How many subqueries are open. Each is read in a scope of its own, and passed over here.
    depth: usize,
    seen: SeenFunctions,
}

impl UseFinder<'_, '_> {
    fn column(&mut self, names: &[Ident]) {
        let (meaning, driver) = (meaning(self.reading, names, self.scope), self.reading.driver());
        let is_no_column = meaning.candidates.is_empty();
        self.reading.note_uses(meaning.candidates.into_iter().flatten());
        match names {
            [name] if name.value.starts_with('@') => self.seen.window = true,
            [table] if is_no_column => note_whole_rows(self.reading, &spelling(table, driver), self.scope),
            // To PostgreSQL, `album.price` may be `price(album)`.
            [.., table, name] if is_no_column => {
                note_whole_rows(self.reading, &spelling(table, driver), self.scope);
                if driver == Driver::Postgres && !meaning.is_in_doubt {
                    self.reading.note_function(Name { schema: None, name: spelling(name, driver) });
                }
            }
            _ => {}
        }
    }

    fn function(&mut self, function: &ast::Function) {
        let name = self.reading.name(&function.name);
        let lowercase = name.name.to_lowercase();
        let is_users = self.reading.note_function(name);
        let may_aggregate = is_users || MYSQL_AGGREGATES.split(' ').any(|known| known == lowercase);
        self.seen.aggregate |= may_aggregate && self.reading.driver() == Driver::MySql;
        self.seen.window |= function.over.is_some() || lowercase == "rownum";
        if let FunctionArguments::List(list) = &function.args {
            note_stars(self.reading, &list.args, self.scope);
        }
    }

    fn columns_by_name(&mut self, columns: &[ObjectName]) {
        for column in columns {
            self.column(&column.0.iter().filter_map(|part| part.as_ident().cloned()).collect::<Vec<_>>());
        }
    }
}

impl Visitor for UseFinder<'_, '_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        if self.depth == 0 {
            select::query(self.reading, query, self.scope);
        }
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.depth -= 1;
        Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<()> {
        match expression {
            _ if self.depth > 0 => {}
            Expr::Identifier(name) => self.column(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(names) => self.column(names),
            Expr::Function(function) => self.function(function),
            Expr::MatchAgainst { columns, .. } => self.columns_by_name(columns),
            Expr::QualifiedWildcard(table, _) => {
                note_whole_rows(self.reading, &self.reading.name(table).name, self.scope);
            }
            // Under MySQL's ANSI_QUOTES this is a column.
            Expr::Value(ast::ValueWithSpan { value: Value::DoubleQuotedString(name), .. }) => {
                let meaning = self.scope.column(&column_name(name, self.reading.driver()));
                self.reading.note_uses(meaning.candidates.into_iter().flatten());
            }
            Expr::Wildcard(_) | Expr::OuterJoin(_) | Expr::In { target: InTarget::Table { .. }, .. } => {
                self.reading.note_unreadable("the query");
            }
            _ => {}
        }
        Continue(())
    }
}
