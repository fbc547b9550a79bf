//! The read path of every protocol: the grant, the engine, and room for the reply.

use super::auth::{Grant, Identity};
use super::deadline::within;
use super::memory::Room;
use super::peer::Peer;
use crate::answer::Answer;
use crate::engine::Call;
use crate::error::{CallError, Error};
use bytes::Bytes;

/// The largest row, with a margin.
pub const MAX_REPLY_BYTES: usize = 65 << 20;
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
    let Peer { engine, auth, account } = peer;
    auth.require(identity, Grant::Read(namespace))?;
    let mut reserved: Option<Room> = None;
    loop {
        engine.get(namespace, keys, call, answers).await?;
        let size = reply_size(answers)?;
        if !account.needs_room(size) {
            return Ok(None);
        }
        if let Some(room) = reserved.filter(|room| room.bytes >= size).or_else(|| account.try_reserve(size)) {
            return Ok(Some(room));
        }
        // To wait with the rows in hand would keep them in memory after L1 has let them go.
        answers.fill(Answer::default());
        reserved = Some(Box::pin(within(&mut call.timeout, account.reserve(size))).await?);
    }
}

fn reply_size(answers: &[Answer]) -> Result<usize, Error> {
    let size = answers.iter().map(|answer| BYTES_PER_ANSWER + answer.size()).sum();
    if size > MAX_REPLY_BYTES { Err(Error::ReplyTooLarge { limit: MAX_REPLY_BYTES }) } else { Ok(size) }
}
