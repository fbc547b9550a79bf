//! Live policies. The folder is polled, since file events miss network mounts and swapped links.

use super::folder::Folder;
use super::settings::Config;
use crate::policy::Policy;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// A change applies at the second look that sees it.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Calls `apply` with all policies and all problems whenever either changes, until `shutdown`.
pub fn watch_policies<F: Fn(Vec<Policy>, Vec<String>) + Send + 'static>(
    config: &Config,
    initial: Vec<Policy>,
    apply: F,
    shutdown: CancellationToken,
) -> impl Future<Output = ()> + Send + use<F> {
    let origins = config.origins.iter().map(|(name, origin)| (name.clone(), Some(origin.driver))).collect();
    let mut folder = Folder::new(config.namespaces_dir.clone(), origins, initial.clone());
    let mut applied = (initial, Vec::new());
    async move {
        while shutdown.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await.is_some() {
            let look = tokio::task::spawn_blocking(move || (folder.look().then(|| folder.resolve()), folder));
            let Some(Ok((found, returned))) = shutdown.run_until_cancelled(look).await else { return };
            folder = returned;
            if let Some(found) = found.filter(|found| *found != applied) {
                apply(found.0.clone(), found.1.clone());
                for problem in found.1.iter().filter(|problem| !applied.1.contains(problem)) {
                    tracing::error!(problem, "a policy was not applied; the last good one stays");
                }
                if found.0 != applied.0 || found.1.is_empty() {
                    tracing::info!(namespaces = found.0.len(), "policies reloaded");
                }
                applied = found;
            }
        }
    }
}
