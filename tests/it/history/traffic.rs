//! Writers that commit and then call Invalidate or Sync, and readers on every replica, each over every protocol.

use super::ledger::{KEYS, Ledger, WRITTEN};
use crate::support::caller::{CUT_OFF, Caller, Protocol, Write};
use crate::support::database::Database;
use crate::support::gateway::Gateway;
use crate::support::process::eventually;
use cachegate::pb::{self, Freshness, Tier};
use fastrand::Rng;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::task::JoinSet;
use tokio::time::timeout;

const PROTOCOLS: [Protocol; 4] = [Protocol::Grpc, Protocol::MultiGet, Protocol::Resp, Protocol::Http];
const WRITERS: usize = PROTOCOLS.len();

/// Longer than a lease, and short enough that a writer soon leaves a replica that is stopped.
const INVALIDATE_TIMEOUT: Duration = Duration::from_millis(2500);
const AFTER_FAILURE: Duration = Duration::from_millis(20);

/// Answers are counted only for keys that are written, since no other can be outdated.
#[derive(Debug, Default)]
struct Counts {
    reads_of_written_keys: AtomicU64,
    fresh_from_l1: AtomicU64,
    from_l2: AtomicU64,
    stale: AtomicU64,
    unverified: AtomicU64,
    /// Those that lack what was acknowledged more than `unverified_for` ago.
    unverified_and_late: AtomicU64,
    acknowledged: AtomicU64,
    calls_cut_off: AtomicU64,
}

/// The call by which a writer makes its commit final.
#[derive(Clone, Copy, PartialEq)]
pub enum AfterCommit {
    Invalidate,
    Sync,
}

struct Shared {
    after_commit: AfterCommit,
    database: Arc<Database>,
    ledger: Ledger,
    counts: Counts,
    violations: parking_lot::Mutex<Vec<String>>,
}

pub struct Traffic {
    tasks: JoinSet<()>,
    shared: Arc<Shared>,
}

impl Traffic {
    pub fn start(database: Arc<Database>, replicas: &[Gateway], after_commit: AfterCommit, seed: u64) -> Self {
        let (counts, violations) = Default::default();
        let shared = Arc::new(Shared { after_commit, database, ledger: Ledger::new(), counts, violations });
        let (mut tasks, mut random) = (JoinSet::new(), Rng::with_seed(seed));
        for (writer, protocol) in PROTOCOLS.into_iter().enumerate() {
            let callers = replicas.iter().map(|replica| Caller::new(replica, protocol)).collect();
            tasks.spawn(shared.clone().keep_writing(writer, callers, random.fork()));
            for (index, replica) in replicas.iter().enumerate() {
                tasks.spawn(shared.clone().keep_reading(
                    index,
                    protocol,
                    Caller::new(replica, protocol),
                    random.fork(),
                ));
            }
        }
        Self { tasks, shared }
    }

    pub fn reads(&self) -> u64 {
        self.shared.counts.reads_of_written_keys.load(Relaxed)
    }

    /// Waits for enough further writes to change most keys, and enough reads to have seen them.
    pub async fn progress(&self) {
        let counts = &self.shared.counts;
        for (count, more) in [(&counts.acknowledged, WRITTEN as u64 * 3), (&counts.reads_of_written_keys, 5_000)] {
            let goal = count.load(Relaxed) + more;
            eventually("the traffic has moved on", async || count.load(Relaxed) >= goal).await;
            assert_eq!(*self.shared.violations.lock(), [""; 0]);
        }
    }

    pub async fn finish(mut self) {
        assert!(self.tasks.try_join_next().is_none(), "a reader or writer ended");
        self.tasks.shutdown().await;
        let counts = &self.shared.counts;
        println!("{counts:?}");
        assert_eq!(*self.shared.violations.lock(), [""; 0]);
        // A gateway that cached nothing would break no promise either.
        assert!(counts.fresh_from_l1.load(Relaxed) * 10 >= self.reads(), "too few FRESH hits in L1");
        let late = counts.unverified_and_late.load(Relaxed);
        assert!(late * 2 <= counts.unverified.load(Relaxed), "`unverified_for` was passed for most doubted answers");
        assert!(counts.from_l2.load(Relaxed) > 0, "no hits in L2");
    }
}

