//! Invalidate: wait out the origin's lag, delete in L2, append to the log, wait for every replica.
//!
//! One task sends all that is queued, so concurrent calls share round trips and outlive their callers.

use super::namespace::Namespace;
use super::{Engine, Fleet, MAX_INVALIDATE_KEYS, check_count};
use crate::clock::Moment;
use crate::coherence::{Appended, Changes, FleetRules, Receipt, Rules};
use crate::error::{CallError, Error};
use crate::key::{Folded, Key, Spellings};
use crate::redis::Failure;
use crate::telemetry::Throttle;
use bytes::Bytes;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

/// Of invalidations that wait to be sent.
const QUEUE_BYTES: usize = 32 << 20;
const REQUEST_BYTES: usize = 256;

/// Beyond this many, keys that Redis could not take are remembered as their whole namespace.
const REMEMBERED_KEYS: usize = MAX_INVALIDATE_KEYS;
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// `None` where there is no other replica to wait for.
type Sent = Result<Option<Receipt>, Error>;

struct Request {
    /// `None` for the whole namespace.
    keys: Option<Vec<Folded>>,
    began: Moment,
    replica_lag: Duration,
    sent: oneshot::Sender<Sent>,
    _room: OwnedSemaphorePermit,
}

pub struct Queue {
    /// By namespace, since each has its own lag to wait out.
    waiting: parking_lot::Mutex<BTreeMap<String, VecDeque<Request>>>,
    room: Arc<Semaphore>,
    added: Notify,
}

impl Queue {
    pub fn new() -> Self {
        Self { waiting: Default::default(), room: Arc::new(Semaphore::new(QUEUE_BYTES)), added: Notify::new() }
    }

    /// Takes the requests whose writes every origin has by now, and tells when the next is due.
    fn take_due(&self, rules: &Rules) -> (Vec<(String, Request)>, Moment) {
        let (mut due, mut next, now) = (Vec::new(), Moment::NEVER, Moment::now());
        self.waiting.lock().retain(|namespace, requests| {
            let lag = rules.lag(namespace);
            let due_at = |request: &Request| request.began + lag.max(request.replica_lag);
            while let Some(request) = requests.pop_front_if(|request| due_at(request) <= now) {
                due.push((namespace.clone(), request));
            }
            next = requests.front().map_or(next, |request| next.min(due_at(request)));
            !requests.is_empty()
        });
        (due, next)
    }

    fn put_back(&self, requests: Vec<(String, Request)>) {
        let mut waiting = self.waiting.lock();
        for (namespace, request) in requests.into_iter().rev() {
            waiting.entry(namespace).or_default().push_front(request);
        }
    }
}

impl Engine {
    /// Goes on to its end if the future is dropped, so the caller may put a deadline around it.
    pub async fn invalidate(&self, namespace: &[u8], keys: &[Bytes]) -> Result<(), CallError> {
        check_count(keys, MAX_INVALIDATE_KEYS)?;
        let namespace = self.namespace(namespace)?;
        // A key that this policy rules out is sent too: another replica's policy may admit it.
        let parse = |(index, sent): (usize, &Bytes)| match namespace.policy.key.parse_with_fold(sent) {
            Ok((parsed, folded)) => Ok((parsed.into_key(), folded)),
            Err(error) => Err(error.at(index)),
        };
        let (keys, folds): (Vec<_>, Vec<_>) = keys.iter().enumerate().map(parse).collect::<Result<_, _>>()?;
        let are_plain = self.are_plain(&namespace, &keys);
        self.request(&namespace, are_plain.then(|| folds.into_iter().collect())).await
    }

    /// Whether the keys' folds reach every spelling that equals them, here and wherever `scope: key` sends them.
    fn are_plain(&self, source: &Namespace, keys: &[Key]) -> bool {
        let (catalog, rules) = (self.catalog.load(), &source.policy.key);
        let dependents = catalog.rules.sharing_keys_with(&source.policy.namespace);
        let dependents = dependents.filter_map(|id| catalog.namespaces.get(&id)).map(|dependent| &**dependent);
        dependents.chain([source]).all(|namespace| {
            let spellings = namespace.source.spellings().unwrap_or_else(|| Arc::new(Spellings::assumed(rules)));
            keys.iter().all(|key| spellings.is_plain(rules, key))
        })
    }

