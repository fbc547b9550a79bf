//! Big values: compressed, and moved a piece at a time so that no command holds Redis up.
//!
//! The pieces are the fields of one hash, so one UNLINK or one eviction takes them all.

use super::format::{self, INLINE_BYTES, Split};
use super::{Session, Token};
use crate::entry::{Entry, Value};
use crate::key::Key;
use crate::redis::{Kind, Script};
use std::sync::LazyLock;
use xxhash_rust::xxh3::xxh3_64;

const PIECE_BYTES: usize = 512 << 10;
pub const BYTES_IN_FLIGHT: usize = 4 * PIECE_BYTES;

/// Work on more than this leaves the threads that serve hits.
const HEAVY_BYTES: usize = 128 << 10;

static PIECE: LazyLock<Script> = LazyLock::new(|| Script::new("", &[include_str!("piece.lua")]));

impl Session {
    /// Returns the entry's bytes once its pieces, if it needs any, are stored.
    pub(super) async fn store_big(&self, token: &Token, key: &Key, entry: &Entry) -> Option<Vec<u8>> {
        let Value::Rows(json) = entry.value.clone() else { return None };
        let (session, owned_key, owned_entry) = (self.clone(), key.clone(), entry.clone());
        let (stored, lz4) = compute(json.len(), move || {
            let lz4 = format::compress(&json);
            Some((session.codec().encode(&owned_key, &owned_entry, Some(&lz4)), lz4))
        })
        .await?;
        if lz4.len() <= INLINE_BYTES {
            return Some(stored);
        }
        for (index, piece) in lz4.chunks(PIECE_BYTES).enumerate() {
            let _room = self.l2.bulk_bytes.acquire_many(piece.len() as u32).await;
            let mut command = PIECE.command(2);
            self.add_names(&mut command, Kind::Token, [key]);
            self.add_names(&mut command, Kind::Pieces, [key]);
            command.arg(&token.0).arg(index).arg(piece).arg(self.life_ms(entry));
            self.on_bulk::<bool>(Some(&PIECE), &command).await.filter(|still_held| *still_held)?;
        }
        Some(stored)
    }

    /// `None` if a piece is lost, or belongs to another fill.
    pub async fn assemble(&self, key: &Key, split: Split) -> Option<Entry> {
        let mut lz4 = Vec::new();
        for index in 0..split.length.div_ceil(PIECE_BYTES) {
            let _room = self.l2.bulk_bytes.acquire_many(split.length.min(PIECE_BYTES) as u32).await;
            let mut command = redis::cmd("HGET");
            self.add_names(&mut command, Kind::Pieces, [key]);
            let piece = self.on_bulk::<Option<Vec<u8>>>(None, command.arg(index)).await??;
            lz4.reserve_exact(split.length.saturating_sub(lz4.len()));
            lz4.extend(piece);
        }
        let policy = &self.section.policy;
        let limit = policy.max_value_size;
        let size = lz4_flex::block::uncompressed_size(&lz4).ok()?.0;
        let json = compute(size, move || (xxh3_64(&lz4) == split.checksum).then(|| format::decompress(&lz4, limit))?);
        Some(Entry { value: Value::Rows(json.await?), read_at: split.read_at, draw: split.draw })
    }

    /// Many pieces may have queued for room by the time Redis fails, so each looks at the breaker.
    async fn on_bulk<T: redis::FromRedisValue>(&self, script: Option<&Script>, command: &redis::Cmd) -> Option<T> {
        if self.l2.is_paused(self.shard) {
            return None;
        }
        let request = async {
            let connection = self.l2.bulk.connection().await?;
            match script {
                Some(script) => connection.run(script, command).await,
                None => connection.send(command).await,
            }
        };
        self.watched(request).await.ok()
    }
}

async fn compute<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> Option<T> + Send + 'static) -> Option<T> {
    if bytes < HEAVY_BYTES { work() } else { tokio::task::spawn_blocking(work).await.ok()? }
}
