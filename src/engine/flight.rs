//! The loads that are running, so that all callers of a key share one.

use super::namespace::Namespace;
use crate::answer::Tier;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::error::Error;
use crate::fence::{Generation, Trust, View};
use crate::key::Key;
use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use tokio::sync::Notify;

/// For each namespace. Loads outlive callers that give up, so the limit on streams does not bound them.
const MAX_FLIGHTS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// An entry within its lifetime, from L2 or else the origin.
    Fresh,
    /// Whatever L2 has. Apart from `Fresh`, so that nobody who would take a stale entry waits for a refresh.
    Peek,
}

pub struct Flight {
    pub key: Key,
    pub goal: Goal,
    generation: Generation,
    landing: OnceLock<Landing>,
    landed: Notify,
}

/// When a tier was consulted and what it said, from which each sampled caller emits its own span.
#[derive(Clone, Copy)]
pub struct Visit {
    pub began: Moment,
    pub ended: Moment,
    pub outcome: &'static str,
}

#[derive(Default)]
pub struct Landing {
    /// Beside an error, this is an expired entry from L2.
    pub found: Option<Found>,
    pub error: Option<Error>,
    pub l2: Option<Visit>,
    pub origin: Option<Visit>,
}

pub struct Found {
    pub entry: Entry,
    pub tier: Tier,
    /// No invalidation that was acknowledged before this moment is newer than the entry.
    pub asked_at: Moment,
}

impl Flight {
    pub fn landing(&self) -> Option<&Landing> {
        self.landing.get()
    }

    pub async fn landed(&self) -> &Landing {
        loop {
            let notified = self.landed.notified();
            if let Some(landing) = self.landing() {
                return landing;
            }
            notified.await;
        }
    }
}

/// A caller's place on a flight.
pub struct Seat {
    pub flight: Arc<Flight>,
    /// Of the flight's generation, when the caller joined.
    trust: Trust,
}

impl Seat {
    /// A read that began after the call needs no lease or counter to vouch for it. That is what keeps a key
    /// which is invalidated all the time from starving anybody: the next flight always serves.
    pub fn trust(&self, found: &Found, call_began: Moment) -> Trust {
        if found.asked_at >= call_began { Trust::Verified } else { self.trust }
    }
}

#[derive(Default)]
struct Table {
    /// By `Goal`.
    running: [HashTable<Arc<Flight>>; 2],
    hasher: foldhash::fast::RandomState,
    /// Flights that callers began in this turn of the runtime. They leave together.
    boarding: Vec<Arc<Flight>>,
}

impl Table {
    fn remove(&mut self, flight: &Arc<Flight>) {
        let (running, hash) = (&mut self.running[flight.goal as usize], self.hasher.hash_one(&flight.key));
        if let Ok(entry) = running.find_entry(hash, |other| Arc::ptr_eq(other, flight)) {
            entry.remove();
        }
    }
}

#[derive(Default)]
pub struct Flights {
    table: Mutex<Table>,
    landings: AtomicU64,
}

impl Flights {
    /// If this has moved between an L1 miss and taking a seat, L1 may have the key by now.
    pub fn landings(&self) -> u64 {
        self.landings.load(SeqCst)
    }
}

/// The locked table.
pub struct Gate<'a> {
    namespace: &'a Arc<Namespace>,
    table: MutexGuard<'a, Table>,
}

impl Namespace {
    pub fn gate(self: &Arc<Self>) -> Gate<'_> {
        Gate { namespace: self, table: self.flights.table.lock() }
    }
}

impl Gate<'_> {
    pub fn seat(&mut self, view: &View, key: &Key, goal: Goal) -> Seat {
        let Table { running, hasher, boarding } = &mut *self.table;
        let running = &mut running[goal as usize];
        let hash = hasher.hash_one(key);
        let flight = running.find(hash, |flight| flight.key == *key).cloned().unwrap_or_else(|| {
            let generation = view.generation(key.fold_hash());
            let flight = Flight { key: key.clone(), goal, generation, landing: OnceLock::new(), landed: Notify::new() };
            let flight = Arc::new(flight);
            if running.len() >= MAX_FLIGHTS {
                flight.landing.get_or_init(|| Landing { error: Some(Error::OriginBusy), ..Landing::default() });
                return flight;
            }
            if boarding.is_empty() {
                tokio::spawn(depart(self.namespace.clone()));
            }
            boarding.push(flight.clone());
            running.insert_unique(hash, flight.clone(), |other| hasher.hash_one(&other.key));
            flight
        });
        let generation =
            if self.namespace.is_plain(key) { flight.generation.of_plain_spelling() } else { flight.generation };
        Seat { trust: view.trust(key.fold_hash(), generation), flight }
    }
}

async fn depart(namespace: Arc<Namespace>) {
    let flights = std::mem::take(&mut namespace.flights.table.lock().boarding);
    namespace.load(flights.into_iter().map(|flight| Pilot::new(flight, &namespace)).collect());
}

/// The duty to land a flight, which dropping it does with what it has learnt so far.
pub struct Pilot {
    flight: Arc<Flight>,
    namespace: Arc<Namespace>,
    pub landing: Landing,
}

impl Pilot {
    fn new(flight: Arc<Flight>, namespace: &Arc<Namespace>) -> Self {
        // Should the load be cut short, its callers fail instead of waiting or trying for ever.
        let landing = Landing { error: Some(Error::OriginDown), ..Landing::default() };
        Self { flight, namespace: namespace.clone(), landing }
    }

    pub fn key(&self) -> &Key {
        &self.flight.key
    }

    pub fn goal(&self) -> Goal {
        self.flight.goal
    }

    /// `view` is from any time since the flight began.
    pub fn land(mut self, view: &View) {
        self.landing.error = None;
        let (Some(Found { entry, tier, .. }), namespace) = (&self.landing.found, &self.namespace) else { return };
        let Flight { key, generation, .. } = &*self.flight;
        namespace.big_keys.note(key, entry, &namespace.policy, view.now);
        // L2 holds only plain spellings.
        let is_plain = *tier == Tier::L2 || namespace.is_plain(key);
        let generation = if is_plain { generation.of_plain_spelling() } else { *generation };
        if namespace.policy.l1_enabled && view.trust(key.fold_hash(), generation) != Trust::Void {
            namespace.tiers.l1.insert(namespace.partition, key.clone(), entry.clone(), generation, view.now);
        }
    }

    pub fn fail(mut self, error: Error) {
        self.landing.error = Some(error);
    }
}

impl Drop for Pilot {
    fn drop(&mut self) {
        let flights = &self.namespace.flights;
        // Out of the table first, so that a caller whom this landing does not serve starts a later flight.
        flights.landings.fetch_add(1, SeqCst);
        flights.table.lock().remove(&self.flight);
        self.flight.landing.get_or_init(|| std::mem::take(&mut self.landing));
        self.flight.landed.notify_waiters();
    }
}
