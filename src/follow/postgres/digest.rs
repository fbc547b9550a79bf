//! Notices DDL, of which the stream says nothing. Any change to a row of the system's catalog gives it a new `xmin`.

use super::catalog::{self, CatalogReading, oid_sql};
use super::gate::wait_until_visible;
use super::position::Lsn;
use super::routines::FIRST_USER_OID;
use super::session::{PostgresSession, oid_array};
use crate::follow::catalog::{Catalog, SqlNames};
use crate::follow::log::Problem;
use parking_lot::Mutex;
use postgres_protocol::escape::escape_literal;
use xxhash_rust::xxh3::xxh3_64;

/// The rows of the system's catalog that a digest covers.
#[derive(PartialEq)]
pub struct DigestScope {
    pub relations: Vec<u32>,
    /// Renaming an enum's label changes rows.
    pub types: Vec<u32>,
    pub publication: String,
    /// From version 15 on, a publication may have schemas, row filters and column lists.
    pub has_publication_filters: bool,
}

impl DigestScope {
    pub async fn empty(loads: &PostgresSession, publication: &str) -> Result<Self, Problem> {
        let is_recent = loads.text("SELECT current_setting('server_version_num')::int >= 150000").await? == "t";
        let publication = publication.into();
        Ok(Self { relations: Vec::new(), types: Vec::new(), publication, has_publication_filters: is_recent })
    }

    pub async fn digest(&self, loads: &PostgresSession) -> Result<u64, Problem> {
        digest_of(loads, &self.queries()).await
    }

    /// Each gives a text for each row.
    fn queries(&self) -> Vec<String> {
        let (relations, types) = (oid_array(&self.relations), oid_array(&self.types));
        let named = format!("pg_publication WHERE pubname = {}", escape_literal(&self.publication));
        let mut sources = vec![
            // TRUNCATE gives a table a new file. That of one partition may not be streamed.
            ("oid, relfilenode", format!("pg_class WHERE oid = ANY({relations})")),
            ("attrelid, attnum", format!("pg_attribute WHERE attrelid = ANY({relations}) AND attnum > 0")),
            ("inhrelid, inhparent", format!("pg_inherits WHERE inhparent = ANY({relations})")),
            ("indexrelid", format!("pg_index WHERE indrelid = ANY({relations}) AND (indisprimary OR indisreplident)")),
            ("oid", format!("pg_policy WHERE polrelid = ANY({relations})")),
            ("oid", format!("pg_rewrite WHERE ev_class = ANY({relations})")),
            ("oid", format!("pg_enum WHERE enumtypid = ANY({types})")),
            ("oid", named.clone()),
            (
                "oid",
                format!("pg_publication_rel WHERE prrelid = ANY({relations}) AND prpubid = (SELECT oid FROM {named})"),
            ),
        ];
        if self.has_publication_filters {
            sources.push(("oid", format!("pg_publication_namespace WHERE pnpubid = (SELECT oid FROM {named})")));
        }
        sources.iter().map(|(key, rows)| format!("SELECT concat_ws(' ', xmin, {key}) FROM {rows}")).collect()
    }
}

/// One function may call any other, so this covers them all, except those that last only for a session.
fn routines_query() -> String {
    format!(
        "SELECT concat(xmin, ' ', oid) FROM pg_proc WHERE oid >= {FIRST_USER_OID} \
            AND pronamespace::regnamespace::text NOT LIKE 'pg\\_temp%'"
    )
}

pub async fn routines_digest(loads: &PostgresSession) -> Result<u64, Problem> {
    digest_of(loads, &[routines_query()]).await
}

async fn digest_of(loads: &PostgresSession, queries: &[String]) -> Result<u64, Problem> {
    Ok(xxh3_64(loads.text(&digest_sql(queries)).await?.as_bytes()))
}

fn digest_sql(queries: &[String]) -> String {
    format!("SELECT sum(hashtextextended(line, 0)) FROM ({}) AS lines (line)", queries.join(" UNION ALL "))
}

/// What the names, operators and casts stand for now.
fn name_queries(names: &SqlNames) -> Vec<String> {
    let relations = names.relations.iter().enumerate();
    let mut queries: Vec<_> =
        relations.map(|(index, name)| format!("SELECT concat({index}, ' ', {})", oid_sql(name))).collect();
    if !names.functions.is_empty() {
        let functions: Vec<_> = names.functions.iter().map(|function| escape_literal(&function.name)).collect();
        queries.push(format!("SELECT concat(xmin, ' ', oid) FROM pg_proc WHERE proname IN ({})", functions.join(", ")));
    }
    let of_user = |table| format!("SELECT concat(xmin, ' ', oid) FROM {table} WHERE oid >= {FIRST_USER_OID}");
    queries.extend(["pg_operator", "pg_cast"].map(of_user));
    queries
}

pub struct CatalogWatch {
    loads: PostgresSession,
    reading: CatalogReading,
    /// One cheap query whose answer changes whenever the catalog may have.
    sql: String,
    /// Its answer from before the catalog was last found unchanged.
    verified: Mutex<Option<String>>,
}

impl CatalogWatch {
    pub async fn start(loads: PostgresSession, catalog: &Catalog, publication: &str) -> Result<Self, Problem> {
        let reading = catalog::read(&loads, &catalog.asked, publication).await?;
        if reading.catalog != *catalog {
            return Err(changed());
        }
        let mut queries = [reading.scope.queries(), name_queries(&catalog.asked)].concat();
        queries.extend(reading.may_run_routines().then(routines_query));
        let watch = Self { loads, reading, sql: digest_sql(&queries), verified: Mutex::new(None) };
        watch.verify().await?;
        Ok(watch)
    }

    pub fn reading(&self) -> &CatalogReading {
        &self.reading
    }

    /// Fails if the catalog has changed.
    pub async fn verify(&self) -> Result<(), Problem> {
        let digest = Some(self.loads.text(&self.sql).await?);
        if *self.verified.lock() == digest {
            return Ok(());
        }
        let CatalogReading { catalog, scope, .. } = &self.reading;
        if catalog::read(&self.loads, &catalog.asked, &scope.publication).await? != self.reading {
            return Err(changed());
        }
        *self.verified.lock() = digest;
        Ok(())
    }

    /// As `verify`, but a standby must first have replayed the DDL before `lsn`.
    pub async fn verify_at(&self, lsn: Lsn) -> Result<(), Problem> {
        wait_until_visible(&self.loads, lsn, &[]).await?;
        self.verify().await
    }
}

fn changed() -> Problem {
    Problem("a followed table, a view, a function or the publication has changed".into())
}
