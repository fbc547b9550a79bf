//! One load's use of L2: read, claim the misses, fill them.

use super::format::{Codec, Found, INLINE_BYTES, Large, Seen};
use super::large::LargeValues;
use super::read;
use super::shard::ShardKeys;
use super::token::{Claim, FillToken, TOKEN_LIFE};
use crate::clock::Moment;
use crate::entry::{Entry, Value};
use crate::key::Key;
use crate::position::{Position, RedisClock};
use crate::redis::{Failure, Kind, Script};
use futures_util::future::join_all;
use redis::Cmd;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new("", &[include_str!("claim.lua")]));
static FILL: LazyLock<Script> = LazyLock::new(|| Script::new("", &[include_str!("fill.lua")]));
static RENEW: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", &[include_str!("renew.lua")]));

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
        let reply = read::read(&self.shard, &self.position, keys, first).await?;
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
                (Seen::of(&stored), codec.decode(key, stored, now).unwrap_or(Found::Nothing))
            }
            _ => (Seen::default(), Found::Nothing),
        };
        Ok(keys.iter().zip(values).map(decode).collect())
    }

    /// Waits for its turn at the memory that all large values share. `None` is a miss.
    pub async fn fetch_large(&self, key: &Key, large: Large) -> Option<Entry> {
        let json = self.large_values.fetch(&self.shard, key, large.packed()).await?;
        Some(large.into_entry(json))
    }

    /// Returns the token that the won keys now have, and one claim for each key.
    pub async fn claim(&self, keys: &[(&Key, Seen)]) -> Result<(FillToken, Vec<Claim>), Failure> {
        let mut command = self.on_entries_and_tokens(&CLAIM, keys.iter().map(|(key, _)| *key));
        command.arg(format!("{:016x}", self.signature)).arg(format!("{:016x}", fastrand::u64(..)));
        let given_up_at = self.node_clock.latest_at(Moment::now() + self.shard.links().redis().timeout());
        command.arg(TOKEN_LIFE.as_millis() as u64).arg(Seen::LENGTH).arg(given_up_at);
        for (_, seen) in keys {
            command.arg(seen.bytes());
        }
        let (token, claims): (Vec<u8>, Vec<redis::Value>) = self.shard.run(&CLAIM, &command).await?;
        let claim = |reply| match reply {
            redis::Value::Int(0) => Claim::Won,
            redis::Value::BulkString(holder) => Claim::HeldBy(FillToken::new(holder)),
            _ => Claim::Changed,
        };
        Ok((FillToken::new(token), claims.into_iter().map(claim).collect()))
    }

    /// Keeps the token alive on those of the keys that still have it, until the future is dropped.
    pub async fn keep_renewing(&self, token: &FillToken, keys: &[Key]) -> Infallible {
        loop {
            tokio::time::sleep(TOKEN_LIFE / 4).await;
            let mut command = RENEW.command(keys.len());
            self.shard.add_names(&mut command, Kind::Token, keys);
            command.arg(token.bytes()).arg(TOKEN_LIFE.as_millis() as u64);
            // A token that lapses only costs another replica a query.
            let _: Result<(), _> = self.shard.run(&RENEW, &command).await;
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

    async fn store(&self, token: &FillToken, fills: Vec<Fill>) {
        if fills.is_empty() {
            return;
        }
        let mut command = self.on_entries_and_tokens(&FILL, fills.iter().map(|fill| &fill.key));
        command.arg(token.bytes());
        for fill in fills {
            command.arg(fill.bytes).arg(fill.life_ms);
        }
        let _: Result<(), _> = self.shard.run(&FILL, &command).await;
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

    fn on_entries_and_tokens<'a>(&self, script: &Script, keys: impl ExactSizeIterator<Item = &'a Key> + Clone) -> Cmd {
        let mut command = script.command(2 * keys.len());
        self.shard.add_names(&mut command, Kind::Entry, keys.clone());
        self.shard.add_names(&mut command, Kind::Token, keys);
        command
    }
}
