//! Rewrites a query for many keys, where a key's rows cannot depend on which other keys are asked for.
//!
//! That holds when each part of the key appears once, as a term `column = :part` of the outermost WHERE, and all
//! that follows the WHERE works row by row.

use super::comparison::{Comparison, comparisons};
use super::driver::Driver;
use super::text::{Text, has_conditional_comment};
use super::writer::{Statement, StatementWriter};
use sqlparser::ast::{self, Expr, GroupByExpr, Select, SetExpr, Visit, Visitor};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;
use std::ops::{ControlFlow, Range};

/// Built-in functions that take one row to one value. Any other may be an aggregate, or have effects.
const ROW_FUNCTIONS: &str = "abs array array_length array_to_json array_to_string bin_to_uuid cardinality ceiling char_length \
    character_length coalesce concat concat_ws current_date current_timestamp date date_add date_format date_part \
    date_sub date_trunc datediff datetime day encode format from_unixtime greatest hex if ifnull iif initcap instr \
    json json_array json_build_array json_build_object json_compact json_extract json_object json_quote \
    json_strip_nulls json_unquote json_value jsonb_build_array jsonb_build_object jsonb_strip_nulls \
    julianday least left length lower lpad ltrim md5 mod month now nullif \
    octet_length power printf repeat replace reverse right round row_to_json rpad rtrim sha1 sha2 sign split_part \
    sqrt st_asgeojson st_astext strftime time to_base64 to_char to_json to_jsonb trunc truncate unix_timestamp upper \
    year";

/// Built-in aggregates, which a subquery may apply to its own rows.
const AGGREGATES: &str = "array_agg avg bit_and bit_or bit_xor bool_and bool_or count every group_concat json_agg \
    json_arrayagg json_group_array json_group_object json_object_agg json_objectagg jsonb_agg jsonb_object_agg max min \
    string_agg sum total";

pub const LABEL_COLUMN: &str = "cachegate_label";

/// What a batch adds to each row as its last column, to say whose row it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// The key's column, which is enough for an integer.
    Value,
    /// The position of the first key that the database, by its own collation, takes as equal to the row's.
    Position,
}

pub struct BatchTemplate {
    driver: Driver,
    text: String,
    /// Where the select list ends.
    from: usize,
    /// In the order of the text.
    terms: Vec<Term>,
    has_nested_aggregate: bool,
}

struct Term {
    part: usize,
    column: String,
    at: Range<usize>,
}

impl BatchTemplate {
    /// The error completes "it is not batched, because".
    pub(super) fn new(text: &Text, tree: Option<&ast::Query>) -> Result<Self, String> {
        if text.part_names().is_empty() {
            return Err("it has only one key".into());
        }
        let tree = tree.ok_or("its SQL is beyond the gateway's parser")?;
        let (select, has_nested_aggregate) = row_by_row_select(tree)?;
        check_tokens(text)?;
        let comparisons = select.selection.iter().flat_map(|terms| comparisons(text, terms));
        let comparisons: Vec<_> = comparisons.collect();
        if text.parameters().len() != text.part_names().len() || comparisons.len() != text.part_names().len() {
            return Err("each parameter must appear once, as `column = :name`, joined to the WHERE by AND".into());
        }
        let table = |comparison: &Comparison| comparison.column.split_last().map(|(_, table)| table.to_vec());
        if comparisons.iter().any(|comparison| table(comparison) != table(&comparisons[0])) {
            return Err("the key's columns are in different tables".into());
        }
        let terms = comparisons.iter().zip(text.parameters()).map(|(Comparison { part, column }, parameter)| {
            let (first, last) = (&column[0], &column[column.len() - 1]);
            let (start, end) = (text.offset(first.span.start), text.offset(last.span.end));
            let at = start.min(parameter.at.start)..end.max(parameter.at.end);
            Term { part: *part, column: text.as_str()[start..end].into(), at }
        });
        let terms: Vec<_> = terms.collect();
        let from = outermost_from(text).filter(|from| *from < terms[0].at.start).ok_or("it has no FROM")?;
        Ok(Self { driver: text.driver(), text: text.as_str().into(), from, terms, has_nested_aggregate })
    }

    /// The statement for `keys` keys.
    pub fn statement(&self, keys: usize, label: Label, casts: &[String]) -> Statement {
        let (text, first) = (&self.text, &self.terms[0]);
        let mut writer = StatementWriter::new(self.driver, casts);
        writer.push(&text[..self.from]).push(", ");
        if label == Label::Value {
            writer.push(&first.column);
        } else {
            writer.push("CASE");
            for key in 0..keys {
                self.write_match(writer.push(" WHEN "), key).push(&format!(" THEN {key}"));
            }
            writer.push(" END");
        }
        writer.push(&format!(" AS {LABEL_COLUMN} ")).push(&text[self.from..first.at.start]).push("(");
        if self.terms.len() == 1 {
            writer.push(&first.column).push(" IN (");
            for key in 0..keys {
                writer.push(if key == 0 { "" } else { ", " }).placeholder(key, first.part);
            }
            writer.push(")");
        } else {
            for key in 0..keys {
                self.write_match(writer.push(if key == 0 { "" } else { " OR " }), key);
            }
        }
        writer.push(")");
        for pair in self.terms.windows(2) {
            writer.push(&text[pair[0].at.end..pair[1].at.start]).push("(1 = 1)");
        }
        writer.push(&text[self.terms[self.terms.len() - 1].at.end..]);
        writer.finish()
    }

