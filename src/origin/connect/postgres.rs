//! A session on PostgreSQL, directly or behind a pooler.

mod rules;
mod settings;
mod socket;

pub use socket::Login;

use super::relay::{DatabaseProtocol, Relay, RelayTarget};
use super::tls::{Mode, OriginTls};
use super::{cause, parameters};
use crate::config::{SEVERAL_HOSTS, Secret};
use crate::origin::driver::postgres::PostgresConnection;
use crate::origin::failure::Failure;
use crate::socket::Socket;
use settings::Settings;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, Row};
use std::time::Duration;
use url::Url;

pub struct Server {
    options: PgConnectOptions,
    /// The same without the URL's `options`, for a pooler that takes none.
    bare_options: PgConnectOptions,
    settings: Settings,
    tls: OriginTls,
    /// Where to connect, in place of what the host resolves to.
    hostaddr: Option<String>,
}

impl Server {
    pub fn parse(url: &str, password: Option<&Secret>) -> Result<Self, String> {
        let url = parameters::parse_url(url)?;
        let parameters = rules::read(&url)?;
        let mut tls = OriginTls::read(&parameters, &rules::TLS)?;
        let mut bare_url = url.clone();
        let kept = url.query_pairs().filter(|(name, _)| !name.starts_with("options"));
        bare_url.query_pairs_mut().clear().extend_pairs(kept);
        let (options, bare_options) = (options(&url, password)?, options(&bare_url, password)?);
        if options.get_host().contains(',') {
            return Err(SEVERAL_HOSTS.into());
        }
        // PostgreSQL has no TLS on a socket file, so psql too asks for none there.
        if options.get_socket().is_some() || options.get_host().starts_with('/') {
            tls = OriginTls::off();
        }
        let settings = Settings::read(options.get_options().unwrap_or_default())?;
        Ok(Self { options, bare_options, settings, tls, hostaddr: parameters.get("hostaddr").map(str::to_owned) })
    }

    pub fn identity(&self) -> String {
        let options = &self.options;
        let place = options.get_socket().map_or(options.get_host().into(), |path| path.display().to_string());
        let (user, port, database) = (options.get_username(), options.get_port(), options.get_database());
        let settings = options.get_options().map(|settings| format!("?options={settings}"));
        format!("postgres://{user}@{place}:{port}/{}{}", database.unwrap_or_default(), settings.unwrap_or_default())
    }

    pub async fn connect(&self, timeout: Duration) -> Result<PostgresConnection, Failure> {
        self.connect_to_server_or_pooler(timeout).await.map_err(cause::explain)
    }

    /// For a client other than sqlx.
    pub fn login(&self) -> Login {
        Login::of(&self.options)
    }

    /// For a client other than sqlx: it has TLS as the URL asks, and is ready for the start-up message.
    pub async fn socket(&self) -> Result<Box<dyn Socket>, Failure> {
        socket::open(&self.options, self.hostaddr.as_deref(), &self.tls).await.map_err(cause::explain)
    }

    async fn connect_to_server_or_pooler(&self, timeout: Duration) -> sqlx::Result<PostgresConnection> {
        // A pooler refuses these settings, or ignores them.
        match self.open(self.options.clone().options(self.settings.added(timeout))).await {
            Ok(mut connection) => {
                const APPLIED: &str = "SELECT count(*) = 2 FROM pg_catalog.pg_settings WHERE source = 'client' \
                    AND name IN ('default_transaction_read_only', 'statement_timeout')";
                if connection.fetch_one(APPLIED).await?.try_get(0)? {
                    return Ok(PostgresConnection::new(connection, None));
                }
                connection.close().await?;
            }
            Err(error) if refuses_options(&error) => {}
            Err(error) => return Err(error),
        }
        self.connect_to_pooler(timeout).await
    }

    async fn connect_to_pooler(&self, timeout: Duration) -> sqlx::Result<PostgresConnection> {
        // A proxy may pick the server by words in `options` that are no settings.
        let options = if self.settings.has_other_words { &self.options } else { &self.bare_options };
        let mut connection = self.open(options.clone().statement_cache_capacity(0)).await?;
        // A pooler also takes connections while its server is down, and a setting may be wrong.
        let begin = self.settings.begin(timeout);
        connection.execute(sqlx::AssertSqlSafe(format!("{begin}; ROLLBACK"))).await?;
        Ok(PostgresConnection::new(connection, Some(begin.into())))
    }

    async fn open(&self, options: PgConnectOptions) -> sqlx::Result<PgConnection> {
        if let Some(config) = self.tls.ca_file_config().await? {
            let (name, port) = (options.get_host(), options.get_port());
            let host = self.hostaddr.as_deref().unwrap_or(name);
            let relay =
                Relay::start(RelayTarget { protocol: DatabaseProtocol::Postgres, host, port, name }, config).await?;
            let options = options.hostaddr(relay.address.ip()).port(relay.address.port());
            let options = options.ssl_client_cert_from_pem(&relay.cert).ssl_client_key_from_pem(&relay.key);
            return relay.finish(options.ssl_mode(PgSslMode::Require).connect().await).await;
        }
        // sqlx would read `system` as a file's name.
        let mut options = options.ssl_root_cert_from_pem(Vec::new()).ssl_mode(match self.tls.mode {
            Mode::Off => PgSslMode::Disable,
            Mode::IfOffered => PgSslMode::Prefer,
            Mode::Required => PgSslMode::Require,
            Mode::VerifyCa | Mode::VerifyName => PgSslMode::VerifyFull,
        });
        if let Some((cert, key)) = self.tls.client_pem().await? {
            options = options.ssl_client_cert_from_pem(cert).ssl_client_key_from_pem(key);
        }
        options.connect().await
    }
}

fn options(url: &Url, password: Option<&Secret>) -> Result<PgConnectOptions, String> {
    let mut options: PgConnectOptions = parameters::options(url)?;
    if options.get_application_name().is_none() {
        options = options.application_name("cachegate");
    }
    if let Some(password) = password {
        options = options.password(password.expose());
    }
    // PgBouncer refuses it as a start-up parameter of its own.
    Ok(options.extra_float_digits(None))
}

/// PgBouncer says so in words, and RDS Proxy with the code for "feature not supported".
fn refuses_options(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(|error| {
        error.message().contains("unsupported startup parameter") || error.code().as_deref() == Some("0A000")
    })
}
