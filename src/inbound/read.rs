//! The read path of every protocol: the grants, the engine, and room for the reply.

use super::auth::{Grant, Identity};
use super::deadline::within;
use super::memory::ReplyRoom;
use super::peer::Peer;
use crate::answer::{Answer, KeyResult, Tier};
use crate::engine::{Call, Get, MAX_REPLY_BYTES, RowRoom};
use crate::error::{CallError, Error};
use std::future::poll_fn;
use std::pin::pin;

/// About what a protocol adds to each answer's JSON, and what it writes for a key that has failed.
const BYTES_PER_ANSWER: usize = 23;
const BYTES_PER_FAILURE: usize = 128;

/// Fills `results`, and returns the room for them if they make a large reply.
pub async fn read(
    peer: &Peer,
    identity: Identity,
    gets: &[Get<'_>],
    mut call: Call<'_>,
    results: &mut [KeyResult],
) -> Result<Option<ReplyRoom>, CallError> {
    let Peer { engine, auth, account, .. } = peer;
    let may_read = |namespace: &[u8]| auth.require(identity, Grant::Read(namespace));
    let (mut reserved, mut rows) = (None, RowRoom::None);
    loop {
        {
            let mut getting = pin!(engine.get(gets, call, &may_read, results, &mut rows));
            let getting = poll_fn(|context| {
                let polled = getting.as_mut().poll(context);
                // A call that waits for a load must not keep other replies from their room meanwhile.
                if polled.is_pending() {
                    reserved = None;
                }
                polled
            });
            getting.await?;
        }
        let size = reply_size(results)?;
        if !account.needs_room(size) {
            return Ok(None);
        }
        if rows.has_turn() {
            return Ok(Some(ReplyRoom::Turn(rows)));
        }
        if let Some(room) =
            reserved.take().filter(|room| account.fits(size, room)).or_else(|| account.try_reserve(size))
        {
            return Ok(Some(room));
        }
        let were_hits = results.iter().flatten().all(|answer| !matches!(answer.tier, Tier::L2 | Tier::Origin));
        if !were_hits && engine.row_memory().try_cover(&mut rows, size) {
            return Ok(Some(Box::pin(within(&mut call.timeout, account.reserve(size))).await?));
        }
        // To wait with the rows in hand would keep them in memory after L1 has let them go.
        results.fill(Ok(Answer::default()));
        rows = RowRoom::None;
        if were_hits {
            reserved = Some(Box::pin(within(&mut call.timeout, account.reserve(size))).await?);
        } else {
            rows = Box::pin(within(&mut call.timeout, engine.row_memory().wait_for(size))).await?;
        }
    }
}

fn reply_size(results: &[KeyResult]) -> Result<usize, Error> {
    let size_of = |result: &KeyResult| result.as_ref().map_or(BYTES_PER_FAILURE, |it| BYTES_PER_ANSWER + it.size());
    let size = results.iter().map(size_of).sum();
    if size > MAX_REPLY_BYTES { Err(Error::ReplyTooLarge { limit: MAX_REPLY_BYTES }) } else { Ok(size) }
}
