//! A database of one test's own: MariaDB, PostgreSQL or SQLite.

mod held_commits;
mod server;
mod session;

use super::process::{Process, eventually, free_port};
use cachegate::config::{BreakerConfig, Driver, FollowConfig, OriginConfig, Secret};
use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{AssertSqlSafe, MySqlPool, PgPool, Row, SqlitePool};
use std::path::PathBuf;
use std::time::Duration;
use tempfile::TempDir;

/// Makes a test on MariaDB and one on PostgreSQL from each `async fn NAME(database: Database)`.
macro_rules! on_each_server {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            on_database!($test, mariadb, MySql, ignore = "needs MariaDB");
            on_database!($test, postgres, Postgres, ignore = "needs PostgreSQL");
        })+
    };
}

/// As `on_each_server`, and one on SQLite.
macro_rules! on_each_database {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            on_database!($test, mariadb, MySql, ignore = "needs MariaDB");
            on_database!($test, postgres, Postgres, ignore = "needs PostgreSQL");
            on_database!($test, sqlite, Sqlite);
        })+
    };
}

/// As `on_each_database`, for a test that also starts Redis.
macro_rules! on_each_database_with_redis {
    ($test:ident) => {
        mod $test {
            on_database!($test, mariadb, MySql, ignore = "needs Redis and MariaDB");
            on_database!($test, postgres, Postgres, ignore = "needs Redis and PostgreSQL");
            on_database!($test, sqlite, Sqlite, ignore = "needs Redis");
        }
    };
}

macro_rules! on_database {
    ($test:ident, $name:ident, $driver:ident $(, $attribute:meta)?) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])?
        async fn $name() {
            super::$test($crate::support::database::Database::start(cachegate::config::Driver::$driver).await).await;
        }
    };
}

enum Client {
    MySql(MySqlPool),
    Postgres(PgPool),
    Sqlite(SqlitePool),
}

pub struct Database {
    pub driver: Driver,
    port: u16,
    client: Client,
    process: Option<Process>,
    folder: TempDir,
}

