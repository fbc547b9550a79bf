//! One pass through a policy's SQL and its views, and all that it has found.

use super::graph::{Graph, Node};
use super::scope::{Columns, QueryScope, ScopeField, column_name, spelling};
use super::select;
use crate::follow::catalog::{Catalog, Name, Relation, SqlNames, SqlView, TableId};
use crate::policy::Policy;
use crate::sql::{Driver, read_tree};
use sqlparser::ast::{Cte, Ident, ObjectName};
use std::collections::BTreeSet;

/// A view or CTE is read once for each place that names it, so a short text can stand for a huge one.
const MOST_EXPANSIONS: usize = 500;
const MOST_DEPTH: usize = 32;

const ADVICE: &str = "list the tables that it reads in `follow: {tables: [...]}`, or write `follow: false`";

pub struct QueryReading<'a> {
    pub graph: Graph,
    /// What it looked for in the catalog.
    pub names: SqlNames,
    pub problems: BTreeSet<String>,
    pub view_definitions: BTreeSet<String>,
    /// It may run a function of the user's own.
    pub has_hidden_reads: bool,
    policy: &'a Policy,
    driver: Driver,
    catalog: &'a Catalog,
    /// The key's parts that are no variants, as the SQL writes them.
    parts: Vec<(String, Node)>,
    /// The views and CTEs that are being read, the outermost first.
    open: Vec<Open>,
    open_views: usize,
    expansions: usize,
    /// Each use of a column, in order.
    uses: Vec<Node>,
    has_outer_aggregate: bool,
}

struct Open {
    /// Of its definition, which tells it from others of its name.
    address: usize,
    is_recursive: bool,
}

impl<'a> QueryReading<'a> {
    pub fn of(policy: &'a Policy, driver: Driver, catalog: &'a Catalog) -> Self {
        let mut graph = Graph::default();
        let parts = policy.key.group_parts();
        let parts = parts.map(|part| (format!(":{}", part.name), graph.add_part(part.kind))).collect();
        let mut reading = Self {
            graph,
            names: SqlNames::default(),
            problems: BTreeSet::new(),
            view_definitions: BTreeSet::new(),
            has_hidden_reads: false,
            policy,
            driver,
            catalog,
            parts,
            open: Vec::new(),
            open_views: 0,
            expansions: 0,
            uses: Vec::new(),
            has_outer_aggregate: false,
        };
        let part_names = policy.key.parts.iter().map(|part| part.name.clone()).collect();
        if reading.read(&policy.query, part_names).is_none() {
            reading.note_unreadable("the query");
        }
        for table in reading.listed_tables().unwrap_or_default() {
            if reading.read(&format!("SELECT * FROM {table}"), Vec::new()).is_none() {
                reading.problems.insert(format!("`{table}` in `follow.tables` is not the name of a table"));
            }
        }
        reading
    }

    fn read(&mut self, sql: &str, part_names: Vec<String>) -> Option<Columns> {
        let lowercase = sql.to_lowercase();
        for (_, name) in self.catalog.user_operators.iter().filter(|(sign, _)| lowercase.contains(*sign)) {
            self.note_hidden_reads(format!("{name} is not built in"));
        }
        read_tree(sql, self.driver, part_names, |query| select::query(self, query, &QueryScope::default()))
    }

