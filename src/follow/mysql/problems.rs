//! What keeps a server from being followed.

use super::session::{MySqlSession, QueryError};
use crate::follow::log::Problem;
use std::collections::HashMap;

/// The server's error for a privilege that the user lacks.
const DENIED: u16 = 1227;

/// A variable that this kind of server lacks is left out.
const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', \
    'log_bin_compress', 'gtid_mode', 'gtid_slave_pos', 'read_only', 'wsrep_on', 'log_slave_updates')";

struct ServerVariables(HashMap<String, String>);

impl ServerVariables {
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

pub async fn refuse_any(log: &mut MySqlSession, loads: &MySqlSession) -> Result<(), Problem> {
    let problems: Vec<_> = find(log, loads).await?.into_iter().map(|problem| problem.0).collect();
    if problems.is_empty() { Ok(()) } else { Err(Problem(problems.join("; and "))) }
}

pub async fn find(log: &mut MySqlSession, loads: &MySqlSession) -> Result<Vec<Problem>, Problem> {
    if log.is_mysql_before([8, 0, 26]) {
        return Ok(vec![Problem(format!("MySQL {} cannot be followed; upgrade it to 8.0.26 or later", log.version))]);
    }
    let variables =
        ServerVariables(log.rows(VARIABLES).await?.into_iter().map(|[name, value]| (name, value)).collect());
    let mut found = of_settings(&variables, log.is_mariadb());

    let mut lacking = Vec::new();
    if !may_replicate(log).await? {
        lacking.push("REPLICATION SLAVE");
    }
    match unless_denied(log.binlog_status().await)? {
        Some([_, _, only, ignored]) => found.extend(of_filters(&only, &ignored)),
        None => lacking.push("REPLICATION CLIENT"),
    }
    if lacking.is_empty() {
        found.extend(of_replication(log, loads, &variables).await?);
    } else {
        found.push(format!(
            "the user may not read the binlog; run: GRANT {} ON *.* TO {}",
            lacking.join(", "),
            log.user
        ));
    }
    Ok(found.into_iter().map(Problem).collect())
}

fn of_settings(variables: &ServerVariables, is_mariadb: bool) -> Vec<String> {
    let change = |name: &str, value: &str| {
        if is_mariadb {
            format!("run: SET GLOBAL {name} = {value}, and put `{name} = {value}` under [mysqld] in its option file")
        } else {
            format!("run: SET PERSIST {name} = {value}")
        }
    };
    let mut found = Vec::new();
    if variables.get("log_bin") != "ON" {
        found.push(
            "the server writes no binlog; put `log_bin = binlog` under [mysqld] in its option file, remove any \
             `skip_log_bin`, and restart it"
                .into(),
        );
    }
    let format = variables.get("binlog_format");
    if format != "ROW" {
        let change = change("binlog_format", "ROW");
        found.push(format!(
            "binlog_format is {format}, which logs SQL in place of rows; {change}; then reconnect writers"
        ));
    }
    if variables.get("log_bin_compress") == "ON" {
        found.push(format!("MariaDB's compressed events cannot be read; {}", change("log_bin_compress", "OFF")));
    }
    if variables.get("wsrep_on") == "ON" && variables.get("log_slave_updates") != "ON" {
        found.push(
            "the binlog lacks the writes of Galera's other nodes; put `log_slave_updates = ON` under [mysqld] in the \
             server's option file, and restart it"
                .into(),
        );
    }
    found
}

/// A filter on any schema matters: it drops a TRUNCATE by the session's default schema, and not by the table's.
fn of_filters(only: &str, ignored: &str) -> Vec<String> {
    let filters = [("binlog_do_db", only), ("binlog_ignore_db", ignored)];
    let set = filters.into_iter().filter(|(_, schemas)| !schemas.is_empty());
    set.map(|(name, schemas)| {
        format!(
            "`{name} = {schemas}` keeps changes out of the binlog, even a TRUNCATE of a table in another schema; \
             remove it from the server's option file, and restart it"
        )
    })
    .collect()
}

/// The server lists the privileges of the user's active roles too.
async fn may_replicate(log: &mut MySqlSession) -> Result<bool, Problem> {
    let grants = log.rows("SHOW GRANTS").await?;
    let mut global = grants.iter().filter_map(|[grant]| grant.strip_prefix("GRANT ")?.split_once(" ON *.* TO "));
    let is_enough = |privilege| matches!(privilege, "REPLICATION SLAVE" | "REPLICATION REPLICA" | "ALL PRIVILEGES");
    Ok(global.any(|(privileges, _)| privileges.split(", ").any(is_enough)))
}

async fn of_replication(
    log: &mut MySqlSession,
    loads: &MySqlSession,
    variables: &ServerVariables,
) -> Result<Option<String>, Problem> {
    let is_replica = if log.is_mariadb() {
        // SHOW SLAVE STATUS would need one more privilege.
        let [_, running] = log.row("SHOW GLOBAL STATUS LIKE 'Slaves_running'").await?;
        let is_stopped_replica = variables.get("read_only") != "OFF" && !variables.get("gtid_slave_pos").is_empty();
        running != "0" || is_stopped_replica
    } else {
        !log.bytes("SHOW REPLICA STATUS").await?.is_empty()
    };
    if is_replica {
        return Ok(Some(
            "the server is a replica, whose binlog does not say what the primary has committed; set `follow.url` to \
             the primary or, if this is now the primary, run: STOP REPLICA; RESET REPLICA ALL; \
             SET GLOBAL read_only = OFF"
                .into(),
        ));
    }
    if log.server == loads.server {
        return Ok(None);
    }
    if log.is_mariadb() != loads.is_mariadb() {
        return Ok(Some("`url` and `follow.url` must both name MariaDB, or both MySQL".into()));
    }
    if log.is_mariadb() || variables.get("gtid_mode") == "ON" {
        return Ok(None);
    }
    // Without GTIDs, a replica counts in the positions of its direct source.
    let replicas = log.rows::<5>("SHOW REPLICAS").await?;
    let is_direct = replicas.iter().any(|[.., uuid]| !uuid.is_empty() && loads.identity.contains(uuid));
    Ok((!is_direct).then(|| {
        "the server of `url` is not connected as a replica to that of `follow.url`; run START REPLICA on it or, if \
         another replica is between them, set `gtid_mode = ON` on all"
            .into()
    }))
}

fn unless_denied<T>(result: Result<T, QueryError>) -> Result<Option<T>, Problem> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.code == Some(DENIED) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
