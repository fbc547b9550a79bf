//! The fill token: the right to read the origin for a key and store the answer. Deleting the key voids it.

use super::Session;
use super::format::{INLINE_BYTES, Seen};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::key::Key;
use crate::redis::{Failure, Kind, Script};
use redis::{Cmd, Value};
use std::sync::LazyLock;
use std::time::Duration;

/// How long a holder that has died keeps the others waiting.
pub const TOKEN_LIFE: Duration = Duration::from_millis(2500);

/// Even under `max_stale: forever`, so that what an old policy or epoch left behind goes away.
const LONGEST_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new("", &[include_str!("claim.lua")]));
static FILL: LazyLock<Script> = LazyLock::new(|| Script::new("", &[include_str!("fill.lua")]));
static RENEW: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", &[include_str!("renew.lua")]));

/// An entry's bytes, and its life in ms.
type Stored = (Vec<u8>, u64);

#[derive(Clone, PartialEq, Eq)]
pub struct Token(pub(super) Vec<u8>);

pub enum Claim {
    Won,
    /// The entry is no longer what was read: read again.
    Changed,
    HeldBy(Token),
}

impl Session {
    /// Returns the token that the won keys now have, and one claim for each key.
    pub async fn claim(&self, keys: &[(&Key, Seen)]) -> Result<(Token, Vec<Claim>), Failure> {
        let mut command = self.on_entries_and_tokens(&CLAIM, keys.iter().map(|(key, _)| *key));
        command.arg(format!("{:016x}", self.signature)).arg(format!("{:016x}", fastrand::u64(..)));
        let given_up_at = self.node_clock.latest_at(Moment::now() + self.l2.redis.timeout());
        command.arg(TOKEN_LIFE.as_millis() as u64).arg(Seen::LENGTH).arg(given_up_at);
        for (_, seen) in keys {
            command.arg(seen.bytes());
        }
        let (token, claims): (Vec<u8>, Vec<Value>) = self.run(&CLAIM, &command).await?;
        let claim = |reply| match reply {
            Value::Int(0) => Claim::Won,
            Value::BulkString(holder) => Claim::HeldBy(Token(holder)),
            _ => Claim::Changed,
        };
        Ok((Token(token), claims.into_iter().map(claim).collect()))
    }

    /// Keeps the token alive on those of the keys that still have it, until the future is dropped.
    pub async fn keep_renewing(&self, token: &Token, keys: &[Key]) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(TOKEN_LIFE / 4).await;
            let mut command = RENEW.command(keys.len());
            self.add_names(&mut command, Kind::Token, keys);
            command.arg(&token.0).arg(TOKEN_LIFE.as_millis() as u64);
            // A token that lapses only costs another replica a query.
            let _: Result<(), _> = self.run(&RENEW, &command).await;
        }
    }

    /// Stores each entry whose token still stands, and gives the tokens up. A fill that fails is a later miss.
    pub async fn fill(&self, token: &Token, entries: Vec<(Key, Option<Entry>)>) {
        let is_big = |entry: &Option<Entry>| entry.as_ref().is_some_and(|entry| entry.value.size() > INLINE_BYTES);
        let (big, small): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(_, entry)| is_big(entry));
        let encode = |(key, entry): (Key, Option<Entry>)| {
            let stored = entry.map(|entry| (self.codec().encode(&key, &entry, None), self.life_ms(&entry)));
            (key, stored)
        };
        let encode_big = async |(key, entry): (Key, Option<Entry>)| {
            let stored = async {
                let entry = entry?;
                Some((self.store_big(token, &key, &entry).await?, self.life_ms(&entry)))
            };
            let stored = stored.await;
            (key, stored)
        };
        self.store(token, small.into_iter().map(encode).collect()).await;
        self.store(token, futures_util::future::join_all(big.into_iter().map(encode_big)).await).await;
    }

    async fn store(&self, token: &Token, entries: Vec<(Key, Option<Stored>)>) {
        if entries.is_empty() {
            return;
        }
        let mut command = self.on_entries_and_tokens(&FILL, entries.iter().map(|(key, _)| key));
        command.arg(&token.0);
        for (_, stored) in entries {
            command.arg(stored.unwrap_or_default());
        }
        let _: Result<(), _> = self.run(&FILL, &command).await;
    }

    pub(super) fn life_ms(&self, entry: &Entry) -> u64 {
        let grace = if entry.has_rows() { self.section.policy.longest_grace() } else { Duration::ZERO };
        (entry.expires_at(&self.section.policy) + grace).since(Moment::now()).min(LONGEST_LIFE).as_millis().max(1)
            as u64
    }

    fn on_entries_and_tokens<'a>(&self, script: &Script, keys: impl ExactSizeIterator<Item = &'a Key> + Clone) -> Cmd {
        let mut command = script.command(2 * keys.len());
        self.add_names(&mut command, Kind::Entry, keys.clone());
        self.add_names(&mut command, Kind::Token, keys);
        command
    }

    async fn run<T: redis::FromRedisValue>(&self, script: &Script, command: &Cmd) -> Result<T, Failure> {
        self.watched(async { self.l2.link.connection().await?.run(script, command).await }).await
    }
}
