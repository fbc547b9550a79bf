//! Bounds the memory that callers can make the gateway hold.
//!
//! A large reply must reserve room, and waits for it. Everything else (running calls, unfinished requests, small
//! unsent replies) is only counted; while that count is over its limit, connections that hold a share get no new calls.
//!
//! A connection's tables and buffers grow with its busiest moment and never shrink. What they take beyond an allowance
//! is its growth, which has a limit of its own and is given back only by closing.

use crate::engine::{RowMemory, RowRoom};
use crate::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::Relaxed};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

/// The task, futures and stream of a call that has to wait.
pub const CALL_BYTES: usize = 5 << 10;
/// The future of a call that shares its task with others.
const PIPELINED_CALL_BYTES: usize = 1 << 10;
/// The handle, parsed key and result that each key of a running call occupies.
const KEY_BYTES: usize = 200;
/// A reply of this size never waits for room.
const SMALL_REPLY: usize = 4 << 10;
/// What a connection may have unsent without reserving room, while memory is plentiful.
const UNRESERVED: usize = 256 << 10;
/// What a connection may hold however full memory is, so that others cannot lock it out.
const GUARANTEED: usize = 16 << 10;
/// The tables and buffers that a connection may have before they count as growth.
const ALLOWED_STATE: usize = 32 << 10;
/// How many calls and unsent replies a connection may have while growth is at its limit.
const ALLOWED_OPEN: usize = 32;

/// Whether a connection has grown, and if so how much all connections have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Growth {
    #[default]
    None,
    /// All growth is within half of its limit.
    Affordable,
    Scarce,
    OverLimit,
}

pub struct Memory {
    rows: Arc<RowMemory>,
    room: Arc<Semaphore>,
    room_bytes: usize,
    /// Connections that wait for room.
    waiting: AtomicUsize,
    /// Signed, since racing updates may arrive out of order.
    held: AtomicIsize,
    held_limit: isize,
    grown: AtomicUsize,
    grown_limit: usize,
}

impl Memory {
    /// The whole process is to stay within 1.5 x `l1_capacity` + 64 MiB, and 64 KiB for each connection.
    pub fn new(l1_capacity: u64, rows: Arc<RowMemory>) -> Arc<Self> {
        let share = |divisor: u64| (l1_capacity / divisor).min(1 << 30) as usize;
        let room_bytes = (4 << 20) + share(8);
        Arc::new(Self {
            rows,
            room: Arc::new(Semaphore::new(room_bytes)),
            room_bytes,
            waiting: AtomicUsize::new(0),
            held: AtomicIsize::new(0),
            // The largest valid request has to fit.
            held_limit: (12 << 20) + share(16) as isize,
            grown: AtomicUsize::new(0),
            grown_limit: (8 << 20) + share(16),
        })
    }

    fn is_scarce(&self) -> bool {
        self.held.load(Relaxed) > self.held_limit / 2
    }
}

/// One connection's share of the memory.
pub struct Account {
    memory: Arc<Memory>,
    running: AtomicUsize,
    unsent: AtomicUsize,
    /// What `memory` knows of `unsent`. It is told once a turn, by when most replies have already left.
    settled: AtomicUsize,
    sent: AtomicUsize,
    open: AtomicUsize,
    grown: AtomicUsize,
    /// One call of a connection at a time queues for room, so that connections take turns.
    queue: Mutex<()>,
    is_waiting: AtomicBool,
}

impl Account {
    pub fn new(memory: Arc<Memory>) -> Arc<Self> {
        Arc::new(Self {
            memory,
            running: AtomicUsize::new(0),
            unsent: AtomicUsize::new(0),
            settled: AtomicUsize::new(0),
            sent: AtomicUsize::new(0),
            open: AtomicUsize::new(0),
            grown: AtomicUsize::new(0),
            queue: Mutex::new(()),
            is_waiting: AtomicBool::new(false),
        })
    }

    /// Whether the connection may start a call, or add to a request.
    pub fn admit(&self) -> Result<(), Error> {
        let memory = &*self.memory;
        let holds_too_much =
            memory.held.load(Relaxed) > memory.held_limit && self.running() + self.unsent() > GUARANTEED;
        let would_grow = memory.grown.load(Relaxed) > memory.grown_limit && self.open() > ALLOWED_OPEN;
        if holds_too_much || would_grow { Err(Error::GatewayBusy) } else { Ok(()) }
    }

    /// Calls that wait, and pieces of replies that have not left.
    pub fn open(&self) -> usize {
        self.open.load(Relaxed)
    }

    /// The connection's task reports what its tables and buffers need now. True if they had to grow.
    pub fn note_state(&self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(ALLOWED_STATE + self.grown.load(Relaxed));
        if more > 0 {
            self.grown.fetch_add(more, Relaxed);
            self.memory.grown.fetch_add(more, Relaxed);
        }
        more > 0
    }

    /// If not, the connection should read few calls at a time.
    pub fn may_grow(&self) -> bool {
        self.memory.grown.load(Relaxed) <= self.memory.grown_limit / 2
    }