    fn listed_tables(&self) -> Option<&'a [String]> {
        self.policy.follow.as_ref()?.tables.as_deref()
    }

    pub fn driver(&self) -> Driver {
        self.driver
    }

    pub fn column_name(&self, name: &Ident) -> String {
        column_name(&spelling(name, self.driver), self.driver)
    }

    /// The last two parts. A third can only be PostgreSQL's own database.
    pub fn name(&self, written: &ObjectName) -> Name {
        let mut parts = written.0.iter().rev().filter_map(|part| Some(spelling(part.as_ident()?, self.driver)));
        Name { name: parts.next().unwrap_or_default(), schema: parts.next() }
    }

    pub fn part(&self, placeholder: &str) -> Option<Node> {
        self.parts.iter().find(|(written, _)| written == placeholder).map(|(_, node)| *node)
    }

    pub fn note_uses(&mut self, nodes: impl IntoIterator<Item = Node>) {
        for node in nodes {
            self.graph.note_use(node);
            self.uses.push(node);
        }
    }

    pub fn use_count(&self) -> usize {
        self.uses.len()
    }

    /// Whether a column from before `start` has been used since there were `count` uses.
    pub fn has_outer_use(&self, count: usize, start: Node) -> bool {
        self.uses[count..].iter().any(|node| *node < start)
    }

    /// An aggregate of an outer query's columns may make that query an aggregate.
    pub fn note_outer_aggregate(&mut self) {
        self.has_outer_aggregate = true;
    }

    pub fn has_outer_aggregate(&self) -> bool {
        self.has_outer_aggregate
    }

    /// For SQL whose tables cannot be seen.
    pub fn note_unreadable(&mut self, what: &str) -> Columns {
        self.has_hidden_reads = true;
        if self.listed_tables().is_none_or(<[String]>::is_empty) {
            self.problems.insert(format!("{what} has SQL that the gateway cannot read; {ADVICE}"));
        }
        Columns::unknown()
    }

    fn note_hidden_reads(&mut self, cause: String) {
        self.has_hidden_reads = true;
        if self.listed_tables().is_none() {
            self.problems.insert(format!("{cause}, and may read any table; {ADVICE}"));
        }
    }

    /// Returns whether it is the user's own.
    pub fn note_function(&mut self, function: Name) -> bool {
        const READ_TABLES: [&str; 7] =
            ["query_to_xml", "table_to_xml", "schema_to_xml", "database_to_xml", "ts_stat", "ts_rewrite", "lo_get"];
        let is_users = self.catalog.user_functions.contains(&function);
        if is_users || !self.catalog.asked.functions.contains(&function) {
            self.note_hidden_reads(format!("function `{}` is not built in", written(&function)));
        } else if READ_TABLES.iter().any(|start| function.name.starts_with(start)) {
            self.note_hidden_reads(format!("function `{}` runs a query of its own", written(&function)));
        }
        self.names.functions.insert(function);
        is_users
    }

    /// The columns of a CTE, a table or a view.
    pub fn relation(&mut self, name: &Name, scope: &QueryScope) -> Columns {
        for level in scope.levels().filter(|_| name.schema.is_none()) {
            for (position, cte) in level.ctes.iter().enumerate() {
                let defined = spelling(&cte.alias.name, self.driver);
                if defined == name.name {
                    let ctes = if level.is_recursive { level.ctes } else { &level.ctes[..position] };
                    return self.cte(cte, &QueryScope { ctes, ..*level });
                }
                // Servers and their settings differ on whether these are one name.
                if column_name(&defined, self.driver) == column_name(&name.name, self.driver) {
                    self.problems
                        .insert(format!("`{}` may or may not be the CTE `{defined}`; spell them alike", name.name));
                }
            }
        }
        self.names.relations.insert(name.clone());
        let cause = match self.catalog.relations.get(name) {
            Some(Relation::Table(table)) => return self.table(*table),
            Some(Relation::View(view)) => return self.view(name, view),
            Some(Relation::Unfollowable(cause)) => cause,
            None => "the database shows no such table or view",
        };
        self.problems.insert(format!("`{}` cannot be followed, because {cause}", written(name)));
        Columns::unknown()
    }

    fn table(&mut self, id: TableId) -> Columns {
        let table = &self.catalog.tables[id.0];
        let nodes = self.graph.add_place(id, table, self.open_views > 0);
        if table.has_row_security {
            self.note_uses(nodes.clone());
        }
        let names = table.columns.iter().map(|column| column_name(&column.name, self.driver));
        let fields = names.zip(nodes).map(|(name, node)| ScopeField { name, node: Some(node) }).collect();
        // MySQL's `*` leaves out invisible columns.
        Columns { fields, has_unknown_names: false, has_unknown_order: self.driver == Driver::MySql }
    }

    fn view(&mut self, name: &Name, view: &SqlView) -> Columns {
        self.view_definitions.insert(view.definition.clone());
        let columns = self.expand(std::ptr::from_ref(view).addr(), |reading| {
            reading.open_views += 1;
            let columns = reading.read(&view.definition, Vec::new());
            reading.open_views -= 1;
            columns.unwrap_or_else(|| reading.note_unreadable(&format!("view `{}`", written(name))))
        });
        columns.renamed(view.columns.iter().map(|column| column_name(column, self.driver)).collect())
    }

    fn cte(&mut self, cte: &Cte, scope: &QueryScope) -> Columns {
        let columns = self.expand(std::ptr::from_ref(cte).addr(), |reading| select::query(reading, &cte.query, scope));
        columns.renamed(cte.alias.columns.iter().map(|column| self.column_name(&column.name)).collect())
    }

    /// Reads a definition. No equality passes into or out of one that names itself.
    fn expand(&mut self, address: usize, read: impl FnOnce(&mut Self) -> Columns) -> Columns {
        if let Some(first) = self.open.iter().position(|open| open.address == address) {
            self.open[first..].iter_mut().for_each(|open| open.is_recursive = true);
            return Columns::unknown();
        }
        self.expansions += 1;
        if self.expansions > MOST_EXPANSIONS || self.open.len() == MOST_DEPTH {
            self.problems.insert(format!(
                "the query uses views and CTEs more than {MOST_EXPANSIONS} times, or more than {MOST_DEPTH} deep"
            ));
            return Columns::unknown();
        }
        self.open.push(Open { address, is_recursive: false });
        let columns = read(self);
        if self.open.pop().is_some_and(|open| open.is_recursive) { Columns::unknown() } else { columns }
    }
}

fn written(name: &Name) -> String {
    name.schema.as_ref().map_or_else(|| name.name.clone(), |schema| format!("{schema}.{}", name.name))
}
