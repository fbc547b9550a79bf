//! Refuses the parts of a Redis URL that would have no effect. No message repeats a value.

use crate::config::{Secret, Topology};
use url::Url;

pub fn check(topology: &Topology) -> Result<(), String> {
    let (field, urls) = match topology {
        Topology::Standalone { url } => ("redis.url", std::slice::from_ref(url)),
        Topology::Sentinel { urls, .. } => ("redis.sentinel.urls", &urls[..]),
        Topology::Cluster { urls } => ("redis.cluster.urls", &urls[..]),
    };
    let takes_database = !matches!(topology, Topology::Sentinel { .. });
    urls.iter().try_for_each(|url| check_one(url, takes_database)).map_err(|problem| format!("{field}: {problem}"))
}

fn check_one(url: &Secret, takes_database: bool) -> Result<(), String> {
    let url = Url::parse(url.expose()).map_err(|error| error.to_string())?;
    // What looks like a parameter's name is then likely to be a piece of the password.
    if url.query().is_some_and(|query| query.contains('@')) {
        return Err("has an `@` after its host; in a password, write `?` as %3F".into());
    }
    for (name, value) in url.query_pairs() {
        if name != "protocol" || !["2", "resp2"].contains(&&*value) {
            return Err(format!("the parameter `{}` is not supported; {}", name.escape_debug(), advice(&name)));
        }
    }
    match url.fragment() {
        Some("insecure") => return Err("`#insecure` is not supported; name the server's CA in `redis.tls.ca`".into()),
        Some(_) => return Err("a `#` and what follows it are not supported; in a password, write `#` as %23".into()),
        None => {}
    }
    if !takes_database && !["", "0"].contains(&url.path().trim_matches('/')) {
        return Err("a Sentinel has no database numbers; keep fleets apart with `redis.prefix`".into());
    }
    Ok(())
}

fn advice(parameter: &str) -> &'static str {
    let parameter = parameter.to_ascii_lowercase();
    let mentions = |words: &[&str]| words.iter().any(|word| parameter.contains(word));
    if mentions(&["ssl", "tls", "cert", "verify", "secure"]) {
        "for TLS write rediss://, and name any certificates in `redis.tls`"
    } else if mentions(&["user", "pass"]) {
        "use `redis.username` and `redis.password`"
    } else if mentions(&["db", "database"]) {
        "write the number as the path, as in redis://HOST/2"
    } else if mentions(&["timeout"]) {
        "use `redis.timeout`"
    } else {
        "remove it"
    }
}
