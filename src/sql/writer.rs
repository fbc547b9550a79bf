//! Writes SQL as a driver takes it.

use super::driver::Driver;
use std::fmt::Write;
use std::sync::Arc;

/// SQL for a driver.
#[derive(Clone, Debug)]
pub struct Statement {
    pub text: Arc<str>,
    /// For each argument, which key and which of its parts to bind.
    pub arguments: Vec<(usize, usize)>,
}

pub struct StatementWriter<'a> {
    driver: Driver,
    casts: &'a [String],
    text: String,
    arguments: Vec<(usize, usize)>,
}

impl<'a> StatementWriter<'a> {
    pub fn new(driver: Driver, casts: &'a [String]) -> Self {
        Self { driver, casts, text: String::new(), arguments: Vec::new() }
    }

    pub fn push(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }

    pub fn placeholder(&mut self, key: usize, part: usize) -> &mut Self {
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

    pub fn finish(self) -> Statement {
        Statement { text: self.text.into(), arguments: self.arguments }
    }
}

/// `name` as an identifier, whatever is in it.
pub fn quote(name: &str, driver: Driver) -> String {
    // SQLite takes a name in double quotes for a string if there is no such column.
    let mark = if driver == Driver::Postgres { "\"" } else { "`" };
    format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
}
