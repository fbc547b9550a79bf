//! The bytes of an entry in Redis. Versions run side by side, so another layout needs another `FORMAT`.
//!
//! | Bytes | Field, little-endian |
//! | --- | --- |
//! | 1 | `FORMAT` |
//! | 8 | the session's signature, hashed with the key's exact spelling |
//! | 8 | when the database read began, in ms on Redis's clock |
//! | 1 | the jitter draw |
//! | 1 | the kind of body |
//! | rest | the body |
//!
//! | Kind | Body |
//! | --- | --- |
//! | `ABSENT` | nothing |
//! | `OVERSIZED` | the `max_value_size` that the JSON exceeded (8) |
//! | `JSON` | the JSON |
//! | `COMPRESSED` | the JSON's length (8), and its LZ4 |
//! | `PIECES` | the JSON's length (8), and the checksum of its pieces (8) |

use super::place::Place;
use crate::clock::Moment;
use crate::entry::{Entry, Value};
use crate::key::Key;
use crate::position::RedisClock;
use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const FORMAT: u8 = 3;
const HEADER_BYTES: usize = 19;
/// The format and the signature.
const SIGNED_BYTES: usize = 9;

/// Longer JSON is compressed, and what is still longer goes into pieces.
pub const INLINE_BYTES: usize = 4 << 10;

const ABSENT: u8 = 0;
const OVERSIZED: u8 = 1;
const JSON: u8 = 2;
const COMPRESSED: u8 = 3;
const PIECES: u8 = 4;

/// The start of whatever a key held when it was read, by which a claim tells whether it has been filled since.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    header: [u8; HEADER_BYTES],
    length: u8,
    place: Place,
}

impl Seen {
    pub const LENGTH: usize = HEADER_BYTES;

    pub(super) fn of(place: Place, stored: &[u8]) -> Self {
        let (mut header, length) = ([0; HEADER_BYTES], stored.len().min(HEADER_BYTES));
        header[..length].copy_from_slice(&stored[..length]);
        Self { header, length: length as u8, place }
    }

    pub(super) fn place(&self) -> Place {
        self.place
    }

    pub fn bytes(&self) -> &[u8] {
        &self.header[..self.length.into()]
    }
}

pub enum Found {
    Nothing,
    Entry(Entry),
    Large(Large),
}

/// An entry whose value has yet to be fetched or decompressed. It holds at most `INLINE_BYTES`.
pub struct Large {
    read_at: Moment,
    draw: u8,
    packed: Packed,
    pub(super) place: Place,
}

impl Large {
    /// Of the JSON. At most the policy's `max_value_size`.
    pub fn size(&self) -> usize {
        let (Packed::Inline { size, .. } | Packed::Pieces { size, .. }) = self.packed;
        size
    }

    pub(super) fn packed(&self) -> &Packed {
        &self.packed
    }

    pub(super) fn into_entry(self, json: Bytes) -> Entry {
        Entry { value: Value::Rows(json), read_at: self.read_at, draw: self.draw }
    }
}

/// What an entry holds in place of `size` bytes of JSON.
pub enum Packed {
    Inline { size: usize, lz4: Bytes },
    Pieces { size: usize, checksum: u64 },
}

pub struct Codec {
    signature: u64,
    clock: RedisClock,
    max_value_size: usize,
}

impl Codec {
    pub fn new(signature: u64, clock: RedisClock, max_value_size: usize) -> Self {
        Self { signature, clock, max_value_size }
    }

    pub fn encode(&self, key: &Key, entry: &Entry) -> Vec<u8> {
        match &entry.value {
            Value::Absent => self.with_header(key, entry, ABSENT, &[]),
            Value::Oversized => self.with_header(key, entry, OVERSIZED, &size_bytes(self.max_value_size)),
            Value::Rows(json) => self.with_header(key, entry, JSON, json),
        }
    }

    pub fn encode_packed(&self, key: &Key, entry: &Entry, packed: &Packed) -> Vec<u8> {
        match packed {
            Packed::Inline { size, lz4 } => {
                self.with_header(key, entry, COMPRESSED, &[&size_bytes(*size), &lz4[..]].concat())
            }
            Packed::Pieces { size, checksum } => {
                self.with_header(key, entry, PIECES, [size_bytes(*size), checksum.to_le_bytes()].as_flattened())
            }
        }
    }

    fn with_header(&self, key: &Key, entry: &Entry, kind: u8, body: &[u8]) -> Vec<u8> {
        let mut stored = Vec::with_capacity(HEADER_BYTES + body.len());
        stored.put_u8(FORMAT);
        stored.put_u64_le(seal(self.signature, key));
        stored.put_u64_le(self.clock.to_redis(entry.read_at));
        stored.extend([entry.draw, kind]);
        stored.extend(body);
        stored
    }

    pub fn has_signed(&self, key: &Key, stored: &[u8]) -> bool {
        is_signed(self.signature, key, stored)
    }

