//! Tables, views and functions, as the origin's own user sees them.

use super::column::ValueReading;
use super::session::{MySqlSession, literal};
use crate::config::Driver;
use crate::follow::catalog::{Cascade, Catalog, Column, Name, Relation, SqlNames, SqlView, Table, TableId};
use crate::follow::log::Problem;
use crate::sql::quote;
use std::borrow::Cow;
use xxhash_rust::xxh3::xxh3_64;

/// Their rows change only by statements on this server. Those of MEMORY, MERGE or FEDERATED do not.
const LOGGED_ENGINES: [&str; 5] = ["InnoDB", "MyISAM", "Aria", "ROCKSDB", "ARCHIVE"];

/// The server's errors for a schema, a table or a column that the user may not read.
const DENIED: [u16; 3] = [1044, 1142, 1143];

/// Its errors for a call that it took for one of a stored function.
const STORED_FUNCTION: [u16; 5] = [1046, 1305, 1318, 1370, 1630];

/// What it takes to read a table's rows in the binlog, which names no columns.
pub struct Layout {
    pub schema: String,
    pub name: String,
    pub columns: Vec<ColumnLayout>,
    pub is_system_versioned: bool,
}

pub struct ColumnLayout {
    pub reading: ValueReading,
    pub is_generated: bool,
}

pub fn folded(name: &str, ignores_case: bool) -> Cow<'_, str> {
    if ignores_case { name.to_lowercase().into() } else { name.into() }
}

/// Fails if the catalog is no longer this one.
pub async fn confirm(session: &mut MySqlSession, catalog: &Catalog) -> Result<Vec<Layout>, Problem> {
    let (current, layouts) = read(session, &catalog.asked).await?;
    if current == *catalog {
        Ok(layouts)
    } else {
        Err(Problem("a followed table, view or function has changed".into()))
    }
}

/// There is a layout for each of the catalog's tables.
pub async fn read(session: &mut MySqlSession, names: &SqlNames) -> Result<(Catalog, Vec<Layout>), Problem> {
    let [default_schema, row_image] = session.row("SELECT DATABASE(), @@global.binlog_row_image").await?;
    let catalog = Catalog { asked: names.clone(), ..Catalog::default() };
    let mut lookup = CatalogLookup { session, row_image, catalog, layouts: Vec::new() };
    for name in &names.relations {
        if let Some(relation) = lookup.relation(name.schema.as_ref().unwrap_or(&default_schema), &name.name).await? {
            lookup.catalog.relations.insert(name.clone(), relation);
        }
    }
    // Each may add its parents to the list.
    let mut next = 0;
    while next < lookup.layouts.len() {
        lookup.add_cascades(next).await?;
        next += 1;
    }
    inherit_problems(&mut lookup.catalog.tables);
    for name in &names.functions {
        if is_stored_function(lookup.session, name).await? {
            lookup.catalog.user_functions.insert(name.clone());
        }
    }
    Ok((lookup.catalog, lookup.layouts))
}

/// A table whose parent's changes are missed has its own missed too, however long the chain.
fn inherit_problems(tables: &mut [Table]) {
    loop {
        let mut sound = tables.iter().enumerate().filter(|(_, table)| table.problem.is_none());
        let inherited = sound.find_map(|(at, table)| {
            let mut parents = table.cascades.iter().map(|cascade| &tables[cascade.parent.0]);
            parents.find_map(|parent| Some((at, from_parent(&parent.sql_name, parent.problem.as_ref()?))))
        });
        let Some((at, problem)) = inherited else { return };
        tables[at].digest = xxh3_64(&tables[at].digest.to_le_bytes());
        tables[at].problem = Some(problem);
    }
}

fn from_parent(parent: &str, problem: &str) -> String {
    format!("changes cascade to it from {parent}, and {problem}")
}

struct CatalogLookup<'a> {
    session: &'a mut MySqlSession,
    row_image: String,
    catalog: Catalog,
    layouts: Vec<Layout>,
}

