//! Bounds the rows that calls hold while they wait, be it for their other keys or for room to reply in.
//!
//! Calls with few rows share a budget. Of those with many, one at a time has the turn, and holds what it needs.

use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The largest row, with a margin.
pub const MAX_REPLY_BYTES: usize = 65 << 20;

/// Any call may hold this much, which the transport counts with the call itself.
const FREE_BYTES: usize = 4 << 10;

pub struct RowMemory {
    budget: Arc<Semaphore>,
    /// The most that one call may take of the budget.
    largest_share: usize,
    turn: Arc<Semaphore>,
    /// Each call that waits for room holds a clone.
    waiting: Arc<()>,
}

/// A call's right to hold rows, until it is dropped.
#[derive(Default)]
pub enum RowRoom {
    #[default]
    None,
    Share(OwnedSemaphorePermit),
    Turn(OwnedSemaphorePermit),
}

impl RowRoom {
    pub fn has_turn(&self) -> bool {
        matches!(self, Self::Turn(_))
    }
}

impl RowMemory {
    pub fn new(l1_capacity: u64) -> Self {
        let bytes = (2 << 20) + (l1_capacity / 16).min(1 << 30) as usize;
        Self {
            budget: Arc::new(Semaphore::new(bytes)),
            largest_share: bytes / 2,
            turn: Arc::new(Semaphore::new(1)),
            waiting: Arc::default(),
        }
    }

    /// Whether holding this many bytes takes the turn.
    pub fn needs_turn(&self, bytes: usize) -> bool {
        bytes > self.largest_share
    }

    /// Grows `room` to hold `bytes` in all, if that needs no wait.
    pub fn try_cover(&self, room: &mut RowRoom, bytes: usize) -> bool {
        let covered = match room {
            RowRoom::None => 0,
            RowRoom::Share(share) => share.num_permits(),
            RowRoom::Turn(_) => return true,
        };
        if bytes <= covered + FREE_BYTES {
            return true;
        }
        if self.needs_turn(bytes) {
            return self.turn.clone().try_acquire_owned().map(|turn| *room = RowRoom::Turn(turn)).is_ok();
        }
        let Ok(more) = self.budget.clone().try_acquire_many_owned((bytes - covered) as u32) else { return false };
        match room {
            RowRoom::Share(share) => share.merge(more),
            _ => *room = RowRoom::Share(more),
        }
        true
    }

    pub fn is_waited_for(&self) -> bool {
        Arc::strong_count(&self.waiting) > 1
    }

    /// Waits in line. The call must hold neither rows nor room meanwhile, or two could wait for each other.
    pub async fn wait_for(&self, bytes: usize) -> RowRoom {
        const OPEN: &str = "the semaphores are never closed";
        let _waiting = self.waiting.clone();
        if self.needs_turn(bytes) {
            RowRoom::Turn(self.turn.clone().acquire_owned().await.expect(OPEN))
        } else {
            RowRoom::Share(self.budget.clone().acquire_many_owned(bytes as u32).await.expect(OPEN))
        }
    }
}
