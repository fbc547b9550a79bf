//! A policy's query, fitted to what the origin says about its types.

use super::answers::check_names;
use super::binding::{Binding, IntWidth, KeyUse};
use super::driver::{Argument, ColumnReading, ResultColumn, TypeClass, unreadable, with_text_forms};
use super::failure::{Failure, Fault, unless_rejected};
use super::pool::TimedConnection;
use crate::clock::Moment;
use crate::config::Driver;
use crate::key::{KeyPart, KeyType, KeyValues, Spellings};
use crate::policy::Policy;
use crate::sql::{BatchTemplate, LABEL_COLUMN, Label, Query, Statement, batching_obstacle};
use std::sync::Arc;
use std::time::Duration;

/// Batches are padded to a power of two, so that a connection prepares only a few statements.
const FEWEST_KEYS: usize = 4;
pub const MOST_KEYS: usize = 256;
/// `Label::Position` costs each row a comparison with every key.
const MOST_KEYS_BY_POSITION: usize = 64;

/// The key's column may change its type without any query failing.
const LIFE: Duration = Duration::from_secs(60);

pub struct Plan {
    /// When it must be made again.
    pub expires_at: Moment,
    pub single: Statement,
    /// Fails for a key that its columns cannot hold, and for no other reason.
    pub key_test: Statement,
    /// The error completes "it is not batched, because".
    pub batches: Result<Batches, String>,
    pub spellings: Arc<Spellings>,
    bindings: Vec<Binding>,
}

pub struct Batches {
    pub label: Label,
    /// With the number of keys that each takes, in rising order.
    statements: Vec<(usize, Statement)>,
}

impl Plan {
    /// Prepares the policy's query, but reads none of its rows.
    pub async fn make(connection: &mut TimedConnection<'_>, driver: Driver, policy: &Policy) -> Result<Self, Failure> {
        let query = Query::new(&policy.query, driver, &policy.key).map_err(Failure::rejected)?;
        let key_use = KeyUse::learn(connection, driver, &query, &policy.key.parts).await?;

        let mut bindings = key_use.bindings(driver, &policy.key.parts, IntWidth::Widest);
        let mut described = connection.describe(&query.single(&casts(&bindings)).text).await;
        if driver == Driver::Postgres && described.as_ref().is_err_and(|failure| failure.fault == Fault::Rejected) {
            bindings = key_use.bindings(driver, &policy.key.parts, IntWidth::Inferred);
            described = connection.describe(&query.single(&casts(&bindings)).text).await;
        }
        let columns = described?.columns;
        check_columns(&columns)?;

        let casts = casts(&bindings);
        let mut batches = match batching_obstacle(policy, driver) {
            Some(obstacle) => Err(obstacle),
            None => Batches::new(&query, &policy.key.parts, &key_use.columns, &casts, &columns),
        };
        if let (Ok(made), Ok(batch)) = (&batches, query.batch())
            && let Some(obstacle) = made.obstacle_at_origin(connection, driver, batch).await?
        {
            batches = Err(obstacle.into());
        }
        let single = query.single(&casts);
        // A list of columns that stands in for `*` would miss one that is added.
        let lists_columns = query.has_star() && columns.iter().any(|column| !column.has_binary_form);
        Ok(Self {
            expires_at: Moment::now() + if key_use.is_guess || lists_columns { Duration::ZERO } else { LIFE },
            single: Statement { text: with_text_forms(single.text, &columns, None), ..single },
            key_test: query.key_test(if driver == Driver::MySql { &key_use.probes } else { &[] }, &casts),
            batches,
            spellings: Arc::new(key_use.spellings),
            bindings,
        })
    }

    pub fn most_keys(&self) -> usize {
        self.batches.as_ref().ok().and_then(|batches| batches.statements.last()).map_or(1, |(keys, _)| *keys)
    }

    /// False for a key that its columns cannot hold, as far as that shows without `key_test`.
    pub fn fits(&self, key: &KeyValues) -> bool {
        self.bindings.iter().zip(key).all(|(binding, value)| binding.fits(value))
    }

    /// The statement for at most `most_keys` keys that fit, and its label if it is a batch.
    pub fn statement(&self, keys: usize) -> (&Statement, Option<Label>) {
        let batches = self.batches.as_ref().ok().filter(|_| keys > 1);
        let batch = batches.and_then(|batches| batches.statements.iter().find(|(room, _)| *room >= keys));
        (batch.map_or(&self.single, |(_, statement)| statement), batches.map(|batches| batches.label))
    }

    /// The last key fills the places that are left over.
    pub fn arguments<'k>(&self, statement: &Statement, keys: &[&'k KeyValues]) -> Vec<Argument<'k>> {
        let argument =
            |&(key, part): &(usize, usize)| self.bindings[part].argument(&keys[key.min(keys.len() - 1)][part]);
        statement.arguments.iter().map(argument).collect()
    }
}

impl Batches {
    fn new(
        query: &Query,
        parts: &[KeyPart],
        compared: &[Option<TypeClass>],
        casts: &[String],
        columns: &[ResultColumn],
    ) -> Result<Self, String> {
        let batch = query.batch()?;
        let compared: Option<Vec<TypeClass>> = compared.iter().copied().collect();
        let compared = compared.ok_or("the type of the key's column is not known")?;
        let is_unfit = |(part, class): (&KeyPart, &TypeClass)| {
            part.kind != KeyType::Bool && matches!(class, TypeClass::Enum | TypeClass::Other | TypeClass::OtherNumber)
        };
        if parts.iter().zip(&compared).any(is_unfit) {
            return Err("the key's column is no integer, decimal, text, binary or UUID".into());
        }
        let (label, most) = match compared[..] {
            [TypeClass::Integer] if parts[0].kind == KeyType::Int => (Label::Value, MOST_KEYS),
            _ => (Label::Position, MOST_KEYS_BY_POSITION),
        };
        let statement = |keys| {
            let statement = batch.statement(keys, label, casts);
            (keys, Statement { text: with_text_forms(statement.text, columns, Some(LABEL_COLUMN)), ..statement })
        };
        let sizes = (FEWEST_KEYS.ilog2()..=most.ilog2()).map(|power| 1 << power);
        Ok(Self { label, statements: sizes.map(statement).collect() })
    }

    async fn obstacle_at_origin(
        &self,
        connection: &mut TimedConnection<'_>,
        driver: Driver,
        batch: &BatchTemplate,
    ) -> Result<Option<&'static str>, Failure> {
        if unless_rejected(connection.describe(&self.statements[0].1.text).await)?.is_none() {
            return Ok(Some("the origin rejects its batched form"));
        }
        // PostgreSQL would have rejected the label beside an aggregate.
        let Some(test) = batch.aggregate_test().filter(|_| driver != Driver::Postgres) else { return Ok(None) };
        let is_row_by_row = unless_rejected(connection.ask(&test).await)?.is_some_and(|row| row.is_empty());
        Ok((!is_row_by_row).then_some("an aggregate in its subquery is over the outer query's rows"))
    }
}

fn casts(bindings: &[Binding]) -> Vec<String> {
    bindings.iter().map(|binding| binding.cast.clone()).collect()
}

fn check_columns(columns: &[ResultColumn]) -> Result<(), Failure> {
    for column in columns {
        if let ColumnReading::Through(function) = column.reading {
            return Err(unreadable(&column.name, &column.kind.name, function));
        }
    }
    check_names(&columns.iter().map(|column| &*column.name).collect::<Vec<_>>())
}
