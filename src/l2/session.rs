//! One load's use of L2: read, claim the misses, fill them.

use super::format::{Codec, Found, INLINE_BYTES, Large, Seen, is_signed};
use super::large::LargeValues;
use super::place::Place;
use super::shard::ShardKeys;
use super::token::{Claim, FillToken, TOKEN_LIFE};
use super::{read, scripts};
use crate::clock::Moment;
use crate::entry::{Entry, Value};
use crate::key::Key;
use crate::position::{Position, RedisClock};
use crate::redis::{Failure, NameKind, Script};
use futures_util::future::join_all;
use redis::Cmd;
use std::convert::Infallible;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// A read of some keys of one shard, and the claims and fills that follow it under the same signature.
#[derive(Clone)]
pub struct ShardSession {
    shard: ShardKeys,
    large_values: Arc<LargeValues>,
    position: Arc<Position>,
    /// These two are set by `read`, which learns the node that holds the keys.
    node_clock: RedisClock,
    signature: u64,
}

/// What a fill stores for one key.
struct Fill {
    key: Key,
    /// Empty to give the token up and store nothing.
    bytes: Vec<u8>,
    life_ms: u64,
}

impl Fill {
    fn nothing(key: Key) -> Self {
        Self { key, bytes: Vec::new(), life_ms: 0 }
    }
}

impl ShardSession {
    pub(super) fn new(shard: ShardKeys, large_values: Arc<LargeValues>, position: Arc<Position>) -> Self {
        Self { shard, large_values, node_clock: position.clock, position, signature: 0 }
    }

    /// One result for each key. Only a load's first read may go to a Redis replica, which can lack a recent fill.
    pub async fn read(&mut self, keys: &[&Key], first: bool) -> Result<Vec<(Seen, Found)>, Failure> {
        if self.shard.section().policy().key.has_variants() {
            return self.read_at(Place::Shared, keys, first).await;
        }
        let mut results = self.read_at(Place::Own, keys, first).await?;
        self.shard.section().note_read(keys.len(), results.iter().all(|(seen, _)| seen.bytes().is_empty()));
        if self.shard.section().has_spellings() {
            self.read_other_spellings(keys, &mut results, first).await?;
        }
        Ok(results)
    }

    /// Saves the round trip of `read` while L2 is cold, and says whether it has. The session then claims keys as if it
    /// had read nothing, and the claim finds any entry that is there after all.
    pub fn skip_read_if_cold(&mut self) -> bool {
        let (section, Position { epoch, stamps, node, .. }) = (self.shard.section(), &*self.position);
        // Only a read tells which node of a cluster holds the keys, and in which place a spelling or a variant is.
        let needs_read = self.shard.links().redis().names().is_clustered()
            || section.has_spellings()
            || section.policy().key.has_variants();
        if needs_read || !section.is_cold() {
            return false;
        }
        self.signature = section.signature(epoch, stamps, node);
        true
    }

    /// Looks in their folds' hashes for the keys whose own place holds something else, or is wanted by another of the
    /// keys. One whose own place is taken is claimed there too.
    async fn read_other_spellings(
        &mut self,
        keys: &[&Key],
        results: &mut [(Seen, Found)],
        first: bool,
    ) -> Result<(), Failure> {
        let signatures = self.shard.section().recent_signatures(self.signature);
        let shares_fold = |key: &Key| keys.iter().any(|other| other.fold_hash() == key.fold_hash() && *other != key);
        let missed = keys.iter().zip(results).filter(|(key, (seen, found))| {
            matches!(found, Found::Nothing) && (!seen.bytes().is_empty() || shares_fold(key))
        });
        let (keys, results): (Vec<&Key>, Vec<_>) = missed.map(|(key, result)| (*key, result)).unzip();
        if keys.is_empty() {
            return Ok(());
        }
        let shared = self.read_at(Place::Shared, &keys, first).await?;
        let mut claimed_folds = Vec::new();
        for ((key, result), (seen, found)) in keys.iter().zip(results).zip(shared) {
            // What the key itself left there before its namespace was invalidated is not worth keeping.
            let own = result.0.bytes();
            let is_free = own.is_empty() || signatures.iter().any(|signature| is_signed(*signature, key, own));
            let is_taken = !is_free || claimed_folds.contains(&key.fold_hash());
            if is_taken || !matches!(found, Found::Nothing) {
                *result = (seen, found);
            } else {
                claimed_folds.push(key.fold_hash());
            }
        }
        Ok(())
    }

