//! The namespaces that one call names, and what it leaves in their counts and traces.

use super::call::{Call, Get, MayRead, OnFailure};
use super::key_watch;
use super::namespace::Namespace;
use super::namespaces::Namespaces;
use super::spans::Saw;
use crate::answer::{Freshness, KeyResult, Tier};
use crate::clock::Moment;
use crate::error::{CallError, Error};
use crate::fence::View;
use crate::telemetry::{Stage, Trace};
use smallvec::SmallVec;

/// A key's namespace is looked for among this many before it. Listing one twice only costs time.
const RECENT: usize = 8;

pub struct Named<'a> {
    list: SmallVec<[NamedOne<'a>; 1]>,
    /// For each key, its namespace's place in `list`. `None` if that is unknown or not granted.
    places: SmallVec<[Option<u16>; 4]>,
}

#[derive(Clone, Copy)]
pub struct NamedOne<'a> {
    pub namespace: &'a Namespace,
    pub view: View<'a>,
    /// Read before L1 is.
    pub loads_ended: u64,
    name: &'a [u8],
    keys: usize,
}

impl<'a> Named<'a> {
    pub fn with_capacity(keys: usize) -> Self {
        Self { list: SmallVec::new(), places: SmallVec::with_capacity(keys) }
    }

    /// Takes the namespace of the call's next key.
    #[inline]
    pub fn add(&mut self, name: &'a [u8], all: &'a Namespaces, may_read: MayRead, now: Moment) -> Result<(), Error> {
        // The first letter rules most names out without a call to memcmp.
        let is_named = |known: &NamedOne| {
            std::ptr::eq(known.name, name) || (known.name.first() == name.first() && known.name == name)
        };
        let place = match self.list.iter().rev().take(RECENT).position(is_named) {
            Some(back) => self.list.len() - 1 - back,
            None => {
                let namespace =
                    may_read(name).and_then(|()| all.named(name)).inspect_err(|_| self.places.push(None))?;
                let (loads_ended, view) = (namespace.loader().loads_ended(), namespace.store().view_at(now));
                self.list.push(NamedOne { namespace, view, loads_ended, name, keys: 0 });
                self.list.len() - 1
            }
        };
        self.list[place].keys += 1;
        self.places.push(Some(place as u16));
        Ok(())
    }

    pub fn all(&self) -> &[NamedOne<'a>] {
        &self.list
    }

    /// The place in `all` of the namespace of the key at `index`.
    #[inline]
    pub fn place_of(&self, index: usize) -> Option<usize> {
        self.places[index].map(usize::from)
    }

    /// For a call that looks at L1 once more.
    pub fn renew_views(&mut self) {
        for named in &mut self.list {
            (named.loads_ended, named.view) = (named.namespace.loader().loads_ended(), named.namespace.store().view());
        }
    }

    /// Where keys fail one by one, each counts as a call.
    pub fn count(&self, gets: &[Get], call: &Call, outcome: Result<&[KeyResult], CallError>, began: Moment) {
        let took = began.elapsed();
        for named in &self.list {
            let calls = if call.on_failure == OnFailure::FailKey { named.keys } else { 1 };
            named.namespace.stats().count_calls(calls, took);
            if let Err(failure) = outcome {
                named.namespace.stats().count_results(Err(failure.error), calls);
            }
        }
        let Ok(results) = outcome else { return };
        self.count_results(results);
        for index in key_watch::sample(gets.len()) {
            if let Some(namespace) = self.namespace_of(index) {
                namespace.hot_keys().count(gets[index].key, &namespace.policy().key, began);
            }
        }
    }

    fn count_results(&self, results: &[KeyResult]) {
        let kind_of = |result: &KeyResult| result.as_ref().map(|it| (it.tier, it.freshness)).map_err(|error| *error);
        let first = kind_of(&results[0]);
        // Most calls are all hits, and then need one count for each namespace.
        if results.iter().all(|result| kind_of(result) == first) {
            return self.list.iter().for_each(|named| named.namespace.stats().count_results(first, named.keys));
        }
        for (index, result) in results.iter().enumerate() {
            if let Some(namespace) = self.namespace_of(index) {
                namespace.stats().count_results(kind_of(result), 1);
            }
        }
    }

    fn namespace_of(&self, index: usize) -> Option<&'a Namespace> {
        Some(self.list[self.place_of(index)?].namespace)
    }

    /// Call it before any key has been loaded.
    pub fn emit_l1_spans(&self, trace: &Trace, gets: &[Get], results: &[KeyResult], began: Moment) {
        let mut seen = vec![Saw::Hit; self.list.len()];
        for (index, result) in results.iter().enumerate() {
            let Some(place) = self.place_of(index) else { continue };
            seen[place] = seen[place].max(match result.as_ref().map(|answer| (answer.tier, answer.freshness)) {
                Ok((Tier::L1, Freshness::Fresh)) => Saw::Hit,
                Ok((Tier::L1, _)) => Saw::Stale,
                _ => Saw::Miss,
            });
        }
        for (named, saw) in self.list.iter().zip(seen).filter(|(named, _)| named.namespace.policy().l1_enabled) {
            let policy = named.namespace.policy();
            let key = if let ([get], true) = (gets, policy.key.visible) { str::from_utf8(get.key).ok() } else { None };
            trace.stage(Stage::L1, &policy.namespace, saw.name(), key, began, Moment::now());
        }
    }
}