    /// An aggregate in a subquery that names only outer columns belongs to the outer query, and only the database knows
    /// whose a column is. This query lets no row pass, so it has one only if it is an aggregate itself.
    pub fn aggregate_test(&self) -> Option<String> {
        let mut sql = self.text.clone();
        for term in self.terms.iter().rev() {
            sql.replace_range(term.at.clone(), "(1 = 0)");
        }
        self.has_nested_aggregate.then_some(sql)
    }

    fn write_match<'w, 'c>(&self, writer: &'w mut StatementWriter<'c>, key: usize) -> &'w mut StatementWriter<'c> {
        for (index, term) in self.terms.iter().enumerate() {
            writer.push(if index == 0 { "" } else { " AND " }).push(&term.column).push(" = ");
            writer.placeholder(key, term.part);
        }
        writer
    }
}

/// Refuses what the parser and the database may read differently, and what carries state from row to row.
fn check_tokens(text: &Text) -> Result<(), String> {
    if has_conditional_comment(text.as_str()) {
        return Err("it has a conditional comment".into());
    }
    let doubtful = |token: &&Token| match token {
        Token::Word(word) if word.quote_style.is_none() => {
            word.keyword == Keyword::XOR || word.value.starts_with('@') || word.value.eq_ignore_ascii_case("rownum")
        }
        // To MySQL this is OR.
        Token::StringConcat => text.driver() == Driver::MySql,
        token => **token == Token::Assignment,
    };
    text.tokens().iter().map(|token| &token.token).find(doubtful).map_or(Ok(()), |it| Err(format!("it uses `{it}`")))
}

fn outermost_from(text: &Text) -> Option<usize> {
    let is = |token: &Token, keyword| matches!(token, Token::Word(word) if word.keyword == keyword);
    let mut depth = 0;
    let pair = text.tokens().windows(2).find(|pair| {
        let (before, token) = (&pair[0].token, &pair[1].token);
        depth += i32::from(*before == Token::LParen) - i32::from(*before == Token::RParen);
        let in_expression = *before == Token::Period || is(before, Keyword::DISTINCT) || is(before, Keyword::AS);
        depth == 0 && is(token, Keyword::FROM) && !in_expression
    })?;
    Some(text.offset(pair[1].span.start))
}

/// With whether a subquery has an aggregate.
fn row_by_row_select(tree: &ast::Query) -> Result<(&Select, bool), String> {
    let SetExpr::Select(select) = &*tree.body else { return Err("it is not one plain SELECT".into()) };
    let ungrouped = matches!(&select.group_by, GroupByExpr::Expressions(by, with) if by.is_empty() && with.is_empty());
    let clauses = [
        ("LIMIT", tree.limit_clause.is_some() || tree.fetch.is_some() || select.top.is_some()),
        ("DISTINCT", select.distinct.is_some()),
        ("GROUP BY", !ungrouped),
        ("HAVING", select.having.is_some() || select.qualify.is_some()),
        ("INTO", select.into.is_some()),
        ("a locking clause", !tree.locks.is_empty()),
    ];
    if let Some((clause, _)) = clauses.iter().find(|(_, present)| *present) {
        return Err(format!("it has {clause}"));
    }
    let mut calls = Calls::default();
    match tree.visit(&mut calls) {
        ControlFlow::Break(obstacle) => Err(obstacle),
        ControlFlow::Continue(()) => Ok((select, calls.has_nested_aggregate)),
    }
}

/// Breaks at a call that may make one row's result depend on the outermost query's other rows.
#[derive(Default)]
struct Calls {
    /// 1 in the outermost query.
    depth: usize,
    has_nested_aggregate: bool,
}

impl Visitor for Calls {
    type Break = String;

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<String> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<String> {
        let Expr::Function(function) = expression else { return ControlFlow::Continue(()) };
        let (name, is_nested) = (function.name.to_string().to_lowercase(), self.depth > 1);
        let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
        match function.over {
            Some(_) if !is_nested => return ControlFlow::Break("it has a window function".into()),
            Some(_) => {}
            None if is_nested && is_among(AGGREGATES) => self.has_nested_aggregate = true,
            None if is_among(ROW_FUNCTIONS) => {}
            None => {
                return ControlFlow::Break(format!(
                    "it calls `{name}`, which is not known to work on one row at a time"
                ));
            }
        }
        ControlFlow::Continue(())
    }
}