impl CatalogLookup<'_> {
    async fn relation(&mut self, schema: &str, name: &str) -> Result<Option<Relation>, Problem> {
        let ignores_case = self.session.ignores_case;
        let fold = |name: &str| folded(name, ignores_case).into_owned();
        let (schema, name) = (fold(schema), fold(name));
        if let Some(at) = self.layouts.iter().position(|table| table.schema == schema && table.name == name) {
            return Ok(Some(Relation::Table(TableId(at))));
        }
        let sql = select("TABLE_NAME, TABLE_TYPE, ENGINE", "TABLES", &schema, &name);
        let found = self.session.rows(&sql).await?.into_iter().find(|[found, _, _]| fold(found) == name);
        let Some([_, kind, engine]) = found else {
            // The catalog hides what the user may not read, though a view may read it.
            return Ok(self.missing_grant(&schema, &name).await?.map(Relation::Unfollowable));
        };
        Ok(Some(match kind.as_str() {
            "VIEW" => self.view(&schema, &name).await?,
            "BASE TABLE" | "SYSTEM VERSIONED" if schema != "mysql" => {
                let is_system_versioned = kind == "SYSTEM VERSIONED";
                self.table(Layout { schema, name, columns: Vec::new(), is_system_versioned }, &engine).await?
            }
            _ => Relation::Unfollowable("the server changes it without logging its rows".into()),
        }))
    }

    async fn missing_grant(&mut self, schema: &str, name: &str) -> Result<Option<String>, Problem> {
        let table = sql_name(schema, name);
        let Err(error) = self.session.bytes(&format!("SELECT * FROM {table} LIMIT 0")).await else { return Ok(None) };
        let Some(code) = error.code else { return Err(error.into()) };
        let user = &self.session.user;
        let advice = format!("the user may not read all of {table}; run: GRANT SELECT ON {table} TO {user}");
        Ok(DENIED.contains(&code).then_some(advice))
    }

    async fn view(&mut self, schema: &str, name: &str) -> Result<Relation, Problem> {
        let [definition] = self.session.row(&select("VIEW_DEFINITION", "VIEWS", schema, name)).await?;
        if definition.is_empty() {
            let (view, user) = (sql_name(schema, name), &self.session.user);
            let advice = format!("the user may not read its definition; run: GRANT SHOW VIEW ON {view} TO {user}");
            return Ok(Relation::Unfollowable(advice));
        }
        let sql = select("COLUMN_NAME", "COLUMNS", schema, name) + " ORDER BY ORDINAL_POSITION";
        let columns = self.session.rows(&sql).await?.into_iter().map(|[name]| name).collect();
        Ok(Relation::View(SqlView { definition, columns }))
    }

    async fn table(&mut self, mut layout: Layout, engine: &str) -> Result<Relation, Problem> {
        let sql_name = sql_name(&layout.schema, &layout.name);
        let fields = "COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME, COLUMN_KEY = 'PRI', EXTRA, \
                      COLLATION_NAME, GENERATION_EXPRESSION, ORDINAL_POSITION";
        let sql = select(fields, "COLUMNS", &layout.schema, &layout.name) + " ORDER BY ORDINAL_POSITION";
        let rows = self.session.rows::<9>(&sql).await?;
        let has_primary_key = rows.iter().any(|[_, _, _, _, is_primary, ..]| is_primary == "1");

        let mut table = Table { sql_name: sql_name.clone(), ..Table::default() };
        // A column that the catalog hides would shift those after it.
        table.problem = self.missing_grant(&layout.schema, &layout.name).await?;
        if table.problem.is_none() && rows.first().is_some_and(|[.., position]| position != "1") {
            let advice = "run: SET PERSIST show_gipk_in_create_table_and_information_schema = ON";
            table.problem = Some(format!("the catalog hides the primary key that the server gave it; {advice}"));
        }
        for [name, data_type, full_type, character_set, is_primary, extra, collation, expression, _] in &rows {
            let reading = ValueReading::of(data_type, full_type, character_set);
            let is_large = data_type.ends_with("blob") || data_type.ends_with("text") || data_type == "json";
            let is_in_image = match self.row_image.as_str() {
                _ if is_primary == "1" || !has_primary_key => true,
                "MINIMAL" => false,
                "NOBLOB" => !is_large,
                _ => true,
            };
            if !is_in_image {
                let scope = if self.session.is_mariadb() { "GLOBAL" } else { "PERSIST" };
                table.full_old_rows_sql = Some(format!("SET {scope} binlog_row_image = FULL"));
            }
            // The binlog does not say how long such a value is.
            if full_type.contains(") /* mariadb-5.3") {
                table.problem = Some(format!("`{name}` has a time format of old; run: ALTER TABLE {sql_name} FORCE"));
            }
            let (is_virtual, is_generated) = (extra.contains("VIRTUAL"), !expression.is_empty());
            table.columns.push(Column {
                name: name.clone(),
                kind: reading.kind(),
                sql_type: reading.cast_type().unwrap_or(full_type).into(),
                collation: collation.clone(),
                is_in_old_rows: is_in_image && !is_virtual,
                is_generated,
            });
            layout
                .columns
                .push(ColumnLayout { reading: if is_virtual { ValueReading::Unknown } else { reading }, is_generated });
        }
        if !LOGGED_ENGINES.contains(&engine) {
            table.problem = Some(format!(
                "its engine is {engine}, whose rows can change without the binlog; \
                 run: ALTER TABLE {sql_name} ENGINE = InnoDB"
            ));
        }
        let facts = format!(
            "{sql_name} {engine} {} {} {}",
            layout.is_system_versioned,
            table.problem.is_some(),
            rows.concat().join("\0")
        );
        table.digest = xxh3_64(facts.as_bytes());
        self.catalog.tables.push(table);
        self.layouts.push(layout);
        Ok(Relation::Table(TableId(self.layouts.len() - 1)))
    }

    /// MySQL 9.6 logs cascades, but an option turns that off, so they are listed there too.
    async fn add_cascades(&mut self, child: usize) -> Result<(), Problem> {
        let fields =
            "CONSTRAINT_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, COLUMN_NAME, REFERENCED_COLUMN_NAME";
        let sql = select(fields, "KEY_COLUMN_USAGE", &self.layouts[child].schema, &self.layouts[child].name)
            + " AND REFERENCED_TABLE_NAME IS NOT NULL ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION";
        let rows = self.session.rows::<5>(&sql).await?;
        if rows.is_empty() || self.catalog.tables[child].problem.is_some() {
            return Ok(());
        }
        // MariaDB hides REFERENTIAL_CONSTRAINTS from a user who may only read.
        let [_, definition] =
            self.session.row(&format!("SHOW CREATE TABLE {}", self.catalog.tables[child].sql_name)).await?;
        let keys: Vec<_> = rows.chunk_by(|one, other| one[0] == other[0]).collect();
        for key in keys {
            let [constraint, schema, name, ..] = &key[0];
            if !may_cascade(&definition, constraint) {
                continue;
            }
            let cascade = match self.relation(schema, name).await? {
                Some(Relation::Table(parent)) => self.cascade(child, parent, key),
                Some(Relation::Unfollowable(why)) => Err(why),
                // It was dropped with the checks off. The poll finds it if it comes back.
                Some(Relation::View(_)) | None => continue,
            };
            let table = &mut self.catalog.tables[child];
            table.digest =
                xxh3_64(format!("{} {} {}", table.digest, cascade.is_ok(), key.concat().join("\0")).as_bytes());
            match cascade {
                Ok(cascade) => table.cascades.push(cascade),
                Err(why) => table.problem = Some(from_parent(&sql_name(schema, name), &why)),
            }
        }
        Ok(())
    }

    fn cascade(&self, child: usize, parent: TableId, key: &[[String; 5]]) -> Result<Cascade, String> {
        let (child, parent_table) = (&self.catalog.tables[child], &self.catalog.tables[parent.0]);
        let find = |table: &Table, name: &str| {
            let found = table.columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase());
            found.ok_or_else(|| table.problem.clone().unwrap_or(format!("{} has no column `{name}`", table.sql_name)))
        };
        let columns = key.iter().map(|[.., own, referred]| Ok((find(child, own)?, find(parent_table, referred)?)));
        Ok(Cascade { parent, columns: columns.collect::<Result<_, String>>()? })
    }
}