    /// Anything that this session would not have written for this key is a miss.
    pub fn decode(&self, key: &Key, place: Place, stored: Vec<u8>, now: Moment) -> Option<Found> {
        if !self.has_signed(key, &stored) {
            return None;
        }
        let mut header = &stored[SIGNED_BYTES..HEADER_BYTES];
        let read_at = self.clock.to_local(header.get_u64_le()).min(now);
        let (draw, kind) = (header.get_u8(), header.get_u8());
        let mut body = Bytes::from(stored);
        body.advance(HEADER_BYTES);
        let value = match kind {
            ABSENT => Value::Absent,
            // What was too long for a lower limit may fit this one.
            OVERSIZED if take_size(&mut body)? < self.max_value_size => return None,
            OVERSIZED => Value::Oversized,
            JSON if body.len() > self.max_value_size => Value::Oversized,
            JSON => Value::Rows(body),
            COMPRESSED | PIECES => {
                let size = take_size(&mut body)?;
                if size > self.max_value_size {
                    Value::Oversized
                } else if kind == COMPRESSED {
                    return Some(Found::Large(Large {
                        read_at,
                        draw,
                        packed: Packed::Inline { size, lz4: body },
                        place,
                    }));
                } else {
                    let checksum = body.try_get_u64_le().ok()?;
                    return Some(Found::Large(Large {
                        read_at,
                        draw,
                        packed: Packed::Pieces { size, checksum },
                        place,
                    }));
                }
            }
            _ => return None,
        };
        Some(Found::Entry(Entry { value, read_at, draw }))
    }
}

/// Whether the bytes have this format, this signature and this key's spelling.
pub fn is_signed(signature: u64, key: &Key, mut stored: &[u8]) -> bool {
    stored.len() >= HEADER_BYTES && stored.get_u8() == FORMAT && stored.get_u64_le() == seal(signature, key)
}

fn seal(signature: u64, key: &Key) -> u64 {
    xxh3_64_with_seed(key.as_str().as_bytes(), signature)
}

fn size_bytes(size: usize) -> [u8; 8] {
    (size as u64).to_le_bytes()
}

fn take_size(body: &mut Bytes) -> Option<usize> {
    body.try_get_u64_le().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::{KeyRules, KeyType, KeyValue};

    fn key(text: &str) -> Key {
        KeyRules::single(KeyType::String).join(&[KeyValue::Text(text.into())])
    }

    fn codec(max_value_size: usize, now: Moment) -> Codec {
        Codec::new(7, RedisClock { millis: 0x0102_0304, asked: now, answered: now }, max_value_size)
    }

    fn row(now: Moment) -> Entry {
        Entry { value: Value::Rows("{}".into()), read_at: now, draw: 9 }
    }

    /// The row as JSON, compressed and in pieces; then as too long.
    fn each_kind(codec: &Codec, now: Moment) -> [Vec<u8>; 4] {
        [
            codec.encode(&key("a"), &row(now)),
            codec.encode_packed(&key("a"), &row(now), &Packed::Inline { size: 2, lz4: " {}".into() }),
            codec.encode_packed(&key("a"), &row(now), &Packed::Pieces { size: 2, checksum: 5 }),
            codec.encode(&key("a"), &Entry { value: Value::Oversized, ..row(now) }),
        ]
    }

    #[test]
    fn the_layout_is_pinned() {
        let now = Moment::now();
        let hex = |stored: Vec<u8>| stored.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let bodies = ["027b7d", "030200000000000000207b7d", "0402000000000000000500000000000000", "010100000000000000"];
        let expected = bodies.map(|body| format!("0394a0a2c58b88d59e040302010000000009{body}"));
        assert_eq!(each_kind(&codec(1, now), now).map(hex), expected);
    }

    #[test]
    fn a_value_is_judged_by_the_readers_limit_and_is_not_expanded() {
        let now = Moment::now();
        let read_under = |limit| {
            each_kind(&codec(2, now), now).map(|stored| {
                match codec(limit, now).decode(&key("a"), Place::Own, stored, now) {
                    Some(Found::Entry(entry)) if entry.has_rows() => "rows",
                    Some(Found::Entry(entry)) if entry.value == Value::Oversized => "oversized",
                    Some(Found::Large(large)) if large.size() == 2 => "large",
                    _ => "miss",
                }
            })
        };
        assert_eq!(read_under(1), ["oversized"; 4]);
        assert_eq!(read_under(2), ["rows", "large", "large", "oversized"]);
        assert_eq!(read_under(3), ["rows", "large", "large", "miss"]);
    }

    #[test]
    fn what_another_format_session_or_spelling_wrote_is_a_miss() {
        let now = Moment::now();
        let (codec, entry) = (codec(100, now), row(now));
        let stored = codec.encode(&key("a"), &entry);
        let read = codec.decode(&key("a"), Place::Own, stored.clone(), now);
        assert!(matches!(read, Some(Found::Entry(read)) if read.value == entry.value && read.draw == 9));

        assert!(codec.decode(&key("A"), Place::Own, stored.clone(), now).is_none());
        assert!(Codec { signature: 8, ..codec }.decode(&key("a"), Place::Own, stored.clone(), now).is_none());
        assert!(codec.decode(&key("a"), Place::Own, stored[..HEADER_BYTES - 1].into(), now).is_none());
        for (index, byte) in [(0, FORMAT + 1), (HEADER_BYTES - 1, COMPRESSED), (HEADER_BYTES - 1, PIECES), (18, 99)] {
            let mut changed = stored.clone();
            changed[index] = byte;
            assert!(codec.decode(&key("a"), Place::Own, changed, now).is_none(), "byte {index} as {byte}");
        }
    }
}
