//! A replica's namespaces at one moment.

use super::namespace::Namespace;
use crate::error::Error;
use crate::key::{Key, NamespaceId, Spellings};
use foldhash::HashMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Namespaces(HashMap<NamespaceId, Arc<Namespace>>);

impl Namespaces {
    pub fn insert(&mut self, id: NamespaceId, namespace: Arc<Namespace>) {
        self.0.insert(id, namespace);
    }

    pub fn get(&self, id: NamespaceId) -> Option<&Arc<Namespace>> {
        self.0.get(&id)
    }

    #[inline]
    pub fn named(&self, name: &[u8]) -> Result<&Arc<Namespace>, Error> {
        let found = self.get(NamespaceId::of(name)).filter(|found| found.policy().namespace.as_bytes() == name);
        found.ok_or(Error::UnknownNamespace)
    }

    /// In the order of their names.
    pub fn sorted(&self) -> Vec<&Arc<Namespace>> {
        let mut all: Vec<_> = self.0.values().collect();
        all.sort_by_key(|namespace| &namespace.policy().namespace);
        all
    }

    /// Whether the keys' folds reach every spelling that equals them, in `source` and in its `dependents` by `scope: key`.
    pub fn are_plain(&self, source: &Namespace, dependents: &[NamespaceId], keys: &[Key]) -> bool {
        let rules = &source.policy().key;
        let are_plain_in = |namespace: Option<&Namespace>| {
            let told = namespace.and_then(|namespace| namespace.loader().spellings());
            let spellings = told.unwrap_or_else(|| Arc::new(Spellings::assumed(rules)));
            keys.iter().all(|key| spellings.is_plain(rules, key))
        };
        // A string may be a UUID to a dependent, which keeps it under another spelling.
        let keep_their_folds_in = |dependent: &Namespace| {
            let there = |key: &Key| dependent.policy().key.group_like(&rules.group_values(key));
            keys.iter().all(|key| there(key).is_none_or(|there| there.fold_hash() == key.fold_hash()))
        };
        let mut dependents = dependents.iter().map(|id| self.get(*id).map(|known| &**known));
        are_plain_in(Some(source)) && dependents.all(|each| are_plain_in(each) && each.is_none_or(keep_their_folds_in))
    }
}
