//! Runs the follower's reverse queries, on the connections and within the rate that loads have.

use super::cell::Cell;
use super::driver::{Argument, QueryOutcome, Sink};
use super::failure::{Failure, Fault};
use super::pool::{ConnectionPool, Slot};
use crate::config::Driver;
use crate::follow::log::Datum;
use crate::key::MAX_KEY_BYTES;
use std::ops::ControlFlow::Continue;
use std::sync::Arc;

pub async fn run(pool: &Arc<ConnectionPool>, sql: &Arc<str>, values: &[Datum]) -> Result<Vec<Vec<Datum>>, Failure> {
    let arguments: Vec<_> = values.iter().map(|value| argument(pool.config().driver, value)).collect();
    let mut slot = in_time(pool, pool.slot()).await?;
    match ask(pool, &mut slot, sql, &arguments).await {
        // The server may have closed the connection while it lay idle.
        Err(failure) if failure.fault == Fault::Lost && slot.is_reused() => ask(pool, &mut slot, sql, &arguments).await,
        outcome => outcome,
    }
}

async fn ask(
    pool: &ConnectionPool,
    slot: &mut Slot,
    sql: &Arc<str>,
    arguments: &[Argument<'_>],
) -> Result<Vec<Vec<Datum>>, Failure> {
    let _rate = in_time(pool, pool.rate_permit()).await?;
    let mut rows = DatumRows(Vec::new());
    let _ = slot.connection().await?.run(sql, arguments, &mut rows).await?;
    Ok(rows.0)
}

async fn in_time<T>(pool: &ConnectionPool, turn: impl Future<Output = T>) -> Result<T, Failure> {
    let turn = tokio::time::timeout(pool.config().timeout, turn).await;
    turn.map_err(|_| Failure::new(Fault::Busy, "the origin's limits left no room for the query"))
}

/// PostgreSQL fixes each parameter's type when it prepares the query, so it gets numbers of every size as text.
fn argument(driver: Driver, value: &Datum) -> Argument<'_> {
    match value {
        Datum::Int(int) => match (i64::try_from(*int), u64::try_from(*int)) {
            (Ok(signed), _) if driver != Driver::Postgres => Argument::Signed(signed),
            (_, Ok(unsigned)) if driver != Driver::Postgres => Argument::Unsigned(unsigned),
            _ => Argument::Text(int.to_string().into()),
        },
        Datum::Text(text) => Argument::Text(text.as_str().into()),
        Datum::Bytes(bytes) => Argument::Bytes(bytes.into()),
        Datum::Null | Datum::Unknown | Datum::Opaque(_) => Argument::Null,
    }
}

struct DatumRows(Vec<Vec<Datum>>);

impl Sink for DatumRows {
    fn row(&mut self, cells: &[Cell]) -> QueryOutcome {
        self.0.push(cells.iter().map(datum).collect());
        Ok(Continue(()))
    }
}

fn datum(cell: &Cell) -> Datum {
    match cell {
        _ if cell.least_size() > MAX_KEY_BYTES => Datum::Unknown,
        Cell::Null => Datum::Null,
        Cell::Bool(bool) => Datum::Int((*bool).into()),
        Cell::Int(int) => Datum::Int(*int),
        Cell::Text(text) => Datum::Text(text.as_ref().into()),
        Cell::Binary(bytes) => Datum::Bytes(bytes.to_vec()),
        Cell::Float(_) | Cell::Double(_) | Cell::Json(_) | Cell::Array(_) => Datum::Unknown,
    }
}
