//! One namespace's keys on one shard: their names, and commands on them under the shard's breaker.

use super::links::Links;
use super::section::Section;
use crate::key::Key;
use crate::redis::{Failure, NameKind, Script, Shard};
use redis::{Cmd, FromRedisValue};
use std::sync::Arc;

#[derive(Clone)]
pub struct ShardKeys {
    links: Arc<Links>,
    section: Arc<Section>,
    shard: Shard,
}

impl ShardKeys {
    pub fn new(links: Arc<Links>, section: Arc<Section>, shard: Shard) -> Self {
        Self { links, section, shard }
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    pub fn section(&self) -> &Section {
        &self.section
    }

    pub fn is_paused(&self) -> bool {
        self.links.is_paused(self.shard)
    }

    pub fn add_names<'a>(&self, command: &mut Cmd, kind: NameKind, keys: impl IntoIterator<Item = &'a Key>) {
        let mut namer = self.links.redis().names().namer(kind, self.shard, &self.section.policy().namespace);
        for key in keys {
            command.arg(namer.name(&self.section.policy().key.fold(key)));
        }
    }

    pub async fn run<T: FromRedisValue>(&self, script: &Script, command: &Cmd) -> Result<T, Failure> {
        self.watched(async { self.links.entries().connection().await?.run(script, command).await }).await
    }

    /// Opens the breaker if Redis does not answer.
    pub async fn watched<T>(&self, request: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        request.await.inspect_err(|failure| self.links.note_failure(self.shard, failure))
    }
}
