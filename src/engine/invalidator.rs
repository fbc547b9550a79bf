//! Invalidate: wait out the origin's lag, delete in L2, append to the log, wait for every replica.
//!
//! One task sends all that is queued, so concurrent calls share round trips and outlive their callers.

use crate::clock::Moment;
use crate::coherence::{Appended, Changes, FleetRules, Receipt, Rules};
use crate::error::Error;
use crate::key::{Folded, NamespaceId};
use crate::redis::Failure;
use crate::telemetry::Throttle;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

/// Of invalidations that wait to be sent.
const QUEUE_BYTES: usize = 32 << 20;
const REQUEST_BYTES: usize = 256;

/// Beyond this many, keys that Redis could not take are remembered as their whole namespace.
const REMEMBERED_KEYS: usize = 10_000;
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

use crate::coherence::{Coherence, Record, Rule};
struct Fleet {
    coherence: Coherence,
    l2: Arc<crate::l2::L2>,
    link: crate::redis::Link,
}
pub struct Invalidator {
    fleet: Option<Fleet>,
    invalidations: Queue,
    rules: arc_swap::ArcSwap<Rules>,
    lags: parking_lot::Mutex<BTreeMap<String, Duration>>,
    joined: tokio_util::sync::CancellationToken,
}
impl Invalidator {
    pub fn new(
        redis: Option<Arc<crate::redis::Redis>>,
        l2: Option<Arc<crate::l2::L2>>,
        fence: Arc<crate::fence::Fence>,
        id: &str,
    ) -> Self {
        Self {
            fleet: redis.zip(l2).map(|(redis, l2)| Fleet {
                link: redis.link(),
                l2,
                coherence: Coherence::new(redis, fence, id),
            }),
            invalidations: Queue::new(),
            rules: Default::default(),
            lags: Default::default(),
            joined: Default::default(),
        }
    }
    pub fn declare<'a>(&self, all: impl Iterator<Item = (&'a crate::policy::Policy, Duration)>) {
        let mut rules = Rules::default();
        for (policy, lag) in all {
            self.lags.lock().insert(policy.namespace.clone(), lag);
            for with in &policy.invalidate_with {
                rules.add(
                    &with.namespace,
                    Rule { dependent: policy.namespace.clone(), scope: with.scope, lag_ms: lag.as_millis() as u64 },
                );
            }
        }
        let rules = Arc::new(rules);
        self.fleet.iter().for_each(|fleet| fleet.coherence.declare(rules.clone()));
        self.rules.store(rules);
    }
    pub fn sharing_keys_with(&self, name: &str) -> Vec<NamespaceId> {
        self.rules.load().sharing_keys_with(name).collect()
    }
    pub async fn joined(&self) -> Result<(), String> {
        self.joined.cancelled().await;
        self.fleet.as_ref().and_then(|fleet| fleet.coherence.wrong_topology()).map_or(Ok(()), |it| Err(it.into()))
    }
    pub fn status(&self) -> Option<crate::status::RedisStatus> {
        self.fleet.as_ref().map(|fleet| fleet.coherence.status())
    }
    pub async fn leave(&self) {
        if let Some(fleet) = &self.fleet {
            fleet.coherence.leave().await
        }
    }
    pub async fn run(&self, apply: impl Fn(Record)) {
        let follow = async {
            match &self.fleet {
                Some(fleet) => match fleet.coherence.follow(&apply, &self.joined).await {},
                None => self.joined.cancel(),
            }
        };
        tokio::join!(follow, self.send_invalidations(&apply));
    }
    pub async fn invalidate(&self, namespace: &str, keys: Option<Vec<Folded>>) -> Result<(), Error> {
        let confirmed = async {
            let queue = &self.invalidations;
            let bytes = keys.iter().flatten().map(|key| size_of::<Folded>() + key.as_str().len()).sum::<usize>();
            let room = queue.room.clone().try_acquire_many_owned((REQUEST_BYTES + bytes).min(QUEUE_BYTES) as u32);
            let _room = room.map_err(|_| Error::InvalidationUnconfirmed)?;
            let (sent, outcome) = oneshot::channel();
            let request = Request { keys, began: Moment::now(), replica_lag: self.lags.lock()[namespace], sent, _room };
            queue.waiting.lock().entry(namespace.into()).or_default().push_back(request);
            queue.added.notify_one();
            let receipt = outcome.await.unwrap_or(Err(Error::InvalidationUnconfirmed))?;
            if let Some((fleet, receipt)) = self.fleet.as_ref().zip(receipt) {
                fleet.coherence.wait_until_settled(&receipt).await;
            }
            Ok(())
        };
        confirmed.await
    }

    async fn send_invalidations(&self, apply: &impl Fn(Record)) {
        let (mut fleet_rules, mut remembered) = (FleetRules::default(), Changes::default());
        loop {
            let mut rules = Rules::clone(&self.rules.load());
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
                    rules.expand(&asked).records().for_each(apply);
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
