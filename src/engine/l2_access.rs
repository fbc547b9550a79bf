//! What it takes to read one policy's entries in L2.

use crate::entry::Entry;
use crate::fence::Fence;
use crate::key::Key;
use crate::l2::{Found, L2, Section, ShardSession};
use std::sync::Arc;

pub struct L2Access {
    pub l2: Arc<L2>,
    pub section: Arc<Section>,
    pub fence: Arc<Fence>,
}

impl L2Access {
    /// For the keys of this one's shard. Check the lease first.
    pub fn session(&self, key: &Key) -> Option<ShardSession> {
        self.l2.session(&self.section, self.l2.shard(key), self.fence.position()?)
    }

    /// The key's entry as it is, with no claim and no copy to L1. `Err` if L2 cannot be read.
    pub async fn peek(&self, key: &Key) -> Result<Option<Entry>, Unreadable> {
        let mut session = self.fence.is_leased().then(|| self.session(key)).flatten().ok_or(Unreadable)?;
        Ok(match session.read(&[key], false).await.map_err(|_| Unreadable)?.pop() {
            Some((_, Found::Entry(entry))) => Some(entry),
            Some((_, Found::Large(large))) => session.fetch_large(key, large).await,
            _ => None,
        })
    }
}

pub struct Unreadable;
