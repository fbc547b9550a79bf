//! `invalidate_with`: which other namespaces an invalidation reaches.
//!
//! The replica that takes an Invalidate may have older policies than the others, so replicas share their rules.

use super::Changes;
use crate::key::NamespaceId;
use crate::policy::Scope;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    pub dependent: String,
    pub scope: Scope,
    /// The `replica_lag` of the dependent's origin.
    pub lag_ms: u64,
}

/// By the namespace whose invalidation sets them off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules(BTreeMap<String, BTreeSet<Rule>>);

impl Rules {
    pub fn add(&mut self, source: &str, rule: Rule) {
        self.0.entry(source.into()).or_default().insert(rule);
    }

    pub fn merge(&mut self, other: &Self) {
        for (source, rules) in &other.0 {
            self.0.entry(source.clone()).or_default().extend(rules.iter().cloned());
        }
    }

    /// The changes, and all that follows from them.
    pub fn expand(&self, changes: &Changes) -> Changes {
        let mut expanded = changes.clone();
        for (source, keys) in &changes.keys {
            for (rule, scope) in self.reach(source, Scope::Key) {
                match scope {
                    Scope::Key => expanded.add_keys(&rule.dependent, keys.iter().cloned()),
                    Scope::All => expanded.add_namespace(&rule.dependent),
                }
            }
        }
        for (rule, _) in changes.namespaces.iter().flat_map(|source| self.reach(source, Scope::All)) {
            expanded.add_namespace(&rule.dependent);
        }
        expanded
    }

    /// The namespaces in which this one's keys are invalidated too.
    pub fn sharing_keys_with(&self, source: &str) -> impl Iterator<Item = NamespaceId> {
        let by_key = self.reach(source, Scope::Key).into_iter().filter(|(_, scope)| *scope == Scope::Key);
        by_key.map(|(rule, _)| NamespaceId::of(&rule.dependent))
    }

    /// The longest `replica_lag` among the namespaces that depend on this one.
    pub fn lag(&self, source: &str) -> Duration {
        Duration::from_millis(self.reach(source, Scope::All).iter().map(|(rule, _)| rule.lag_ms).max().unwrap_or(0))
    }

    /// Follows chains, and stops at cycles. Past a rule of `scope: all`, everything is invalidated whole.
    fn reach(&self, source: &str, scope: Scope) -> BTreeSet<(&Rule, Scope)> {
        let (mut reached, mut next) = (BTreeSet::new(), vec![(source, scope)]);
        while let Some((source, scope)) = next.pop() {
            for rule in self.0.get(source).into_iter().flatten() {
                let scope = scope.max(rule.scope);
                if reached.insert((rule, scope)) {
                    next.push((&rule.dependent, scope));
                }
            }
        }
        reached
    }

    pub(super) fn dependents(&self) -> impl Iterator<Item = NamespaceId> {
        self.0.values().flatten().map(|rule| NamespaceId::of(&rule.dependent))
    }

    /// Empty where there are none.
    pub(super) fn to_text(&self) -> String {
        if self.0.is_empty() { String::new() } else { serde_json::to_string(self).expect("the keys are strings") }
    }

    pub(super) fn from_texts(texts: &[String]) -> serde_json::Result<Self> {
        let mut all = Self::default();
        for text in texts {
            all.merge(&serde_json::from_str(text)?);
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::Folded;

    fn rules(edges: &[(&str, &str, Scope, u64)]) -> Rules {
        let mut rules = Rules::default();
        for &(source, dependent, scope, lag_ms) in edges {
            rules.add(source, Rule { dependent: dependent.into(), scope, lag_ms });
        }
        rules
    }

    #[test]
    fn chains_are_followed_and_cycles_end() {
        let rules = rules(&[
            ("stock", "product", Scope::Key, 0),
            ("product", "stock", Scope::Key, 0),
            ("product", "home", Scope::All, 0),
            ("home", "feed", Scope::Key, 70),
        ]);
        let mut changes = Changes::default();
        changes.add_keys("stock", [Folded::of("7")]);
        let mut expected = changes.clone();
        expected.add_keys("product", [Folded::of("7")]);
        expected.add_namespace("home");
        expected.add_namespace("feed");
        assert_eq!(rules.expand(&changes), expected);
        assert_eq!((rules.lag("stock"), rules.lag("feed")), (Duration::from_millis(70), Duration::ZERO));

        changes.add_namespace("stock");
        assert_eq!(rules.expand(&changes).namespaces.len(), 4);
    }

    #[test]
    fn the_text_is_pinned() {
        let text = rules(&[("stock", "product", Scope::Key, 5)]).to_text();
        assert_eq!(text, r#"{"stock":[{"dependent":"product","scope":"key","lag_ms":5}]}"#);
    }
}
