//! Connections for the follower's own queries.

use super::position::{BinlogPlace, Head};
use crate::follow::log::Problem;
use crate::origin::MySqlServer;
use parking_lot::Mutex;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row, SqlSafeStr};
use std::sync::Arc;
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_64;

/// For connecting, and for each query.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Each kind of server runs the comment that is meant for it. MariaDB has no UUID. A change of MySQL's GTID mode makes
/// it another server, since the gate could not wait for the transactions from before.
pub const IDENTITY: &str = "SELECT CONCAT_WS(' ', @@server_id /*M! , @@hostname, @@port, @@datadir */ \
                            /*!50700 , @@server_uuid, @@gtid_mode */)";

pub struct QueryError {
    /// The server's number for the error, if the server gave it.
    pub code: Option<u16>,
    text: String,
}

impl QueryError {
    fn timed_out() -> Self {
        Self { code: None, text: format!("the database did not answer within {TIMEOUT:?}") }
    }
}

impl From<sqlx::Error> for QueryError {
    fn from(error: sqlx::Error) -> Self {
        let from_server = error.as_database_error().and_then(|error| error.try_downcast_ref::<MySqlDatabaseError>());
        Self { code: from_server.map(MySqlDatabaseError::number), text: error.to_string() }
    }
}

impl From<QueryError> for Problem {
    fn from(error: QueryError) -> Self {
        Self(error.text)
    }
}

pub struct MySqlSession {
    connection: MySqlConnection,
    /// A hash of `IDENTITY`.
    pub server: u64,
    pub identity: String,
    pub version: String,
    /// Whether the names of schemas and tables compare without regard to case.
    pub ignores_case: bool,
    /// As GRANT spells it.
    pub user: String,
}

impl MySqlSession {
    pub async fn connect(server: &MySqlServer) -> Result<Self, Problem> {
        let attempt = tokio::time::timeout(TIMEOUT, server.connect(TIMEOUT)).await;
        let connection = attempt.map_err(|_| QueryError::timed_out())?;
        let connection = connection.map_err(|failure| Problem(failure.cause))?;
        let (identity, version, user) = Default::default();
        let mut session = Self { connection, server: 0, identity, version, ignores_case: false, user };
        // These decide how a literal is read, and how SHOW CREATE TABLE quotes.
        session.bytes("SET SESSION sql_mode = '', sql_quote_show_create = 1").await?;
        let facts = format!("{IDENTITY}, VERSION(), @@lower_case_table_names, CURRENT_USER()");
        let [identity, version, lower_case, user] = session.row(&facts).await?;
        let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
        let user = format!("{}@{}", literal(name), literal(host));
        let server = xxh3_64(identity.as_bytes());
        Ok(Self { server, identity, version, ignores_case: lower_case != "0", user, ..session })
    }

    /// Spares the server a warning about an aborted connection.
    pub async fn close(self) {
        let _ = tokio::time::timeout(TIMEOUT, self.connection.close()).await;
    }

    pub fn is_mariadb(&self) -> bool {
        self.version.contains("MariaDB")
    }

    pub fn is_mysql_before(&self, version: [u32; 3]) -> bool {
        let numbers = self.version.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
        !self.is_mariadb() && numbers.lt(version)
    }

    /// A null is empty.
    pub async fn bytes(&mut self, sql: &str) -> Result<Vec<Vec<Vec<u8>>>, QueryError> {
        let query = self.connection.fetch_all(AssertSqlSafe(sql.to_owned()));
        let rows = tokio::time::timeout(TIMEOUT, query).await.map_err(|_| QueryError::timed_out())??;
        let mut all = Vec::new();
        for row in rows {
            let cells = (0..row.len()).map(|at| row.try_get_unchecked::<Option<Vec<u8>>, _>(at));
            all.push(cells.map(|cell| cell.map(Option::unwrap_or_default)).collect::<Result<_, _>>()?);
        }
        Ok(all)
    }

    /// The first `N` cells of each row.
    pub async fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>, QueryError> {
        let text = |cell: Option<&Vec<u8>>| cell.map(|cell| String::from_utf8_lossy(cell).into()).unwrap_or_default();
        Ok(self.bytes(sql).await?.iter().map(|row| std::array::from_fn(|at| text(row.get(at)))).collect())
    }

    /// Without a row, each cell is empty.
    pub async fn row<const N: usize>(&mut self, sql: &str) -> Result<[String; N], QueryError> {
        Ok(self.rows(sql).await?.pop().unwrap_or_else(|| std::array::from_fn(|_| String::new())))
    }

    /// Has the server resolve the query's names, without running it.
    pub async fn prepare(&mut self, sql: String) -> Result<(), QueryError> {
        let prepared = self.connection.prepare(AssertSqlSafe(sql).into_sql_str());
        tokio::time::timeout(TIMEOUT, prepared).await.map_err(|_| QueryError::timed_out())??;
        Ok(())
    }

    /// The last file and its length, then the schemas that alone are logged, and those that are not.
    pub async fn binlog_status(&mut self) -> Result<[String; 4], QueryError> {
        let has_old_name = self.is_mariadb() || self.is_mysql_before([8, 2, 0]);
        self.row(if has_old_name { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" }).await
    }

    pub async fn head(&mut self) -> Result<Head, Problem> {
        let [file, offset, ..] = self.binlog_status().await?;
        match (BinlogPlace::parse(&file, &offset), file.rsplit_once('.')) {
            (Some(place), Some((base_name, _))) => Ok(Head { place, base_name: base_name.into() }),
            _ => Err(Problem("the server has no binlog".into())),
        }
    }
}

/// Keeps one session between uses. One whose query failed or was cancelled is not given back, and so is closed.
pub struct Sessions {
    address: Arc<MySqlServer>,
    idle: Mutex<Option<MySqlSession>>,
    /// The one server whose answers count, if it matters which.
    server: Option<u64>,
}

impl Sessions {
    pub fn new(address: Arc<MySqlServer>, first: MySqlSession, server: Option<u64>) -> Self {
        Self { address, idle: Mutex::new(Some(first)), server }
    }

    pub async fn take(&self) -> Result<MySqlSession, Problem> {
        let idle = self.idle.lock().take();
        match idle {
            Some(session) => Ok(session),
            None => self.connect().await,
        }
    }

    pub fn keep(&self, session: MySqlSession) {
        *self.idle.lock() = Some(session);
    }

    /// A session beside the one that is kept.
    pub async fn connect(&self) -> Result<MySqlSession, Problem> {
        let session = MySqlSession::connect(&self.address).await?;
        if self.server.is_some_and(|server| server != session.server) {
            return Err(another_server());
        }
        Ok(session)
    }
}

pub fn another_server() -> Problem {
    Problem("the URL of the binlog has led to more than one server; `follow.url` must name the primary alone".into())
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
