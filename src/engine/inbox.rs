//! Where the outcomes of loads arrive for one call.

use super::row_memory::{RowMemory, RowRoom};
use super::spans::Visits;
use crate::answer::Tier;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::error::Error;
use crate::fence::Trust;
use parking_lot::Mutex;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

#[derive(Clone)]
pub enum Outcome {
    Loaded(Loaded),
    /// Only L2 was asked, and it has nothing.
    NotInL2,
    Failed(Error),
    /// A row of this size was loaded, which the call does not want or has no room for.
    NotKept(usize),
}

#[derive(Clone)]
pub struct Loaded {
    pub entry: Entry,
    pub tier: Tier,
    /// When the tier was asked.
    pub asked_at: Moment,
    pub trust: Trust,
}

pub struct Arrival {
    /// The number that the call gave the key.
    pub position: usize,
    pub outcome: Outcome,
    pub visits: Visits,
}

/// Most calls have one key.
pub type Arrivals = smallvec::SmallVec<[Arrival; 1]>;

/// What becomes of the rows that arrive.
pub enum Keep {
    /// For a call that only has the cache filled.
    Nothing,
    /// For a call of one key, which waits no longer once that is here.
    All,
    /// While there is room for them beside the `held` bytes that the call already has.
    WithinRoom { memory: Arc<RowMemory>, room: RowRoom, held: usize },
}

pub struct Inbox {
    call_began: Moment,
    state: Mutex<State>,
}

struct State {
    keep: Keep,
    arrived: Arrivals,
    waker: Option<Waker>,
}

impl Inbox {
    pub fn new(call_began: Moment, keep: Keep) -> Arc<Self> {
        Arc::new(Self { call_began, state: Mutex::new(State { keep, arrived: Arrivals::new(), waker: None }) })
    }

    pub fn call_began(&self) -> Moment {
        self.call_began
    }

    /// Makes room for this many arrivals in one step.
    pub fn expect(&self, count: usize) {
        if count > 1 {
            self.state.lock().arrived.reserve(count);
        }
    }

    pub fn deliver(&self, mut arrival: Arrival) {
        let mut state = self.state.lock();
        if let Outcome::Loaded(Loaded { entry, .. }) = &arrival.outcome
            && !state.keep.takes(entry.value.size())
        {
            arrival.outcome = Outcome::NotKept(entry.value.size());
        }
        state.arrived.push(arrival);
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Waits for an arrival, and takes all that there are.
    pub async fn arrivals(&self) -> Arrivals {
        poll_fn(|context| {
            let mut state = self.state.lock();
            if state.arrived.is_empty() {
                state.waker = Some(context.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(std::mem::take(&mut state.arrived))
        })
        .await
    }

    /// Keeps no more rows, and returns the room of those that it has kept.
    pub fn close(&self) -> RowRoom {
        match std::mem::replace(&mut self.state.lock().keep, Keep::Nothing) {
            Keep::WithinRoom { room, .. } => room,
            Keep::Nothing | Keep::All => RowRoom::None,
        }
    }
}

impl Keep {
    fn takes(&mut self, bytes: usize) -> bool {
        match self {
            Self::Nothing => false,
            Self::All => true,
            Self::WithinRoom { memory, room, held } => {
                *held += bytes;
                memory.try_cover(room, *held)
            }
        }
    }
}
