//! prost's codec, without tonic's two 8 KiB buffers a call. It encodes answers as the engine gives them.

use crate::answer::{Answer, Freshness, Tier};
use crate::pb::wire::{self, InvalidateNamespaceResponse, InvalidateResponse};
use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len};
use std::marker::PhantomData;
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

/// A gRPC message starts with a compression flag and its length.
pub const PREFIX_BYTES: usize = 5;
/// Each buffer grows, in one step, for a message that needs more.
const REQUEST_BUFFER: usize = 64;
const REPLY_BUFFER: usize = 512;

/// The numbers of `BatchGetResponse.results` and `GetResponse.json` in `cache.proto`.
const RESULTS_FIELD: u32 = 1;
const JSON_FIELD: u32 = 2;
/// More than `put_head` writes for an answer.
const HEAD_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Get,
    BatchGet,
}

impl Shape {
    /// Of the message that carries `answers`.
    pub fn size(self, answers: &[Answer]) -> usize {
        let sizes =
            answers.iter().map(|answer| without_json(answer).encoded_len() + field_size(JSON_FIELD, answer.size()));
        match self {
            Self::Get => sizes.sum(),
            Self::BatchGet => sizes.map(|size| field_size(RESULTS_FIELD, size)).sum(),
        }
    }

    /// Writes all of an answer but its JSON. That goes last, so that a large row can be sent from where it lies.
    #[inline(always)]
    pub fn put_head(self, answer: &Answer, buffer: &mut impl BufMut) {
        // prost writes a byte at a time, which is quicker into an array than into a buffer that can grow.
        let (message, mut head) = (without_json(answer), [0; HEAD_BYTES]);
        let mut unused = &mut head[..];
        if self == Self::BatchGet {
            begin_field(RESULTS_FIELD, message.encoded_len() + field_size(JSON_FIELD, answer.size()), &mut unused);
        }
        message.encode_raw(&mut unused);
        begin_field(JSON_FIELD, answer.size(), &mut unused);
        let length = HEAD_BYTES - unused.len();
        buffer.put_slice(&head[..length]);
    }
}

/// The caller writes the field's `length` bytes next.
#[inline(always)]
fn begin_field(number: u32, length: usize, buffer: &mut impl BufMut) {
    encode_key(number, WireType::LengthDelimited, buffer);
    encode_varint(length as u64, buffer);
}

fn field_size(number: u32, length: usize) -> usize {
    key_len(number) + encoded_len_varint(length as u64) + length
}

/// It names every field, so that a new one in `cache.proto` does not compile until it is filled.
fn without_json(answer: &Answer) -> wire::GetResponse {
    let tier = match answer.tier {
        Tier::L1 => wire::Tier::L1,
        Tier::L2 => wire::Tier::L2,
        Tier::Origin => wire::Tier::Origin,
        Tier::Filter => wire::Tier::Filter,
        Tier::Fallback => wire::Tier::Fallback,
    };
    let freshness = match answer.freshness {
        Freshness::Fresh => wire::Freshness::Fresh,
        Freshness::Stale => wire::Freshness::Stale,
        Freshness::Unverified => wire::Freshness::Unverified,
        Freshness::Fallback => wire::Freshness::Fallback,
    };
    wire::GetResponse {
        found: answer.json.is_some(),
        json: Bytes::new(),
        tier: tier.into(),
        freshness: freshness.into(),
        age_ms: answer.age.as_millis() as u64,
    }
}

/// A reply of `CacheService`, which holds nothing but answers.
pub trait Answers {
    const SHAPE: Shape = Shape::Get;

    fn answers(&self) -> &[Answer];
}

impl Answers for Answer {
    fn answers(&self) -> &[Answer] {
        std::slice::from_ref(self)
    }
}

impl Answers for Vec<Answer> {
    const SHAPE: Shape = Shape::BatchGet;

    fn answers(&self) -> &[Answer] {
        self
    }
}

// These patterns stop compiling if a message gains a field, which would otherwise never be sent.
impl Answers for InvalidateResponse {
    fn answers(&self) -> &[Answer] {
        let Self {} = self;
        &[]
    }
}

impl Answers for InvalidateNamespaceResponse {
    fn answers(&self) -> &[Answer] {
        let Self {} = self;
        &[]
    }
}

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
        buffer.reserve(reply.answers().iter().map(|answer| HEAD_BYTES + answer.size()).sum());
        for answer in reply.answers() {
            Reply::SHAPE.put_head(answer, buffer);
            buffer.put_slice(answer.json.as_deref().unwrap_or_default());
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
    use std::time::Duration;

    fn encode(answer: &Answer, shape: Shape) -> Vec<u8> {
        let mut bytes = Vec::new();
        shape.put_head(answer, &mut bytes);
        bytes.put_slice(answer.json.as_deref().unwrap_or_default());
        assert_eq!(bytes.len(), shape.size(std::slice::from_ref(answer)));
        bytes
    }

    #[test]
    fn prost_reads_back_every_answer() {
        let (mut batch, mut results) = (Vec::new(), Vec::new());
        for size in [0, 1, 119, 120, 127, 128, 16_383, 16_384, 3 << 20] {
            for age_ms in [0, 128, 50 * 365 * 86_400_000] {
                let (found, json) = (size > 0, Bytes::from(vec![b'x'; size]));
                let (tier, freshness, age) = (Tier::Fallback, Freshness::Unverified, Duration::from_millis(age_ms));
                let answer = Answer { json: found.then(|| json.clone()), tier, freshness, age };
                let (tier, freshness) = (wire::Tier::Fallback.into(), wire::Freshness::Unverified.into());
                let expected = wire::GetResponse { found, json, tier, freshness, age_ms };
                assert!(wire::GetResponse::decode(&*encode(&answer, Shape::Get)).unwrap() == expected);
                batch.extend(encode(&answer, Shape::BatchGet));
                results.push(expected);
            }
        }
        // Naming every field makes a new one an error here.
        assert!(wire::BatchGetResponse::decode(&*batch).unwrap() == wire::BatchGetResponse { results });
    }
}