/// `definition` is from SHOW CREATE TABLE, which has a line for each constraint.
fn may_cascade(definition: &str, constraint: &str) -> bool {
    let start = format!("CONSTRAINT {} FOREIGN KEY", quote(constraint, Driver::MySql));
    let line = definition.lines().find_map(|line| line.trim_start().strip_prefix(&start));
    line.is_none_or(|line| [" CASCADE", " SET NULL", " SET DEFAULT"].iter().any(|action| line.contains(action)))
}

/// The catalog hides a function that only a view's definer may call, so the server is also asked to resolve the name.
async fn is_stored_function(session: &mut MySqlSession, function: &Name) -> Result<bool, Problem> {
    let name = &function.name;
    if function.schema.is_some() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Ok(true);
    }
    let listed = format!(
        "SELECT 1 FROM information_schema.ROUTINES \
         WHERE ROUTINE_SCHEMA = DATABASE() AND ROUTINE_TYPE = 'FUNCTION' AND ROUTINE_NAME = {}",
        literal(name)
    );
    if !session.bytes(&listed).await?.is_empty() {
        return Ok(true);
    }
    let Err(error) = session.prepare(format!("SELECT {name}()")).await else { return Ok(false) };
    error.code.map(|code| STORED_FUNCTION.contains(&code)).ok_or_else(|| error.into())
}

fn select(fields: &str, from: &str, schema: &str, name: &str) -> String {
    let (schema, name) = (literal(schema), literal(name));
    format!("SELECT {fields} FROM information_schema.{from} WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {name}")
}

fn sql_name(schema: &str, name: &str) -> String {
    format!("{}.{}", quote(schema, Driver::MySql), quote(name, Driver::MySql))
}
