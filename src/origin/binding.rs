//! How each part of a key is sent to the origin, going by what the query compares it with.

use super::driver::{Argument, Type, TypeClass};
use super::equality::{equality, unseen};
use super::failure::{Failure, unless_rejected};
use super::pool::TimedConnection;
use crate::config::Driver;
use crate::key::{Equality, KeyPart, KeyType, KeyValue, Spellings};
use crate::sql::{Probe, Query};
use std::ops::RangeInclusive;

/// What the origin says about the places where a query uses its key.
pub struct KeyUse {
    /// For each part, the class of the plain column that it meets, if it meets one.
    pub columns: Vec<Option<TypeClass>>,
    pub spellings: Spellings,
    /// Those of plain columns.
    pub probes: Vec<Probe>,
    /// SQLite has no row yet from which to tell whether a column holds text or bytes.
    pub is_guess: bool,
    /// For each part, the type to send.
    types: Vec<Option<Type>>,
}

impl KeyUse {
    pub async fn learn(
        connection: &mut TimedConnection<'_>,
        driver: Driver,
        query: &Query,
        parts: &[KeyPart],
    ) -> Result<Self, Failure> {
        let (columns, types) = (vec![None; parts.len()], vec![None; parts.len()]);
        let mut found = Self { columns, types, spellings: Spellings::default(), probes: Vec::new(), is_guess: false };
        let mut is_seen = vec![false; parts.len()];
        for probe in query.probes() {
            let described = unless_rejected(connection.describe(&probe.select).await)?;
            let Some(column) = described.and_then(|described| described.columns.into_iter().next()) else { continue };
            let part = &parts[probe.part];
            let compares = equality(connection, driver, part.kind, &column.kind, Some(&probe.nothing())).await;
            found.spellings.add(parts, probe.part, unless_rejected(compares)?.unwrap_or(Equality::Unknown));
            is_seen[probe.part] = true;
            if let Some(name) = &probe.column {
                check_type(part, &format!("column `{name}`"), &column.kind)?;
                found.columns[probe.part] = Some(column.kind.class);
                found.types[probe.part] = Some(found.stored_type(connection, driver, part, &probe, column.kind).await?);
                found.probes.push(probe);
            }
        }
        if driver == Driver::Postgres && !parts.is_empty() {
            found.infer_types(connection, query, parts).await?;
        }
        for (position, part) in parts.iter().enumerate() {
            // Text is compared by the collation that a probe has found, but a cast to another type comes before that.
            match &found.types[position] {
                Some(kind) if found.columns[position].is_none() && kind.class != TypeClass::Text => {
                    found.spellings.add(parts, position, equality(connection, driver, part.kind, kind, None).await?);
                }
                _ if part.kind == KeyType::String && !is_seen[position] => {
                    found.spellings.add(parts, position, unseen(driver))
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// The column's type, or where that leaves the form of its values open, the form that one of them has.
    async fn stored_type(
        &mut self,
        connection: &mut TimedConnection<'_>,
        driver: Driver,
        part: &KeyPart,
        probe: &Probe,
        declared: Type,
    ) -> Result<Type, Failure> {
        let holds_anything = driver == Driver::Sqlite && matches!(declared.class, TypeClass::Binary | TypeClass::Any);
        let may_be_text = part.kind == KeyType::Uuid && declared.class == TypeClass::Binary;
        if is_sent_as_int(part) || !(holds_anything || may_be_text) {
            return Ok(declared);
        }
        let storage = if holds_anything { "typeof(compared)" } else { "'blob'" };
        let values = format!("({}) AS probed WHERE compared IS NOT NULL", probe.select);
        let sample = connection.ask(&format!("SELECT {storage}, length(compared) FROM {values} LIMIT 1")).await?;
        let class = match sample.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["blob", "36"] if part.kind == KeyType::Uuid => TypeClass::TextInBinary,
            ["blob", _] => TypeClass::Binary,
            [_, _] => TypeClass::Any,
            _ => {
                self.is_guess |= holds_anything;
                declared.class
            }
        };
        Ok(Type { class, ..declared })
    }

    /// Takes the types that PostgreSQL infers for the parameters, which also covers keys that meet no plain column.
    async fn infer_types(
        &mut self,
        connection: &mut TimedConnection<'_>,
        query: &Query,
        parts: &[KeyPart],
    ) -> Result<(), Failure> {
        let untyped = query.single(&[]);
        let inferred = unless_rejected(connection.describe(&untyped.text).await)?.map(|described| described.parameters);
        let mut inferred = inferred.unwrap_or_default().into_iter();
        for &(_, part) in &untyped.arguments {
            // Text is also its guess for a parameter that it knows nothing about.
            let kind = inferred.next().filter(|kind| kind.class != TypeClass::Text || !is_sent_as_int(&parts[part]));
            if let Some(kind) = &kind {
                check_type(&parts[part], "what it meets in the query", kind)?;
            }
            let keeps_column_type = self.types[part].as_ref().is_some_and(|column| match column.class {
                TypeClass::TextInBinary => true,
                TypeClass::Text => false,
                // It infers nothing for a query with `:part IS NULL OR column = :part`.
                _ => kind.is_none() && (parts[part].may_be_null() || parts[part].kind == KeyType::Bool),
            });
            if !keeps_column_type {
                self.types[part] = kind;
            }
        }
        Ok(())
    }

    pub fn bindings(&self, driver: Driver, parts: &[KeyPart], width: IntWidth) -> Vec<Binding> {
        parts
            .iter()
            .zip(&self.types)
            .map(|(part, kind)| Binding::new(driver, part.kind, kind.as_ref(), width))
            .collect()
    }
}

/// How an int is sent to PostgreSQL.
#[derive(Clone, Copy, PartialEq)]
pub enum IntWidth {
    /// As `bigint`, with which a key outlives the widening of its column.
    Widest,
    /// As the type that was inferred, on which a function may insist.
    Inferred,
}

/// How one part of the key is sent.
pub struct Binding {
    form: BoundForm,
    /// PostgreSQL's casts from the type that is sent to the one that is needed.
    pub cast: String,
    /// Integers outside it fit no column.
    range: RangeInclusive<i128>,
}

#[derive(Clone, Copy, PartialEq)]
enum BoundForm {
    Int,
    Text,
    /// A string's UTF-8, or a UUID's 16 bytes.
    Bytes,
    /// A UUID's 36 characters.
    TextAsBytes,
}

impl Binding {
    fn new(driver: Driver, key: KeyType, needed: Option<&Type>, width: IntWidth) -> Self {
        let (class, name) = needed.map_or((TypeClass::Any, ""), |needed| (needed.class, &needed.name));
        let narrow = width == IntWidth::Inferred;
        let signed = i128::from(i64::MIN)..=i64::MAX.into();
        let any = i128::from(i64::MIN)..=u64::MAX.into();
        let (form, cast, range) = match (key, class, name) {
            (KeyType::Int, ..) if driver == Driver::MySql => (BoundForm::Int, String::new(), any),
            (KeyType::Int, TypeClass::Decimal, _) => (BoundForm::Text, "::text::numeric".into(), any),
            (KeyType::Int, _, "smallint") if narrow => {
                (BoundForm::Int, "::int8::int2".into(), -(1 << 15)..=(1 << 15) - 1)
            }
            (KeyType::Int, _, "integer") if narrow => {
                (BoundForm::Int, "::int8::int4".into(), -(1 << 31)..=(1 << 31) - 1)
            }
            (KeyType::Int, ..) => (BoundForm::Int, "::int8".into(), signed),
            (KeyType::Bool, TypeClass::Integer | TypeClass::Decimal | TypeClass::OtherNumber, _) => {
                (BoundForm::Int, "::int8".into(), any)
            }
            (KeyType::Bool, ..) => (BoundForm::Int, "::int8::int4::bool".into(), any),
            (_, TypeClass::Binary, _) => (BoundForm::Bytes, "::bytea".into(), any),
            (_, TypeClass::TextInBinary, _) => (BoundForm::TextAsBytes, "::bytea".into(), any),
            (KeyType::Uuid, TypeClass::Any | TypeClass::Uuid, _) => (BoundForm::Text, "::text::uuid".into(), any),
            (_, TypeClass::Any, _) => (BoundForm::Text, "::text".into(), any),
            _ => (BoundForm::Text, format!("::text::{name}"), any),
        };
        Self { form, cast, range }
    }

    pub fn fits(&self, value: &KeyValue) -> bool {
        match value {
            KeyValue::Int(int) => self.range.contains(int),
            _ => true,
        }
    }

    pub fn argument<'k>(&self, value: &'k KeyValue) -> Argument<'k> {
        match (value, self.form) {
            (KeyValue::Int(int), BoundForm::Int) => {
                i64::try_from(*int).map_or(Argument::Unsigned(*int as u64), Argument::Signed)
            }
            (KeyValue::Int(int), _) => Argument::Text(int.to_string().into()),
            (KeyValue::Text(text), BoundForm::Bytes) => Argument::Bytes(text.as_bytes().into()),
            (KeyValue::Text(text), _) => Argument::Text(text.as_str().into()),
            (KeyValue::Uuid(uuid), BoundForm::Bytes) => Argument::Bytes(uuid.as_bytes().into()),
            (KeyValue::Uuid(uuid), BoundForm::TextAsBytes) => Argument::Bytes(uuid.to_string().into_bytes().into()),
            (KeyValue::Uuid(uuid), _) => Argument::Text(uuid.to_string().into()),
            (KeyValue::Bool(bool), _) => Argument::Signed(i64::from(*bool)),
            (KeyValue::Null, BoundForm::Int) => Argument::NullInt,
            (KeyValue::Null, BoundForm::Text) => Argument::Null,
            (KeyValue::Null, BoundForm::Bytes | BoundForm::TextAsBytes) => Argument::NullBytes,
        }
    }
}

fn is_sent_as_int(part: &KeyPart) -> bool {
    matches!(part.kind, KeyType::Int | KeyType::Bool)
}

/// MySQL finds row 7 for the string `7abc`, and no Invalidate of key 7 would reach that entry.
fn check_type(part: &KeyPart, place: &str, found: &Type) -> Result<(), Failure> {
    let (fitting, advice): (&[KeyType], _) = match found.class {
        TypeClass::Any => return Ok(()),
        TypeClass::Integer | TypeClass::Decimal | TypeClass::OtherNumber => (&[KeyType::Int, KeyType::Bool], "int"),
        TypeClass::Other if found.name.to_uppercase().starts_with("BOOL") => {
            (&[KeyType::Bool, KeyType::String], "bool")
        }
        TypeClass::Text | TypeClass::Binary | TypeClass::TextInBinary => (&[KeyType::String, KeyType::Uuid], "string"),
        TypeClass::Uuid => (&[KeyType::Uuid], "uuid"),
        TypeClass::Enum | TypeClass::Other => (&[KeyType::String], "string"),
    };
    if fitting.contains(&part.kind) {
        return Ok(());
    }
    let (name, declared) = (&part.name, part.kind.name());
    Err(Failure::rejected(format!(
        "`:{name}` has the key type {declared}, but {place} is {}; write `type: {advice}`",
        found.name
    )))
}
