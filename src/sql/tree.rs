//! Parses a statement on a stack that is large enough for it.
//!
//! The parser limits nesting, but a chain such as `a OR b OR c` makes a tree as deep as the chain is long, and
//! printing or dropping a tree recurses. So a tree never leaves the thread that is started for it here.

use super::driver::Driver;
use super::text::{Text, has_conditional_comment};
use sqlparser::ast;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

/// Each link of a chain takes at least one operator or keyword.
const MAX_OPERATORS: usize = 50_000;
pub const TOO_MANY_OPERATORS: &str = "the SQL has more than 50,000 operators and keywords";
/// The parser gives up far sooner wherever it counts them.
const MAX_OPEN_PARENTHESES: usize = 200;

/// Only the part of a stack that is used takes memory.
const LEAST_STACK: usize = 32 << 20;
const STACK_PER_OPERATOR: usize = 8 << 10;

/// `read` gets `None` if the text is no query that the parser knows.
pub fn with_tree<T: Send>(text: &Text, read: impl FnOnce(Option<&ast::Query>) -> T + Send) -> Result<T, String> {
    let operators = text.tokens().iter().filter(|token| is_operator(&token.token)).count();
    if operators > MAX_OPERATORS {
        return Err(TOO_MANY_OPERATORS.into());
    }
    let thread =
        std::thread::Builder::new().name("sql".into()).stack_size(LEAST_STACK + operators * STACK_PER_OPERATOR);
    std::thread::scope(|scope| {
        let reading = thread.spawn_scoped(scope, || read(parse(text).as_deref()));
        let reading = reading.map_err(|error| format!("no thread can be started to read the SQL: {error}"))?;
        reading.join().map_err(|_| "the SQL cannot be read: the parser failed".into())
    })
}

/// As `with_tree`, for SQL that may use these parts of a key. `None` unless all of it is a query that the parser knows.
pub fn read_tree<T: Send>(
    sql: &str,
    driver: Driver,
    part_names: Vec<String>,
    read: impl FnOnce(&ast::Query) -> T + Send,
) -> Option<T> {
    if driver == Driver::MySql && has_conditional_comment(sql) {
        return None;
    }
    with_tree(&Text::new(sql, driver, part_names).ok()?, |tree| tree.map(read)).ok()?
}

fn parse(text: &Text) -> Option<Box<ast::Query>> {
    let mut open = 0_usize;
    for token in text.tokens() {
        match token.token {
            Token::LParen if open == MAX_OPEN_PARENTHESES => return None,
            Token::LParen => open += 1,
            Token::RParen => open = open.saturating_sub(1),
            _ => {}
        }
    }
    let mut parser = Parser::new(text.driver().dialect()).with_tokens_with_locations(text.tokens().to_vec());
    parser.parse_query().ok().filter(|_| parser.peek_token().token == Token::EOF)
}

fn is_operator(token: &Token) -> bool {
    match token {
        Token::Word(word) => word.keyword != Keyword::NoKeyword,
        Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma | Token::LParen | Token::RParen => false,
        _ => true,
    }
}
