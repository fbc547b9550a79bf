//! `cachegate init`.

use super::output::{print, printable};
use crate::config::{self, BreakerConfig, DEFAULT_PUBLICATION, Driver, FollowConfig, OriginConfig, Secret};
use crate::entry::Value;
use crate::follow;
use crate::key::{KeyPart, KeyRules};
use crate::origin::{Origin, Table};
use crate::policy::Policy;
use crate::sql::quote;
use futures_util::StreamExt;
use std::fs::{self, File};
use std::io::Write;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use url::Url;

/// A catalog can be slower than a lookup by key.
const TIMEOUT: Duration = Duration::from_secs(10);
const CONFIG: &str = "cachegate.yaml";
const PASSWORD: &str = "${DATABASE_PASSWORD}";

#[derive(clap::Args)]
pub struct Args {
    /// The database: mysql://, postgres:// or sqlite:
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    url: String,
    /// The table to serve by its primary key, as TABLE or SCHEMA.TABLE
    #[arg(long)]
    table: String,
}

pub async fn run(args: Args) -> Result<(), String> {
    let (driver, url) = config::origin_url(&args.url, Path::new(".")).map_err(|problem| format!("--url: {problem}"))?;
    let origin = Origin::new("main", &patient(driver, url.clone()))?;
    let tried = tried_policy(&origin, &args.table, driver).await.map_err(|problem| printable(&problem));
    origin.close().await;
    let (table, policy) = tried?;

    let namespace = &policy.namespace;
    let (policy_file, other_spelling) = (format!("namespaces/{namespace}.yaml"), format!("namespaces/{namespace}.yml"));
    if let Some(file) = [CONFIG, &policy_file, &other_spelling].iter().find(|file| fs::symlink_metadata(file).is_ok()) {
        return Err(format!("{file} already exists, so nothing was written"));
    }
    let obstacles = obstacles_to_following(driver, &url, &policy).await;
    let url = without_password(if driver == Driver::Sqlite { &args.url } else { url.expose() });
    fs::create_dir_all("namespaces").map_err(|error| format!("cannot make the folder namespaces: {error}"))?;
    create(&policy_file, &policy_text(&policy))?;
    create(CONFIG, &config_text(&url, obstacles.is_empty()))?;

    let password = if url.contains(PASSWORD) { "DATABASE_PASSWORD='the password, as in the URL' " } else { "" };
    let key: Vec<_> = table.key.iter().map(|(column, _)| plain_name(column).to_uppercase()).collect();
    let key = if let [column] = &key[..] { column.clone() } else { format!("'[{}]'", key.join(",")) };
    let following = if obstacles.is_empty() {
        "The gateway follows the database, so changes need no Invalidate.".into()
    } else {
        let listed: String = obstacles.iter().map(|obstacle| format!("\n  {}", printable(obstacle))).collect();
        format!("Call Invalidate after each change, or mend this and set `follow: true`:{listed}")
    };
    print(format!(
        "Wrote {CONFIG} and {policy_file}. {following}\nNext:\n\n  {password}cachegate serve\n  cachegate get {namespace} {key}\n"
    ))
}

/// The table and its policy, which has found some of its rows if it has any.
async fn tried_policy(origin: &Arc<Origin>, written: &str, driver: Driver) -> Result<(Table, Policy), String> {
    let table = origin.table(written).await?;
    let policy = policy(&table, driver);
    let source = origin.source(Arc::new(policy.clone()), Arc::default());
    source.check().await.map_err(|problems| problems.join("; "))?;

    let (sender, keys) = mpsc::channel();
    let keep = move |key| sender.send(key).map_or(ControlFlow::Break(()), ControlFlow::Continue);
    source.scan_keys(&table.some_keys, TIMEOUT, keep).await.map_err(|error| error.to_string())?;
    let fetched: Vec<_> = source.fetch(keys.try_iter().collect()).map(|fetched| fetched.results).collect().await;
    let values = fetched.into_iter().flatten().map(|(_, result)| result);
    let values: Vec<_> = values.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    if values.contains(&Value::Absent) || (values.is_empty() && !table.is_empty) {
        return Err(format!(
            "no key type finds the rows of `{}`, so its policy must be written by hand: take a string, and convert it \
             in the query, as in `id = UNHEX(:key)`",
            table.name
        ));
    }
    Ok((table, policy))
}

