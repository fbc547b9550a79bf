//! One table with its partitions and heirs: its columns, and whether the log has its changes.

use super::digest::DigestScope;
use super::session::PostgresSession;
use crate::follow::catalog::{Column, DatumKind, Table};
use crate::follow::log::Problem;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Deserialize;

/// How the stream speaks of a table.
#[derive(PartialEq)]
pub struct Storage {
    pub oid: u32,
    /// Those under which its rows may come: its parts and, with `publish_via_partition_root`, what it is a part of.
    pub relations: Vec<u32>,
    /// For each column.
    pub types: Vec<u32>,
}

/// The table itself, or a partition or heir at any depth.
#[derive(Deserialize)]
struct Part {
    sql_name: String,
    kind: char,
    is_unlogged: bool,
    /// Itself, and what it is a partition of.
    lineage: Vec<u32>,
    has_full_identity: bool,
    /// The columns of the index that is its replica identity.
    identity: Vec<String>,
    is_published: bool,
    /// Which of its lineage the publication lists with a row filter or a column list.
    filtered: Vec<String>,
    has_row_security: bool,
    /// Whether a row security policy that binds the user reads other tables, or calls a function that may.
    has_policy_with_sources: bool,
}

impl Part {
    fn has_rows(&self) -> bool {
        self.kind != 'p'
    }

    fn full_identity_sql(&self) -> String {
        format!("ALTER TABLE {} REPLICA IDENTITY FULL;", self.sql_name)
    }
}

#[derive(Deserialize)]
struct Attribute {
    name: String,
    sql_type: String,
    collation: String,
    is_generated: bool,
    type_oid: u32,
    /// These are of the type beneath any domains.
    base_oid: u32,
    base_name: String,
    element_oid: u32,
    modifier: i32,
    is_enum: bool,
}

impl Attribute {
    fn kind(&self) -> DatumKind {
        // A numeric's modifier is 4 more than its precision and scale, of 16 bits each.
        let has_no_fraction = self.modifier >= 4 && (self.modifier - 4) & 0xffff == 0;
        match self.base_name.as_str() {
            _ if self.is_enum => DatumKind::Text,
            "int2" | "int4" | "int8" | "oid" => DatumKind::Int,
            "numeric" if has_no_fraction => DatumKind::Int,
            "bool" => DatumKind::Bool,
            "text" | "varchar" | "bpchar" | "name" | "citext" | "uuid" | "date" => DatumKind::Text,
            "bytea" => DatumKind::Bytes,
            _ => DatumKind::Other,
        }
    }
}

pub struct TableDescription {
    oid: u32,
    own: Part,
    descendants: Vec<Part>,
    attributes: Vec<Attribute>,
}

impl TableDescription {
    pub async fn read(loads: &PostgresSession, oid: u32, scope: &DigestScope) -> Result<Self, Problem> {
        let mut parts = loads.rows(&parts_sql(oid, scope)).await?.into_iter();
        let own = parts.next().ok_or_else(|| Problem("a table was dropped while it was looked up".into()))?;
        Ok(Self { oid, own, descendants: parts.collect(), attributes: loads.rows(&attributes_sql(oid)).await? })
    }

    pub fn why_unfollowable(&self) -> Option<String> {
        self.parts().find_map(|part| {
            let name = &part.sql_name;
            if part.kind == 'f' {
                return Some(format!("its part {name} is a foreign table, whose changes are not in the log"));
            }
            (part.is_unlogged && part.has_rows())
                .then(|| format!("{name} is unlogged: run `ALTER TABLE {name} SET LOGGED;`"))
        })
    }

    pub fn storage(&self) -> Storage {
        let mut relations: Vec<_> = self.parts().flat_map(|part| part.lineage.iter().copied()).collect();
        relations.sort_unstable();
        relations.dedup();
        Storage { oid: self.oid, relations, types: self.attributes.iter().map(|column| column.type_oid).collect() }
    }

    /// What its digest covers.
    pub fn scope(&self, other: &DigestScope) -> DigestScope {
        let types = self.attributes.iter().flat_map(|column| [column.base_oid, column.element_oid]).collect();
        DigestScope { relations: self.storage().relations, types, publication: other.publication.clone(), ..*other }
    }

    pub fn table(&self, digest: u64, publication: &str) -> Table {
        let partial: Vec<_> = self.parts().filter(|part| part.has_rows() && !part.has_full_identity).collect();
        let column = |attribute: &Attribute| Column {
            name: attribute.name.clone(),
            kind: attribute.kind(),
            sql_type: attribute.sql_type.clone(),
            collation: attribute.collation.clone(),
            is_in_old_rows: !attribute.is_generated
                && partial.iter().all(|part| part.identity.contains(&attribute.name)),
            is_generated: attribute.is_generated,
        };
        let columns: Vec<_> = self.attributes.iter().map(column).collect();
        let lacks_some = columns.iter().any(|column| !column.is_in_old_rows && !column.is_generated);
        let full_identities: Vec<_> = partial.iter().map(|part| part.full_identity_sql()).collect();
        Table {
            sql_name: self.own.sql_name.clone(),
            columns,
            digest,
            // The log has the rows that a foreign key's action changes.
            cascades: Vec::new(),
            has_row_security: self.own.has_row_security,
            problem: self.problem(&escape_identifier(publication)),
            full_old_rows_sql: lacks_some.then(|| full_identities.join(" ")),
        }
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        std::iter::once(&self.own).chain(&self.descendants)
    }

