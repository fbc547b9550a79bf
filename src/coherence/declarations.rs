//! What other replicas must know of one replica's policies, since an Invalidate may reach any of them.
//!
//! The text is JSON that version 0.1.0 reads and writes too: for each namespace, the rules that its invalidation sets
//! off. A rule from a namespace to itself carries the rest of its declaration, of which 0.1.0 heeds the lag.

use crate::key::{KeyPart, KeyRules};
use crate::policy::{Policy, Scope};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Declaration {
    /// The `replica_lag` of the namespace's origin.
    pub lag: Duration,
    /// `None` from version 0.1.0, which declares only namespaces with `invalidate_with`.
    pub key_shape: Option<String>,
    pub invalidate_with: BTreeSet<(String, Scope)>,
}

#[derive(Serialize, Deserialize)]
struct TextRule {
    dependent: String,
    scope: Scope,
    lag_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_shape: Option<String>,
}

/// One replica's declarations, by namespace.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Declarations(BTreeMap<String, Declaration>);

impl Declarations {
    /// Each policy comes with the `replica_lag` of its origin.
    pub fn of<'a>(policies: impl IntoIterator<Item = (&'a Policy, Duration)>) -> Self {
        let declare = |(policy, lag): (&Policy, Duration)| {
            let invalidate_with = policy.invalidate_with.iter().map(|rule| (rule.namespace.clone(), rule.scope));
            let key_shape = Some(key_shape(&policy.key));
            let lag = Duration::from_millis(lag.as_micros().div_ceil(1000) as u64);
            (policy.namespace.clone(), Declaration { lag, key_shape, invalidate_with: invalidate_with.collect() })
        };
        Self(policies.into_iter().map(declare).collect())
    }

    /// Whether both have the namespace, with keys of the same shape.
    pub fn has_same_keys(&self, other: &Self, namespace: &str) -> bool {
        match (self.0.get(namespace), other.0.get(namespace)) {
            (Some(one), Some(other)) => one.key_shape == other.key_shape,
            _ => false,
        }
    }

    /// The namespaces for which an Invalidate that knew only the `earlier` declarations may have done too little.
    pub fn stronger_than<'a>(&'a self, earlier: &[&Self]) -> Vec<&'a str> {
        let is_stronger = |namespace: &str, new: &Declaration| {
            // Version 0.1.0 invalidates nothing when it publishes a rule, so its rules prove nothing about L2.
            let earlier = earlier.iter().filter_map(|set| set.0.get(namespace)).filter(|old| old.key_shape.is_some());
            let earlier: Vec<_> = earlier.collect();
            if earlier.is_empty() {
                // Only a rule can have led an Invalidate to a namespace that no replica had.
                return !new.invalidate_with.is_empty();
            }
            let is_known = |(source, scope): &(String, Scope)| {
                let mut rules = earlier.iter().flat_map(|old| &old.invalidate_with);
                rules.any(|(old_source, old_scope)| old_source == source && old_scope >= scope)
            };
            earlier.iter().all(|old| old.lag < new.lag)
                || earlier.iter().all(|old| old.key_shape != new.key_shape)
                || !new.invalidate_with.iter().all(is_known)
        };
        self.iter().filter(|(namespace, new)| is_stronger(namespace, new)).map(|(namespace, _)| namespace).collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Declaration)> {
        self.0.iter().map(|(namespace, declaration)| (namespace.as_str(), declaration))
    }

    pub(super) fn to_text(&self) -> String {
        let mut by_source = BTreeMap::<&str, Vec<TextRule>>::new();
        for (namespace, declaration) in self.iter() {
            let lag_ms = declaration.lag.as_millis() as u64;
            let rule = |scope, key_shape| TextRule { dependent: namespace.into(), scope, lag_ms, key_shape };
            by_source.entry(namespace).or_default().push(rule(Scope::Key, declaration.key_shape.clone()));
            for (source, scope) in &declaration.invalidate_with {
                by_source.entry(source).or_default().push(rule(*scope, None));
            }
        }
        serde_json::to_string(&by_source).expect("the keys are strings")
    }

    pub(super) fn from_text(text: &str) -> serde_json::Result<Self> {
        let mut declarations = BTreeMap::<String, Declaration>::new();
        for (source, rules) in serde_json::from_str::<BTreeMap<String, Vec<TextRule>>>(text)? {
            for rule in rules {
                let declaration = declarations.entry(rule.dependent).or_default();
                declaration.lag = Duration::from_millis(rule.lag_ms);
                if rule.key_shape.is_some() {
                    declaration.key_shape = rule.key_shape;
                } else {
                    declaration.invalidate_with.insert((source.clone(), rule.scope));
                }
            }
        }
        Ok(Self(declarations))
    }
}

