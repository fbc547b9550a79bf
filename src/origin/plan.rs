//! A policy's query, fitted to what the origin says about its types.

use super::driver::{Argument, Class, Column, Description, Reading, Type, unreadable, with_text_forms};
use super::failure::{Failure, Fault};
use super::pool::Session;
use crate::clock::Moment;
use crate::config::Driver;
use crate::key::{KeyPart, KeyType, KeyValue, KeyValues};
use crate::policy::Policy;
use crate::sql::{Label, Query, Statement, batching_obstacle};
use std::ops::RangeInclusive;

/// Batches are padded to a power of two, so that a connection prepares only a few statements.
const FEWEST_KEYS: usize = 4;
pub const MOST_KEYS: usize = 256;
/// `Label::Position` costs each row a comparison with every key.
const MOST_KEYS_BY_POSITION: usize = 64;

pub struct Plan {
    pub made: Moment,
    pub single: Statement,
    /// The error completes "it is not batched, because".
    pub batches: Result<Batches, String>,
    bindings: Vec<Binding>,
}

pub struct Batches {
    pub label: Label,
    /// With the number of keys that each takes, in rising order.
    statements: Vec<(usize, Statement)>,
}

/// How one part of the key is sent.
struct Binding {
    form: Form,
    /// PostgreSQL's casts from the type that is sent to the one that is needed.
    cast: String,
    /// Integers outside it fit no column.
    range: RangeInclusive<i128>,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Int,
    Text,
    Bytes,
}

impl Plan {
    /// Prepares queries, but runs none.
    pub async fn make(session: &mut Session<'_>, driver: Driver, policy: &Policy) -> Result<Self, Failure> {
        let query = Query::new(&policy.query, driver, &policy.key).map_err(Failure::rejected)?;
        let parts = &policy.key.parts;
        let mut types = vec![None; parts.len()];
        for probe in query.probes() {
            let described = unless_rejected(session.describe(&probe.statement.text).await)?;
            if let Some(column) = described.and_then(|described| described.columns.into_iter().next()) {
                check_type(&parts[probe.part], &format!("column `{}`", probe.column), &column.kind)?;
                types[probe.part] = Some(column.kind);
            }
        }
        let compared: Option<Vec<Class>> = types.iter().map(|kind| Some(kind.as_ref()?.class)).collect();
        if driver == Driver::Postgres && !parts.is_empty() {
            infer_types(session, &query.single(&[]), parts, &mut types).await?;
        }

        let bind = |narrow| -> Vec<_> {
            parts
                .iter()
                .zip(&types)
                .map(|(part, kind)| Binding::new(driver, part.kind, kind.as_ref(), narrow))
                .collect()
        };
        // As `bigint`, a key outlives the widening of its column. But a function may insist on a narrower type.
        let mut bindings = bind(false);
        let mut described = session.describe(&query.single(&casts(&bindings)).text).await;
        if driver == Driver::Postgres && described.as_ref().is_err_and(|failure| failure.fault == Fault::Rejected) {
            bindings = bind(true);
            described = session.describe(&query.single(&casts(&bindings)).text).await;
        }
        let columns = described?.columns;
        check_columns(&columns)?;

        let casts = casts(&bindings);
        let readable =
            |statement: Statement| Statement { text: with_text_forms(statement.text, &columns), ..statement };
        let mut batches =
            batching_obstacle(policy, driver).map_or_else(|| Batches::new(&query, compared, &casts, readable), Err);
        if let Ok(Batches { statements, .. }) = &batches
            && unless_rejected(session.describe(&statements[0].1.text).await)?.is_none()
        {
            batches = Err("the origin rejects its batched form".into());
        }
        Ok(Self { made: Moment::now(), single: readable(query.single(&casts)), batches, bindings })
    }

    pub fn most_keys(&self) -> usize {
        self.batches.as_ref().ok().and_then(|batches| batches.statements.last()).map_or(1, |(keys, _)| *keys)
    }

    /// Whether the key's columns can hold it at all.
    pub fn fits(&self, key: &KeyValues) -> bool {
        let fits = |(binding, value): (&Binding, &KeyValue)| match value {
            KeyValue::Int(int) => binding.range.contains(int),
            _ => true,
        };
        self.bindings.iter().zip(key).all(fits)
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
        compared: Option<Vec<Class>>,
        casts: &[String],
        readable: impl Fn(Statement) -> Statement,
    ) -> Result<Self, String> {
        let batch = query.batch()?;
        let compared = compared.ok_or("the type of the key's column is not known")?;
        if compared.iter().any(|class| matches!(class, Class::Other | Class::OtherNumber)) {
            return Err("the key's column is no integer, decimal, text, binary or UUID".into());
        }
        let (label, most) = match compared[..] {
            [Class::Integer] => (Label::Value, MOST_KEYS),
            _ => (Label::Position, MOST_KEYS_BY_POSITION),
        };
        let sizes = (FEWEST_KEYS.ilog2()..=most.ilog2()).map(|power| 1 << power);
        Ok(Self {
            label,
            statements: sizes.map(|keys| (keys, readable(batch.statement(keys, label, casts)))).collect(),
        })
    }
}

