//! `cachegate init`.

mod existing;
mod files;

use super::output::{print, printable};
use crate::config::{self, BreakerConfig, Config, DEFAULT_PUBLICATION, Driver, FollowConfig, OriginConfig, Secret};
use crate::entry::Value;
use crate::follow;
use crate::key::{KeyPart, KeyRules};
use crate::origin::{KeyedTable, Origin};
use crate::policy::Policy;
use crate::sql::quote;
use existing::Existing;
use futures_util::StreamExt;
use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// A catalog can be slower than a lookup by key.
const TIMEOUT: Duration = Duration::from_secs(10);
const CONFIG: &str = "cachegate.yaml";

#[derive(clap::Args)]
pub struct Args {
    /// The database: mysql://, postgres:// or sqlite:. A config with one origin needs none
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    url: Option<String>,
    /// The table to serve by its primary key, as TABLE or SCHEMA.TABLE
    #[arg(long)]
    table: String,
}

pub async fn run(args: Args) -> Result<(), String> {
    let given = args.url.as_deref().map(|url| config::origin_url(url, Path::new("."))).transpose();
    let given = given.map_err(|problem| format!("--url: {problem}"))?.map(|(driver, url)| patient(driver, url));
    if fs::symlink_metadata(CONFIG).is_ok() {
        return add_table(Existing::read(Path::new(CONFIG), given)?, &args.table).await;
    }
    let (url, origin) = args.url.zip(given).ok_or(format!("there is no {CONFIG} here yet, so give --url"))?;
    let (table, policy) = try_table("main", &origin, &args.table).await?;
    let obstacles = obstacles_to_following(&origin, None, &policy).await;
    let url = files::without_password(if origin.driver == Driver::Sqlite { &url } else { origin.url.expose() });
    let file = write_policy(Path::new("namespaces"), &policy)?;
    files::create(Path::new(CONFIG), &files::config_text(&url, obstacles.is_empty()))?;

    let password = if url.contains(files::PASSWORD) { "DATABASE_PASSWORD='the password, as in the URL' " } else { "" };
    let (following, get) = (about_following(&obstacles, "set `follow: true`"), get_command(&table, &policy));
    print(format!("Wrote {CONFIG} and {file}. {following}\nNext:\n\n  {password}cachegate serve\n  {get}\n"))
}

/// It leaves the config as it is.
async fn add_table(Existing { config, name, origin }: Existing, table: &str) -> Result<(), String> {
    let (table, mut policy) = try_table(&name, &origin, table).await?;
    let obstacles = obstacles_to_following(&origin, Some(&config), &policy).await;
    let following = match (&origin.follow, obstacles.is_empty()) {
        (None, true) => format!("Call Invalidate after each change, or set `follow: true` on the origin `{name}`."),
        (None, false) => about_following(&obstacles, "set `follow: true`"),
        (Some(_), is_ready) => {
            // Otherwise its cache would never be FRESH.
            policy.follow.take_if(|_| !is_ready);
            about_following(&obstacles, "remove the policy's `follow: false`")
        }
    };
    let (file, get) = (write_policy(&config.namespaces_dir, &policy)?, get_command(&table, &policy));
    print(format!("Wrote {file}. {following}\nA running gateway takes it within seconds. Next:\n\n  {get}\n"))
}

/// Returns the file's name, for a person.
fn write_policy(folder: &Path, policy: &Policy) -> Result<String, String> {
    let [file, other_spelling] = ["yaml", "yml"].map(|ending| folder.join(format!("{}.{ending}", policy.namespace)));
    if let Some(taken) = [&file, &other_spelling].iter().find(|file| fs::symlink_metadata(file).is_ok()) {
        return Err(format!("{} already exists, so nothing was written", taken.display()));
    }
    fs::create_dir_all(folder).map_err(|error| format!("cannot make the folder {}: {error}", folder.display()))?;
    files::create(&file, &files::policy_text(policy))?;
    let here = std::env::current_dir().unwrap_or_default();
    Ok(file.strip_prefix(here).unwrap_or(&file).display().to_string())
}

fn about_following(obstacles: &[String], last_step: &str) -> String {
    if obstacles.is_empty() {
        return "The gateway follows the database, so changes need no Invalidate.".into();
    }
    let listed: String = obstacles.iter().map(|obstacle| format!("\n  {}", printable(obstacle))).collect();
    format!("Call Invalidate after each change, or mend this and {last_step}:{listed}")
}

fn get_command(table: &KeyedTable, policy: &Policy) -> String {
    let key: Vec<_> = table.key.iter().map(|(column, _)| plain_name(column).to_uppercase()).collect();
    let key = if let [column] = &key[..] { column.clone() } else { format!("'[{}]'", key.join(",")) };
    format!("cachegate get {} {key}", policy.namespace)
}

async fn try_table(name: &str, config: &OriginConfig, table: &str) -> Result<(KeyedTable, Policy), String> {
    let origin = Origin::new(name, &OriginConfig { timeout: TIMEOUT, ..config.clone() })?;
    let tried = tried_policy(&origin, name, table, config.driver).await.map_err(|problem| printable(&problem));
    origin.close().await;
    tried
}

/// The table and its policy, which has found some of its rows if it has any.
async fn tried_policy(
    origin: &Arc<Origin>,
    name: &str,
    written: &str,
    driver: Driver,
) -> Result<(KeyedTable, Policy), String> {
    let table = origin.table(written).await?;
    let policy = policy(&table, name, driver);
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

async fn obstacles_to_following(origin: &OriginConfig, config: Option<&Config>, policy: &Policy) -> Vec<String> {
    let (url, password) = (origin.url.clone(), origin.password.clone());
    let usual = FollowConfig { url, password, max_lag: TIMEOUT, publication: DEFAULT_PUBLICATION.into() };
    let followed = OriginConfig { follow: origin.follow.clone().or(Some(usual)), ..origin.clone() };
    let redis = config.and_then(|config| config.redis.as_ref());
    follow::check(&policy.origin, &followed, redis, Some(&[policy])).await.into_iter().filter_map(Result::err).collect()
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

fn policy(table: &KeyedTable, origin: &str, driver: Driver) -> Policy {
    let composite = table.key.len() > 1;
    let names = if composite { part_names(table) } else { vec!["key".into()] };
    let named = || table.key.iter().zip(&names);
    let parts = named().map(|((_, kind), name)| KeyPart::new(name, *kind)).collect();
    let terms: Vec<_> = named().map(|((column, _), name)| format!("{} = :{name}", quote(column, driver))).collect();
    let query = format!("{} WHERE {}", table.select, terms.join(" AND "));
    Policy::new(&plain_name(&table.name), origin, &query, KeyRules { parts, composite, visible: false })
}

/// The columns' own names, if each can be a parameter.
fn part_names(table: &KeyedTable) -> Vec<String> {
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
