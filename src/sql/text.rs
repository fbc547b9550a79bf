//! A statement's text, with its tokens and parameters.

use super::driver::Driver;
use super::writer::{Statement, StatementWriter};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use std::ops::Range;

/// One statement as the user wrote it. It is only ever cut and spliced, never printed from a syntax tree, so
/// the database sees the user's own text.
pub struct Text {
    driver: Driver,
    text: String,
    /// Without white space and comments.
    tokens: Vec<TokenWithSpan>,
    offsets: Offsets,
    part_names: Vec<String>,
    parameters: Vec<Parameter>,
}

pub struct Parameter {
    pub part: usize,
    pub at: Range<usize>,
}

impl Text {
    pub fn new(mut text: &str, driver: Driver, part_names: Vec<String>) -> Result<Self, String> {
        // The tokenizer opens MySQL's conditional comments, and loses its place in them.
        let tokens = Tokenizer::new(driver.dialect(), &text.replace("/*!", "/* ")).tokenize_with_location();
        let mut tokens = tokens.map_err(|error| format!("the SQL cannot be read: {error}"))?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));

        let offsets = Offsets::new(text);
        if let Some(end) = tokens.iter().position(|token| token.token == Token::SemiColon) {
            text = &text[..offsets.of(tokens[end].span.start)];
            if tokens.drain(end..).any(|token| token.token != Token::SemiColon) {
                return Err("the SQL has more than one statement".into());
            }
        }
        if tokens.is_empty() {
            return Err("the SQL is empty".into());
        }
        let parameters = find_parameters(text, &tokens, &offsets, &part_names)?;
        Ok(Self { driver, text: text.into(), tokens, offsets, part_names, parameters })
    }

    pub fn driver(&self) -> Driver {
        self.driver
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn tokens(&self) -> &[TokenWithSpan] {
        &self.tokens
    }

    pub fn part_names(&self) -> &[String] {
        &self.part_names
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    pub fn offset(&self, location: Location) -> usize {
        self.offsets.of(location)
    }

    /// `casts` has, for each part, what follows its placeholder.
    pub fn with_placeholders(&self, casts: &[String]) -> Statement {
        self.splice(casts, |writer, part| {
            writer.placeholder(0, part);
        })
    }

    pub fn with_nulls(&self) -> String {
        let statement = self.splice(&[], |writer, _| {
            writer.push("NULL");
        });
        statement.text.to_string()
    }

    fn splice(&self, casts: &[String], write_part: impl Fn(&mut StatementWriter, usize)) -> Statement {
        let mut writer = StatementWriter::new(self.driver, casts);
        let mut copied = 0;
        for parameter in &self.parameters {
            write_part(writer.push(&self.text[copied..parameter.at.start]), parameter.part);
            copied = parameter.at.end;
        }
        writer.push(&self.text[copied..]);
        writer.finish()
    }
}

/// MySQL and MariaDB run what is in such a comment, and the parser does not see it.
pub fn has_conditional_comment(sql: &str) -> bool {
    sql.contains("/*!") || sql.contains("/*M!")
}

fn find_parameters(
    text: &str,
    tokens: &[TokenWithSpan],
    offsets: &Offsets,
    names: &[String],
) -> Result<Vec<Parameter>, String> {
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
        let at = offsets.of(token.span.start)..offsets.of(next.span.end);
        match names.iter().position(|name| *name == word.value) {
            Some(part) => parameters.push(Parameter { part, at }),
            // As in the slice `tags[1:n]` or the pair `'a':b`.
            None if text[..at.start].ends_with(|last: char| last.is_alphanumeric() || "_')[".contains(last)) => {}
            None => return Err(format!("the SQL uses `:{}`, but {expected}", word.value)),
        }
    }
    Ok(parameters)
}

/// Turns the tokenizer's lines and characters, which count from 1, into bytes.
struct Offsets {
    /// For each line, how many characters come before it.
    lines: Vec<usize>,
    /// Where each character starts.
    characters: Vec<usize>,
    end: usize,
}

impl Offsets {
    fn new(text: &str) -> Self {
        let (mut lines, mut characters) = (vec![0], Vec::new());
        for (at, character) in text.char_indices() {
            characters.push(at);
            if character == '\n' {
                lines.push(characters.len());
            }
        }
        Self { lines, characters, end: text.len() }
    }

    fn of(&self, location: Location) -> usize {
        let character = self.lines[location.line as usize - 1] + location.column as usize - 1;
        self.characters.get(character).copied().unwrap_or(self.end)
    }
}
