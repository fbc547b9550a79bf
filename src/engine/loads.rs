//! The loads that are running, so that all callers of a key share one.

use super::call::Accepts;
use super::inbox::{Arrival, Inbox, Outcome};
use super::spans::Visits;
use crate::error::Error;
use crate::fence::{Generation, Trust, View};
use crate::key::Key;
use crate::origin::Purpose;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

/// For each namespace. Loads outlive callers that give up, so the limit on calls does not bound them.
const MAX_LOADS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Goal {
    /// An entry within its lifetime, from L2 or else the origin. Each purpose has its own load, so that a miss is
    /// neither refused with a recheck nor queued behind one.
    Fresh(Purpose),
    /// An entry that is not yet due under `refresh_ahead`. Callers who would take the present one do not wait for it.
    Renewed,
    /// Whatever L2 has. It is a load of its own, so that nobody who would take a stale entry waits for a refresh.
    AnyInL2,
}

/// What a caller wants loaded.
pub struct Wanted<'a> {
    pub key: &'a Key,
    pub goal: Goal,
    pub accepts: Accepts,
    /// Comes back with the outcome.
    pub position: usize,
}

impl Goal {
    pub fn purpose(self) -> Purpose {
        match self {
            Self::Fresh(purpose) => purpose,
            Self::Renewed | Self::AnyInL2 => Purpose::Miss,
        }
    }
}

pub struct Loads {
    /// Whether the rows go into L1.
    rows_are_kept: bool,
    table: Mutex<LoadTable>,
    ended: AtomicU64,
}

#[derive(Default)]
struct LoadTable {
    running: HashMap<(Key, Goal), Running>,
    /// Loads that callers asked for in this turn of the runtime. They start together, to share round trips.
    unstarted: Vec<Load>,
}

struct Running {
    generation: Generation,
    waiters: SmallVec<[Waiter; 1]>,
}

struct Waiter {
    inbox: Weak<Inbox>,
    position: usize,
    /// Of the load's generation, when the caller joined.
    trust: Trust,
}

impl Loads {
    pub fn new(rows_are_kept: bool) -> Arc<Self> {
        Arc::new(Self { rows_are_kept, table: Mutex::default(), ended: AtomicU64::new(0) })
    }

    /// How many loads have ended. If this moves between an L1 miss and `lock`, L1 may have the key by then.
    pub fn ended(&self) -> u64 {
        self.ended.load(Ordering::Acquire)
    }

    pub fn lock(self: &Arc<Self>) -> LockedLoads<'_> {
        LockedLoads { loads: self, table: self.table.lock() }
    }

    pub fn take_unstarted(&self) -> Vec<Load> {
        std::mem::take(&mut self.table.lock().unstarted)
    }

    fn end(&self, key_and_goal: &(Key, Goal), outcome: Outcome, visits: Visits) {
        // Out of the table first, so that a caller whom this outcome does not serve starts a later load.
        let mut table = self.table.lock();
        // It is written only under the lock, which is cheaper than an atomic addition.
        self.ended.store(self.ended() + 1, Ordering::Release);
        let Some(Running { waiters, .. }) = table.running.remove(key_and_goal) else { return };
        drop(table);
        for (waiter, mut outcome) in waiters.iter().zip(std::iter::repeat_n(outcome, waiters.len())) {
            let Some(inbox) = waiter.inbox.upgrade() else { continue };
            // A read that began after the call needs no lease or generation to vouch for it. So a key that is
            // invalidated all the time starves nobody: the next load always serves.
            if let Outcome::Loaded(loaded) = &mut outcome
                && loaded.asked_at <= inbox.call_began()
            {
                loaded.trust = waiter.trust;
            }
            inbox.deliver(Arrival { position: waiter.position, outcome, visits });
        }
    }
}

pub struct LockedLoads<'a> {
    loads: &'a Arc<Loads>,
    table: MutexGuard<'a, LoadTable>,
}

impl LockedLoads<'_> {
    pub fn has_unstarted(&self) -> bool {
        !self.table.unstarted.is_empty()
    }

    /// Has the outcome of the key's load sent to `inbox`, and adds such a load if none is running.
    pub fn join(&mut self, view: &View, wanted: Wanted, inbox: &Arc<Inbox>, is_plain: impl FnOnce() -> bool) {
        let Wanted { key, goal, position, .. } = wanted;
        let LoadTable { running, unstarted } = &mut *self.table;
        let is_full = running.len() >= MAX_LOADS;
        let running = match running.entry((key.clone(), goal)) {
            Entry::Occupied(mut running) => {
                if is_plain() {
                    running.get_mut().generation.mark_plain();
                }
                running.into_mut()
            }
            Entry::Vacant(_) if is_full => {
                let outcome = Outcome::Failed(Error::OriginBusy);
                return inbox.deliver(Arrival { position, outcome, visits: Visits::default() });
            }
            Entry::Vacant(vacant) => {
                let is_kept = self.loads.rows_are_kept;
                let generation = if is_kept { view.generation(key.fold_hash()) } else { view.generation_of_any_key() };
                unstarted.push(Load {
                    key_and_goal: vacant.key().clone(),
                    generation: generation.clone(),
                    loads: Some(self.loads.clone()),
                    visits: Visits::default(),
                    replaces: None,
                });
                vacant.insert(Running { generation, waiters: SmallVec::new() })
            }
        };
        let waiters = &mut running.waiters;
        if waiters.len() == waiters.capacity() {
            // Callers that have given up must not pile up behind a slow query.
            waiters.retain(|waiter| waiter.inbox.strong_count() > 0);
            waiters.reserve(waiters.len());
        }
        waiters.push(Waiter { inbox: Arc::downgrade(inbox), position, trust: view.trust(&running.generation) });
    }
}

/// The duty to tell a key's callers what became of it. If it is dropped first they fail, and do not wait for ever.
pub struct Load {
    key_and_goal: (Key, Goal),
    generation: Generation,
    /// `None` once it has ended.
    loads: Option<Arc<Loads>>,
    visits: Visits,
    /// The digest of the row in L2 that was too old to serve.
    replaces: Option<u64>,
}

impl Load {
    pub fn key(&self) -> &Key {
        &self.key_and_goal.0
    }

    pub fn goal(&self) -> Goal {
        self.key_and_goal.1
    }

    /// From before anything was read.
    pub fn generation(&self, is_plain: bool) -> Generation {
        let mut generation = self.generation.clone();
        if is_plain {
            generation.mark_plain();
        }
        generation
    }

    pub fn replaces(&self) -> Option<u64> {
        self.replaces
    }

    pub fn note_replaced(&mut self, digest: Option<u64>) {
        self.replaces = digest;
    }

    pub fn visits(&mut self) -> &mut Visits {
        &mut self.visits
    }

    pub fn end(&mut self, outcome: Outcome) {
        if let Some(loads) = self.loads.take() {
            loads.end(&self.key_and_goal, outcome, self.visits);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.end(Outcome::Failed(Error::OriginDown));
    }
}
