//! Invalidations that wait out their origin's lag, wait for the ones before them to be sent, or wait to be final.

use crate::clock::Moment;
use crate::coherence::{Changes, Receipt, Rules};
use crate::error::Error;
use crate::key::Folded;
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

const QUEUE_BYTES: usize = 32 << 20;
const REQUEST_BYTES: usize = 256;

/// What to invalidate in a namespace.
pub enum Target {
    Keys(Vec<Folded>),
    Whole,
}

struct Request {
    target: Target,
    began: Moment,
    /// `None` for the gateway's own requests, of which a namespace has at most one.
    caller: Option<WaitingCaller>,
}

struct WaitingCaller {
    answer: oneshot::Sender<Result<(), Error>>,
    _room: OwnedSemaphorePermit,
}

/// Requests that are sent together.
pub struct RequestBatch(Vec<(String, Request)>);

impl RequestBatch {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn changes(&self) -> Changes {
        let mut changes = Changes::default();
        for (namespace, request) in &self.0 {
            match &request.target {
                Target::Keys(keys) => changes.add_keys(namespace, keys.iter().cloned()),
                Target::Whole => changes.add_namespace(namespace),
            }
        }
        changes
    }

    /// Takes out the requests that have a key which `is_taken` picks.
    pub fn take_with_key(&mut self, is_taken: impl Fn(&Folded) -> bool) -> Self {
        let has_key = |request: &Request| matches!(&request.target, Target::Keys(keys) if keys.iter().any(&is_taken));
        Self(self.0.extract_if(.., |(_, request)| has_key(request)).collect())
    }

    pub fn answer(self, result: Result<(), Error>) {
        for caller in self.0.into_iter().filter_map(|(_, request)| request.caller) {
            // The caller may have stopped waiting.
            let _ = caller.answer.send(result);
        }
    }
}

pub struct Queue {
    /// By namespace, since each has its own lag to wait out.
    waiting: Mutex<BTreeMap<String, VecDeque<Request>>>,
    /// Batches that are in the log, oldest first. They keep their room, since they may have to be sent again.
    held: Mutex<VecDeque<(RequestBatch, Receipt)>>,
    room: Arc<Semaphore>,
    changed: Notify,
    newly_held: Notify,
}

impl Queue {
    pub fn new() -> Self {
        let (waiting, held, changed, newly_held) = Default::default();
        Self { waiting, held, room: Arc::new(Semaphore::new(QUEUE_BYTES)), changed, newly_held }
    }

    /// Fails if the queue is full.
    pub fn add(&self, namespace: &str, target: Target) -> Result<oneshot::Receiver<Result<(), Error>>, Error> {
        let key_bytes = match &target {
            Target::Keys(keys) => keys.iter().map(|key| size_of::<Folded>() + key.as_str().len()).sum(),
            Target::Whole => 0,
        };
        let room = self.room.clone().try_acquire_many_owned((REQUEST_BYTES + key_bytes).min(QUEUE_BYTES) as u32);
        let (answer, outcome) = oneshot::channel();
        let caller = WaitingCaller { answer, _room: room.map_err(|_| Error::InvalidationUnconfirmed)? };
        let request = Request { target, began: Moment::now(), caller: Some(caller) };
        self.waiting.lock().entry(namespace.into()).or_default().push_back(request);
        self.changed.notify_one();
        Ok(outcome)
    }

    /// Adds the whole namespace on the gateway's own behalf, in place of any earlier such request.
    pub fn add_own(&self, namespace: &str) {
        let mut waiting = self.waiting.lock();
        let requests = waiting.entry(namespace.into()).or_default();
        requests.retain(|request| request.caller.is_some());
        requests.push_back(Request { target: Target::Whole, began: Moment::now(), caller: None });
        self.changed.notify_one();
    }

    /// Makes the requests that wait in some namespaces invalidate all of them.
    pub fn widen(&self, is_affected: impl Fn(&str) -> bool) {
        for (_, requests) in self.waiting.lock().iter_mut().filter(|(namespace, _)| is_affected(namespace)) {
            requests.iter_mut().for_each(|request| request.target = Target::Whole);
        }
        for (namespace, request) in self.held.lock().iter_mut().flat_map(|(batch, _)| &mut batch.0) {
            if is_affected(namespace) {
                request.target = Target::Whole;
            }
        }
        self.changed.notify_one();
    }

    /// Takes the requests whose writes every origin has by now, and tells when the next is due.
    pub fn take_due(&self, rules: &Rules) -> (RequestBatch, Moment) {
        let (mut due, mut next, now) = (Vec::new(), Moment::NEVER, Moment::now());
        self.waiting.lock().retain(|namespace, requests| {
            let lag = rules.lag(namespace);
            while let Some(request) = requests.pop_front_if(|request| request.began + lag <= now) {
                due.push((namespace.clone(), request));
            }
            if let Some(request) = requests.front() {
                next = next.min(request.began + lag);
            }
            !requests.is_empty()
        });
        (RequestBatch(due), next)
    }

    pub fn put_back(&self, batch: RequestBatch) {
        let mut waiting = self.waiting.lock();
        for (namespace, request) in batch.0.into_iter().rev() {
            waiting.entry(namespace).or_default().push_front(request);
        }
        self.changed.notify_one();
    }

    pub fn hold(&self, batch: RequestBatch, receipt: Receipt) {
        self.held.lock().push_back((batch, receipt));
        self.newly_held.notify_one();
    }

    /// Waits until a batch is held.
    pub async fn oldest_receipt(&self) -> Receipt {
        loop {
            if let Some((_, receipt)) = self.held.lock().front() {
                return receipt.clone();
            }
            self.newly_held.notified().await;
        }
    }

    pub fn take_oldest_held(&self) -> RequestBatch {
        self.held.lock().pop_front().map_or(RequestBatch(Vec::new()), |(batch, _)| batch)
    }

    /// Returns when the queue changes, or at `latest`.
    pub async fn wait(&self, latest: Moment) {
        if latest == Moment::NEVER {
            self.changed.notified().await;
        } else {
            let _ = tokio::time::timeout_at(latest.into(), self.changed.notified()).await;
        }
    }
}