async fn obstacles_to_following(driver: Driver, url: &Secret, policy: &Policy) -> Vec<String> {
    let follow =
        FollowConfig { url: url.clone(), password: None, max_lag: TIMEOUT, publication: DEFAULT_PUBLICATION.into() };
    let config = OriginConfig { follow: Some(follow), ..patient(driver, url.clone()) };
    follow::check(&policy.origin, &config, None, Some(&[policy])).await.into_iter().filter_map(Result::err).collect()
}

fn patient(driver: Driver, url: Secret) -> OriginConfig {
    let timeout = TIMEOUT;
    OriginConfig {
        driver,
        url,
        password: None,
        max_connections: 1,
        timeout,
        max_queries_per_second: None,
        replica_lag: Duration::ZERO,
        slow_query: timeout,
        breaker: BreakerConfig { failures: 1, probe_every: timeout },
        follow: None,
    }
}

/// The URL as the config must have it.
fn without_password(text: &str) -> String {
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

fn config_text(url: &str, follows: bool) -> String {
    format!(
        "listen: 127.0.0.1:50051\nadmin_listen: 127.0.0.1:9464\n\n\
         origins:\n  main:\n    url: {}\n    follow: {follows}\n\n\
         # More than one replica needs Redis.\n# redis:\n#   url: redis://127.0.0.1:6379\n",
        yaml_string(url)
    )
}

fn policy(table: &Table, driver: Driver) -> Policy {
    let composite = table.key.len() > 1;
    let names = if composite { part_names(table) } else { vec!["key".into()] };
    let named = || table.key.iter().zip(&names);
    let parts = named().map(|((_, kind), name)| KeyPart::new(name, *kind)).collect();
    let terms: Vec<_> = named().map(|((column, _), name)| format!("{} = :{name}", quote(column, driver))).collect();
    let query = format!("{} WHERE {}", table.select, terms.join(" AND "));
    Policy::new(&plain_name(&table.name), "main", &query, KeyRules { parts, composite, visible: false })
}

fn policy_text(policy: &Policy) -> String {
    let key = if policy.key.composite {
        let line = |part: &KeyPart| format!("    - {{name: '{}', type: {}}}\n", part.name, part.kind.name());
        format!("  parts:\n{}", policy.key.parts.iter().map(line).collect::<String>())
    } else {
        format!("  type: {}\n", policy.key.parts[0].kind.name())
    };
    format!("origin: main\nquery: {}\nkey:\n{key}ttl: 5m\n", yaml_string(&policy.query))
}

/// The columns' own names, if each can be a parameter.
fn part_names(table: &Table) -> Vec<String> {
    let usable = table.key.iter().all(|(column, _)| config::is_identifier(column));
    let name =
        |(index, (column, _)): (usize, &(String, _))| if usable { column.clone() } else { format!("part{index}") };
    (1..).zip(&table.key).map(name).collect()
}

/// Fit for a namespace, a file and a shell.
fn plain_name(name: &str) -> String {
    name.chars()
        .take(100)
        .map(|each| if each.is_ascii_alphanumeric() { each.to_ascii_lowercase() } else { '_' })
        .collect()
}

fn yaml_string(text: &str) -> String {
    // A JSON string is a YAML string, but single quotes leave SQL's double ones readable.
    if text.contains(char::is_control) {
        serde_json::Value::from(text).to_string()
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}

fn create(file: &str, text: &str) -> Result<(), String> {
    let written = File::create_new(file).and_then(|mut created| created.write_all(text.as_bytes()));
    written.map_err(|error| format!("cannot write {file}: {error}"))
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
