//! A call's keys that need a load, and how many of them it asks for at a time.

use super::call::Accepts;
use super::inbox::{Inbox, Loaded};
use super::loader::Missed;
use super::loads::{Goal, Wanted};
use super::named::Named;
use super::namespace::Namespace;
use super::refresh::Refresh;
use crate::error::Error;
use crate::key::Key;
use crate::origin::Purpose;
use smallvec::SmallVec;
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

/// A call has about this many bytes of rows loading at a time.
const LOADING_BYTES: usize = 4 << 20;
/// Until a namespace has loaded a row, more than `FEW_KEYS` of it start with `FIRST_KEYS`, to learn their size.
const FEW_KEYS: usize = 16;
const FIRST_KEYS: usize = 4;

pub struct Missing {
    /// Among the call's keys.
    pub index: usize,
    /// Of its namespace, in `Named::all`.
    pub place: usize,
    pub key: Key,
    pub accepts: Accepts,
    pub step: Step,
    /// What the caller may get should the load fail.
    pub at_hand: Option<Box<Loaded>>,
    /// The refresh that this load is, because the queue had no room for it.
    pub refresh: Option<Box<Refresh>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// The caller would take a stale entry, and L2 may have one.
    StaleFromL2,
    Fresh,
    /// As `Fresh`, but only if the origin has room at once. Otherwise the caller gets the entry in doubt.
    Recheck,
    /// The load has failed, but L2 may have an entry that `stale_if_error` allows.
    StaleAfter(Error),
    Answered,
}

/// A key's position here goes with its load, and comes back with the outcome.
#[derive(Default)]
pub struct MissingKeys {
    keys: Vec<Missing>,
    /// By the namespace's place. Empty until the first loads are asked for.
    windows: SmallVec<[Window; 1]>,
    /// Positions that need another load.
    again: Vec<usize>,
}

/// One namespace's keys.
#[derive(Default)]
struct Window {
    unasked: Range<usize>,
    /// Those that have been asked for and have no answer yet.
    loading: usize,
}

impl MissingKeys {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// At most `more` keys will follow it.
    pub fn push(&mut self, missing: Missing, more: usize) {
        if let Some(window) = self.windows.get_mut(missing.place) {
            window.loading += 1;
            self.again.push(self.keys.len());
        } else if self.keys.is_empty() {
            self.keys.reserve_exact(1 + more);
        }
        self.keys.push(missing);
    }

    pub fn all(&self) -> &[Missing] {
        &self.keys
    }

    pub fn unanswered(&self) -> impl Iterator<Item = usize> {
        (0..self.keys.len()).filter(|position| self.keys[*position].step != Step::Answered)
    }

    pub fn move_on(&mut self, position: usize, step: Step) {
        let missing = &mut self.keys[position];
        missing.step = step;
        if step != Step::Answered {
            self.again.push(position);
        } else if let Some(window) = self.windows.get_mut(missing.place) {
            window.loading = window.loading.saturating_sub(1);
        }
    }

    /// How many keys have no answer, and about how many bytes their rows will have.
    pub fn outstanding(&self, named: &Named) -> (usize, usize) {
        let typical = |place: usize| named.all()[place].namespace.store().typical_row().unwrap_or(0);
        if self.windows.is_empty() {
            return (self.keys.len(), self.keys.iter().map(|missing| typical(missing.place)).sum());
        }
        let counts = self.windows.iter().map(|window| window.loading + window.unasked.len()).enumerate();
        counts.fold((0, 0), |(keys, bytes), (place, count)| (keys + count, bytes + count * typical(place)))
    }

    /// Asks for the keys that need another load, and for as many further ones as may be loading, or for `all`.
    pub fn request(&mut self, named: &Named, inbox: &Arc<Inbox>, all: bool) {
        let is_first = self.windows.is_empty();
        if is_first {
            self.open_windows(named.all().len());
        }
        let wanted = |position: usize| self.keys[position].wanted(position);
        for position in self.again.drain(..) {
            named.all()[self.keys[position].place].namespace.loader().request([wanted(position)], inbox, None);
        }
        for (window, one) in self.windows.iter_mut().zip(named.all()).filter(|(window, _)| !window.unasked.is_empty()) {
            let at_once = keys_at_once(one.namespace, window.unasked.len(), named.all().len());
            let further =
                if all { usize::MAX } else { at_once.saturating_sub(window.loading) }.min(window.unasked.len());
            if further > 0 {
                inbox.expect(further);
                window.loading += further;
                let missed = is_first.then_some(Missed { view: one.view, loads_ended: one.loads_ended });
                one.namespace.loader().request(window.unasked.by_ref().take(further).map(wanted), inbox, missed);
            }
        }
    }

    fn open_windows(&mut self, namespaces: usize) {
        self.windows.resize_with(namespaces, Window::default);
        if namespaces > 1 {
            self.keys.sort_by_key(|missing| missing.place);
        }
        let mut start = 0;
        for keys in self.keys.chunk_by(|one, next| one.place == next.place) {
            self.windows[keys[0].place].unasked = start..start + keys.len();
            start += keys.len();
        }
    }

    /// The keys that have no answer, by their namespace's place.
    pub fn into_unanswered(self, namespaces: usize) -> Vec<Vec<Key>> {
        let mut keys = vec![Vec::new(); namespaces];
        for missing in self.keys.into_iter().filter(|missing| missing.step != Step::Answered) {
            keys[missing.place].push(missing.key);
        }
        keys
    }
}

/// How many of `keys` in this namespace to load at a time, in a call that has so many `namespaces`.
pub fn keys_at_once(namespace: &Namespace, keys: usize, namespaces: usize) -> usize {
    match namespace.store().typical_row() {
        Some(size) => (LOADING_BYTES / namespaces / size).max(1),
        None if keys > FEW_KEYS => FIRST_KEYS,
        None => FEW_KEYS,
    }
}

impl Missing {
    fn wanted(&self, position: usize) -> Wanted<'_> {
        let goal = match self.step {
            Step::Fresh => Goal::Fresh(Purpose::Miss),
            Step::Recheck => Goal::Fresh(Purpose::RecheckAtOnce),
            _ => Goal::AnyInL2,
        };
        Wanted { key: &self.key, goal, accepts: self.accepts, position }
    }
}

impl Index<usize> for MissingKeys {
    type Output = Missing;

    fn index(&self, position: usize) -> &Missing {
        &self.keys[position]
    }
}

impl IndexMut<usize> for MissingKeys {
    fn index_mut(&mut self, position: usize) -> &mut Missing {
        &mut self.keys[position]
    }
}