    async fn read_at(&mut self, place: Place, keys: &[&Key], first: bool) -> Result<Vec<(Seen, Found)>, Failure> {
        let reply = read::read(&self.shard, &self.position, place, keys, first).await?;
        let values = match reply.values {
            redis::Value::Array(values) if values.len() == keys.len() => values,
            _ => return Err(Failure::Refused("MGET gave no value for each key".into())),
        };
        self.node_clock = reply.node_clock;
        self.signature = self.shard.section().signature(&self.position.epoch, &self.position.stamps, &reply.node);
        let (codec, now) = (self.codec(), Moment::now());
        let decode = |(key, value): (&&Key, redis::Value)| match value {
            redis::Value::BulkString(stored) => {
                let adopted = self.adopted_codec(key, &stored, &reply.node);
                let codec = adopted.as_ref().unwrap_or(&codec);
                (Seen::of(place, &stored), codec.decode(key, place, stored, now).unwrap_or(Found::Nothing))
            }
            _ => (Seen::of(place, &[]), Found::Nothing),
        };
        Ok(keys.iter().zip(values).map(decode).collect())
    }

    /// Waits for its turn at the memory that all large values share. `None` is a miss.
    pub async fn fetch_large(&self, key: &Key, large: Large) -> Option<Entry> {
        let json = self.large_values.fetch(&self.shard, key, large.place, large.packed()).await?;
        Some(large.into_entry(json))
    }

    /// Returns the token that the won keys now have, and one claim for each key.
    pub async fn claim(&self, keys: &[(&Key, Seen)]) -> Result<(FillToken, Vec<Claim>), Failure> {
        let mut token = FillToken::default();
        let mut claims: Vec<_> = keys.iter().map(|_| Claim::Changed).collect();
        for place in Place::ALL {
            let here = keys.iter().zip(&mut claims).filter(|((_, seen), _)| seen.place() == place);
            let (keys, claims): (Vec<_>, Vec<_>) = here.map(|(key, claim)| (*key, claim)).unzip();
            if keys.is_empty() {
                continue;
            }
            let (bytes, replies) = self.claim_at(place, &keys).await?;
            token.set(place, bytes, keys.iter().map(|(key, _)| *key));
            for (claim, reply) in claims.into_iter().zip(replies) {
                *claim = match reply {
                    redis::Value::Int(0) => Claim::Won,
                    redis::Value::BulkString(holder) => Claim::HeldBy(xxh3_64(&holder)),
                    _ => Claim::Changed,
                };
            }
        }
        Ok((token, claims))
    }

    async fn claim_at(&self, place: Place, keys: &[(&Key, Seen)]) -> Result<(Vec<u8>, Vec<redis::Value>), Failure> {
        let script = &scripts::of(place).claim;
        let mut command = self.on_entries_and_tokens(script, place, keys.iter().map(|(key, _)| *key));
        command.arg(format!("{:016x}", self.signature)).arg(format!("{:016x}", fastrand::u64(..)));
        let given_up_at = self.node_clock.latest_at(Moment::now() + self.shard.links().redis().timeout());
        command.arg(TOKEN_LIFE.as_millis() as u64).arg(Seen::LENGTH).arg(given_up_at);
        for (key, seen) in keys {
            place.add_field(&mut command, key);
            command.arg(seen.bytes());
        }
        self.shard.run(script, &command).await
    }