    pub async fn invalidate_namespace(&self, namespace: &[u8]) -> Result<(), CallError> {
        self.request(&*self.namespace(namespace)?, None).await
    }

    async fn request(&self, namespace: &Namespace, keys: Option<Vec<Folded>>) -> Result<(), CallError> {
        let confirmed = async {
            let queue = &self.invalidations;
            let bytes = keys.iter().flatten().map(|key| size_of::<Folded>() + key.as_str().len()).sum::<usize>();
            let room = queue.room.clone().try_acquire_many_owned((REQUEST_BYTES + bytes).min(QUEUE_BYTES) as u32);
            let _room = room.map_err(|_| Error::InvalidationUnconfirmed)?;
            let (sent, outcome) = oneshot::channel();
            let request = Request { keys, began: Moment::now(), replica_lag: namespace.replica_lag, sent, _room };
            queue.waiting.lock().entry(namespace.policy.namespace.clone()).or_default().push_back(request);
            queue.added.notify_one();
            let receipt = outcome.await.unwrap_or(Err(Error::InvalidationUnconfirmed))?;
            if let Some((fleet, receipt)) = self.fleet.as_ref().zip(receipt) {
                fleet.coherence.wait_until_settled(&receipt).await;
            }
            Ok(())
        };
        let result = confirmed.await;
        namespace.stats.count_invalidation(result);
        Ok(result?)
    }

    pub(super) async fn send_invalidations(self: Arc<Self>) {
        let (mut fleet_rules, mut remembered) = (FleetRules::default(), Changes::default());
        loop {
            let mut rules = Rules::clone(&self.catalog.load().rules);
            rules.merge(&fleet_rules.rules);
            let (requests, mut next) = self.invalidations.take_due(&rules);
            if !(requests.is_empty() && remembered.is_empty()) {
                let asked = changes_of(&requests);
                let mut owed = remembered.clone();
                owed.merge(&asked);
                let sent = match self.send(&rules.expand(&owed), &fleet_rules).await {
                    Ok(Some(Appended::RulesChanged(new))) => {
                        fleet_rules = new;
                        self.invalidations.put_back(requests);
                        continue;
                    }
                    Ok(Some(Appended::At(receipt))) => Ok(Some(receipt)),
                    Ok(None) => Ok(None),
                    Err(failure) => {
                        static LOG: Throttle = Throttle::new();
                        if let Some(suppressed) = LOG.admit() {
                            tracing::warn!(%failure, suppressed, "Redis did not take an invalidation, which is kept for later");
                        }
                        next = next.min(Moment::now() + RETRY_AFTER);
                        Err(Error::InvalidationUnconfirmed)
                    }
                };
                // With a receipt, this replica hears of it from the log as the others do.
                if !matches!(sent, Ok(Some(_))) {
                    rules.expand(&asked).records().for_each(|record| self.void(record));
                }
                remembered = if sent.is_ok() { Changes::default() } else { owed };
                remembered.shrink_to(REMEMBERED_KEYS);
                self.fleet.iter().for_each(|fleet| fleet.coherence.set_remembered(remembered.len()));
                requests.into_iter().for_each(|(_, request)| _ = request.sent.send(sent.clone()));
            }
            let _ = tokio::time::timeout_at(next.into(), self.invalidations.added.notified()).await;
        }
    }

    async fn send(&self, changes: &Changes, rules: &FleetRules) -> Result<Option<Appended>, Failure> {
        let Some(Fleet { coherence, l2, link }) = &self.fleet else { return Ok(None) };
        let connection = link.connection().await?;
        // In this order: a replica that has applied the entry must not find the old row in L2.
        l2.delete(&connection, changes.keys()).await?;
        coherence.append(&connection, changes, rules).await.map(Some)
    }
}

fn changes_of(requests: &[(String, Request)]) -> Changes {
    let mut changes = Changes::default();
    for (namespace, request) in requests {
        match &request.keys {
            Some(keys) => changes.add_keys(namespace, keys.iter().cloned()),
            None => changes.add_namespace(namespace),
        }
    }
    changes
}
