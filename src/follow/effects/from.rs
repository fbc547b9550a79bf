//! Reads a FROM clause: its tables, subqueries and joins.

use super::condition::{self, Filtered};
use super::reading::QueryReading;
use super::scope::{Columns, QueryScope, RowSource, ScopeField, Sources, column_name, spelling};
use super::{select, uses};
use crate::sql::Driver;
use sqlparser::ast::{FunctionArg, JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor, TableWithJoins};

/// The side whose rows a join keeps even if they match nothing.
#[derive(Clone, Copy, PartialEq)]
enum Preserved {
    Neither,
    Left,
    Right,
    Both,
}

pub fn read(reading: &mut QueryReading, from: &[TableWithJoins], scope: &QueryScope) -> Sources {
    let mut sources = Sources::default();
    for item in from {
        let next = joins(reading, item, scope, &sources);
        sources.append(next);
    }
    sources
}

/// `earlier` is what a lateral item sees besides `scope`.
fn joins(reading: &mut QueryReading, item: &TableWithJoins, scope: &QueryScope, earlier: &Sources) -> Sources {
    let start = reading.graph.next_node();
    let mut left = factor(reading, &item.relation, scope, earlier);
    for join in &item.joins {
        let mut visible = earlier.clone();
        visible.append(left.clone());
        let middle = reading.graph.next_node();
        let right = factor(reading, &join.relation, scope, &visible);
        let end = reading.graph.next_node();
        let Some((preserved, constraint)) = parts(&join.join_operator) else {
            reading.note_unreadable("the query");
            left.append(right);
            continue;
        };
        let filtered = [match preserved {
            Preserved::Neither => start..end,
            Preserved::Left => middle..end,
            Preserved::Right => start..middle,
            Preserved::Both => end..end,
        }];
        match constraint {
            JoinConstraint::None => left.append(right),
            JoinConstraint::On(on) => {
                left.append(right);
                condition::read(reading, on, &scope.inner(&left), &filtered);
            }
            JoinConstraint::Using(names) => {
                let names = names.iter().map(|name| column_name(&reading.name(name).name, reading.driver())).collect();
                left = merge(reading, [left, right], names, preserved, &filtered);
            }
            JoinConstraint::Natural => left = natural(reading, [left, right], preserved, &filtered),
            JoinConstraint::UsingAlias(..) => {
                left.append(right);
                reading.note_uses(left.columns.nodes());
                left.columns = Columns::unknown();
            }
        }
    }
    left
}

fn parts(operator: &JoinOperator) -> Option<(Preserved, &JoinConstraint)> {
    use JoinOperator::{CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter, StraightJoin};
    match operator {
        Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) => Some((Preserved::Neither, on)),
        Left(on) | LeftOuter(on) => Some((Preserved::Left, on)),
        Right(on) | RightOuter(on) => Some((Preserved::Right, on)),
        FullOuter(on) => Some((Preserved::Both, on)),
        _ => None,
    }
}

fn natural(reading: &mut QueryReading, sides: [Sources; 2], preserved: Preserved, filtered: &[Filtered]) -> Sources {
    let [left, right] = sides.each_ref().map(|side| &side.columns);
    reading.note_uses(left.nodes().chain(right.nodes()));
    let names = left.fields.iter().map(|field| field.name.clone());
    let names = names.filter(|name| right.named(name).next().is_some()).collect();
    let has_unknown_names = left.has_unknown_names || right.has_unknown_names;
    // MySQL does not join by invisible columns.
    let is_certain = !has_unknown_names && reading.driver() == Driver::Postgres;
    let mut joined = merge(reading, sides, names, preserved, if is_certain { filtered } else { &[] });
    if has_unknown_names {
        joined.columns = Columns::unknown();
    }
    joined
}

/// Joins by the columns of these names, each pair of which becomes one column.
fn merge(
    reading: &mut QueryReading,
    [mut left, right]: [Sources; 2],
    names: Vec<String>,
    preserved: Preserved,
    filtered: &[Filtered],
) -> Sources {
    let mut merged = Vec::new();
    for name in &names {
        let nodes = [&left, &right].map(|side| side.columns.named(name).next().flatten());
        reading.note_uses(nodes.into_iter().flatten());
        let mut node = None;
        if let [Some(left), Some(right)] = nodes {
            condition::equate(reading, left, right, filtered);
            // The merged column may have a third type, if theirs differ.
            if reading.graph.form(left) == reading.graph.form(right) && preserved != Preserved::Both {
                node = Some(if preserved == Preserved::Right { right } else { left });
            }
        }
        merged.push(ScopeField { name: name.clone(), node });
    }
    left.append(right);
    left.columns.fields.retain(|field| !names.contains(&field.name));
    left.columns.fields.splice(..0, merged);
    left.columns.has_unknown_order |= left.columns.has_unknown_names || reading.driver() == Driver::MySql;
    left
}

fn factor(reading: &mut QueryReading, factor: &TableFactor, scope: &QueryScope, earlier: &Sources) -> Sources {
    let lateral_scope = scope.inner(earlier);
    let unnamed = |columns| RowSource { schema: None, name: String::new(), columns };
    let (source, alias) = match factor {
        TableFactor::Table { name, args: None, .. } if is_dual(name, reading.driver()) => return Sources::default(),
        TableFactor::Table { name, alias, args: None, version: None, sample: None, .. } => {
            let name = reading.name(name);
            (RowSource { columns: reading.relation(&name, scope), schema: name.schema, name: name.name }, alias)
        }
        TableFactor::Derived { lateral, subquery, alias, sample: None } => {
            (unnamed(select::query(reading, subquery, if *lateral { &lateral_scope } else { scope })), alias)
        }
        TableFactor::NestedJoin { table_with_joins, alias } => match joins(reading, table_with_joins, scope, earlier) {
            nested if alias.is_none() => return nested,
            nested => (unnamed(nested.columns), alias),
        },
        TableFactor::Table { name, alias, args: Some(args), .. } => {
            (function(reading, name, &args.args, &lateral_scope), alias)
        }
        TableFactor::Function { name, args, alias, .. } => (function(reading, name, args, &lateral_scope), alias),
        TableFactor::UNNEST { alias, .. }
        | TableFactor::JsonTable { alias, .. }
        | TableFactor::XmlTable { alias, .. } => {
            uses::note(reading, factor, &lateral_scope);
            (unnamed(Columns::unknown()), alias)
        }
        _ => return Sources::one(unnamed(reading.note_unreadable("the query"))),
    };
    Sources::one(match alias {
        Some(alias) => aliased(reading, source.columns, alias),
        None => source,
    })
}

fn is_dual(name: &ObjectName, driver: Driver) -> bool {
    driver == Driver::MySql && name.to_string().eq_ignore_ascii_case("dual")
}

fn function(reading: &mut QueryReading, name: &ObjectName, arguments: &[FunctionArg], scope: &QueryScope) -> RowSource {
    let name = reading.name(name);
    reading.note_function(name.clone());
    uses::note_stars(reading, arguments, scope);
    for argument in arguments {
        uses::note(reading, argument, scope);
    }
    RowSource { schema: None, name: name.name, columns: Columns::unknown() }
}

fn aliased(reading: &mut QueryReading, columns: Columns, alias: &TableAlias) -> RowSource {
    let names: Vec<_> = alias.columns.iter().map(|column| reading.column_name(&column.name)).collect();
    if !names.is_empty() {
        // Their uses under the new names may not be recognized.
        reading.note_uses(columns.nodes());
    }
    RowSource { schema: None, name: spelling(&alias.name, reading.driver()), columns: columns.renamed(names) }
}
