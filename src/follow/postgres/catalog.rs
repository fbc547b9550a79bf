//! Looks up the names that policies use, as the origin's own user.

use super::digest::{DigestScope, routines_digest};
use super::routines::{FIRST_USER_OID, is_user_function, user_operators};
use super::session::PostgresSession;
use super::table::{self, Storage};
use crate::follow::catalog::{Catalog, Name, Relation, SqlNames, SqlView, TableId};
use crate::follow::log::Problem;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Deserialize;

/// A catalog, and what only this database's code needs to know of it.
#[derive(PartialEq)]
pub struct CatalogReading {
    pub catalog: Catalog,
    /// For each of the catalog's tables.
    pub storage: Vec<Storage>,
    /// All that the catalog was read from.
    pub scope: DigestScope,
}

impl CatalogReading {
    pub fn may_run_routines(&self) -> bool {
        !(self.catalog.user_functions.is_empty() && self.catalog.user_operators.is_empty())
    }

    pub fn relation_oids(&self) -> Vec<u32> {
        self.storage.iter().flat_map(|storage| storage.relations.iter().copied()).collect()
    }
}

#[derive(Deserialize)]
struct FoundRelation {
    oid: u32,
    kind: char,
    definition: Option<String>,
    columns: Vec<String>,
}

pub async fn read(loads: &PostgresSession, names: &SqlNames, publication: &str) -> Result<CatalogReading, Problem> {
    let catalog = Catalog { asked: names.clone(), ..Catalog::default() };
    let mut reading =
        CatalogReading { catalog, storage: Vec::new(), scope: DigestScope::empty(loads, publication).await? };
    for name in &names.relations {
        let sql = format!(
            "SELECT oid::int8, relkind AS kind, CASE relkind WHEN 'v' THEN pg_get_viewdef(oid) END AS definition,
                ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                    ORDER BY attnum) AS columns
            FROM pg_class c WHERE oid = {}",
            oid_sql(name)
        );
        let Some(found) = loads.rows::<FoundRelation>(&sql).await?.pop() else { continue };
        reading.scope.relations.push(found.oid);
        let unfollowable = |reason: &str| Relation::Unfollowable(reason.into());
        let relation = match (found.kind, found.definition) {
            _ if found.oid < FIRST_USER_OID => unfollowable("it is part of the system's catalog"),
            ('r' | 'p', _) => add_table(loads, found.oid, &mut reading).await?,
            ('v', Some(definition)) => {
                let definition = definition.trim().trim_end_matches(';').into();
                Relation::View(SqlView { definition, columns: found.columns })
            }
            ('m', _) => unfollowable("it is a materialized view, whose refresh is not in the log"),
            ('f', _) => unfollowable("it is a foreign table, whose changes are not in the log"),
            _ => unfollowable("it is neither a table nor a view"),
        };
        reading.catalog.relations.insert(name.clone(), relation);
    }
    for name in &names.functions {
        if is_user_function(loads, name).await? {
            reading.catalog.user_functions.insert(name.clone());
        }
    }
    reading.catalog.user_operators = user_operators(loads).await?;
    if reading.may_run_routines() {
        reading.catalog.routines_digest = routines_digest(loads).await?;
    }
    Ok(reading)
}

async fn add_table(loads: &PostgresSession, oid: u32, reading: &mut CatalogReading) -> Result<Relation, Problem> {
    if let Some(index) = reading.storage.iter().position(|storage| storage.oid == oid) {
        return Ok(Relation::Table(TableId(index)));
    }
    let description = table::TableDescription::read(loads, oid, &reading.scope).await?;
    let scope = description.scope(&reading.scope);
    reading.scope.relations.extend(&scope.relations);
    reading.scope.types.extend(&scope.types);
    if let Some(reason) = description.why_unfollowable() {
        return Ok(Relation::Unfollowable(reason));
    }
    reading.catalog.tables.push(description.table(scope.digest(loads).await?, &scope.publication));
    reading.storage.push(description.storage());
    Ok(Relation::Table(TableId(reading.storage.len() - 1)))
}

/// An expression for the relation's OID, or NULL.
pub fn oid_sql(name: &Name) -> String {
    match &name.schema {
        None => format!("to_regclass({})::oid", escape_literal(&escape_identifier(&name.name))),
        // `to_regclass` fails for a schema that the user may reach only through a view.
        Some(schema) => format!(
            "(SELECT oid FROM pg_class WHERE relname = {} \
                AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = {}))",
            escape_literal(&name.name),
            escape_literal(schema)
        ),
    }
}
