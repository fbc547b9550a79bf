//! `cachegate check`.

use super::output::{counted, print_line, printable};
use crate::config::{self, Config, Inspection, OriginConfig};
use crate::follow;
use crate::inbound::Tls;
use crate::origin::Origin;
use crate::policy::Policy;
use crate::redis::Redis;
use crate::sql::batching_obstacle;
use futures_util::future::join_all;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Args {
    /// The config file
    #[arg(short, long, value_name = "FILE", default_value = "cachegate.yaml")]
    config: PathBuf,
    /// Check only the files: connect to nothing, and need no secret
    #[arg(long)]
    offline: bool,
}

/// A line to print, or a problem.
type Finding = Result<String, String>;

pub async fn run(args: Args) -> Result<(), String> {
    let inspect = if args.offline { config::inspect_without_secrets } else { config::inspect };
    let Inspection { mut config, policies, mut problems, unchecked } = inspect(&args.config);
    problems.extend(config.iter().flat_map(config::unknown_grants));
    let mut findings: Vec<Finding> =
        unchecked.iter().map(|field| Ok(format!("{field}: not checked, since its variable is not set"))).collect();
    if let Some(config) = &mut config {
        if args.offline {
            findings.extend(leave_out_what_needs_secrets(config, &unchecked));
        }
        findings.extend(examine(config, &policies, args.offline).await);
    }
    for finding in findings {
        match finding {
            Ok(line) => print_line(printable(&line))?,
            Err(problem) => problems.push(printable(&problem)),
        }
    }
    if !problems.is_empty() {
        return Err(problems.join("\n"));
    }
    let scope = if args.offline { " in the files" } else { "" };
    print_line(format!("ok: {}, and no problem{scope}", counted(policies.len() as u64, "namespace", "namespaces")))
}

/// So that no guess at a variable's value, and no private key that is kept elsewhere, shows as a problem.
fn leave_out_what_needs_secrets(config: &mut Config, unchecked: &[String]) -> Vec<Finding> {
    let is_unchecked = |section: &str| unchecked.iter().any(|field| field.starts_with(&format!("{section}.")));
    let mut findings = Vec::new();
    let mut is_elsewhere = |field: &str, key: &PathBuf| {
        findings.extend((!key.exists()).then(|| Ok(format!("{field}: not checked, since the file is not here"))));
        !key.exists()
    };
    config.origins.retain(|name, _| !is_unchecked(&format!("origins.{name}")));
    config.tls.take_if(|tls| is_unchecked("tls") || is_elsewhere("tls.key", &tls.key));
    config.redis.take_if(|redis| {
        let key = redis.tls.as_ref().and_then(|tls| tls.key.as_ref());
        is_unchecked("redis") || key.is_some_and(|key| is_elsewhere("redis.tls.key", key))
    });
    findings
}

async fn examine(config: &Config, policies: &[Policy], offline: bool) -> Vec<Finding> {
    let tls = config.tls.as_ref().map(|paths| Tls::load(paths).map(|_| "tls: the certificate and key fit".into()));
    let redis = async {
        let described = match Redis::new(config.redis.as_ref()?) {
            Ok(_) if offline => return None,
            Ok(redis) => redis.probe().await.map_err(|failure| failure.to_string()),
            Err(problem) => Err(problem),
        };
        Some(described.map(|server| format!("redis: {server}")).map_err(|problem| format!("redis: {problem}")))
    };
    let origins = config.origins.iter().map(async |(name, origin)| {
        let findings = examine_origin(name, origin, policies, offline).await;
        let is_reached = findings.first().is_none_or(Result::is_ok);
        if origin.follow.is_none() || !is_reached {
            return findings;
        }
        let own: Vec<_> = policies.iter().filter(|policy| policy.origin == *name).collect();
        let followed = follow::check(name, origin, config.redis.as_ref(), (!offline).then_some(&own[..])).await;
        let named =
            followed.into_iter().map(|finding| finding.map_err(|problem| format!("origin `{name}`: {problem}")));
        findings.into_iter().chain(named).collect()
    });
    let (redis, origins) = tokio::join!(redis, join_all(origins));
    tls.into_iter().chain(redis).chain(origins.concat()).collect()
}

async fn examine_origin(name: &str, config: &OriginConfig, policies: &[Policy], offline: bool) -> Vec<Finding> {
    let policies = policies.iter().filter(|policy| policy.origin == name);
    let origin = match Origin::new(name, config) {
        Ok(origin) => origin,
        Err(problem) => return vec![Err(problem)],
    };
    if offline {
        let obstacle = |policy| batching_obstacle(policy, config.driver);
        return policies.map(|policy| Ok(batching(policy, obstacle(policy)))).collect();
    }
    if let Err(problem) = origin.reach().await {
        return vec![Err(format!("origin `{name}`: {problem}"))];
    }
    let mut findings = vec![Ok(format!("origin `{name}`: connected"))];
    for policy in policies {
        match origin.source(Arc::new(policy.clone()), Arc::default()).check().await {
            Ok(obstacle) => findings.push(Ok(batching(policy, obstacle))),
            Err(problems) => {
                findings.extend(problems.iter().map(|it| Err(format!("namespace `{}`: {it}", policy.namespace))));
            }
        }
    }
    origin.close().await;
    findings
}

fn batching(policy: &Policy, obstacle: Option<String>) -> String {
    let verdict = obstacle.map_or("misses are batched".into(), |reason| format!("not batched, because {reason}"));
    format!("namespace `{}`: {verdict}", policy.namespace)
}
