//! The bytes of an entry in Redis. Versions run side by side, so another layout needs another `FORMAT`.
//!
//! | Bytes | Field, little-endian |
//! | --- | --- |
//! | 1 | `FORMAT` |
//! | 8 | the session's signature, hashed with the key's exact spelling |
//! | 8 | when the database read began, in ms on Redis's clock |
//! | 1 | the jitter draw |
//! | 1 | the kind of body |
//! | rest | nothing; JSON; LZ4; or the length (4) and checksum (8) of the LZ4 that lies in pieces |

use crate::clock::Moment;
use crate::entry::{Entry, Value};
use crate::key::{Key, NamespaceId};
use crate::policy::{Policy, ResultShape, Scope};
use crate::position::{Position, RedisClock};
use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

/// Format 1 had the same layout, but also held unusual spellings.
const FORMAT: u8 = 2;
const HEADER_BYTES: usize = 19;

/// Longer JSON is compressed, and what is still longer goes into pieces.
pub const INLINE_BYTES: usize = 4 << 10;

const ABSENT: u8 = 0;
const OVERSIZED: u8 = 1;
const JSON: u8 = 2;
const COMPRESSED: u8 = 3;
const SPLIT: u8 = 4;

/// The start of whatever a key held when it was read, by which a claim tells whether it has been filled since.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    header: [u8; HEADER_BYTES],
    length: u8,
}

impl Seen {
    pub const LENGTH: usize = HEADER_BYTES;

    pub fn of(stored: &[u8]) -> Self {
        let (mut header, length) = ([0; HEADER_BYTES], stored.len().min(HEADER_BYTES));
        header[..length].copy_from_slice(&stored[..length]);
        Self { header, length: length as u8 }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.header[..self.length.into()]
    }
}

pub enum Found {
    Nothing,
    Entry(Entry),
    Split(Split),
}

/// An entry whose value has yet to be fetched.
pub struct Split {
    pub(super) read_at: Moment,
    pub(super) draw: u8,
    pub(super) length: usize,
    pub(super) checksum: u64,
}

pub struct Codec<'a> {
    pub signature: u64,
    pub clock: RedisClock,
    pub policy: &'a Policy,
}

impl Codec<'_> {
    /// `compressed` is the value's LZ4, if it is longer than `INLINE_BYTES`.
    pub fn encode(&self, key: &Key, entry: &Entry, compressed: Option<&[u8]>) -> Vec<u8> {
        let mut locator = Vec::new();
        let (kind, body): (u8, &[u8]) = match (&entry.value, compressed) {
            (Value::Absent, _) => (ABSENT, &[]),
            (Value::Oversized, _) => (OVERSIZED, &[]),
            (Value::Rows(json), None) => (JSON, json),
            (Value::Rows(_), Some(lz4)) if lz4.len() <= INLINE_BYTES => (COMPRESSED, lz4),
            (Value::Rows(_), Some(lz4)) => {
                locator.put_u32_le(lz4.len() as u32);
                locator.put_u64_le(xxh3_64(lz4));
                (SPLIT, &locator)
            }
        };
        let mut stored = Vec::with_capacity(HEADER_BYTES + body.len());
        stored.put_u8(FORMAT);
        stored.put_u64_le(self.seal(key));
        stored.put_u64_le(self.clock.to_redis(entry.read_at));
        stored.extend([entry.draw, kind]);
        stored.extend(body);
        stored
    }

    /// Anything that this session would not have written for this key is a miss.
    pub fn decode(&self, key: &Key, stored: Vec<u8>, now: Moment) -> Option<Found> {
        let (mut header, mut body) = stored.split_at_checked(HEADER_BYTES)?;
        if header.get_u8() != FORMAT || header.get_u64_le() != self.seal(key) {
            return None;
        }
        let read_at = self.clock.to_local(header.get_u64_le()).min(now);
        let draw = header.get_u8();
        let value = match header.get_u8() {
            ABSENT => Value::Absent,
            OVERSIZED => Value::Oversized,
            JSON => {
                let mut json = Bytes::from(stored);
                json.advance(HEADER_BYTES);
                Value::Rows(json)
            }
            COMPRESSED => Value::Rows(decompress(body, self.policy.max_value_size)?),
            SPLIT => {
                let (length, checksum) = (body.try_get_u32_le().ok()? as usize, body.try_get_u64_le().ok()?);
                let plausible = length <= 4 + lz4_flex::block::get_maximum_output_size(self.policy.max_value_size);
                return plausible.then_some(Found::Split(Split { read_at, draw, length, checksum }));
            }
            _ => return None,
        };
        Some(Found::Entry(Entry { value, read_at, draw }))
    }

    fn seal(&self, key: &Key) -> u64 {
        xxh3_64_with_seed(key.as_str().as_bytes(), self.signature)
    }
}

