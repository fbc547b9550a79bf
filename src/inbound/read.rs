//! The read path of every protocol: the grant, the engine, and room for the reply.

use super::auth::{Grant, Identity};
use super::deadline::within;
use super::memory::Room;
use super::peer::Peer;
use crate::answer::{Answer, Tier};
use crate::engine::{Call, MAX_REPLY_BYTES, RowRoom};
use crate::error::{CallError, Error};
use bytes::Bytes;
use std::future::poll_fn;
use std::pin::pin;

/// About what a protocol adds to each answer's JSON.
const BYTES_PER_ANSWER: usize = 23;

/// Fills `answers`, and returns the room for them if they make a large reply.
pub async fn read(
    peer: &Peer,
    identity: Identity,
    namespace: &[u8],
    keys: &[Bytes],
    mut call: Call<'_>,
    answers: &mut [Answer],
) -> Result<Option<Room>, CallError> {
    let Peer { engine, auth, account, .. } = peer;
    auth.require(identity, Grant::Read(namespace))?;
    let (mut reserved, mut rows) = (None, RowRoom::None);
    loop {
        giving_up_if_it_waits(&mut reserved, engine.get(namespace, keys, call, answers, &mut rows)).await?;
        let size = reply_size(answers)?;
        if !account.needs_room(size) {
            return Ok(None);
        }
        if rows.has_turn() {
            return Ok(Some(Room::Turn(rows)));
        }
        if let Some(room) =
            reserved.take().filter(|room| account.fits(size, room)).or_else(|| account.try_reserve(size))
        {
            return Ok(Some(room));
        }
        let were_hits = answers.iter().all(|answer| !matches!(answer.tier, Tier::L2 | Tier::Origin));
        if !were_hits && engine.row_memory().try_cover(&mut rows, size) {
            return Ok(Some(Box::pin(within(&mut call.timeout, account.reserve(size))).await?));
        }
        // To wait with the rows in hand would keep them in memory after L1 has let them go.
        answers.fill(Answer::default());
        rows = RowRoom::None;
        if were_hits {
            reserved = Some(Box::pin(within(&mut call.timeout, account.reserve(size))).await?);
        } else {
            rows = Box::pin(within(&mut call.timeout, engine.row_memory().wait_for(size))).await?;
        }
    }
}

/// A call that waits for a load must not keep other replies from their room meanwhile.
async fn giving_up_if_it_waits<T>(room: &mut Option<Room>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let polled = work.as_mut().poll(context);
        if polled.is_pending() {
            *room = None;
        }
        polled
    })
    .await
}

fn reply_size(answers: &[Answer]) -> Result<usize, Error> {
    let size = answers.iter().map(|answer| BYTES_PER_ANSWER + answer.size()).sum();
    if size > MAX_REPLY_BYTES { Err(Error::ReplyTooLarge { limit: MAX_REPLY_BYTES }) } else { Ok(size) }
}
