//! Large values: compressed and moved a piece at a time, so that no command holds Redis up and no value is held twice.
//!
//! The pieces are the fields of one hash, so one UNLINK or one eviction takes them all.

use super::format::{INLINE_BYTES, Packed};
use super::place::Place;
use super::scripts;
use super::shard::ShardKeys;
use super::token::FillToken;
use crate::key::Key;
use crate::redis::{Connection, Failure, NameKind};
use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Of JSON in one piece, which is part of the format. Its LZ4 is under 512 KiB even where nothing repeats.
const PIECE_BYTES: usize = 500 << 10;

/// A piece is in memory as JSON or LZ4, in a command or reply, and in the connection's buffer.
const COPIES_OF_A_PIECE: usize = 3;
const ROOM_FOR_PIECES: usize = 4 * COPIES_OF_A_PIECE * PIECE_BYTES;
const ROOM_FOR_VALUES: usize = 4 << 20;

/// Work on more than this leaves the threads that serve hits.
const HEAVY_BYTES: usize = 128 << 10;

/// Bounds the bytes of all values that are on their way to or from L2.
pub struct LargeValues {
    /// Held for one piece at a time, so a short value never waits for the whole of a long one.
    room_for_pieces: Semaphore,
    /// For values that are being put together from several pieces. One that is larger than the room takes all of it.
    room_for_values: Semaphore,
}

impl LargeValues {
    pub fn new() -> Self {
        Self { room_for_pieces: Semaphore::new(ROOM_FOR_PIECES), room_for_values: Semaphore::new(ROOM_FOR_VALUES) }
    }

    /// Compresses the JSON, and stores it in pieces unless it then fits in the entry. `None` if that fails.
    pub async fn pack(
        &self,
        shard: &ShardKeys,
        token: &FillToken,
        key: &Key,
        json: &Bytes,
        life_ms: u64,
    ) -> Option<Packed> {
        let (size, mut checksum) = (json.len(), 0);
        let place = token.place_of(key);
        let script = &scripts::of(place).piece;
        for (index, piece) in json.chunks(PIECE_BYTES).enumerate() {
            let _room = self.room_for_piece(piece.len()).await?;
            let piece = json.slice_ref(piece);
            let lz4 = compute(piece.len(), move || Some(lz4_flex::block::compress(&piece))).await?;
            if size <= PIECE_BYTES && lz4.len() <= INLINE_BYTES {
                // A copy, since the buffer was made for the worst case.
                return Some(Packed::Inline { size, lz4: Bytes::copy_from_slice(&lz4) });
            }
            checksum = xxh3_64_with_seed(&lz4, checksum);
            let mut command = script.command(if place == Place::Own { 2 } else { 1 });
            if place == Place::Own {
                shard.add_names(&mut command, NameKind::Token, [key]);
            }
            shard.add_names(&mut command, NameKind::Pieces, [key]);
            command.arg(token.bytes(place)).arg(index).arg(lz4).arg(life_ms);
            place.add_field(&mut command, key);
            let still_held: bool =
                send(shard, |connection| async move { connection.run(script, &command).await }).await?;
            if !still_held {
                return None;
            }
        }
        Some(Packed::Pieces { size, checksum })
    }

    /// `None` if a piece is lost, or belongs to another fill.
    pub async fn fetch(&self, shard: &ShardKeys, key: &Key, place: Place, packed: &Packed) -> Option<Bytes> {
        let json = match packed {
            Packed::Inline { size, lz4 } => {
                let _room = self.room_for_piece(*size).await?;
                append_decompressed(Vec::with_capacity(*size), lz4.clone(), *size).await?
            }
            Packed::Pieces { size, checksum } => self.fetch_pieces(shard, key, place, *size, *checksum).await?,
        };
        Some(json.into())
    }

    async fn fetch_pieces(
        &self,
        shard: &ShardKeys,
        key: &Key,
        place: Place,
        size: usize,
        expected: u64,
    ) -> Option<Vec<u8>> {
        let _room = if size > PIECE_BYTES {
            Some(self.room_for_values.acquire_many(size.min(ROOM_FOR_VALUES) as u32).await.ok()?)
        } else {
            None
        };
        let (mut json, mut checksum) = (Vec::new(), 0);
        for index in 0..size.div_ceil(PIECE_BYTES) {
            let piece_size = PIECE_BYTES.min(size - json.len());
            let _room = self.room_for_piece(piece_size).await?;
            let mut command = redis::cmd("HGET");
            shard.add_names(&mut command, NameKind::Pieces, [key]);
            command.arg(place.piece_field(key, index));
            let lz4: Option<Vec<u8>> = send(shard, |connection| async move { connection.send(&command).await }).await?;
            let lz4 = Bytes::from(lz4?);
            checksum = xxh3_64_with_seed(&lz4, checksum);
            json.reserve_exact(size - json.len());
            json = append_decompressed(json, lz4, piece_size).await?;
        }
        (checksum == expected).then_some(json)
    }

    async fn room_for_piece(&self, size: usize) -> Option<SemaphorePermit<'_>> {
        self.room_for_pieces.acquire_many((COPIES_OF_A_PIECE * size.min(PIECE_BYTES)) as u32).await.ok()
    }
}

/// Many pieces may have queued for room by the time Redis fails, so each looks at the breaker.
async fn send<T, F>(shard: &ShardKeys, request: impl FnOnce(Connection) -> F) -> Option<T>
where
    F: Future<Output = Result<T, Failure>>,
{
    if shard.is_paused() {
        return None;
    }
    shard.watched(async { request(shard.links().pieces().connection().await?).await }).await.ok()
}

/// `None` unless the LZ4 holds exactly `size` bytes.
async fn append_decompressed(mut json: Vec<u8>, lz4: Bytes, size: usize) -> Option<Vec<u8>> {
    compute(size, move || {
        let start = json.len();
        json.resize(start + size, 0);
        let written = lz4_flex::block::decompress_into(&lz4, &mut json[start..]).ok()?;
        (written == size).then_some(json)
    })
    .await
}

async fn compute<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> Option<T> + Send + 'static) -> Option<T> {
    if bytes < HEAVY_BYTES { work() } else { tokio::task::spawn_blocking(work).await.ok()? }
}
