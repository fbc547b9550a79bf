//! A session on MySQL or MariaDB.

mod replication;

pub use replication::connect as connect_for_binlog;

use super::cause;
use super::parameters::{self, ParameterRules, Parameters, Refused};
use super::relay::{DatabaseProtocol, Relay, RelayTarget};
use super::tls::{Mode, OriginTls, Spelling};
use crate::config::Secret;
use crate::origin::failure::Failure;
use percent_encoding::percent_decode_str;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, Row};
use std::time::Duration;

const RULES: ParameterRules = ParameterRules {
    honoured: &[
        &["ssl-mode", "sslmode"],
        &["ssl-ca", "sslca"],
        &["ssl-cert", "sslcert"],
        &["ssl-key", "sslkey"],
        &["tls-sni-servername"],
        &["socket"],
        &["collation"],
        &["statement-cache-capacity"],
    ],
    refused: &[
        Refused {
            names: &["tls", "ssl", "usessl", "requiressl", "sslaccept", "ssl-verify-server-cert"],
            unless: &[],
            advice: "write `ssl-mode=verify_identity`, or another `ssl-mode`",
        },
        Refused {
            names: &["charset", "characterencoding"],
            unless: &["utf8mb4", "utf8mb3", "utf8", "utf-8"],
            advice: "answers are UTF-8, to which the server converts any column; write `charset=utf8mb4`",
        },
        Refused {
            names: &["timezone", "time-zone", "time_zone", "servertimezone", "loc"],
            unless: &["+00:00", "utc", "z"],
            advice: "sessions are in UTC; leave it out, and use CONVERT_TZ in the query",
        },
        Refused { names: &["unix_socket", "socketpath"], unless: &[], advice: "write `socket=FILE`" },
        Refused {
            names: &["user", "password", "host", "port", "database"],
            unless: &[],
            advice: "write mysql://USER:PASSWORD@HOST:PORT/DATABASE",
        },
        Refused {
            names: &["timeout", "connect_timeout", "connecttimeout"],
            unless: &[],
            advice: "set the origin's `timeout`",
        },
    ],
};

const TLS: Spelling = Spelling {
    mode: "ssl-mode",
    modes: &[
        ("disabled", Mode::Off),
        ("preferred", Mode::IfOffered),
        ("required", Mode::Required),
        ("verify_ca", Mode::VerifyCa),
        ("verify_identity", Mode::VerifyName),
    ],
    ca: "ssl-ca",
    cert: "ssl-cert",
    key: "ssl-key",
};

pub struct Server {
    options: MySqlConnectOptions,
    /// The one in `options`, which does not give it back.
    password: Option<Secret>,
    tls: OriginTls,
    /// What the certificate is for.
    name: String,
    /// The session's collation, where the URL names its three-byte twin.
    widened_collation: Option<String>,
}

impl Server {
    pub fn parse(url: &str, password: Option<&Secret>) -> Result<Self, String> {
        let url = parameters::parse_url(url)?;
        let parameters = Parameters::read(&url, &RULES)?;
        parameters.parsed::<usize>("statement-cache-capacity", "a number")?;
        let tls = OriginTls::read(&parameters, &TLS)?;
        if tls.has_ca_file() && parameters.get("socket").is_some() {
            return Err("`ssl-ca` is not supported with `socket`, which needs no TLS; leave one out".into());
        }
        let mut options: MySqlConnectOptions = parameters::options(&url)?;
        // sqlx would change the SQL mode, and with it the meaning of `||`.
        options = options.pipes_as_concat(false).no_engine_substitution(false);
        options = options.charset("utf8mb4").timezone(Some("+00:00".into()));
        let in_url = url.password().map(|text| Secret::new(percent_decode_str(text).decode_utf8_lossy().into_owned()));
        let password = password.cloned().or(in_url);
        if let Some(password) = &password {
            options = options.password(password.expose());
        }
        let widened_collation = parameters.get("collation").map(widen).transpose()?.flatten();
        if let Some(collation) = &widened_collation {
            options = options.collation(collation);
        }
        let name = parameters.get("tls-sni-servername").unwrap_or(options.get_host()).to_owned();
        Ok(Self { options, password, tls, name, widened_collation })
    }

