//! Reads a policy's SQL: where its parameters are, what they are compared with, and whether keys can share a query.

mod batch;
mod comparison;

pub use batch::{Batch, LABEL_COLUMN, Label};
pub use comparison::Probe;

use crate::config::Driver;
use crate::key::KeyRules;
use crate::policy::Policy;
use sqlparser::ast;
use sqlparser::dialect::{Dialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

/// Whether `query` is one statement whose `:parameters` are exactly the key's parts. The error is for a person.
pub fn check_parameters(query: &str, driver: Driver, key: &KeyRules) -> Result<(), String> {
    Query::new(query, driver, key).map(drop)
}

/// Why the policy's misses cannot share a query, as far as can be told without its origin.
pub fn batching_obstacle(policy: &Policy, driver: Driver) -> Option<String> {
    if !policy.batch {
        return Some("its policy says `batch: false`".into());
    }
    Query::new(&policy.query, driver, &policy.key).and_then(|query| query.batch().map(drop)).err()
}

/// One statement as the user wrote it. It is only ever cut and spliced, never printed from a syntax tree, so
/// the database sees the user's own text.
pub struct Query {
    driver: Driver,
    text: String,
    /// Without white space and comments.
    tokens: Vec<TokenWithSpan>,
    part_names: Vec<String>,
    parameters: Vec<Parameter>,
    /// `None` if it is no query that the parser knows.
    tree: Option<Box<ast::Query>>,
}

struct Parameter {
    part: usize,
    at: Range<usize>,
}

/// SQL for a driver.
#[derive(Clone, Debug)]
pub struct Statement {
    pub text: Arc<str>,
    /// For each argument, which key and which of its parts to bind.
    pub arguments: Vec<(usize, usize)>,
}

impl Query {
    pub fn new(text: &str, driver: Driver, key: &KeyRules) -> Result<Self, String> {
        Self::with_parts(text, driver, key.parts.iter().map(|part| part.name.clone()).collect())?.using_every_part()
    }

    /// As `new`, but the text need not use every part.
    pub fn with_parts(text: &str, driver: Driver, part_names: Vec<String>) -> Result<Self, String> {
        let dialect: &dyn Dialect = match driver {
            Driver::MySql => &MySqlDialect {},
            Driver::Postgres => &PostgreSqlDialect {},
            Driver::Sqlite => &SQLiteDialect {},
        };
        // The tokenizer opens MySQL's conditional comments, and loses its place in them.
        let tokens = Tokenizer::new(dialect, &text.replace("/*!", "/* ")).tokenize_with_location();
        let mut tokens = tokens.map_err(|error| format!("the SQL cannot be read: {error}"))?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));

        let mut text = text;
        if let Some(end) = tokens.iter().position(|token| token.token == Token::SemiColon) {
            text = &text[..offset(text, tokens[end].span.start)];
            if tokens.drain(end..).any(|token| token.token != Token::SemiColon) {
                return Err("the SQL has more than one statement".into());
            }
        }
        if tokens.is_empty() {
            return Err("the SQL is empty".into());
        }
        let parameters = find_parameters(text, &tokens, &part_names)?;
        let mut parser = Parser::new(dialect).with_tokens_with_locations(tokens.clone());
        let tree = parser.parse_query().ok().filter(|_| parser.peek_token().token == Token::EOF);
        Ok(Self { driver, text: text.into(), tokens, part_names, parameters, tree })
    }

    fn using_every_part(self) -> Result<Self, String> {
        let used = |part| self.parameters.iter().any(|parameter| parameter.part == part);
        match (0..self.part_names.len()).find(|part| !used(*part)) {
            Some(part) => Err(format!("the query does not use `:{}`", self.part_names[part])),
            None => Ok(self),
        }
    }

    /// What it reads from, as written. Empty if the parser does not know the statement.
    pub fn tables(&self) -> BTreeSet<String> {
        let mut tables = BTreeSet::new();
        let _ = ast::visit_relations(&self.tree, |name| {
            tables.insert(name.to_string());
            ControlFlow::<()>::Continue(())
        });
        tables
    }

    /// Whether it may select `*`.
    pub fn has_star(&self) -> bool {
        self.tokens.iter().any(|token| token.token == Token::Mul)
    }

    /// The statement for one key. `casts` has, for each part, what follows its placeholder.
    pub fn single(&self, casts: &[String]) -> Statement {
        let mut writer = Writer::new(self, casts);
        let mut copied = 0;
        for parameter in &self.parameters {
            writer.push(&self.text[copied..parameter.at.start]).placeholder(0, parameter.part);
            copied = parameter.at.end;
        }
        writer.push(&self.text[copied..]);
        writer.finish()
    }
}

fn find_parameters(text: &str, tokens: &[TokenWithSpan], names: &[String]) -> Result<Vec<Parameter>, String> {
    let expected = match names {
        [] => "the policy has no `key`".into(),
        _ => format!("the key is `:{}`", names.join("`, `:")),
    };
    let mut parameters = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        if let Token::Placeholder(placeholder) = &token.token {
            return Err(format!("the SQL has the placeholder `{placeholder}`, but parameters have names; {expected}"));
        }
        let (Token::Colon, Some(next)) = (&token.token, tokens.get(index + 1)) else { continue };
        let Token::Word(word) = &next.token else { continue };
        if word.quote_style.is_some() || next.span.start != token.span.end {
            continue;
        }
        let at = offset(text, token.span.start)..offset(text, next.span.end);
        match names.iter().position(|name| *name == word.value) {
            Some(part) => parameters.push(Parameter { part, at }),
            // As in the slice `tags[1:n]` or the pair `'a':b`.
            None if text[..at.start].ends_with(|last: char| last.is_alphanumeric() || "_')[".contains(last)) => {}
            None => return Err(format!("the SQL uses `:{}`, but {expected}", word.value)),
        }
    }
    Ok(parameters)
}

/// The tokenizer counts lines and characters, from 1.
fn offset(text: &str, location: Location) -> usize {
    let line: usize = text.split_inclusive('\n').take(location.line as usize - 1).map(str::len).sum();
    text[line..].char_indices().nth(location.column as usize - 1).map_or(text.len(), |(at, _)| line + at)
}

struct Writer<'a> {
    driver: Driver,
    casts: &'a [String],
    text: String,
    arguments: Vec<(usize, usize)>,
}

impl<'a> Writer<'a> {
    fn new(query: &Query, casts: &'a [String]) -> Self {
        Self { driver: query.driver, casts, text: String::new(), arguments: Vec::new() }
    }

    fn push(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }

    fn placeholder(&mut self, key: usize, part: usize) -> &mut Self {
        if self.driver != Driver::Postgres {
            self.arguments.push((key, part));
            return self.push("?");
        }
        let index = self.arguments.iter().position(|argument| *argument == (key, part)).unwrap_or_else(|| {
            self.arguments.push((key, part));
            self.arguments.len() - 1
        });
        let _ = write!(self.text, "(${}{})", index + 1, self.casts.get(part).map_or("", String::as_str));
        self
    }

    fn finish(self) -> Statement {
        Statement { text: self.text.into(), arguments: self.arguments }
    }
}

/// `name` as an identifier, whatever is in it.
pub fn quote(name: &str, driver: Driver) -> String {
    // SQLite takes a name in double quotes for a string if there is no such column.
    let mark = if driver == Driver::Postgres { "\"" } else { "`" };
    format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
}

#[cfg(test)]
mod tests;
