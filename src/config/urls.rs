//! The URLs of origins and Redis. No message repeats any part of one.

use super::{Driver, Secret};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use std::path::Path;
use url::Url;

const ENCODE_HINT: &str = "in a password, write `/`, `?`, `#` and `%` as %2F, %3F, %23 and %25";

pub fn origin(text: &str, folder: &Path) -> Result<(Driver, Secret), String> {
    let (scheme, rest) = text.split_once(':').unwrap_or_default();
    match scheme.to_lowercase().as_str() {
        "mysql" | "mariadb" => Ok((Driver::MySql, network(text)?)),
        "postgres" | "postgresql" => Ok((Driver::Postgres, network(text)?)),
        "sqlite" => Ok((Driver::Sqlite, sqlite(rest, folder)?)),
        _ => Err("must start with mysql://, postgres:// or sqlite:".into()),
    }
}

pub fn redis(text: &str) -> Result<Secret, String> {
    match text.split_once("://").unwrap_or_default().0.to_lowercase().as_str() {
        "redis" | "rediss" => network(text),
        _ => Err("must start with redis:// or rediss://".into()),
    }
}

fn network(text: &str) -> Result<Secret, String> {
    let url = Url::parse(text).map_err(|error| format!("not a valid URL ({error}); {ENCODE_HINT}"))?;
    if !url.has_authority() {
        return Err("not a valid URL: `//` must follow the scheme".into());
    }
    // `user:12/ab@db` parses, with pieces of the password as the port and path, where a log could show them.
    let query_name = url.query().and_then(|query| query.split('=').next());
    if [Some(url.path()), query_name, url.fragment()].into_iter().flatten().any(|piece| piece.contains('@')) {
        return Err(format!("has an `@` after its host; {ENCODE_HINT}"));
    }
    Ok(Secret::new(url))
}

fn sqlite(rest: &str, folder: &Path) -> Result<Secret, String> {
    const SPECIAL: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#').add(b' ');
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let (file, options) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    if file.is_empty() || file == ":memory:" {
        return Err("must name a file, as in sqlite:shop.db".into());
    }
    let file = folder.join(&*percent_decode_str(file).decode_utf8_lossy());
    Ok(Secret::new(format!("sqlite://{}{options}", utf8_percent_encode(&file.to_string_lossy(), SPECIAL))))
}
