//! What an invalidation must do to satisfy every replica's declarations. Where they disagree, it does the stronger
//! thing: it follows every rule, waits out the longest lag, and takes a namespace whole if its keys differ in shape.

use super::declarations::Declarations;
use super::log::Changes;
use crate::key::NamespaceId;
use crate::policy::Scope;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

/// The declarations that Redis held at one time.
#[derive(Default)]
pub(super) struct Published {
    pub version: String,
    pub sets: Vec<Declarations>,
}

#[derive(Default)]
pub struct Rules {
    own: Arc<Declarations>,
    published: Arc<Published>,
    /// By the namespace whose invalidation reaches them.
    dependents: HashMap<String, BTreeSet<(String, Scope)>>,
    lags: HashMap<String, Duration>,
}

impl Rules {
    fn new(own: Arc<Declarations>, published: Arc<Published>) -> Self {
        let mut dependents = HashMap::<String, BTreeSet<_>>::new();
        let mut lags = HashMap::<String, Duration>::new();
        let mut key_shapes = HashMap::new();
        for (namespace, declaration) in published.sets.iter().chain([&*own]).flat_map(Declarations::iter) {
            let lag = lags.entry(namespace.into()).or_default();
            *lag = declaration.lag.max(*lag);
            for (source, scope) in &declaration.invalidate_with {
                dependents.entry(source.clone()).or_default().insert((namespace.into(), *scope));
            }
            if let Some(shape) = &declaration.key_shape
                && *key_shapes.entry(namespace).or_insert(shape) != shape
            {
                // A key as one replica spells it may not name the entry that another holds.
                dependents.entry(namespace.into()).or_default().insert((namespace.into(), Scope::All));
            }
        }
        Self { own, published, dependents, lags }
    }

    pub fn own(&self) -> &Arc<Declarations> {
        &self.own
    }

    pub(super) fn published(&self) -> &Published {
        &self.published
    }

    /// The changes, and all that follows from them.
    pub fn expand(&self, changes: &Changes) -> Changes {
        let mut expanded = Changes::default();
        for (source, keys) in changes.keys_by_namespace() {
            for (namespace, scope) in self.reach([source], Scope::Key) {
                match scope {
                    Scope::Key => expanded.add_keys(namespace, keys.iter().cloned()),
                    Scope::All => expanded.add_namespace(namespace),
                }
            }
        }
        for namespace in self.reach(changes.whole_namespaces(), Scope::All).into_keys() {
            expanded.add_namespace(namespace);
        }
        expanded
    }

    /// The other namespaces in which this one's keys are invalidated too.
    pub fn sharing_keys_with(&self, source: &str) -> Vec<NamespaceId> {
        let reached = self.reach([source], Scope::Key).into_iter();
        let by_key = reached.filter(|(namespace, scope)| *scope == Scope::Key && *namespace != source);
        by_key.map(|(namespace, _)| NamespaceId::of(namespace)).collect()
    }

    /// The longest `replica_lag` of this namespace and those that depend on it.
    pub fn lag(&self, source: &str) -> Duration {
        let reached = self.reach([source], Scope::All).into_keys();
        reached.filter_map(|namespace| self.lags.get(namespace).copied()).max().unwrap_or_default()
    }

    /// The sources and all that depends on them, each with the widest scope that reaches it. Past a rule of
    /// `scope: all`, everything is invalidated whole.
    fn reach<'a>(&'a self, sources: impl IntoIterator<Item = &'a str>, scope: Scope) -> BTreeMap<&'a str, Scope> {
        let mut reached = BTreeMap::new();
        let mut next: Vec<_> = sources.into_iter().map(|source| (source, scope)).collect();
        while let Some((namespace, scope)) = next.pop() {
            if reached.get(namespace).is_some_and(|earlier| *earlier >= scope) {
                continue;
            }
            reached.insert(namespace, scope);
            for (dependent, rule_scope) in self.dependents.get(namespace).into_iter().flatten() {
                next.push((dependent, scope.max(*rule_scope)));
            }
        }
        reached
    }
}

/// The current rules. They are worked out when a declaration changes, not for each invalidation.
#[derive(Default)]
pub struct SharedRules(Mutex<Arc<Rules>>);

impl SharedRules {
    pub fn current(&self) -> Arc<Rules> {
        self.0.lock().clone()
    }

    pub fn set_own(&self, own: Arc<Declarations>) {
        let mut rules = self.0.lock();
        *rules = Arc::new(Rules::new(own, rules.published.clone()));
    }

    pub(super) fn set_published(&self, published: Published) {
        let mut rules = self.0.lock();
        *rules = Arc::new(Rules::new(rules.own.clone(), Arc::new(published)));
    }
}

#[cfg(test)]
mod tests {
    use super::super::declarations::tests::{Row, declare};
    use super::*;
    use crate::key::Folded;
    use crate::key::KeyType::{Int, Uuid};

    fn rules(own: &[Row], other: &[Row]) -> Rules {
        Rules::new(Arc::new(declare(own)), Arc::new(Published { version: "1".into(), sets: vec![declare(other)] }))
    }

    fn changes(by_key: &[&str], whole: &[&str]) -> Changes {
        let mut changes = Changes::default();
        by_key.iter().for_each(|namespace| changes.add_keys(namespace, [Folded::of("7")]));
        whole.iter().for_each(|namespace| changes.add_namespace(namespace));
        changes
    }

    #[test]
    fn chains_are_followed_across_replicas_and_cycles_end() {
        let rules = rules(
            &[("stock", Int, 0, &[("product", Scope::Key)]), ("home", Int, 0, &[("product", Scope::All)])],
            &[("product", Int, 0, &[("stock", Scope::Key)]), ("feed", Int, 70, &[("home", Scope::Key)])],
        );
        assert_eq!(rules.expand(&changes(&["stock"], &[])), changes(&["stock", "product"], &["home", "feed"]));
        assert_eq!(rules.expand(&changes(&[], &["stock"])), changes(&[], &["stock", "product", "home", "feed"]));
        assert_eq!(rules.sharing_keys_with("stock"), [NamespaceId::of("product")]);
        assert_eq!(rules.lag("stock"), Duration::from_millis(70));
    }

    #[test]
    fn a_disagreement_makes_only_its_namespace_stronger() {
        let rules = rules(
            &[("stock", Int, 0, &[]), ("product", Int, 3, &[("stock", Scope::Key)]), ("user", Int, 0, &[])],
            &[("product", Uuid, 9, &[]), ("user", Int, 0, &[])],
        );
        assert_eq!(rules.expand(&changes(&["stock", "user"], &[])), changes(&["stock", "user"], &["product"]));
        assert_eq!((rules.lag("product"), rules.lag("user")), (Duration::from_millis(9), Duration::ZERO));
    }
}
