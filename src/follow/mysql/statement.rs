//! What the SQL in a binlog means to the follower.

use crate::follow::log::Cause;

#[derive(Debug, PartialEq)]
pub enum LoggedStatement<'a> {
    Begin,
    /// Also a rollback, which is logged only if some of the writes stay.
    End,
    XaStart,
    XaEnd(&'a str),
    XaCommit(&'a str),
    XaRollback(&'a str),
    /// It changes no table's rows or columns.
    Harmless,
    /// It changes only what it names.
    Definition(Cause),
    /// It may change any table, through a trigger or a function.
    Write,
}

impl<'a> LoggedStatement<'a> {
    /// `sql` is in lower case.
    pub fn read(sql: &'a str) -> Self {
        let sql = without_leading_comments(sql);
        let mut words = sql.split(|letter| !is_in_word(letter)).filter(|word| !word.is_empty());
        let xid = || sql.split(' ').nth(2).unwrap_or_default();
        match (words.next().unwrap_or_default(), words.next().unwrap_or_default()) {
            ("begin", "") => Self::Begin,
            ("commit" | "rollback", "") => Self::End,
            ("xa", "start") => Self::XaStart,
            ("xa", "end") => Self::XaEnd(xid()),
            ("xa", "commit") => Self::XaCommit(xid()),
            ("xa", "rollback") => Self::XaRollback(xid()),
            ("savepoint" | "release" | "grant" | "revoke" | "flush" | "analyze" | "optimize", _)
                if !is_analyzed_write(sql) =>
            {
                Self::Harmless
            }
            ("rollback", "to") | ("set", "password" | "default") => Self::Harmless,
            ("create" | "alter" | "drop", "user" | "role") => Self::Harmless,
            ("truncate", _) => Self::Definition(Cause::Truncate),
            ("create", _) if mentions(sql, "table") && mentions(sql, "select") => Self::Write,
            ("create" | "alter" | "drop" | "rename" | "repair", _) => Self::Definition(Cause::Ddl),
            _ => Self::Write,
        }
    }
}

/// MariaDB's `ANALYZE UPDATE` runs the update.
fn is_analyzed_write(sql: &str) -> bool {
    sql.starts_with("analyze") && ["update", "delete", "insert", "replace", "select"].iter().any(|it| mentions(sql, it))
}

/// The server runs what is in a comment that begins with `!`, so only its opening is left out.
fn without_leading_comments(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start();
        let rest = if let Some(code) = sql.strip_prefix("/*!").or_else(|| sql.strip_prefix("/*m!")) {
            // But it may be meant for another version, and then what follows the comment is the statement.
            let is_whole = code.split_once("*/").is_some_and(|(_, after)| after.trim().is_empty());
            is_whole.then(|| code.trim_start_matches(|letter: char| letter.is_ascii_digit()))
        } else if let Some(comment) = sql.strip_prefix("/*") {
            comment.split_once("*/").map(|(_, rest)| rest)
        } else if sql.starts_with("--") || sql.starts_with('#') {
            sql.split_once('\n').map(|(_, rest)| rest)
        } else {
            return sql;
        };
        let Some(rest) = rest else { return "" };
        sql = rest;
    }
}

/// Both are in lower case. A name that quoting or the writer's character set could respell always counts.
pub fn mentions(sql: &str, name: &str) -> bool {
    if !name.is_ascii() || name.contains(['`', '"']) {
        return true;
    }
    // A digit before it may be a version, as in `/*!50001name`.
    let joins_before = |letter: char| is_in_word(letter) && !letter.is_ascii_digit();
    sql.match_indices(name)
        .any(|(at, _)| !sql[..at].ends_with(joins_before) && !sql[at + name.len()..].starts_with(is_in_word))
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_known_to_be_less_is_a_write() {
        for sql in [
            "/* drop */ update t set a = 1",
            "/*!99999 drop */ update t set a = 1",
            "analyze update t set a = 1",
            "set statement sql_mode = '' for delete from t",
            "create table t select f()",
            "begin not atomic delete from t; end",
            "/* unfinished",
        ] {
            assert_eq!(LoggedStatement::read(sql), LoggedStatement::Write, "{sql}");
        }
        assert_eq!(
            LoggedStatement::read("-- why\n/*!40000 alter table t disable keys */"),
            LoggedStatement::Definition(Cause::Ddl)
        );
        assert_eq!(LoggedStatement::read("rollback to `a`"), LoggedStatement::Harmless);
    }
}
