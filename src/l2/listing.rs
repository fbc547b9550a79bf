//! Finds keys that have an entry, for an audit.

use crate::key::Key;
use crate::policy::Policy;
use crate::redis::{Failure, Link, NameKind, Names, Shard};

const NAMES_PER_SCAN: usize = 1_000;
/// So a Redis that is mostly full of other keys is not walked to its end.
const MOST_SCANS: usize = 1_000;

/// At least `wanted` keys, if it has so many. A name holds only the key's fold, so each is spelt as that.
pub async fn some_keys(link: &Link, names: &Names, policy: &Policy, wanted: usize) -> Result<Vec<Key>, Failure> {
    let (connection, mut keys) = (link.connection().await?, Vec::new());
    let mut cursors: Vec<(Shard, u64)> = names.shards().map(|shard| (shard, 0)).collect();
    for _ in 0..MOST_SCANS {
        let Some((shard, cursor)) = cursors.pop().filter(|_| keys.len() < wanted) else { break };
        // Neither a prefix nor a namespace can hold a wildcard.
        let stem = names.namer(NameKind::Entry, shard, &policy.namespace).into_stem();
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(format!("{stem}*")).arg("COUNT").arg(NAMES_PER_SCAN);
        let (next, found): (u64, Vec<String>) = connection.send_to_holder(&stem, &scan).await?;
        keys.extend(found.iter().filter_map(|name| policy.key.spelt_as_fold(name.strip_prefix(&stem)?)));
        if next != 0 {
            cursors.insert(0, (shard, next));
        }
    }
    Ok(keys)
}
