//! The user's own functions, operators and casts, which may read tables that a query does not name.

use super::session::PostgresSession;
use crate::follow::catalog::Name;
use crate::follow::log::Problem;
use postgres_protocol::escape::escape_literal;
use serde::Deserialize;
use std::collections::BTreeMap;

/// Lower ones belong to what comes with the server.
pub const FIRST_USER_OID: u32 = 16384;

/// Of the function `p`.
const IS_OF_EXTENSION: &str =
    "EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')";

/// Any overload counts, except an extension's immutable one: citext, for one, adds a `max` and a `replace`.
pub async fn is_user_function(loads: &PostgresSession, name: &Name) -> Result<bool, Problem> {
    let schema = name.schema.as_deref().map_or("ANY(current_schemas(true))".into(), escape_literal);
    let sql = format!(
        "SELECT EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
            WHERE proname = {} AND nspname = {schema} AND p.oid >= {FIRST_USER_OID}
            AND NOT (provolatile = 'i' AND {IS_OF_EXTENSION}))",
        escape_literal(&name.name)
    );
    Ok(loads.text(&sql).await? == "t")
}

/// As `Catalog::user_operators`. An implicit cast leaves no sign in a query, so it counts for every one.
pub async fn user_operators(loads: &PostgresSession) -> Result<BTreeMap<String, String>, Problem> {
    #[derive(Deserialize)]
    struct Found {
        sign: String,
        name: String,
    }
    let sql = format!(
        "WITH reader AS (
            SELECT oid FROM pg_proc p WHERE oid >= {FIRST_USER_OID} AND provolatile <> 'i' AND NOT {IS_OF_EXTENSION})
        SELECT oprname::text AS sign, format('operator `%s`', oid::regoperator) AS name
            FROM pg_operator WHERE oprcode::oid IN (TABLE reader)
        UNION SELECT unnest(CASE castcontext WHEN 'i' THEN ARRAY[''] ELSE ARRAY['::', 'cast'] END),
                format('the cast from `%s` to `%s`', castsource::regtype, casttarget::regtype)
            FROM pg_cast WHERE castfunc IN (TABLE reader)
        ORDER BY 1, 2"
    );
    Ok(loads.rows::<Found>(&sql).await?.into_iter().map(|found| (found.sign, found.name)).collect())
}
