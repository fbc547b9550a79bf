//! Which policies a follower covers, and what it leaves for the next one.

use super::catalog::{Catalog, TableId};
use super::effects::{Effects, catalog_for};
use super::log::{Database, Problem};
use crate::config::Driver;
use crate::policy::Policy;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Of all that decides which keys a change touches. Replicas whose policies agree in it can share a follower.
pub fn digest(policy: &Policy, origin_identity: &str) -> u64 {
    let parts: Vec<_> = policy.key.parts.iter().map(|part| (&part.name, part.kind.name(), part.variant)).collect();
    let tables = policy.follow.as_ref().map(|follow| &follow.tables);
    let fields = (&policy.namespace, origin_identity, &policy.query, parts, policy.key.composite, tables);
    xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&fields).expect("text and numbers can be written"))
}

/// A followed policy.
pub struct Covered {
    pub namespace: String,
    /// `None` where the log names no table.
    pub effects: Option<Effects>,
    pub record: CoveredRecord,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoveredRecord {
    pub namespace: String,
    pub policy: u64,
    pub tables: u64,
}

/// Stored in Redis. All that the log has up to `position` is invalidated in the `covered` namespaces.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub position: Option<String>,
    pub covered: Vec<CoveredRecord>,
    /// Namespaces for whose earlier policy some replica may still vouch.
    pub dropped: BTreeSet<String>,
}

pub struct Coverage {
    pub catalog: Catalog,
    pub covered: Vec<Covered>,
    /// Each names a namespace that is left out, and why.
    pub problems: Vec<String>,
}

impl Coverage {
    pub async fn of(
        database: &dyn Database,
        driver: Driver,
        origin_identity: &str,
        policies: &[Arc<Policy>],
    ) -> Result<Self, Problem> {
        let has_tables = driver != Driver::Sqlite;
        let catalog = if has_tables { catalog_for(database, driver, policies).await? } else { Catalog::default() };
        let (mut covered, mut problems) = (Vec::new(), Vec::new());
        for policy in policies {
            let namespace = policy.namespace.clone();
            match has_tables.then(|| Effects::of(policy, driver, &catalog)).transpose() {
                Ok(effects) => {
                    let (policy, tables) =
                        (digest(policy, origin_identity), effects.as_ref().map_or(0, Effects::digest));
                    let record = CoveredRecord { namespace: namespace.clone(), policy, tables };
                    covered.push(Covered { namespace, effects, record });
                }
                Err(reasons) => {
                    problems
                        .extend(reasons.iter().map(|why| format!("namespace `{namespace}` is not followed: {why}")));
                }
            }
        }
        Ok(Self { catalog, covered, problems })
    }

    /// For each of the catalog's tables, the positions in `covered` of the namespaces that its changes reach.
    pub fn readers(&self) -> Vec<Vec<usize>> {
        let mut readers = vec![Vec::new(); self.catalog.tables.len()];
        for (position, covered) in self.covered.iter().enumerate() {
            for TableId(table) in covered.effects.iter().flat_map(Effects::tables) {
                readers[*table].push(position);
            }
        }
        readers
    }

    /// The most joins that any reverse query crosses.
    pub fn joins(&self) -> usize {
        self.covered.iter().filter_map(|covered| covered.effects.as_ref()).map(Effects::joins).max().unwrap_or(0)
    }

    /// The namespaces that an earlier follower covered under a policy that this one does not.
    pub fn dropped_since(&self, earlier: &Progress) -> BTreeSet<String> {
        let is_kept = |old: &CoveredRecord| self.covered.iter().any(|covered| covered.record.policy == old.policy);
        let dropped = earlier.covered.iter().filter(|old| !is_kept(old)).map(|old| old.namespace.clone());
        dropped.chain(earlier.dropped.iter().cloned()).collect()
    }
}
