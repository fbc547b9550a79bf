//! Bounds the memory of rows that are being read, or have been read and not yet handed on, for the whole process.
//!
//! A query reserves what its rows are expected to take before it is sent. It never waits for more while it holds some.

use smallvec::{SmallVec, smallvec};
use std::sync::{Arc, LazyLock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const PROCESS_BYTES: usize = 9 << 20;
/// Leaves another namespace room for its largest reservation.
const NAMESPACE_BYTES: usize = PROCESS_BYTES - MOST_RESERVED;
/// A larger value counts as this much, so that it can be read at all.
const MOST_RESERVED: usize = 3 << 20;
/// Each namespace has room of its own for two such reservations, so that small rows never wait for another's.
pub const SMALL_BYTES: usize = 128 << 10;

/// For the buffers of all connections that have read a large row.
const KEPT_BUFFER_BYTES: usize = 4 << 20;
const SMALL_BUFFER: usize = 32 << 10;

static PROCESS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(PROCESS_BYTES)));
static KEPT_BUFFERS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(KEPT_BUFFER_BYTES)));

/// The memory of one query's rows. Further reading waits for it, so drop it once they have been handed on.
#[derive(Clone, Default)]
pub struct QueryRoom {
    _reservation: Option<Arc<Reservation>>,
}

/// One namespace's access to the memory.
pub struct Budget {
    process: Arc<Semaphore>,
    namespace: Arc<Semaphore>,
    small: Arc<Semaphore>,
}

impl Budget {
    pub fn new() -> Self {
        Self::within(PROCESS.clone())
    }

    fn within(process: Arc<Semaphore>) -> Self {
        let (namespace, small) = (Semaphore::new(NAMESPACE_BYTES), Semaphore::new(2 * SMALL_BYTES));
        Self { process, namespace: Arc::new(namespace), small: Arc::new(small) }
    }

    /// Waits for `wanted` bytes, or for fewer if `least` is small and the process has no room.
    pub async fn reserve(&self, least: usize, wanted: usize) -> Reservation {
        let shared = async {
            let bytes = wanted.min(MOST_RESERVED);
            smallvec![acquire(&self.namespace, bytes).await, acquire(&self.process, bytes).await]
        };
        let own = async { smallvec![acquire(&self.small, wanted.min(SMALL_BYTES).max(least)).await] };
        tokio::select! {
            biased;
            permits = shared => Reservation(permits),
            permits = own, if least <= 2 * SMALL_BYTES => Reservation(permits),
        }
    }
}

async fn acquire(semaphore: &Arc<Semaphore>, bytes: usize) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_many_owned(bytes as u32).await.expect("the semaphore is never closed")
}

/// The same number of bytes from each limit that applies.
pub struct Reservation(SmallVec<[OwnedSemaphorePermit; 2]>);

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.0[0].num_permits()
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let spare = self.bytes().saturating_sub(bytes);
        self.0.iter_mut().for_each(|permit| drop(permit.split(spare)));
    }

    /// Whether it now has at least `bytes`. It does not wait.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        if bytes <= self.bytes() {
            return true;
        }
        if bytes > MOST_RESERVED {
            return false;
        }
        let missing = (bytes - self.bytes()) as u32;
        let more = self.0.iter().map(|permit| permit.semaphore().clone().try_acquire_many_owned(missing));
        let Ok(more) = more.collect::<Result<Vec<_>, _>>() else { return false };
        self.0.iter_mut().zip(more).for_each(|(permit, more)| permit.merge(more));
        true
    }

    /// Room for rows that came to `bytes`. It waits if that is more than was reserved and than is free.
    pub async fn into_room(mut self, bytes: usize, budget: &Budget) -> QueryRoom {
        let bytes = bytes.min(MOST_RESERVED);
        self.shrink_to(bytes);
        if !self.try_grow(bytes) {
            self.shrink_to(0);
            self = budget.reserve(bytes, bytes).await;
        }
        QueryRoom { _reservation: Some(Arc::new(self)) }
    }
}

/// Counts the buffer that a connection keeps between queries.
#[derive(Default)]
pub struct KeptBuffer(Option<Reservation>);

impl KeptBuffer {
    /// Whether the connection may keep a buffer of `bytes`.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let nothing = || {
            let permit = KEPT_BUFFERS.clone().try_acquire_many_owned(0);
            Reservation(smallvec![permit.expect("the semaphore is never closed")])
        };
        bytes <= SMALL_BUFFER || self.0.get_or_insert_with(nothing).try_grow(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    #[test]
    fn large_rows_wait_for_held_ones_and_small_rows_do_not() {
        let process = Arc::new(Semaphore::new(PROCESS_BYTES));
        let [first, second, third] = [(); 3].map(|()| Budget::within(process.clone()));
        let large = |budget: &Budget| budget.reserve(64 << 20, 64 << 20).now_or_never();
        let mut held = vec![large(&first).unwrap(), large(&first).unwrap()];
        assert!(large(&first).is_none(), "one namespace cannot take all");
        held.push(large(&second).unwrap());
        assert!(large(&third).is_none());

        let small = third.reserve(100, 1 << 20).now_or_never().unwrap();
        assert_eq!(small.bytes(), SMALL_BYTES);
        let mut larger_than_expected = Box::pin(small.into_room(1 << 20, &third));
        assert!((&mut larger_than_expected).now_or_never().is_none());
        held.pop();
        assert!(larger_than_expected.now_or_never().is_some());
    }
}
