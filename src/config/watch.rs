//! Live policies. The folder is polled, since file events miss network mounts and swapped links.

use super::folder::Folder;
use super::settings::Config;
use crate::policy::Policy;
use futures_util::future::{BoxFuture, join_all};
use std::path::PathBuf;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A change applies at the second look that sees it.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A policy that its origin objects to is tried again, since its table may be about to be made.
const RETRY_EVERY: Duration = Duration::from_secs(5);

/// What serves the policies.
pub trait PolicyUser: Send + Sync {
    /// Why the policy's origin could not run its queries.
    fn objections(&self, policy: &Policy) -> BoxFuture<'_, Vec<String>>;
    fn apply(&self, policies: Vec<Policy>, problems: Vec<String>);
}

#[derive(Clone, PartialEq)]
struct Policies {
    list: Vec<Policy>,
    problems: Vec<String>,
}

/// Applies all policies and all problems whenever either changes. It ends only if reading the folder panics.
pub fn watch_policies<User: PolicyUser>(
    config: &Config,
    initial: Vec<Policy>,
    user: User,
) -> impl Future<Output = ()> + Send + use<User> {
    let origins = config.origins.iter().map(|(name, origin)| (name.clone(), Some(origin.driver))).collect();
    let mut folder = Folder::new(config.namespaces_dir.clone(), origins, initial.clone());
    let mut applied = Policies { list: initial, problems: Vec::new() };
    let mut retry_at = None;
    async move {
        loop {
            sleep(LOOK_EVERY).await;
            let is_retry_due = retry_at.is_some_and(|moment| Instant::now() >= moment);
            let look = move || ((folder.look() || is_retry_due).then(|| folder.resolve()), folder);
            let Ok((found, returned)) = tokio::task::spawn_blocking(look).await else { return };
            folder = returned;
            let Some((list, problems)) = found else { continue };
            let mut next = Policies { list, problems };
            let is_any_held = hold_back(&mut next, &applied, &user, |namespace| folder.file_of(namespace)).await;
            retry_at = is_any_held.then(|| Instant::now() + RETRY_EVERY);
            if next != applied {
                user.apply(next.list.clone(), next.problems.clone());
                log_change(&applied, &next);
                applied = next;
            }
        }
    }
}

/// Keeps the applied policy wherever the next has other queries, and its origin objects to them.
async fn hold_back(
    next: &mut Policies,
    applied: &Policies,
    user: &impl PolicyUser,
    file_of: impl Fn(&str) -> PathBuf,
) -> bool {
    let replacing = next.list.iter_mut().filter_map(|policy| {
        let old = applied.list.iter().find(|old| old.namespace == policy.namespace)?;
        // `cache_only` promises that the origin is left alone.
        (!policy.cache_only && !policy.has_same_queries(old)).then_some((policy, old))
    });
    let replacing: Vec<_> = replacing.collect();
    let tries: Vec<_> = replacing.iter().map(|(policy, _)| user.objections(policy)).collect();
    let (objections, mut is_any_held) = (join_all(tries).await, false);
    for ((policy, old), objections) in replacing.into_iter().zip(objections).filter(|(_, found)| !found.is_empty()) {
        let file = file_of(&policy.namespace);
        next.problems.extend(objections.iter().map(|objection| format!("{}: {objection}", file.display())));
        (*policy, is_any_held) = (old.clone(), true);
    }
    is_any_held
}

fn log_change(before: &Policies, after: &Policies) {
    for problem in after.problems.iter().filter(|problem| !before.problems.contains(problem)) {
        tracing::error!(problem, "a policy was not applied; the last good one stays");
    }
    if after.list != before.list || after.problems.is_empty() {
        tracing::info!(namespaces = after.list.len(), "policies reloaded");
    }
}
