//! Tries what the gateway needs of Redis, for `cachegate check`. It writes nothing.

use super::connection::{Connection, info_field};
use super::failure::Failure;
use super::names::{NameKind, Names, SHARDS};
use super::script::Script;
use crate::key::Folded;

/// Returns the server's name and version.
pub async fn probe(connection: &Connection, names: &Names) -> Result<String, Failure> {
    let info = connection.info(names.control(), &["server"]).await?;
    let (product, field) = if info.contains("valkey_version") { ("Valkey", "valkey") } else { ("Redis", "redis") };
    let version = info_field(&info, &format!("{field}_version")).unwrap_or("?");
    let server = format!("{product} {version}");
    if version.split('.').next().and_then(|major| major.parse::<u32>().ok()).is_some_and(|major| major < 7) {
        return Err(Failure::Refused(format!("{server} is too old: the scripts need 7.0 or later")));
    }

    let script = Script::new("allow-oom", &[include_str!("probe.lua")]);
    for (key, commands) in needed_commands(names) {
        let denied = connection.run::<Vec<String>>(&script, script.command(1).arg(key).arg(commands)).await;
        let denied = denied.map_err(|why| {
            Failure::Refused(format!("{server} cannot run a script that writes the gateway's keys: {why}"))
        })?;
        if !denied.is_empty() {
            let denied = denied.join("`, `");
            return Err(Failure::Refused(format!("the user may not run `{denied}`; docs/consistency.md has the ACL")));
        }
    }
    Ok(server)
}

/// An example of each command, under a key of the node that would run it. A cluster's nodes each have their own ACL.
fn needed_commands(names: &Names) -> Vec<(String, Vec<String>)> {
    let control = names.control();
    let mut on_log = vec![
        "PING".into(),
        "TIME".into(),
        "EVAL SCRIPT 0".into(),
        format!("HGET {control} FIELD"),
        format!("HMGET {control} FIELD"),
        format!("HSET {control} FIELD VALUE"),
        format!("HDEL {control} FIELD"),
        format!("UNLINK {control}"),
    ];
    for channel in [names.appended_channel(), names.settled_channel()] {
        on_log.extend([format!("PUBLISH {channel} MESSAGE"), format!("SUBSCRIBE {channel}")]);
    }
    let mut needed = vec![(control.to_owned(), on_log)];

    let shards = if names.is_clustered() { SHARDS as u64 } else { 1 };
    for shard in (0..shards).map(|index| names.shard(index)) {
        let name = |kind| names.namer(kind, shard, "NAMESPACE").name(&Folded::of("key")).to_owned();
        let [token, entry, pieces] = [NameKind::Token, NameKind::Entry, NameKind::Pieces].map(name);
        let mut on_entries = vec![
            "TIME".into(),
            format!("GET {token}"),
            format!("MGET {token} {entry}"),
            format!("SET {token} VALUE GET"),
            format!("SET {entry} VALUE"),
            format!("HGET {pieces} FIELD"),
            format!("HSET {pieces} FIELD VALUE"),
            format!("PEXPIRE {token} 1"),
            format!("PEXPIRE {pieces} 1"),
            format!("UNLINK {token} {entry} {pieces}"),
        ];
        if names.is_clustered() {
            on_entries.push("ASKING".into());
        }
        needed.push((entry, on_entries));
    }
    needed
}