/// All that decides which entry a caller's text names: `int`, `[shop:int=1,page:int:variant]`, or nothing.
fn key_shape(key: &KeyRules) -> String {
    if !key.composite {
        return key.parts.first().map_or("", |part| part.kind.name()).into();
    }
    let describe = |part: &KeyPart| {
        let (name, kind) = (&part.name, part.kind.name());
        match &part.default {
            // A variant's default does not decide what is invalidated.
            _ if part.variant => format!("{name}:{kind}:variant"),
            Some(default) => format!("{name}:{kind}={}", default.to_json()),
            None => format!("{name}:{kind}"),
        }
    };
    let parts: Vec<_> = key.parts.iter().map(describe).collect();
    format!("[{}]", parts.join(","))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::key::KeyType::{self, Int, Uuid};
    use crate::policy::InvalidateWith;

    /// A namespace, its key type, its lag in ms and its `invalidate_with`.
    pub type Row<'a> = (&'a str, KeyType, u64, &'a [(&'a str, Scope)]);

    pub fn declare(rows: &[Row]) -> Declarations {
        let policy = |&(namespace, kind, lag_ms, rules): &Row| {
            let mut policy = Policy::new(namespace, "shop", "SELECT 1", KeyRules::single(kind));
            let rules = rules.iter().map(|&(source, scope)| InvalidateWith { namespace: source.into(), scope });
            policy.invalidate_with = rules.collect();
            (policy, Duration::from_millis(lag_ms))
        };
        let policies: Vec<_> = rows.iter().map(policy).collect();
        Declarations::of(policies.iter().map(|(policy, lag)| (policy, *lag)))
    }

    #[test]
    fn the_text_is_pinned() {
        let declarations = declare(&[("product", Int, 5, &[("stock", Scope::All)])]);
        let text = concat!(
            r#"{"product":[{"dependent":"product","scope":"key","lag_ms":5,"key_shape":"int"}],"#,
            r#""stock":[{"dependent":"product","scope":"all","lag_ms":5}]}"#
        );
        assert_eq!(declarations.to_text(), text);
        assert_eq!(Declarations::from_text(text).unwrap(), declarations);
    }

    #[test]
    fn only_asking_for_more_is_stronger() {
        let earlier = declare(&[("product", Int, 5, &[("stock", Scope::Key), ("price", Scope::All)])]);
        let cases: [(Row, bool); 8] = [
            (("product", Int, 5, &[("stock", Scope::Key)]), false),
            (("product", Int, 0, &[("price", Scope::Key)]), false),
            (("new", Int, 9, &[]), false),
            (("new", Int, 0, &[("stock", Scope::Key)]), true),
            (("product", Int, 6, &[]), true),
            (("product", Uuid, 5, &[]), true),
            (("product", Int, 5, &[("stock", Scope::All)]), true),
            (("product", Int, 5, &[("other", Scope::Key)]), true),
        ];
        for (row, stronger) in cases {
            assert_eq!(declare(&[row]).stronger_than(&[&earlier]) == [row.0], stronger, "{row:?}");
        }
    }

    #[test]
    fn a_rule_that_only_the_first_release_published_is_new() {
        let earlier = Declarations::from_text(r#"{"stock":[{"dependent":"product","scope":"key","lag_ms":0}]}"#);
        let new = declare(&[("product", Int, 0, &[("stock", Scope::Key)])]);
        assert_eq!(new.stronger_than(&[&earlier.unwrap()]), ["product"]);
    }
}
