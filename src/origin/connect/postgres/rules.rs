//! The parameters and environment variables of a PostgreSQL URL.

use crate::origin::connect::parameters::{ParameterRules, Parameters, Refused};
use crate::origin::connect::tls::{Mode, Spelling};
use url::Url;

const RULES: ParameterRules = ParameterRules {
    honoured: &[
        &["sslmode", "ssl-mode"],
        &["sslrootcert", "ssl-root-cert", "ssl-ca"],
        &["sslcert", "ssl-cert"],
        &["sslkey", "ssl-key"],
        &["host"],
        &["hostaddr"],
        &["port"],
        &["dbname"],
        &["user"],
        &["password"],
        &["application_name"],
        &["options"],
        &["statement-cache-capacity"],
    ],
    refused: &[
        Refused {
            names: &["schema", "currentschema", "search_path"],
            unless: &[],
            advice: "write `options=-csearch_path%3DSCHEMA`",
        },
        Refused { names: &["ssl", "tls"], unless: &[], advice: VERIFY },
        Refused { names: &["requiressl"], unless: &["0"], advice: VERIFY },
        Refused { names: &["channel_binding", "gssencmode"], unless: &["disable", "prefer"], advice: VERIFY },
        Refused {
            names: &["sslcrl", "sslcrldir", "require_auth", "requirepeer"],
            unless: &[],
            advice: "the driver cannot make this check; leave it out",
        },
        Refused {
            names: &["ssl_min_protocol_version"],
            unless: &["tlsv1", "tlsv1.1", "tlsv1.2"],
            advice: "the gateway speaks TLS 1.2 and 1.3; set this on the server",
        },
        Refused { names: &["service", "target_session_attrs"], unless: &["any"], advice: "name one server in the URL" },
        Refused { names: &["client_encoding"], unless: &["utf8", "utf-8"], advice: "answers are UTF-8; leave it out" },
        Refused { names: &["connect_timeout", "statement_timeout"], unless: &[], advice: "set the origin's `timeout`" },
        Refused { names: &["pgbouncer"], unless: &["true"], advice: "a pooler is noticed; leave it out" },
    ],
};

const VERIFY: &str = "write `sslmode=verify-full` in the URL, or another `sslmode`";

/// Those of psql's variables that choose or check the server, each with the parameter that it stands for.
/// sqlx itself reads PGUSER, PGPASSWORD, PGPASSFILE, PGDATABASE, PGAPPNAME and PGOPTIONS.
const VARIABLES: &[(&str, &str)] = &[
    ("PGHOST", "host"),
    ("PGPORT", "port"),
    ("PGSSLMODE", "sslmode"),
    ("PGSERVICE", "service"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGREQUIRESSL", "requiressl"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
];

const FILE_VARIABLES: &[(&str, &str)] =
    &[("PGSSLROOTCERT", "sslrootcert"), ("PGSSLCERT", "sslcert"), ("PGSSLKEY", "sslkey")];

pub const TLS: Spelling = Spelling {
    mode: "sslmode",
    modes: &[
        ("disable", Mode::Off),
        ("prefer", Mode::IfOffered),
        // sqlx's own `allow` never tries TLS, so it would fail on a server that demands it.
        ("allow", Mode::IfOffered),
        ("require", Mode::Required),
        ("verify-ca", Mode::VerifyCa),
        ("verify-full", Mode::VerifyName),
    ],
    ca: "sslrootcert",
    cert: "sslcert",
    key: "sslkey",
};

/// The URL's parameters, with the environment's behind them.
pub fn read(url: &Url) -> Result<Parameters, String> {
    let mut parameters = Parameters::read(url, &RULES)?;
    for (variable, name) in VARIABLES {
        parameters.inherit(variable, name, &RULES)?;
    }
    // The environment's files may be meant for another origin.
    if !parameters.get("sslmode").is_some_and(|mode| mode.eq_ignore_ascii_case("disable")) {
        for (variable, name) in FILE_VARIABLES {
            parameters.inherit(variable, name, &RULES)?;
        }
    }
    // Entries are told apart by the host, so nothing else may choose the server.
    if parameters.get("hostaddr").is_none() && std::env::var("PGHOSTADDR").is_ok_and(|value| !value.is_empty()) {
        return Err("the environment's PGHOSTADDR is not supported: write the address in the URL".into());
    }
    if parameters.get("hostaddr").is_some() && url.host_str().or(parameters.get("host")).is_none() {
        return Err("the URL's `hostaddr` needs a host; write the address as the host".into());
    }
    parameters.parsed::<std::net::IpAddr>("hostaddr", "one IP address")?;
    parameters.parsed::<u16>("port", "one port's number (several hosts are not supported)")?;
    parameters.parsed::<usize>("statement-cache-capacity", "a number")?;
    Ok(parameters)
}
