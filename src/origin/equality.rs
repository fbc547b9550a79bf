//! Asks an origin how it compares a key with what the query holds it against.

use super::driver::{Type, TypeClass};
use super::failure::Failure;
use super::pool::TimedConnection;
use crate::config::Driver;
use crate::key::{Equality, KeyType};

/// `nothing` is a subquery of no rows, with the type and collation of what is compared, if that is known.
pub async fn equality(
    connection: &mut TimedConnection<'_>,
    driver: Driver,
    key: KeyType,
    compared: &Type,
    nothing: Option<&str>,
) -> Result<Equality, Failure> {
    let name = compared.name.to_uppercase();
    Ok(match (key, compared.class) {
        (KeyType::Int, TypeClass::OtherNumber) if name == "YEAR" => Equality::Year,
        (KeyType::Int, TypeClass::OtherNumber) if driver != Driver::Sqlite && name != "BIT" => Equality::Number,
        // The gateway gives these one spelling itself.
        (KeyType::Int | KeyType::Uuid | KeyType::Bool, _) => Equality::Exact,
        (_, TypeClass::Integer | TypeClass::Decimal | TypeClass::OtherNumber) => Equality::Number,
        (_, TypeClass::Uuid) => Equality::Uuid,
        (_, TypeClass::Binary | TypeClass::TextInBinary) => Equality::Exact,
        (_, TypeClass::Enum) if driver == Driver::Postgres => Equality::Exact,
        (_, TypeClass::Enum) => Equality::Label,
        (_, TypeClass::Other) => of_type(driver, &name),
        (_, TypeClass::Text | TypeClass::Any) => match (driver, nothing) {
            (Driver::Sqlite, _) if compared.class == TypeClass::Text => Equality::Caseless,
            (Driver::MySql, Some(nothing)) => ask_mysql(connection, nothing).await?,
            (Driver::Postgres, Some(nothing)) => ask_postgres(connection, &name, nothing).await?,
            _ => unseen(driver),
        },
    })
}

/// For a string that the query compares in a way that the gateway cannot see, such as inside a function.
pub fn unseen(driver: Driver) -> Equality {
    match driver {
        Driver::MySql => Equality::Ascii,
        Driver::Postgres => Equality::Caseless,
        Driver::Sqlite => Equality::CaselessOrNumber,
    }
}

/// PostgreSQL has two names for some types.
fn of_type(driver: Driver, name: &str) -> Equality {
    match name {
        "DATE" => Equality::Date,
        "TIME" | "TIME WITHOUT TIME ZONE" => Equality::Time,
        "TIMESTAMP" if driver == Driver::MySql => Equality::DateTimeInUtc,
        "DATETIME" | "TIMESTAMP" | "TIMESTAMP WITHOUT TIME ZONE" => Equality::DateTime,
        "TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE" => Equality::DateTimeInUtc,
        "BOOL" | "BOOLEAN" => Equality::Bool,
        "INET" | "CIDR" => Equality::Ipv4,
        _ => Equality::Unknown,
    }
}

async fn ask_mysql(connection: &mut TimedConnection<'_>, nothing: &str) -> Result<Equality, Failure> {
    // MariaDB sends its UUID and INET types as text, but gives them the coercibility of a number. Their lengths differ.
    const NOT_TEXT: &str = "5";
    const A_UUID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let row = connection.ask(&format!("SELECT COLLATION({nothing}), COERCIBILITY({nothing})")).await?;
    match &row[..] {
        [_, coercibility] if coercibility == NOT_TEXT => {
            let held = connection.ask(&format!("SELECT COALESCE({nothing}, '{A_UUID}')")).await?;
            Ok(if held == [A_UUID] { Equality::Uuid } else { Equality::Ipv4 })
        }
        [collation, _] => Ok(of_mysql_collation(collation)),
        _ => Ok(Equality::Unknown),
    }
}

pub fn of_mysql_collation(collation: &str) -> Equality {
    const VARIANTS: [&str; 7] = ["nopad", "ai", "as", "ci", "cs", "ks", "520"];
    /// These take some ASCII characters as equal, such as `i` and `j`.
    const LOOSE: [&str; 7] = ["roman", "la", "lithuanian", "lt", "lv", "macce", "swe7"];
    let words: Vec<_> = collation.split('_').filter(|word| !VARIANTS.contains(word)).collect();
    match words[..] {
        [.., "bin" | "binary"] => Equality::Exact,
        ["utf8" | "utf8mb3" | "utf8mb4", "general" | "unicode" | "0900" | "uca1400"] => Equality::Unicode,
        _ if words.iter().any(|word| LOOSE.contains(word)) => Equality::Unknown,
        _ => Equality::Ascii,
    }
}

async fn ask_postgres(
    connection: &mut TimedConnection<'_>,
    type_name: &str,
    nothing: &str,
) -> Result<Equality, Failure> {
    // An ICU collation may be set to ignore punctuation or leading zeros, or join letters as a language does.
    let question = format!(
        "SELECT (SELECT collisdeterministic FROM pg_catalog.pg_collation
                 WHERE oid = pg_catalog.pg_collation_for({nothing}::text)::regcollation),
                (SELECT count(DISTINCT text) = count(*) FROM (
                    SELECT COALESCE({nothing}::text, 'x' || sample || 'x') AS text
                    FROM unnest('{{\"\",-,1,01,i,j,y,u,v,w,c,ch}}'::text[]) AS sample) AS samples)"
    );
    let row = connection.ask(&question).await?;
    Ok(match row.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["t", _] if type_name == "CITEXT" => Equality::Caseless,
        ["t", _] => Equality::Exact,
        [_, "t"] => Equality::Ascii,
        _ => Equality::Unknown,
    })
}
