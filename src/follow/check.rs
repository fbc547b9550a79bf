//! What `cachegate check` says about a followed origin. It changes nothing in the database.

use super::coverage::Coverage;
use super::open;
use crate::config::{OriginConfig, RedisConfig};
use crate::policy::Policy;
use std::sync::Arc;

/// Returns lines to print, and problems. With no `policies` to try, it looks only at the settings.
pub async fn check(
    name: &str,
    origin: &OriginConfig,
    redis: Option<&RedisConfig>,
    policies: Option<&[&Policy]>,
) -> Vec<Result<String, String>> {
    let (database, policies) = match (open::database(name, origin, redis), policies) {
        (Ok(database), Some(policies)) => (database, policies),
        (Ok(_), None) => return Vec::new(),
        (Err(problem), _) => return vec![Err(format!("it cannot be followed: {problem}"))],
    };
    let problems = database.problems().await.unwrap_or_else(|problem| vec![problem]);
    let mut findings: Vec<_> =
        problems.iter().map(|problem| Err(format!("it cannot be followed: {problem}"))).collect();
    let followed = policies.iter().filter(|policy| policy.follow.is_some());
    let followed: Vec<_> = followed.map(|policy| Arc::new((*policy).clone())).collect();
    let coverage = match Coverage::of(&*database, origin.driver, "", &followed).await {
        Ok(coverage) => coverage,
        Err(problem) => return [findings, vec![Err(format!("its tables cannot be looked up: {problem}"))]].concat(),
    };
    for covered in &coverage.covered {
        let lines = match &covered.effects {
            Some(effects) => effects.explain(),
            None => vec!["any change to the file invalidates the whole namespace".into()],
        };
        findings.extend(lines.iter().map(|line| Ok(format!("namespace `{}`: {line}", covered.namespace))));
    }
    findings.extend(coverage.problems.into_iter().map(Err));
    findings
}
