//! The calls of every protocol that need the `invalidate` grant.

use super::auth::{Grant, Identity};
use super::peer::Peer;
use crate::error::CallError;

#[derive(Clone, Copy)]
pub enum Invalidation<'a> {
    Keys(&'a [&'a [u8]]),
    Namespace,
    /// What the followed origin has committed. The empty namespace stands for every origin.
    Sync,
}

/// Returns once it is final.
pub async fn invalidate(
    peer: &Peer,
    identity: Identity,
    namespace: &[u8],
    what: Invalidation<'_>,
) -> Result<(), CallError> {
    let is_for_all = matches!(what, Invalidation::Sync) && namespace.is_empty();
    peer.auth.require(identity, if is_for_all { Grant::InvalidateAny } else { Grant::Invalidate(namespace) })?;
    match what {
        Invalidation::Keys(keys) => peer.engine.invalidate(namespace, keys).await,
        Invalidation::Namespace => peer.engine.invalidate_namespace(namespace).await,
        Invalidation::Sync => Ok(peer.following.sync(namespace).await?),
    }
}
