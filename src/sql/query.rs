//! All that the gateway knows of a statement without asking its origin.

use super::batch::BatchTemplate;
use super::driver::Driver;
use super::probe::{self, Probe};
use super::text::Text;
use super::tree::with_tree;
use super::writer::{Statement, StatementWriter};
use crate::key::KeyRules;
use crate::policy::Policy;
use sqlparser::ast;
use sqlparser::tokenizer::Token;
use std::collections::BTreeSet;
use std::ops::ControlFlow;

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

pub struct Query {
    text: Text,
    tables: BTreeSet<String>,
    probes: Vec<Probe>,
    batch: Result<BatchTemplate, String>,
}

impl Query {
    pub fn new(text: &str, driver: Driver, key: &KeyRules) -> Result<Self, String> {
        let query = Self::with_parts(text, driver, key.parts.iter().map(|part| part.name.clone()).collect())?;
        let used: BTreeSet<_> = query.text.parameters().iter().map(|parameter| parameter.part).collect();
        match (0..key.parts.len()).find(|part| !used.contains(part)) {
            Some(part) => Err(format!("the query does not use `:{}`", key.parts[part].name)),
            None => Ok(query),
        }
    }

    /// As `new`, but the text need not use every part.
    pub fn with_parts(text: &str, driver: Driver, part_names: Vec<String>) -> Result<Self, String> {
        let text = Text::new(text, driver, part_names)?;
        let (tables, probes, batch) = with_tree(&text, |tree| {
            let probes = tree.map_or(Ok(Vec::new()), |tree| probe::find(&text, tree));
            (tree.map(tables).unwrap_or_default(), probes, BatchTemplate::new(&text, tree))
        })?;
        Ok(Self { text, tables, probes: probes?, batch })
    }

    /// What it reads from, as written. Empty if the parser does not know the statement.
    pub fn tables(&self) -> BTreeSet<String> {
        self.tables.clone()
    }

    pub fn probes(&self) -> Vec<Probe> {
        self.probes.clone()
    }

    /// The error completes "it is not batched, because".
    pub fn batch(&self) -> Result<&BatchTemplate, String> {
        self.batch.as_ref().map_err(String::clone)
    }

    /// Whether it may select `*`.
    pub fn has_star(&self) -> bool {
        self.text.tokens().iter().any(|token| token.token == Token::Mul)
    }

    /// The statement for one key. `casts` has, for each part, what follows its placeholder.
    pub fn single(&self, casts: &[String]) -> Statement {
        self.text.with_placeholders(casts)
    }

    /// A statement that reads no row, and fails for a key that cannot be compared as each probe's part is.
    /// On PostgreSQL the casts alone tell that.
    pub fn key_test(&self, probes: &[Probe], casts: &[String]) -> Statement {
        let mut writer = StatementWriter::new(self.text.driver(), casts);
        writer.push("SELECT 1");
        for part in 0..self.text.part_names().len() {
            writer.push(", ").placeholder(0, part);
        }
        for probe in probes {
            writer.push(", ").push(&probe.nothing()).push(" = ").placeholder(0, probe.part);
        }
        writer.finish()
    }
}

fn tables(tree: &ast::Query) -> BTreeSet<String> {
    let mut tables = BTreeSet::new();
    let _ = ast::visit_relations(tree, |name| {
        tables.insert(name.to_string());
        ControlFlow::<()>::Continue(())
    });
    tables
}