impl Shared {
    /// `callers` has one for each replica.
    async fn keep_writing(self: Arc<Self>, writer: usize, mut callers: Vec<Caller>, mut random: Rng) {
        let mut replica = writer % callers.len();
        loop {
            let key = random.usize(..WRITTEN / WRITERS) * WRITERS + writer;
            self.ledger.write(&self.database, key).await;
            let text = key.to_string();
            let (namespace, call) = match self.after_commit {
                AfterCommit::Sync => ("", Write::Sync),
                AfterCommit::Invalidate if random.u32(..200) == 0 => ("quick", Write::Flush),
                AfterCommit::Invalidate => ("quick", Write::Invalidate(&text)),
            };
            // As an application would, it stays with one replica until that fails.
            while timeout(INVALIDATE_TIMEOUT, callers[replica].write(namespace, call)).await != Ok(Ok(())) {
                replica = (replica + 1) % callers.len();
                tokio::time::sleep(AFTER_FAILURE).await;
            }
            self.ledger.acknowledge(key, Instant::now());
            self.counts.acknowledged.fetch_add(1, Relaxed);
        }
    }

    async fn keep_reading(self: Arc<Self>, replica: usize, protocol: Protocol, mut caller: Caller, mut random: Rng) {
        loop {
            let (namespace, count, among) = match random.u8(..8) {
                0 => ("slow", 4, WRITTEN),
                1 => ("shared", 20, KEYS),
                2 | 3 => ("quick", 1, WRITTEN),
                _ => ("quick", 100, KEYS),
            };
            // HTTP has a request for each key, and what is owed is noted once.
            let (count, among) = if protocol == Protocol::Http { (1, WRITTEN) } else { (count, among) };
            let keys: Vec<_> = (0..count).map(|_| random.usize(..among)).collect();
            let require_fresh = protocol == Protocol::Grpc && random.u8(..10) == 0;
            let texts: Vec<_> = keys.iter().map(usize::to_string).collect();
            let starts = Instant::now();
            let owed: Vec<_> = keys.iter().map(|key| self.ledger.owed(*key, starts)).collect();
            caller.require_fresh(require_fresh);
            let answers = match caller.read(namespace, &texts).await {
                Ok(answers) => answers,
                Err(reason) => {
                    // The origin is healthy, so only a gateway's death may fail a call.
                    if reason != CUT_OFF {
                        self.violations.lock().push(format!("replica {replica} failed a {protocol:?} read: {reason}"));
                    }
                    self.counts.calls_cut_off.fetch_add(1, Relaxed);
                    tokio::time::sleep(AFTER_FAILURE).await;
                    continue;
                }
            };
            assert_eq!(answers.len(), keys.len());
            for ((key, owed), answer) in keys.into_iter().zip(owed).zip(answers) {
                let is_allowed = self.ledger.allows(key, owed.without_room(), &answer);
                if is_allowed && !self.ledger.allows(key, owed, &answer) {
                    self.counts.unverified_and_late.fetch_add(1, Relaxed);
                }
                if !is_allowed || (require_fresh && answer.freshness() != Freshness::Fresh) {
                    self.violations
                        .lock()
                        .push(format!("replica {replica} owed {protocol:?} {namespace}/{key} {owed:?}: {answer:?}"));
                }
                if key < WRITTEN {
                    self.count(&answer);
                }
            }
        }
    }

    fn count(&self, answer: &pb::GetResponse) {
        let counts = &self.counts;
        let kind = match (answer.tier(), answer.freshness()) {
            (_, Freshness::Stale) => Some(&counts.stale),
            (_, Freshness::Unverified) => Some(&counts.unverified),
            (Tier::L1, _) => Some(&counts.fresh_from_l1),
            (Tier::L2, _) => Some(&counts.from_l2),
            _ => None,
        };
        kind.into_iter().chain([&counts.reads_of_written_keys]).for_each(|count| _ = count.fetch_add(1, Relaxed));
    }
}
