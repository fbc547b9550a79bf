//! The text of the files that `init` writes.

use crate::key::KeyPart;
use crate::policy::Policy;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use url::Url;

pub const PASSWORD: &str = "${DATABASE_PASSWORD}";

/// The URL as the config must have it.
pub fn without_password(text: &str) -> String {
    let escaped = |text: &str| text.replace("${", "$${");
    let Some(mut url) = Url::parse(text).ok().filter(|url| url.scheme() != "sqlite") else { return escaped(text) };
    // A URL would encode the braces, so a mark that it leaves alone goes in first.
    let mark = format!("{:x}", fastrand::u128(..));
    if url.password().is_some() {
        let _ = url.set_password(Some(&mark));
    }
    let is_password = |pair: &str| url::form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| name == "password");
    let hide = |pair: &str| if is_password(pair) { format!("password={mark}") } else { pair.into() };
    let query = url.query().map(|query| query.split('&').map(hide).collect::<Vec<_>>().join("&"));
    url.set_query(query.as_deref());
    escaped(url.as_str()).replace(&mark, PASSWORD)
}

pub fn config_text(url: &str, follows: bool) -> String {
    format!(
        "listen: 127.0.0.1:50051\nadmin_listen: 127.0.0.1:9464\n\n\
         origins:\n  main:\n    url: {}\n    follow: {follows}\n\n\
         # More than one replica needs Redis.\n# redis:\n#   url: redis://127.0.0.1:6379\n",
        yaml_string(url)
    )
}

pub fn policy_text(policy: &Policy) -> String {
    let key = if policy.key.composite {
        let line = |part: &KeyPart| format!("    - {{name: '{}', type: {}}}\n", part.name, part.kind.name());
        format!("  parts:\n{}", policy.key.parts.iter().map(line).collect::<String>())
    } else {
        format!("  type: {}\n", policy.key.parts[0].kind.name())
    };
    let follow = if policy.follow.is_some() { "" } else { "follow: false\n" };
    let (origin, query) = (yaml_string(&policy.origin), yaml_string(&policy.query));
    format!("origin: {origin}\nquery: {query}\nkey:\n{key}ttl: 5m\n{follow}")
}

fn yaml_string(text: &str) -> String {
    // A JSON string is a YAML string, but single quotes leave SQL's double ones readable.
    if text.contains(char::is_control) {
        serde_json::Value::from(text).to_string()
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}

pub fn create(file: &Path, text: &str) -> Result<(), String> {
    let written = File::create_new(file).and_then(|mut created| created.write_all(text.as_bytes()));
    written.map_err(|error| format!("cannot write {}: {error}", file.display()))
}

#[cfg(test)]
mod tests {
    use super::without_password;

    #[test]
    fn a_password_becomes_a_variable() {
        for (url, written) in [
            ("mysql://app:p%2Fss@word@db/shop", "mysql://app:${DATABASE_PASSWORD}@db/shop"),
            (
                "postgres://db/shop?user=a&password=x&b=${c}",
                "postgres://db/shop?user=a&password=${DATABASE_PASSWORD}&b=$${c}",
            ),
            ("postgres://app@db/shop", "postgres://app@db/shop"),
            ("sqlite:my shop.db", "sqlite:my shop.db"),
        ] {
            assert_eq!(without_password(url), written);
        }
    }
}
