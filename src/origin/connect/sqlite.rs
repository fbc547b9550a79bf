//! The URL of a SQLite file.

use super::parameters::{ParameterRules, Parameters, Refused, parse_url};
use sqlx::ConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;

const RULES: ParameterRules = ParameterRules {
    honoured: &[&["vfs"]],
    refused: &[
        Refused { names: &["mode"], unless: &["ro"], advice: "the gateway only reads a file; write `mode=ro`" },
        Refused {
            names: &["immutable"],
            unless: &["false", "0"],
            advice: "SQLite would take no locks and miss changes to the file; leave it out",
        },
        Refused {
            names: &["cache"],
            unless: &["private"],
            advice: "connections that share a cache wait for each other and share old pages; leave it out",
        },
    ],
};

pub fn parse(url: &str) -> Result<SqliteConnectOptions, String> {
    if matches!(Parameters::read(&parse_url(url)?, &RULES)?.get("vfs"), Some("unix-none" | "memdb")) {
        return Err("the URL's `vfs` must read the file and lock it, or uncommitted rows could be cached".into());
    }
    let options: SqliteConnectOptions = url.parse().map_err(|error| format!("the URL is not valid: {error}"))?;
    Ok(options.disable_statement_logging())
}
