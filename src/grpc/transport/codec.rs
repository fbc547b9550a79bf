//! A codec without tonic's two 8 KiB buffers a call. It hands requests on whole, and has prost encode the engine's answers.

use crate::answer::{Answer, Freshness, KeyResult, Tier};
use crate::error::Error;
use crate::grpc::status::failure;
use crate::pb;
use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len};
use smallvec::SmallVec;
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

/// A gRPC message starts with a compression flag and its length.
pub const PREFIX_BYTES: usize = 5;
/// Each buffer grows, in one step, for a message that needs more.
const REQUEST_BUFFER: usize = 64;
const REPLY_BUFFER: usize = 512;

/// The numbers of `results`, `MultiGetResult.answer` and `GetResponse.json` in `cache.proto`.
const RESULTS_FIELD: u32 = 1;
const ANSWER_FIELD: u32 = 1;
const JSON_FIELD: u32 = 2;
/// More than `put_head` writes for an answer.
const HEAD_BYTES: usize = 40;

/// A reply of `CacheService`. Those of the invalidations have no results.
#[derive(Default)]
pub struct Results {
    pub shape: ReplyShape,
    /// Only those of a MultiGet are ever errors.
    pub results: SmallVec<[KeyResult; 1]>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ReplyShape {
    #[default]
    Get,
    BatchGet,
    MultiGet,
}

impl ReplyShape {
    /// Of what `put_head` writes, and the JSON after it.
    pub fn size(self, result: &KeyResult) -> usize {
        let size = match result {
            Ok(answer) => without_json(answer).encoded_len() + field_size(JSON_FIELD, answer.size()),
            Err(error) => return failed(*error).encoded_len(),
        };
        match self {
            Self::Get => size,
            Self::BatchGet => field_size(RESULTS_FIELD, size),
            Self::MultiGet => field_size(RESULTS_FIELD, field_size(ANSWER_FIELD, size)),
        }
    }

    /// Writes all of a result but its JSON. That goes last, so that a large row can be sent from where it lies.
    #[inline(always)]
    pub fn put_head(self, result: &KeyResult, buffer: &mut impl BufMut) {
        let answer = match result {
            Ok(answer) => answer,
            Err(error) => return failed(*error).encode_raw(buffer),
        };
        // prost writes a byte at a time, which is quicker into an array than into a buffer that can grow.
        let (message, mut head) = (without_json(answer), [0; HEAD_BYTES]);
        let mut unused = &mut head[..];
        if self != Self::Get {
            let size = message.encoded_len() + field_size(JSON_FIELD, answer.size());
            if self == Self::MultiGet {
                begin_field(RESULTS_FIELD, field_size(ANSWER_FIELD, size), &mut unused);
                begin_field(ANSWER_FIELD, size, &mut unused);
            } else {
                begin_field(RESULTS_FIELD, size, &mut unused);
            }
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

/// Messages that follow each other are merged, so this adds one result to those before it.
#[cold]
fn failed(error: Error) -> pb::MultiGetResponse {
    let outcome = Some(pb::multi_get_result::Outcome::Failure(failure(error)));
    pb::MultiGetResponse { results: vec![pb::MultiGetResult { outcome }] }
}

/// It names every field, so that a new one in `cache.proto` does not compile until it is filled.
#[inline(always)]
fn without_json(answer: &Answer) -> pb::GetResponse {
    let tier = match answer.tier {
        Tier::L1 => pb::Tier::L1,
        Tier::L2 => pb::Tier::L2,
        Tier::Origin => pb::Tier::Origin,
        Tier::Filter => pb::Tier::Filter,
        Tier::Fallback => pb::Tier::Fallback,
    };
    let freshness = match answer.freshness {
        Freshness::Fresh => pb::Freshness::Fresh,
        Freshness::Stale => pb::Freshness::Stale,
        Freshness::Unverified => pb::Freshness::Unverified,
        Freshness::Fallback => pb::Freshness::Fallback,
    };
    pb::GetResponse {
        found: answer.json.is_some(),
        json: String::new(),
        tier: tier.into(),
        freshness: freshness.into(),
        age_ms: answer.age.as_millis() as u64,
    }
}

pub struct Lean;

impl Codec for Lean {
    type Encode = Results;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Lean {
    type Item = Results;
    type Error = Status;

    fn encode(&mut self, reply: Results, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(reply.results.iter().flatten().map(|answer| HEAD_BYTES + answer.size()).sum());
        for result in &reply.results {
            reply.shape.put_head(result, buffer);
            if let Ok(Answer { json: Some(json), .. }) = result {
                buffer.put_slice(json);
            }
        }
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(REPLY_BUFFER, 0)
    }
}

impl Decoder for Lean {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(REQUEST_BUFFER, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pb::multi_get_result::Outcome;
    use std::time::Duration;

    fn encode(result: KeyResult, shape: ReplyShape) -> Vec<u8> {
        let mut bytes = Vec::new();
        shape.put_head(&result, &mut bytes);
        bytes.put(result.clone().ok().and_then(|answer| answer.json).unwrap_or_default());
        assert_eq!(bytes.len(), shape.size(&result));
        bytes
    }

    #[test]
    fn prost_reads_back_every_result() {
        let (mut batch, mut multi, mut results, mut outcomes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for size in [0, 1, 117, 119, 120, 127, 128, 16_383, 16_384, 3 << 20] {
            for age_ms in [0, 128, 50 * 365 * 86_400_000] {
                let (found, json) = (size > 0, "x".repeat(size));
                let (tier, freshness, age) = (Tier::Fallback, Freshness::Unverified, Duration::from_millis(age_ms));
                let answer =
                    Answer { json: found.then(|| json.clone().into()), tier, freshness, age, ..Answer::default() };
                let (tier, freshness) = (pb::Tier::Fallback.into(), pb::Freshness::Unverified.into());
                let expected = pb::GetResponse { found, json, tier, freshness, age_ms };
                assert!(pb::GetResponse::decode(&*encode(Ok(answer.clone()), ReplyShape::Get)).unwrap() == expected);
                batch.extend(encode(Ok(answer.clone()), ReplyShape::BatchGet));
                multi.extend([Ok(answer), Err(Error::OriginDown)].map(|it| encode(it, ReplyShape::MultiGet)).concat());
                outcomes.extend([Outcome::Answer(expected.clone()), Outcome::Failure(failure(Error::OriginDown))]);
                results.push(expected);
            }
        }
        // Naming every field makes a new one an error here.
        assert!(pb::BatchGetResponse::decode(&*batch).unwrap() == pb::BatchGetResponse { results });
        let results = outcomes.into_iter().map(|outcome| pb::MultiGetResult { outcome: Some(outcome) }).collect();
        assert!(pb::MultiGetResponse::decode(&*multi).unwrap() == pb::MultiGetResponse { results });
    }
}