    /// Keeps the token alive on those of the keys that still have it, until the future is dropped.
    pub async fn keep_renewing(&self, token: &FillToken, keys: &[Key]) -> Infallible {
        loop {
            tokio::time::sleep(TOKEN_LIFE / 4).await;
            for place in Place::ALL {
                let keys: Vec<_> = keys.iter().filter(|key| token.place_of(key) == place).collect();
                if keys.is_empty() {
                    continue;
                }
                let script = &scripts::of(place).renew;
                let mut command = script.command(keys.len());
                self.shard.add_names(&mut command, place.token_kind(), keys.iter().copied());
                command.arg(token.bytes(place)).arg(TOKEN_LIFE.as_millis() as u64);
                keys.iter().for_each(|key| place.add_field(&mut command, key));
                // A token that lapses only costs another replica a query.
                let _: Result<(), _> = self.shard.run(script, &command).await;
            }
        }
    }

    /// Stores each entry whose token still stands, and gives the tokens up. A fill that fails is a later miss.
    pub async fn fill(&self, token: &FillToken, entries: Vec<(Key, Option<Entry>)>) {
        let (mut small, mut large) = (Vec::new(), Vec::new());
        for (key, entry) in entries {
            match entry {
                None => small.push(Fill::nothing(key)),
                Some(entry) if entry.value.size() > INLINE_BYTES => large.push(self.pack(token, key, entry)),
                Some(entry) => {
                    let bytes = self.codec().encode(&key, &entry);
                    small.push(Fill { key, bytes, life_ms: self.shard.section().life_ms(&entry) });
                }
            }
        }
        self.store(token, small).await;
        self.store(token, join_all(large).await).await;
    }

    async fn pack(&self, token: &FillToken, key: Key, entry: Entry) -> Fill {
        let Value::Rows(json) = &entry.value else { return Fill::nothing(key) };
        let life_ms = self.shard.section().life_ms(&entry);
        match self.large_values.pack(&self.shard, token, &key, json, life_ms).await {
            Some(packed) => Fill { bytes: self.codec().encode_packed(&key, &entry, &packed), key, life_ms },
            None => Fill::nothing(key),
        }
    }

    async fn store(&self, token: &FillToken, mut fills: Vec<Fill>) {
        for place in Place::ALL {
            let fills: Vec<_> = fills.extract_if(.., |fill| token.place_of(&fill.key) == place).collect();
            if fills.is_empty() {
                continue;
            }
            let script = &scripts::of(place).fill;
            let mut command = self.on_entries_and_tokens(script, place, fills.iter().map(|fill| &fill.key));
            command.arg(token.bytes(place));
            for fill in fills {
                place.add_field(&mut command, &fill.key);
                command.arg(fill.bytes).arg(fill.life_ms);
            }
            let _: Result<(), _> = self.shard.run(script, &command).await;
        }
    }

    fn codec(&self) -> Codec {
        Codec::new(self.signature, self.position.clock, self.shard.section().policy().max_value_size)
    }

    /// The codec of the adopted epoch that wrote `stored`, if one did. `node` is where it was read.
    fn adopted_codec(&self, key: &Key, stored: &[u8], node: &str) -> Option<Codec> {
        let (section, is_clustered) = (self.shard.section(), self.shard.links().redis().names().is_clustered());
        self.position.ancestors_for(section.id(), key.fold_hash()).find_map(|ancestor| {
            // The log says nothing of what another node lost, so in a cluster only an unchanged node's entries count.
            let node = if is_clustered { node } else { &ancestor.node };
            let signature = section.signature(&ancestor.epoch, &ancestor.stamps, node);
            let clock = self.position.clock.set_back(ancestor.clock_shift_ms);
            let codec = Codec::new(signature, clock, section.policy().max_value_size);
            codec.has_signed(key, stored).then_some(codec)
        })
    }

    fn on_entries_and_tokens<'a>(
        &self,
        script: &Script,
        place: Place,
        keys: impl ExactSizeIterator<Item = &'a Key> + Clone,
    ) -> Cmd {
        if place == Place::Shared {
            let mut command = script.command(keys.len());
            self.shard.add_names(&mut command, NameKind::Pieces, keys);
            return command;
        }
        let mut command = script.command(2 * keys.len());
        self.shard.add_names(&mut command, NameKind::Entry, keys.clone());
        self.shard.add_names(&mut command, NameKind::Token, keys);
        command
    }
}