    pub fn identity(&self) -> String {
        let options = &self.options;
        let place = options.get_socket().map_or(options.get_host().into(), |path| path.display().to_string());
        let (user, port, database) = (options.get_username(), options.get_port(), options.get_database());
        let collation = self.widened_collation.as_ref().map(|name| format!("?collation={name}"));
        format!("mysql://{user}@{place}:{port}/{}{}", database.unwrap_or_default(), collation.unwrap_or_default())
    }

    pub async fn connect(&self, timeout: Duration) -> Result<MySqlConnection, Failure> {
        self.start_session(timeout).await.map_err(cause::explain)
    }

    async fn start_session(&self, timeout: Duration) -> sqlx::Result<MySqlConnection> {
        let mut connection = self.open().await?;
        let version: String = connection.fetch_one("SELECT VERSION()").await?.try_get_unchecked(0)?;
        connection.execute(AssertSqlSafe(session(&version, timeout))).await?;
        Ok(connection)
    }

    async fn open(&self) -> sqlx::Result<MySqlConnection> {
        let options = self.options.clone();
        if let Some(config) = self.tls.ca_file_config().await? {
            let (host, port) = (options.get_host(), options.get_port());
            let relay =
                Relay::start(RelayTarget { protocol: DatabaseProtocol::MySql, host, port, name: &self.name }, config)
                    .await?;
            let options = options.host(&relay.address.ip().to_string()).port(relay.address.port());
            let options = options.ssl_client_cert_from_pem(&relay.cert).ssl_client_key_from_pem(&relay.key);
            return relay.finish(options.ssl_mode(MySqlSslMode::Required).connect().await).await;
        }
        // sqlx would read `system` as a file's name.
        let mut options = options.ssl_ca_from_pem(Vec::new()).ssl_mode(match self.tls.mode {
            Mode::Off => MySqlSslMode::Disabled,
            Mode::IfOffered => MySqlSslMode::Preferred,
            Mode::Required => MySqlSslMode::Required,
            Mode::VerifyCa | Mode::VerifyName => MySqlSslMode::VerifyIdentity,
        });
        if let Some((cert, key)) = self.tls.client_pem().await? {
            options = options.ssl_client_cert_from_pem(cert).ssl_client_key_from_pem(key);
        }
        options.connect().await
    }
}

/// Sessions are in utf8mb4, or an emoji would arrive as `?`. This gives the collation to use there, if it is another.
fn widen(collation: &str) -> Result<Option<String>, String> {
    match collation.to_lowercase().split_once('_') {
        Some(("utf8mb4", _)) => Ok(None),
        Some(("utf8" | "utf8mb3", rules)) => Ok(Some(format!("utf8mb4_{rules}"))),
        _ => Err("the URL's `collation` must be one of utf8mb4, such as `utf8mb4_general_ci`".into()),
    }
}

/// Overrides each default of the server, or of its `init_connect`, that would let a wrong answer be cached.
fn session(version: &str, timeout: Duration) -> String {
    let millis = timeout.as_millis().max(1);
    let mut settings = vec![
        // Without it, a session reads one snapshot for ever.
        "autocommit = 1".to_owned(),
        // These two cut a result short, with no error.
        format!("sql_select_limit = {}", u64::MAX),
        format!("group_concat_max_len = {}", 1 << 30),
        // With it, `id IS NULL` may find a row.
        "sql_auto_is_null = 0".to_owned(),
        format!("lock_wait_timeout = {}", millis.div_ceil(1000)),
    ];
    if version.contains("MariaDB") {
        settings.push(format!("max_statement_time = {}", millis as f64 / 1000.0));
        // MariaDB ends a recursive query there with the rows so far. MySQL reports an error.
        settings.push(format!("max_recursive_iterations = {}", u32::MAX));
        // A date there would read system-versioned tables as they were then.
        settings.push("system_versioning_asof = DEFAULT".into());
    } else {
        settings.push(format!("max_execution_time = {millis}"));
    }
    format!(
        "ROLLBACK AND NO CHAIN NO RELEASE; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; \
         SET SESSION {}",
        settings.join(", ")
    )
}