    fn problem(&self, publication: &str) -> Option<String> {
        let with_rows = || self.parts().filter(|part| part.has_rows());
        let add = |name: &str| format!("ALTER PUBLICATION {publication} ADD TABLE ONLY {name};");
        let (mut reasons, mut statements) = (Vec::new(), Vec::new());
        // First, since publishing a table that has no identity makes the application's updates and deletes fail.
        let nameless = with_rows().filter(|part| !part.has_full_identity && part.identity.is_empty());
        statements.extend(nameless.map(Part::full_identity_sql));
        if !statements.is_empty() {
            reasons.push("has no replica identity");
        }
        let unpublished: Vec<_> = with_rows().filter(|part| !part.is_published).collect();
        if !unpublished.is_empty() {
            reasons.push("is not in the publication");
            // A partitioned table brings its later partitions with it.
            let tables = if self.own.has_rows() { unpublished } else { vec![&self.own] };
            statements.extend(tables.iter().map(|part| add(&part.sql_name)));
        }
        let filtered: std::collections::BTreeSet<_> = self.parts().flat_map(|part| &part.filtered).collect();
        if !filtered.is_empty() {
            reasons.push("is published with a row filter or a column list");
            let anew = |name: &String| format!("ALTER PUBLICATION {publication} DROP TABLE ONLY {name}; {}", add(name));
            statements.extend(filtered.into_iter().map(anew));
        }
        if !reasons.is_empty() {
            return Some(format!("it {}: run `{}`", reasons.join(" and "), statements.join(" ")));
        }
        (self.own.has_row_security && self.own.has_policy_with_sources).then(|| {
            "its row security reads other tables or calls a function that may: put that condition in the query and \
             read as a user with BYPASSRLS, or set `follow: false`"
                .into()
        })
    }
}

/// The table itself comes first.
fn parts_sql(oid: u32, scope: &DigestScope) -> String {
    let publication = escape_literal(&scope.publication);
    let (is_schema_published, is_filtered) = if scope.has_publication_filters {
        (
            "EXISTS (SELECT FROM pg_publication_namespace JOIN pg_class member ON member.relnamespace = pnnspid
                WHERE pnpubid = p.oid AND member.oid = ANY(lineage))",
            "prqual IS NOT NULL OR prattrs IS NOT NULL",
        )
    } else {
        ("false", "false")
    };
    format!(
        "WITH RECURSIVE part (oid) AS (
            SELECT {oid}::oid UNION SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = part.oid)
        SELECT format('%s.%I', c.relnamespace::regnamespace, c.relname) AS sql_name, c.relkind AS kind,
            c.relpersistence <> 'p' AS is_unlogged, lineage::int8[], c.relreplident = 'f' AS has_full_identity,
            ARRAY(SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                    AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1])
                WHERE indrelid = c.oid AND indisvalid AND indimmediate
                    AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) AS identity,
            coalesce(p.puballtables, false) OR {is_schema_published}
                OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = ANY(lineage))
                AS is_published,
            ARRAY(SELECT format('%s.%I', listed.relnamespace::regnamespace, listed.relname)
                FROM pg_publication_rel JOIN pg_class listed ON listed.oid = prrelid
                WHERE prpubid = p.oid AND prrelid = ANY(lineage) AND ({is_filtered})) AS filtered,
            c.relrowsecurity AS has_row_security,
            EXISTS (SELECT FROM pg_policy JOIN pg_depend ON classid = 'pg_policy'::regclass AND objid = pg_policy.oid
                WHERE polrelid = c.oid AND polcmd IN ('r', '*')
                    AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user)
                    AND (refclassid = 'pg_class'::regclass AND refobjid <> c.oid OR refclassid = 'pg_proc'::regclass
                        AND (SELECT provolatile <> 'i' FROM pg_proc WHERE pg_proc.oid = refobjid)))
                AS has_policy_with_sources
        FROM part JOIN pg_class c ON c.oid = part.oid
            CROSS JOIN LATERAL (SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid)))
                AS ancestry (lineage)
            LEFT JOIN pg_publication p ON pubname = {publication}
        WHERE c.relpersistence <> 't' ORDER BY c.oid <> {oid}::oid, c.oid"
    )
}

fn attributes_sql(oid: u32) -> String {
    format!(
        "WITH RECURSIVE typed (number, base, modifier) AS (
            SELECT attnum, atttypid, atttypmod FROM pg_attribute
                WHERE attrelid = {oid}::oid AND attnum > 0 AND NOT attisdropped
            UNION ALL SELECT number, typbasetype, typtypmod FROM typed JOIN pg_type ON oid = base AND typtype = 'd')
        SELECT attname AS name, format_type(atttypid, -1) AS sql_type, attgenerated <> '' AS is_generated,
            atttypid::int8 AS type_oid, base::int8 AS base_oid, typname AS base_name, typelem::int8 AS element_oid,
            modifier, typtype = 'e' AS is_enum,
            COALESCE((SELECT c.oid::text FROM pg_collation c WHERE c.oid = attcollation AND NOT collisdeterministic), '')
                AS collation
        FROM typed JOIN pg_type ON oid = base AND typtype <> 'd'
            JOIN pg_attribute ON attrelid = {oid}::oid AND attnum = number
        ORDER BY number"
    )
}
