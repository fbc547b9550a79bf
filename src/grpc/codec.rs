//! prost's codec, without tonic's two 8 KiB buffers a call and with a faster way for answers.

use crate::pb::wire::{BatchGetResponse, GetResponse, InvalidateNamespaceResponse, InvalidateResponse};
use bytes::{Buf, BufMut};
use prost::Message;
use std::marker::PhantomData;
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

/// Each buffer grows, in one step, for a message that needs more.
const REQUEST_BUFFER: usize = 64;
const REPLY_BUFFER: usize = 512;

// Each field's number and wire type, as `cache.proto` has them.
const RESULTS: u8 = 1 << 3 | 2;
const FOUND: u8 = 1 << 3;
const JSON: u8 = 2 << 3 | 2;
const TIER: u8 = 3 << 3;
const FRESHNESS: u8 = 4 << 3;
const AGE_MS: u8 = 5 << 3;

/// The field and length that make an answer an element of `BatchGetResponse.results`.
const ELEMENT_BYTES: usize = 5;
const FIELDS_BYTES: usize = 18;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Get,
    BatchGet,
}

impl Shape {
    /// Of the message that carries `answers`.
    pub fn size(self, answers: &[GetResponse]) -> usize {
        let head = FIELDS_BYTES + if self == Self::BatchGet { ELEMENT_BYTES } else { 0 };
        answers.iter().map(|answer| head + answer.json.len()).sum()
    }

    /// Writes all of an answer but its JSON. That goes last, so that a large row can be sent from where it lies.
    #[inline(always)]
    pub fn put_head(self, answer: &GetResponse, buffer: &mut impl BufMut) {
        let json = answer.json.len() as u64;
        if self == Self::BatchGet {
            buffer.put_slice(&field::<ELEMENT_BYTES>(RESULTS, FIELDS_BYTES as u64 + json));
        }
        buffer.put_slice(&[FOUND, answer.found.into(), TIER, answer.tier as u8, FRESHNESS, answer.freshness as u8]);
        buffer.put_slice(&field::<7>(AGE_MS, answer.age_ms));
        buffer.put_slice(&field::<5>(JSON, json));
    }
}

/// A varint may be longer than its value needs, and one of fixed length is written without a branch.
/// Four bytes hold 256 MiB, and six hold a century in milliseconds.
#[inline(always)]
fn field<const BYTES: usize>(tag: u8, value: u64) -> [u8; BYTES] {
    std::array::from_fn(|index| match index {
        0 => tag,
        _ => (value >> (7 * (index - 1))) as u8 & 0x7f | if index + 1 < BYTES { 0x80 } else { 0 },
    })
}

/// A reply of `CacheService`, which holds nothing but answers.
pub trait Answers {
    const SHAPE: Shape = Shape::Get;

    fn answers(&self) -> &[GetResponse] {
        &[]
    }
}

impl Answers for GetResponse {
    fn answers(&self) -> &[GetResponse] {
        std::slice::from_ref(self)
    }
}

impl Answers for BatchGetResponse {
    const SHAPE: Shape = Shape::BatchGet;

    fn answers(&self) -> &[GetResponse] {
        &self.results
    }
}

impl Answers for InvalidateResponse {}

impl Answers for InvalidateNamespaceResponse {}

pub struct Lean<Reply, Request>(PhantomData<fn() -> (Reply, Request)>);

impl<Reply, Request> Default for Lean<Reply, Request> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Reply: Answers + Send + 'static, Request: Message + Default + 'static> Codec for Lean<Reply, Request> {
    type Encode = Reply;
    type Decode = Request;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Reply: Answers, Request> Encoder for Lean<Reply, Request> {
    type Item = Reply;
    type Error = Status;

    fn encode(&mut self, reply: Reply, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(Reply::SHAPE.size(reply.answers()));
        for answer in reply.answers() {
            Reply::SHAPE.put_head(answer, buffer);
            buffer.put_slice(&answer.json);
        }
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(REPLY_BUFFER, 0)
    }
}

impl<Reply, Request: Message + Default> Decoder for Lean<Reply, Request> {
    type Item = Request;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Request>, Status> {
        let message = buffer.copy_to_bytes(buffer.remaining());
        Request::decode(message).map(Some).map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(REQUEST_BUFFER, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pb::{Freshness, Tier};

    #[test]
    fn prost_reads_back_every_answer() {
        let sizes = [0, 1, 109, 110, 127, 128, 16_383, 16_384, 3 << 20];
        let answer = |(size, age_ms): (usize, u64)| GetResponse {
            found: size > 0,
            json: vec![b'x'; size].into(),
            tier: Tier::Fallback.into(),
            freshness: Freshness::Unverified.into(),
            age_ms,
        };
        let results: Vec<_> =
            sizes.iter().flat_map(|size| [0, 128, 50 * 365 * 86_400_000].map(|age| answer((*size, age)))).collect();
        let encode = |answer: &GetResponse, shape: Shape| {
            let mut bytes = Vec::new();
            shape.put_head(answer, &mut bytes);
            bytes.put_slice(&answer.json);
            assert_eq!(bytes.len(), shape.size(std::slice::from_ref(answer)));
            bytes
        };
        assert!(results.iter().all(|answer| GetResponse::decode(&*encode(answer, Shape::Get)).unwrap() == *answer));
        let batch: Vec<_> = results.iter().flat_map(|answer| encode(answer, Shape::BatchGet)).collect();
        assert!(BatchGetResponse::decode(&*batch).unwrap().results == results);
    }
}
