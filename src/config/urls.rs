//! The URLs of origins and Redis. No message repeats any part of one.

use super::settings::Secret;
use crate::sql::Driver;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use std::path::Path;
use url::Url;

const ENCODE_HINT: &str = "in a password, write `/`, `?`, `#` and `%` as %2F, %3F, %23 and %25";

pub const SEVERAL_HOSTS: &str = "several hosts are not supported; name one, or a proxy before them";

pub fn origin(text: &str, folder: &Path) -> Result<(Driver, Secret), String> {
    let (scheme, rest) = text.split_once(':').unwrap_or_default();
    match scheme.to_lowercase().as_str() {
        "mysql" | "mariadb" => Ok((Driver::MySql, server(text, Driver::MySql)?)),
        "postgres" | "postgresql" => Ok((Driver::Postgres, server(text, Driver::Postgres)?)),
        "sqlite" => Ok((Driver::Sqlite, sqlite(rest, folder)?)),
        _ => Err("must start with mysql://, postgres:// or sqlite:".into()),
    }
}

pub fn redis(text: &str) -> Result<Secret, String> {
    match text.split_once("://").unwrap_or_default().0.to_lowercase().as_str() {
        "redis" | "rediss" => network(text).map(Secret::new),
        _ => Err("must start with redis:// or rediss://".into()),
    }
}

fn server(text: &str, driver: Driver) -> Result<Secret, String> {
    let after_slashes = text.split_once("://").map_or("", |(_, rest)| rest);
    let (authority, tail) = after_slashes.split_at(after_slashes.find(['/', '?', '#']).unwrap_or(after_slashes.len()));
    let hosts = authority.rsplit('@').next().unwrap_or_default();
    // With an `@` further on, the comma may be in a password.
    if hosts.contains(',') && !tail.contains('@') {
        return Err(SEVERAL_HOSTS.into());
    }
    // psql takes a user or a port without a host, as for a socket file. `Url` does not.
    let lacks_host = !authority.is_empty() && (hosts.is_empty() || hosts.starts_with(':'));
    let url = if lacks_host {
        let before_host = &text[..text.len() - tail.len() - hosts.len()];
        let url = network(&format!("{before_host}localhost{hosts}{tail}"))?;
        let names_socket = url.query_pairs().any(|(name, _)| name == "host");
        if driver == Driver::Postgres && !names_socket { without_host(&url) } else { url }
    } else {
        network(text)?
    };
    if url.fragment().is_some() {
        return Err(format!("has a `#`, after which nothing would count; {ENCODE_HINT}"));
    }
    Ok(Secret::new(url))
}

/// Moves the user, password and port to parameters, so that the driver picks the host as psql does.
fn without_host(url: &Url) -> Url {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let mut moved = Url::parse("postgres:///").expect("a valid URL");
    moved.set_path(url.path());
    moved.set_fragment(url.fragment());
    moved
        .query_pairs_mut()
        .extend_pairs(Some(url.username()).filter(|user| !user.is_empty()).map(|user| ("user", decoded(user))))
        .extend_pairs(url.port().map(|port| ("port", port.to_string())))
        .extend_pairs(url.query_pairs())
        .extend_pairs(url.password().map(|password| ("password", decoded(password))));
    moved
}

fn network(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("not a valid URL ({error}); {ENCODE_HINT}"))?;
    if !url.has_authority() {
        return Err("not a valid URL: `//` must follow the scheme".into());
    }
    // `user:12/ab@db` parses, with pieces of the password as the port and path, where a log could show them.
    let query_name = url.query().and_then(|query| query.split('=').next());
    if [Some(url.path()), query_name, url.fragment()].into_iter().flatten().any(|piece| piece.contains('@')) {
        return Err(format!("has an `@` after its host; {ENCODE_HINT}"));
    }
    Ok(url)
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
