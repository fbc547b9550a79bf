//! Drops new rows that nobody reads again, before they can push out rows that are in use.
//!
//! New rows wait in a queue. One that reaches its end unread is dropped, if L1 is full. So a scan takes only as much of
//! L1 as the queue is long. The queue grows when dropped rows are soon asked for again, and at its longest L1 is an LRU.
//!
//! moka's own filter, TinyLFU, turns a new row away at once, which loses to plain LRU when keys are read in bursts.
//! `docs/performance.md` has the figures.

use super::Resident;
use foldhash::HashSet;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

/// The queue is never shorter than the capacity divided by this.
const SHORTEST_DIVISOR: u64 = 16;

/// The queue's length is steady when one in this many dropped rows comes back.
const DROPS_PER_RETURN: u64 = 8;

pub struct Probation {
    /// Oldest first.
    queue: VecDeque<NewRow>,
    queued_bytes: u64,
    limit_bytes: u64,
    capacity: u64,
    dropped: RecentSlots,
}

struct NewRow {
    slot: u64,
    weight: u64,
    resident: Weak<Resident>,
}

impl Probation {
    pub fn new(capacity: u64) -> Self {
        Self {
            queue: VecDeque::new(),
            queued_bytes: 0,
            limit_bytes: capacity / SHORTEST_DIVISOR,
            capacity,
            // With a longer memory, steady traffic brings back enough rows by chance to keep the queue long.
            dropped: RecentSlots::new(capacity / 5 * 2),
        }
    }

    /// Takes note of a row that L1 did not hold, and returns the slots to drop.
    pub fn add(&mut self, slot: u64, resident: &Arc<Resident>, full: bool) -> Vec<u64> {
        let weight = resident.weight();
        if self.dropped.remove(slot) {
            // It has been asked for twice, so it skips the queue. A longer queue would have saved this miss.
            self.limit_bytes = (self.limit_bytes + weight).min(self.capacity);
            return Vec::new();
        }
        if full && weight > self.limit_bytes {
            // It would push out more than a whole scan may, so it has to be asked for twice.
            self.dropped.insert(slot, weight);
            return vec![slot];
        }
        self.queue.push_back(NewRow { slot, weight, resident: Arc::downgrade(resident) });
        self.queued_bytes += weight;

        let mut to_drop = Vec::new();
        while self.queued_bytes > self.limit_bytes
            && let Some(oldest) = self.queue.pop_front()
        {
            self.queued_bytes -= oldest.weight;
            match oldest.resident.upgrade() {
                Some(resident) if !full || resident.was_read.load(Relaxed) => {}
                Some(_) => {
                    to_drop.push(oldest.slot);
                    self.dropped.insert(oldest.slot, oldest.weight);
                    self.shorten(oldest.weight);
                }
                // It left moka first. Without this, a queue that outlasts its rows could never get shorter.
                None => self.shorten(oldest.weight),
            }
        }
        to_drop
    }

    fn shorten(&mut self, weight: u64) {
        let shortest = self.capacity / SHORTEST_DIVISOR;
        self.limit_bytes = self.limit_bytes.saturating_sub(weight / DROPS_PER_RETURN).max(shortest);
    }
}

/// Remembers a slot until rows of between one and two times `span_bytes` have come after it.
struct RecentSlots {
    newer: HashSet<u64>,
    older: HashSet<u64>,
    newer_bytes: u64,
    span_bytes: u64,
}

impl RecentSlots {
    fn new(span_bytes: u64) -> Self {
        Self { newer: HashSet::default(), older: HashSet::default(), newer_bytes: 0, span_bytes }
    }

    fn insert(&mut self, slot: u64, weight: u64) {
        if self.newer_bytes >= self.span_bytes {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
            self.newer_bytes = 0;
        }
        self.newer.insert(slot);
        self.newer_bytes += weight;
    }

    fn remove(&mut self, slot: u64) -> bool {
        self.newer.remove(&slot) || self.older.remove(&slot)
    }
}