pub fn compress(json: &[u8]) -> Vec<u8> {
    lz4_flex::block::compress_prepend_size(json)
}

pub fn decompress(lz4: &[u8], limit: usize) -> Option<Bytes> {
    lz4_flex::block::uncompressed_size(lz4).ok().filter(|(size, _)| *size <= limit)?;
    lz4_flex::block::decompress_size_prepended(lz4).ok().map(Bytes::from)
}

fn hash_all<'a>(fields: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = Xxh3::new();
    for field in fields {
        hasher.update(&(field.len() as u64).to_le_bytes());
        hasher.update(field);
    }
    hasher.digest()
}

/// Of everything that decides a key's value and what invalidates it. Lifetimes are judged on reading, so not of them.
pub fn fingerprint(policy: &Policy, origin_identity: &str) -> u64 {
    let shape = if policy.result == ResultShape::One { "one" } else { "many" };
    let limit = policy.max_value_size.to_string();
    let parts = policy.key.parts.iter().flat_map(|part| [part.name.as_str(), part.kind.name()]);
    let rules = policy.invalidate_with.iter();
    let rules = rules.flat_map(|rule| [rule.namespace.as_str(), if rule.scope == Scope::Key { "key" } else { "all" }]);
    let fields = [origin_identity, &policy.query, shape, &limit].into_iter().chain(parts).chain(rules);
    hash_all(fields.map(str::as_bytes))
}

/// `node` is the replication ID of the node that holds the keys, which no copy from before a rollback can match.
pub fn signature(fingerprint: u64, policy: &Policy, id: NamespaceId, position: &Position, node: &str) -> u64 {
    let stamp = position.stamps.get(&id).copied().unwrap_or(0);
    let rules_stamp = if policy.invalidate_with.is_empty() { 0 } else { position.rules_stamp };
    let numbers = [fingerprint, stamp, rules_stamp].map(u64::to_le_bytes);
    hash_all([position.epoch.as_bytes(), node.as_bytes(), numbers.as_flattened()])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::{KeyRules, KeyType, KeyValue};

    fn policy() -> Policy {
        Policy::new("product", "shop", "SELECT 1", KeyRules::single(KeyType::String))
    }

    fn key(text: &str) -> Key {
        policy().key.join(&[KeyValue::Text(text.into())])
    }

    fn codec(policy: &Policy, now: Moment) -> Codec<'_> {
        Codec { signature: 7, clock: RedisClock { millis: 0x0102_0304, asked: now, answered: now }, policy }
    }

    #[test]
    fn the_layout_is_pinned() {
        let (policy, now) = (policy(), Moment::now());
        let entry = Entry { value: Value::Rows("{}".into()), read_at: now, draw: 9 };
        let stored = codec(&policy, now).encode(&key("a"), &entry, None);
        let hex: String = stored.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(
            (hex.as_str(), fingerprint(&policy, "db")),
            ("0294a0a2c58b88d59e040302010000000009027b7d", 16071098179206869566)
        );
    }

    #[test]
    fn what_another_format_session_or_spelling_wrote_is_a_miss() {
        let (policy, now) = (policy(), Moment::now());
        let codec = codec(&policy, now);
        let entry = Entry { value: Value::Rows("{}".into()), read_at: now, draw: 9 };
        let stored = codec.encode(&key("a"), &entry, None);
        let read = codec.decode(&key("a"), stored.clone(), now);
        assert!(matches!(read, Some(Found::Entry(read)) if read.value == entry.value && read.draw == 9));

        assert!(codec.decode(&key("A"), stored.clone(), now).is_none());
        assert!(Codec { signature: 8, ..codec }.decode(&key("a"), stored.clone(), now).is_none());
        assert!(codec.decode(&key("a"), stored[..HEADER_BYTES - 1].into(), now).is_none());
        for (index, byte) in [(0, FORMAT + 1), (HEADER_BYTES - 1, COMPRESSED), (HEADER_BYTES - 1, SPLIT), (18, 99)] {
            let mut changed = stored.clone();
            changed[index] = byte;
            assert!(codec.decode(&key("a"), changed, now).is_none(), "byte {index} as {byte}");
        }
    }
}
