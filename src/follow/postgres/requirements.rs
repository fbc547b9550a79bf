//! What a server must be like to be followed, and how to mend it.

use super::session::PostgresSession;
use super::slot::ReplicationSlot;
use crate::follow::log::Problem;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Deserialize;

/// Equal on a primary and its standbys, and nowhere else.
const DATABASE: &str = "SELECT concat(system_identifier, ' ', d.oid) FROM pg_control_system(), pg_database d \
    WHERE datname = current_database()";

const SYNCHRONY: &str = "current_setting('synchronous_standby_names') AS standby_names, \
    current_setting('application_name') AS application_name";

/// About the server at `follow.url`.
#[derive(Deserialize)]
pub struct ServerFacts {
    pub database: String,
    /// `None` if there is no such publication.
    pub publication_version: Option<String>,
    publishes_every_action: Option<bool>,
    version: u32,
    is_standby: bool,
    is_logical: bool,
    user_name: String,
    may_replicate: bool,
    may_write_markers: bool,
    is_slot_bounded: bool,
    has_room_for_slot: bool,
    max_slots: u32,
    max_senders: u32,
    #[serde(flatten)]
    synchrony: Synchrony,
}

impl ServerFacts {
    pub async fn read(
        primary: &PostgresSession,
        publication: &str,
        slot: Option<&ReplicationSlot>,
    ) -> Result<Self, Problem> {
        let (publication, slot) = (escape_literal(publication), escape_literal(slot.map_or("", ReplicationSlot::name)));
        // Amazon RDS grants a role in place of the attribute.
        let sql = format!(
            "SELECT ({DATABASE}) AS database, {SYNCHRONY},
                (SELECT concat(oid, ' ', xmin) FROM pg_publication WHERE pubname = {publication})
                    AS publication_version,
                (SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication
                    WHERE pubname = {publication}) AS publishes_every_action,
                current_setting('server_version_num')::int AS version,
                pg_is_in_recovery() AS is_standby,
                current_setting('wal_level') = 'logical' AS is_logical,
                quote_ident(session_user) AS user_name,
                EXISTS (SELECT FROM pg_roles WHERE rolname = session_user AND (rolreplication OR rolsuper)
                    OR rolname = 'rds_replication' AND pg_has_role(oid, 'member')) AS may_replicate,
                NOT EXISTS (SELECT FROM pg_proc WHERE proname = 'pg_logical_emit_message'
                    AND proargtypes[2] = 'text'::regtype AND NOT has_function_privilege(oid, 'execute'))
                    AS may_write_markers,
                coalesce(current_setting('max_slot_wal_keep_size', true), '-1') <> '-1' AS is_slot_bounded,
                (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> {slot})
                    < current_setting('max_replication_slots')::int AS has_room_for_slot,
                current_setting('max_replication_slots')::int AS max_slots,
                current_setting('max_wal_senders')::int AS max_senders"
        );
        primary.row(&sql).await
    }

    pub fn problems(&self, publication: &str, is_slot_lasting: bool) -> Vec<Problem> {
        if self.version < 14_00_00 {
            return vec![Problem("following needs PostgreSQL 14 or later, whose log carries markers".into())];
        }
        if self.is_standby {
            return vec![Problem("the log cannot be read from a standby: set `follow.url` to the primary".into())];
        }
        let (user, publication) = (&self.user_name, escape_identifier(publication));
        let restart = |setting: &str| format!("run `ALTER SYSTEM SET {setting};` and restart the server");
        let mut problems = Vec::new();
        if !self.is_logical {
            problems.push(format!("`wal_level` is not `logical`: {}", restart("wal_level = logical")));
        }
        if self.max_senders == 0 {
            problems.push(format!("the server allows no replication: {}", restart("max_wal_senders = 10")));
        }
        if !self.has_room_for_slot {
            let more = format!("max_replication_slots = {}", self.max_slots.saturating_add(10));
            problems.push(format!("no replication slot is free: drop an unused one, or {}", restart(&more)));
        }
        if is_slot_lasting && !self.is_slot_bounded {
            problems.push(
                "a forgotten replication slot could fill the disk: run \
                 `ALTER SYSTEM SET max_slot_wal_keep_size = '10GB';`, with a size that the disk can spare, and \
                 `SELECT pg_reload_conf();`"
                    .into(),
            );
        }
        if !self.may_replicate {
            problems.push(format!("the user may not replicate: run `ALTER ROLE {user} REPLICATION;`"));
        }
        if !self.may_write_markers {
            let flush = if self.version >= 17_00_00 { ", boolean" } else { "" };
            problems.push(format!(
                "the user may not write markers: run \
                 `GRANT EXECUTE ON FUNCTION pg_logical_emit_message(boolean, text, text{flush}) TO {user};`"
            ));
        }
        match self.publishes_every_action {
            Some(true) => {}
            Some(false) => problems.push(format!(
                "the publication leaves out some kinds of change: give each of its tables a replica identity, then run \
                 `ALTER PUBLICATION {publication} SET (publish = 'insert, update, delete, truncate');`"
            )),
            None => problems.push(format!("there is no publication: run `CREATE PUBLICATION {publication};`")),
        }
        problems.into_iter().map(Problem).chain(self.synchrony.problem()).collect()
    }

    /// The gate compares transactions and positions, which mean nothing on another server.
    pub async fn difference_from(&self, loads: &PostgresSession) -> Result<Option<Problem>, Problem> {
        let differs = loads.text(DATABASE).await? != self.database;
        let problem = "`follow.url` is another database than the origin's `url`: set it to the same one, or to the \
            primary of which that is a physical standby";
        Ok(differs.then(|| Problem(problem.into())))
    }
}

#[derive(Deserialize)]
struct Synchrony {
    standby_names: String,
    application_name: String,
}

impl Synchrony {
    fn problem(&self) -> Option<Problem> {
        // The setting is `a, b`, or such a list in brackets after a number.
        let mut names = self.standby_names.split([',', '(', ')']).map(|name| name.trim().trim_matches('"'));
        let is_named = |name: &str| !name.is_empty() && name.eq_ignore_ascii_case(&self.application_name);
        names.any(|name| name == "*" || is_named(name)).then(|| {
            Problem(format!(
                "`synchronous_standby_names` would count the follower (`{}`) as a standby, although it stores \
                 nothing: name the real ones, as in `ALTER SYSTEM SET synchronous_standby_names = 'standby1';`, and \
                 run `SELECT pg_reload_conf();`",
                self.application_name
            ))
        })
    }
}

/// The setting may change without a restart.
pub async fn refuse_synchronous(primary: &PostgresSession) -> Result<(), Problem> {
    let synchrony: Synchrony = primary.row(&format!("SELECT {SYNCHRONY}")).await?;
    synchrony.problem().map_or(Ok(()), Err)
}
