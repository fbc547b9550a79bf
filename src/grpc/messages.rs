//! Decodes `CacheService`'s requests. Their strings stay where they are, which saves a tenth of a batch's CPU time.
//!
//! Each pattern names every field, so that a new one in `cache.proto` does not compile until it is read.

use crate::engine::{Accepts, Get, MAX_GET_KEYS, MAX_INVALIDATE_KEYS};
use crate::pb;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint};
use tonic::Status;

/// The numbers of the fields that hold strings or messages.
const NAMESPACE_OR_GETS: u32 = 1;
const KEY_OR_KEYS: u32 = 2;

pub fn get(message: &[u8]) -> Result<Get<'_>, Status> {
    let (mut namespace, mut key): (&[u8], &[u8]) = Default::default();
    let pb::GetRequest { namespace: _, key: _, require_fresh, allow_fallback } =
        decode(message, |name| namespace = name, |text| key = text)?;
    Ok(Get { namespace, key, accepts: accepts(require_fresh, allow_fallback) })
}

pub fn batch_get(message: &[u8]) -> Result<Vec<Get<'_>>, Status> {
    let (mut namespace, mut keys) = (&[][..], Vec::with_capacity(likely_keys(message)));
    let pb::BatchGetRequest { namespace: _, keys: _, require_fresh, allow_fallback } =
        decode(message, |name| namespace = name, |key| push_within(&mut keys, key, MAX_GET_KEYS))?;
    let accepts = accepts(require_fresh, allow_fallback);
    Ok(keys.into_iter().map(|key| Get { namespace, key, accepts }).collect())
}

pub fn multi_get(message: &[u8]) -> Result<Vec<Get<'_>>, Status> {
    let mut encoded = Vec::with_capacity(likely_keys(message));
    let pb::MultiGetRequest { gets: _ } = decode(message, |get| push_within(&mut encoded, get, MAX_GET_KEYS), drop)?;
    let mut gets = Vec::with_capacity(encoded.len());
    for message in encoded {
        gets.push(get(message)?);
    }
    Ok(gets)
}

/// The namespace and its keys.
pub fn invalidate(message: &[u8]) -> Result<(&[u8], Vec<&[u8]>), Status> {
    let (mut namespace, mut keys) = (&[][..], Vec::new());
    let pb::InvalidateRequest { namespace: _, keys: _ } =
        decode(message, |name| namespace = name, |key| push_within(&mut keys, key, MAX_INVALIDATE_KEYS))?;
    Ok((namespace, keys))
}

pub fn invalidate_namespace(message: &[u8]) -> Result<&[u8], Status> {
    let mut namespace = &[][..];
    let pb::InvalidateNamespaceRequest { namespace: _ } = decode(message, |name| namespace = name, drop)?;
    Ok(namespace)
}

pub fn sync(message: &[u8]) -> Result<&[u8], Status> {
    let mut namespace = &[][..];
    let pb::SyncRequest { namespace: _ } = decode(message, |name| namespace = name, drop)?;
    Ok(namespace)
}

fn accepts(require_fresh: bool, allow_fallback: bool) -> Accepts {
    if require_fresh { Accepts::ONLY_FRESH } else { Accepts { fallback: allow_fallback, ..Accepts::ANY_ROW } }
}

fn likely_keys(message: &[u8]) -> usize {
    (message.len() / 4).min(128)
}

/// Keeps one more than `limit`, which is enough for the engine to refuse the call.
fn push_within<'a>(list: &mut Vec<&'a [u8]>, item: &'a [u8], limit: usize) {
    if list.len() <= limit {
        list.push(item);
    }
}

/// Hands the values of the first two fields on as they come, and has prost decode all others.
#[inline(always)]
fn decode<'a, Others: Message + Default>(
    mut message: &'a [u8],
    mut first: impl FnMut(&'a [u8]),
    mut second: impl FnMut(&'a [u8]),
) -> Result<Others, Status> {
    let mut others = Others::default();
    while !message.is_empty() {
        let (number, wire_type) = decode_key(&mut message).map_err(undecodable)?;
        if wire_type == WireType::LengthDelimited && matches!(number, NAMESPACE_OR_GETS | KEY_OR_KEYS) {
            let length = decode_varint(&mut message).map_err(undecodable)?;
            let value = message.split_off(..length as usize).ok_or_else(|| undecodable("a field is cut off"))?;
            if number == NAMESPACE_OR_GETS { first(value) } else { second(value) }
        } else {
            others.merge_field(number, wire_type, &mut message, DecodeContext::default()).map_err(undecodable)?;
        }
    }
    Ok(others)
}

#[cold]
fn undecodable(cause: impl ToString) -> Status {
    Status::internal(cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_prost_decodes_is_read_alike() {
        let get = |key: &str, require_fresh| pb::GetRequest {
            namespace: "product".into(),
            key: key.into(),
            require_fresh,
            allow_fallback: true,
        };
        let whole = pb::MultiGetRequest { gets: vec![get("7", true), get(&"k".repeat(200), false)] }.encode_to_vec();
        let (mut random, mut compared) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut message = whole.clone();
            message[random.usize(..40)] = random.u8(..);
            message.truncate(random.usize(..2 * whole.len()));
            let read = multi_get(&message);
            let Ok(expected) = pb::MultiGetRequest::decode(&*message) else { continue };
            let expected = expected.gets.iter().map(|get| {
                (get.namespace.as_bytes(), get.key.as_bytes(), accepts(get.require_fresh, get.allow_fallback))
            });
            assert!(read.unwrap().iter().map(|get| (get.namespace, get.key, get.accepts)).eq(expected), "{message:?}");
            compared += 1;
        }
        assert!(compared > 1_000);
    }
}