    pub(super) fn growth(&self) -> Growth {
        if self.grown.load(Relaxed) == 0 {
            Growth::None
        } else if self.may_grow() {
            Growth::Affordable
        } else if self.memory.grown.load(Relaxed) <= self.memory.grown_limit {
            Growth::Scarce
        } else {
            Growth::OverLimit
        }
    }

    pub fn hold(self: &Arc<Self>, bytes: usize) -> Held {
        self.open.fetch_add(1, Relaxed);
        let mut held = Held { account: self.clone(), bytes: 0 };
        held.add(bytes);
        held
    }

    pub fn hold_keys(self: &Arc<Self>, keys: usize) -> Held {
        self.hold(keys * KEY_BYTES)
    }

    /// For a protocol that knows its calls' keys before it starts them.
    pub fn admit_calls(self: &Arc<Self>, calls: usize, keys: usize) -> Result<Held, Error> {
        let held = self.hold(CALL_BYTES + calls * PIPELINED_CALL_BYTES + keys * KEY_BYTES);
        self.admit().map(|()| held)
    }

    pub fn queued(&self, bytes: usize) {
        self.open.fetch_add(1, Relaxed);
        self.unsent.fetch_add(bytes, Relaxed);
    }

    /// Undoes `queued(bytes)` for a piece of a reply that was `length` long.
    pub fn released(&self, bytes: usize, length: usize) {
        self.open.fetch_sub(1, Relaxed);
        self.unsent.fetch_sub(bytes, Relaxed);
        self.note_sent(length);
    }

    pub fn note_sent(&self, bytes: usize) {
        self.sent.fetch_add(bytes, Relaxed);
    }

    /// Tells `memory` what is unsent, with `in_socket` bytes that wait to be written.
    /// Only the connection's task calls it.
    pub fn settle(&self, in_socket: usize) {
        let (now, before) = (self.unsent() + in_socket, self.settled.load(Relaxed));
        if now != before {
            self.settled.store(now, Relaxed);
            self.memory.held.fetch_add(now as isize - before as isize, Relaxed);
        }
    }

    pub fn running(&self) -> usize {
        self.running.load(Relaxed)
    }

    pub fn has_unsent(&self) -> bool {
        self.unsent() + self.settled.load(Relaxed) > 0
    }

    fn unsent(&self) -> usize {
        self.unsent.load(Relaxed)
    }

    /// Reply bytes that have left so far. It wraps.
    pub fn sent(&self) -> usize {
        self.sent.load(Relaxed)
    }

    pub fn is_scarce(&self) -> bool {
        self.memory.is_scarce()
    }

    /// Whether what this connection holds may be keeping others waiting.
    pub fn is_in_the_way(&self) -> bool {
        let others_wait = self.memory.waiting.load(Relaxed) > usize::from(self.is_waiting.load(Relaxed));
        self.memory.is_scarce() || others_wait || self.memory.rows.is_waited_for()
    }

    pub fn needs_room(&self, reply: usize) -> bool {
        reply > SMALL_REPLY && (self.unsent() + reply > UNRESERVED || self.memory.is_scarce())
    }

    pub fn try_reserve(&self, reply: usize) -> Option<ReplyRoom> {
        let permit = self.memory.room.clone().try_acquire_many_owned(self.permits(reply)).ok()?;
        Some(ReplyRoom::Reserved(permit))
    }

    pub async fn reserve(&self, reply: usize) -> ReplyRoom {
        let _turn = self.queue.lock().await;
        let _waiting = WaitingAccount::new(self);
        let permit = self.memory.room.clone().acquire_many_owned(self.permits(reply)).await;
        ReplyRoom::Reserved(permit.expect("the semaphore is never closed"))
    }

    pub fn fits(&self, reply: usize, room: &ReplyRoom) -> bool {
        matches!(room, ReplyRoom::Reserved(permit) if permit.num_permits() >= self.permits(reply) as usize)
    }

    /// A reply larger than all the room goes alone.
    fn permits(&self, reply: usize) -> u32 {
        reply.min(self.memory.room_bytes) as u32
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.settle(0);
        self.memory.grown.fetch_sub(self.grown.load(Relaxed), Relaxed);
    }
}

/// Memory that a running call holds until this is dropped.
pub struct Held {
    account: Arc<Account>,
    bytes: usize,
}

impl Held {
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.account.running.fetch_add(bytes, Relaxed);
        self.account.memory.held.fetch_add(bytes as isize, Relaxed);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.account.open.fetch_sub(1, Relaxed);
        self.account.running.fetch_sub(self.bytes, Relaxed);
        self.account.memory.held.fetch_sub(self.bytes as isize, Relaxed);
    }
}

/// The right to hold a large reply.
pub enum ReplyRoom {
    Reserved(OwnedSemaphorePermit),
    /// The call gathered its rows in its turn, which it keeps until they have left.
    Turn(RowRoom),
}

struct WaitingAccount<'a>(&'a Account);

impl<'a> WaitingAccount<'a> {
    fn new(account: &'a Account) -> Self {
        account.is_waiting.store(true, Relaxed);
        account.memory.waiting.fetch_add(1, Relaxed);
        Self(account)
    }
}

impl Drop for WaitingAccount<'_> {
    fn drop(&mut self) {
        self.0.memory.waiting.fetch_sub(1, Relaxed);
        self.0.is_waiting.store(false, Relaxed);
    }
}