impl Binding {
    fn new(driver: Driver, key: KeyType, needed: Option<&Type>, narrow: bool) -> Self {
        let (class, name) = needed.map_or((Class::Any, ""), |needed| (needed.class, &needed.name));
        let signed = i128::from(i64::MIN)..=i64::MAX.into();
        let any = i128::from(i64::MIN)..=u64::MAX.into();
        let (form, cast, range) = match (key, class, name) {
            (KeyType::Int, ..) if driver == Driver::MySql => (Form::Int, String::new(), any),
            (KeyType::Int, Class::Decimal, _) => (Form::Text, "::text::numeric".into(), any),
            (KeyType::Int, _, "smallint") if narrow => (Form::Int, "::int8::int2".into(), -(1 << 15)..=(1 << 15) - 1),
            (KeyType::Int, _, "integer") if narrow => (Form::Int, "::int8::int4".into(), -(1 << 31)..=(1 << 31) - 1),
            (KeyType::Int, ..) => (Form::Int, "::int8".into(), signed),
            (_, Class::Binary, _) => (Form::Bytes, "::bytea".into(), any),
            (KeyType::Uuid, Class::Any | Class::Uuid, _) => (Form::Text, "::text::uuid".into(), any),
            (_, Class::Any, _) => (Form::Text, "::text".into(), any),
            _ => (Form::Text, format!("::text::{name}"), any),
        };
        Self { form, cast, range }
    }

    fn argument<'k>(&self, value: &'k KeyValue) -> Argument<'k> {
        match (value, self.form) {
            (KeyValue::Int(int), Form::Int) => {
                i64::try_from(*int).map_or(Argument::Unsigned(*int as u64), Argument::Signed)
            }
            (KeyValue::Int(int), _) => Argument::Text(int.to_string().into()),
            (KeyValue::Text(text), Form::Bytes) => Argument::Bytes(text.as_bytes()),
            (KeyValue::Text(text), _) => Argument::Text(text.as_str().into()),
            (KeyValue::Uuid(uuid), Form::Bytes) => Argument::Bytes(uuid.as_bytes()),
            (KeyValue::Uuid(uuid), _) => Argument::Text(uuid.to_string().into()),
        }
    }
}

fn casts(bindings: &[Binding]) -> Vec<String> {
    bindings.iter().map(|binding| binding.cast.clone()).collect()
}

/// Takes the types that PostgreSQL infers for the parameters, which also covers keys that meet no plain column.
async fn infer_types(
    session: &mut Session<'_>,
    untyped: &Statement,
    parts: &[KeyPart],
    types: &mut [Option<Type>],
) -> Result<(), Failure> {
    let inferred = unless_rejected(session.describe(&untyped.text).await)?.map(|described| described.parameters);
    let mut inferred = inferred.unwrap_or_default().into_iter();
    for &(_, part) in &untyped.arguments {
        // Text is also its guess for a parameter that it knows nothing about.
        types[part] = inferred.next().filter(|kind| kind.class != Class::Text || parts[part].kind != KeyType::Int);
        if let Some(kind) = &types[part] {
            check_type(&parts[part], "what it meets in the query", kind)?;
        }
    }
    Ok(())
}

fn unless_rejected(described: Result<Description, Failure>) -> Result<Option<Description>, Failure> {
    match described {
        Err(failure) if failure.fault == Fault::Rejected => Ok(None),
        other => other.map(Some),
    }
}

/// MySQL finds row 7 for the string `7abc`, and no Invalidate of key 7 would reach that entry.
fn check_type(part: &KeyPart, place: &str, found: &Type) -> Result<(), Failure> {
    let (fitting, advice): (&[KeyType], _) = match found.class {
        Class::Any => return Ok(()),
        Class::Integer | Class::Decimal | Class::OtherNumber => (&[KeyType::Int], "int"),
        Class::Text | Class::Binary => (&[KeyType::String, KeyType::Uuid], "string"),
        Class::Uuid => (&[KeyType::Uuid], "uuid"),
        Class::Other => (&[KeyType::String], "string"),
    };
    if fitting.contains(&part.kind) {
        return Ok(());
    }
    let declared = format!("{:?}", part.kind).to_lowercase();
    Err(Failure::rejected(format!(
        "`:{}` has the key type {declared}, but {place} is {}; write `type: {advice}`",
        part.name, found.name
    )))
}

fn check_columns(columns: &[Column]) -> Result<(), Failure> {
    for column in columns {
        if let Reading::Through(function) = column.reading {
            return Err(unreadable(&column.name, &column.kind.name, function));
        }
    }
    super::answers::check_names(&columns.iter().map(|column| &*column.name).collect::<Vec<_>>())
}