impl Database {
    /// An empty database. Its user has every right and no password.
    pub async fn start(driver: Driver) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let url = url(driver, port, &folder);
        let client = match driver {
            Driver::MySql => Client::MySql(MySqlPool::connect_lazy(&url).unwrap()),
            Driver::Postgres => Client::Postgres(PgPool::connect_lazy(&format!("{url}?sslmode=disable")).unwrap()),
            Driver::Sqlite => {
                // A second connection could meet DDL with an outdated schema.
                let pool = SqlitePoolOptions::new().max_connections(1);
                Client::Sqlite(pool.connect_lazy(&format!("{url}?mode=rwc")).unwrap())
            }
        };
        let mut database = Self { driver, port, client, process: None, folder };
        if driver == Driver::Sqlite {
            database.execute("PRAGMA journal_mode = WAL").await;
        } else {
            server::install(driver, database.folder.path()).await;
            database.restart().await;
        }
        database
    }

    /// A streaming standby of this PostgreSQL.
    pub async fn standby(&self) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        server::install_standby(folder.path(), self.port).await;
        let pool = PgPool::connect_lazy(&format!("{}?sslmode=disable", url(self.driver, port, &folder))).unwrap();
        let mut standby = Self { driver: self.driver, port, client: Client::Postgres(pool), process: None, folder };
        standby.restart().await;
        standby
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        self.url_through(self.port)
    }

    /// A server's URL with another `login` (`user` or `user:password`), host and parameters.
    pub fn url_with(&self, login: &str, host: &str, parameters: &str) -> String {
        let (scheme, name) = if self.driver == Driver::MySql { ("mysql", "shop") } else { ("postgres", "postgres") };
        format!("{scheme}://{login}@{host}:{}/{name}?{parameters}", self.port)
    }

    /// The URL by way of a proxy on `port`.
    pub fn url_through(&self, port: u16) -> String {
        url(self.driver, port, &self.folder)
    }

    /// The folder of PostgreSQL's socket file, or MariaDB's socket file.
    pub fn socket(&self) -> PathBuf {
        self.folder.path().join(if self.driver == Driver::Postgres { "" } else { "data/server.sock" })
    }

    /// Restarts the server with TLS. All three are PEM, and `client_ca` signs the certificates of clients.
    pub async fn serve_tls(&mut self, cert: &str, key: &str, client_ca: &str) {
        server::write_tls_files(self.folder.path(), [cert, key, client_ca]);
        self.restart().await;
    }

    /// Makes a user that may read every table there is, and must give its password.
    pub async fn create_reader(&self, password: &str) {
        self.execute(&match self.driver {
            Driver::MySql => format!(
                "CREATE USER reader@localhost IDENTIFIED BY '{password}'; GRANT SELECT ON shop.* TO reader@localhost"
            ),
            _ => format!("CREATE USER reader PASSWORD '{password}' IN ROLE pg_read_all_data"),
        })
        .await;
    }

    /// Starts PgBouncer before this PostgreSQL, with one more line of settings, and returns its URL too.
    pub async fn pooler(&self, setting: &str) -> (Process, String) {
        let port = free_port();
        let mut process = server::spawn_pooler(self.folder.path(), port, self.port, setting);
        process.listening(port).await;
        (process, self.url_through(port))
    }

    /// The defaults, but with a timeout that a busy machine does not reach.
    pub fn origin_config(&self) -> OriginConfig {
        OriginConfig {
            driver: self.driver,
            url: Secret::new(self.url()),
            password: None,
            max_connections: 16,
            timeout: Duration::from_secs(20),
            max_queries_per_second: None,
            replica_lag: Duration::ZERO,
            slow_query: Duration::from_secs(10),
            breaker: BreakerConfig { failures: 5, probe_every: Duration::from_millis(200) },
            follow: None,
        }
    }

    /// An origin whose loads read `loads_url`, and whose change log is read at `log_url`.
    pub fn followed_config(&self, loads_url: &str, log_url: &str) -> OriginConfig {
        let (url, max_lag) = (Secret::new(log_url), Duration::from_secs(5));
        let follow = FollowConfig { url, password: None, max_lag, publication: "cachegate".into() };
        OriginConfig { url: Secret::new(loads_url), follow: Some(follow), ..self.origin_config() }
    }

    /// Only PostgreSQL needs that in order to be followed.
    pub async fn publish_all_tables(&self) {
        if self.driver == Driver::Postgres {
            self.execute("CREATE PUBLICATION cachegate FOR ALL TABLES").await;
        }
    }

    /// Runs one or more statements, which must succeed.
    pub async fn execute(&self, sql: &str) {
        self.rows(sql).await;
    }

    /// Each cell in the database's own text form, with `NULL` for a null.
    pub async fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        macro_rules! read {
            ($pool:expr) => {{
                let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all($pool).await;
                let rows = rows.unwrap_or_else(|error| panic!("{error}, in {sql:.500}"));
                let text = |cell: Option<String>| cell.unwrap_or("NULL".into());
                rows.iter().map(|row| (0..row.len()).map(|at| text(row.get_unchecked(at))).collect()).collect()
            }};
        }
        match &self.client {
            Client::MySql(pool) => read!(pool),
            Client::Postgres(pool) => read!(pool),
            Client::Sqlite(pool) => read!(pool),
        }
    }

    /// Makes `product (id, name)`, with the rows `(1, 'product 1')` up to `count`.
    pub async fn create_products(&self, count: u64) {
        let name = if self.driver == Driver::MySql { "CONCAT('product ', n)" } else { "'product ' || n" };
        let uncapped = if self.driver == Driver::MySql { server::UNCAPPED_RECURSION } else { "" };
        self.execute(&format!(
            "CREATE TABLE product (id BIGINT PRIMARY KEY, name TEXT); {uncapped}
             INSERT INTO product WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < {count})
             SELECT n, {name} FROM up WHERE n <= {count}"
        ))
        .await;
    }

    pub async fn rename(&self, id: u64, name: &str) {
        self.execute(&format!("UPDATE product SET name = '{name}' WHERE id = {id}")).await;
    }

    /// How many prepared statements the server has begun to run since it started. Those are the gateways'
    /// queries and key scans: session set-up and this type's own SQL are sent as plain text.
    pub async fn queries(&self) -> u64 {
        match self.driver {
            Driver::MySql => self.rows("SHOW GLOBAL STATUS LIKE 'Com_stmt_execute'").await[0][1].parse().unwrap(),
            Driver::Postgres => {
                let log = self.process().log();
                // The driver looks types up in the catalog.
                log.split("LOG:  ")
                    .filter(|entry| entry.starts_with("execute ") && !entry.contains("pg_catalog"))
                    .count() as u64
            }
            Driver::Sqlite => panic!("SQLite keeps no count of queries; use on_each_server"),
        }
    }

    pub async fn is_mariadb(&self) -> bool {
        self.driver == Driver::MySql && self.rows("SELECT VERSION()").await[0][0].contains("MariaDB")
    }

    /// Ends the server as a crash would.
    pub fn stop(&mut self) {
        // After SIGKILL, PostgreSQL would leave its shared memory behind.
        let signal = if self.driver == Driver::Postgres { "QUIT" } else { "KILL" };
        if let Some(mut process) = self.process.take() {
            process.end(signal);
        }
    }

    /// Starts the server again, on the same port and with the same data.
    pub async fn restart(&mut self) {
        self.restart_with(&[]).await;
    }

    /// The options come after the usual ones, and last until the next restart.
    pub async fn restart_with(&mut self, options: &[&str]) {
        self.stop();
        let url = self.url();
        let process = self.process.insert(server::spawn(self.driver, self.folder.path(), self.port, options));
        process.listening(self.port).await;
        eventually("the database answers", async || server::ready(self.driver, &url).await.is_ok()).await;
    }

    /// The server keeps its connections, but does nothing until `thaw`.
    pub fn freeze(&self) {
        self.process().pause();
    }

    pub fn thaw(&self) {
        self.process().resume();
    }

    fn process(&self) -> &Process {
        self.process.as_ref().expect("a running server")
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let (Driver::Postgres, Some(process)) = (self.driver, &mut self.process) {
            process.end("QUIT");
        }
    }
}

/// Without TLS, so that a proxy can tell one reply from another.
fn url(driver: Driver, port: u16, folder: &TempDir) -> String {
    match driver {
        Driver::MySql => format!("mysql://root@127.0.0.1:{port}/shop?ssl-mode=disabled"),
        Driver::Postgres => format!("postgres://postgres@127.0.0.1:{port}/postgres"),
        Driver::Sqlite => format!("sqlite://{}", folder.path().join("shop.db").display()),
    }
}
