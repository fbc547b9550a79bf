//! Reads an open log: gathers its transactions into rounds, applies them in order, and confirms the barriers among them.

use super::coverage::{Coverage, Progress};
use super::exchange::{Asks, Exchange};
use super::log::{Cause, Event, Problem};
use super::round::{Destination, Round};
use crate::clock::Moment;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::{BoxStream, FuturesOrdered, StreamExt};
use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use tokio::sync::{mpsc, watch};

/// While this many are being applied, further transactions gather for the next.
const MOST_ROUNDS: usize = 4;

/// Asks that wait for a barrier.
struct WaitingAsks {
    asks: Asks,
    /// How many more barriers they may need.
    barriers_left: usize,
}

struct Barrier {
    taken_at: Moment,
    waiting: Vec<WaitingAsks>,
}

struct Applied {
    position: Option<String>,
    barriers: Vec<Barrier>,
    looked_up_at: Option<Moment>,
}

/// What the follower has achieved, for its owner to store and to send.
pub struct FollowerReports {
    pub progress: watch::Sender<Option<Progress>>,
    pub confirmed: mpsc::Sender<Asks>,
}

pub struct Follower<'a> {
    to: Destination<'a>,
    coverage: &'a Coverage,
    readers: Vec<Vec<usize>>,
    /// Positions of the namespaces that this log may have missed changes of. The first barrier invalidates them.
    unproven: Vec<usize>,
    /// Replicas that vouch for these under an earlier policy may go on until `dropped_until`, so barriers invalidate them.
    dropped: BTreeSet<String>,
    dropped_until: Moment,

    unread: VecDeque<Event>,
    is_in_transaction: bool,
    round: Round,
    barriers_in_round: Vec<Barrier>,
    next_round_at: Moment,
    applying: FuturesOrdered<BoxFuture<'a, Result<Applied, Problem>>>,

    /// The one barrier that the log has yet to show, and its ID.
    awaited: Option<(u64, Barrier)>,
    need_another: Vec<WaitingAsks>,
    looked_up_at: Moment,
    has_confirmed: bool,
}

impl<'a> Follower<'a> {
    /// `earlier` is what the last follower left, and `is_resumed` whether the log goes on from there.
    pub fn new(
        to: Destination<'a>,
        coverage: &'a Coverage,
        earlier: &Progress,
        is_resumed: bool,
        dropped_until: Moment,
    ) -> Self {
        let is_proven = |position: &usize| is_resumed && earlier.covered.contains(&coverage.covered[*position].record);
        Self {
            to,
            coverage,
            readers: coverage.readers(),
            unproven: (0..coverage.covered.len()).filter(|position| !is_proven(position)).collect(),
            dropped: coverage.dropped_since(earlier),
            dropped_until,
            unread: VecDeque::new(),
            is_in_transaction: false,
            round: Round::default(),
            barriers_in_round: Vec::new(),
            next_round_at: Moment::LONG_AGO,
            applying: FuturesOrdered::new(),
            awaited: None,
            need_another: Vec::new(),
            looked_up_at: Moment::LONG_AGO,
            has_confirmed: false,
        }
    }

    pub async fn run(
        mut self,
        mut events: BoxStream<'static, Result<Vec<Event>, Problem>>,
        exchange: &Exchange,
        reports: &FollowerReports,
    ) -> Result<Infallible, Problem> {
        // The request for a barrier, until the database has taken it.
        let mut requesting: Option<BoxFuture<'a, Result<(), Problem>>> = None;
        loop {
            self.read_events();
            let may_take_barrier = self.awaited.is_none() && requesting.is_none();
            let is_round_held_back = self.has_whole_round() && self.applying.len() < MOST_ROUNDS;
            tokio::select! {
                biased;
                Some(applied) = self.applying.next() => self.finish(applied?, reports).await,
                Some(requested) = OptionFuture::from(requesting.as_mut()) => {
                    requested?;
                    requesting = None;
                }
                asks = exchange.asks(), if may_take_barrier => requesting = Some(self.take_barrier(Some(asks))),
                () = async {}, if may_take_barrier && !self.need_another.is_empty() => {
                    requesting = Some(self.take_barrier(None));
                }
                () = tokio::time::sleep_until(self.next_round_at.into()), if is_round_held_back => {}
                read = events.next(), if self.unread.is_empty() => {
                    self.unread = read.unwrap_or_else(|| Err(Problem("the log has ended".into())))?.into();
                    // A log that is far ahead is always ready.
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
    }

    /// Adds the unread events to the round, and starts that at the end of their last transaction.
    fn read_events(&mut self) {
        let (mut rows, covered) = (0, &self.coverage.covered);
        let is_boundary = |event: &Event| matches!(event, Event::Commit(_) | Event::Barrier(_));
        let mut boundaries = self.unread.iter().filter(|event| is_boundary(event)).count();
        loop {
            if boundaries == 0 || self.has_full_round() {
                self.start_round();
            }
            if self.has_full_round() {
                break;
            }
            let Some(event) = self.unread.pop_front() else { break };
            self.is_in_transaction = !is_boundary(&event);
            boundaries -= usize::from(!self.is_in_transaction);
            match event {
                Event::Row(change) => {
                    rows += 1;
                    for position in &self.readers[change.table.0] {
                        let effects = covered[*position].effects.as_ref().expect("it reads a table");
                        self.round.touched.entry(*position).or_default().add(effects, &change);
                    }
                }
                Event::Doubt(Some(table), cause) => self.doubt(self.readers[table.0].clone(), cause),
                Event::Doubt(None, cause) => self.doubt(0..covered.len(), cause),
                Event::Commit(commit) => self.round.commits.push(commit),
                Event::Barrier(id) => self.reach_barrier(id),
            }
        }
        self.to.stats.count_changes(rows);
    }

    fn doubt(&mut self, positions: impl IntoIterator<Item = usize>, cause: Cause) {
        positions.into_iter().for_each(|position| self.round.touched.entry(position).or_default().add_whole(cause));
    }

    fn reach_barrier(&mut self, id: u64) {
        let Some((_, barrier)) = self.awaited.take_if(|(awaited, _)| *awaited == id) else { return };
        let unproven = std::mem::take(&mut self.unproven);
        self.doubt(unproven, Cause::Start);
        if Moment::now() > self.dropped_until {
            self.dropped.clear();
        }
        self.round.dropped = self.dropped.iter().cloned().collect();
        self.barriers_in_round.push(barrier);
    }

    fn has_whole_round(&self) -> bool {
        !(self.is_in_transaction || self.round.commits.is_empty() && self.barriers_in_round.is_empty())
    }

    fn has_full_round(&self) -> bool {
        self.has_whole_round() && self.round.is_full()
    }

    fn start_round(&mut self) {
        if !self.has_whole_round() || self.applying.len() >= MOST_ROUNDS || Moment::now() < self.next_round_at {
            return;
        }
        // Each round waits out the lag. Spread over that time, they leave room for a further one.
        self.next_round_at = Moment::now() + self.to.replica_lag / (MOST_ROUNDS as u32 - 1);
        let (round, barriers, to) =
            (std::mem::take(&mut self.round), std::mem::take(&mut self.barriers_in_round), self.to);
        let position = round.commits.last().map(|commit| commit.position.0.clone());
        self.applying.push_back(Box::pin(async move {
            Ok(Applied { position, barriers, looked_up_at: round.apply(to).await? })
        }));
    }

    fn take_barrier(&mut self, asks: Option<Asks>) -> BoxFuture<'a, Result<(), Problem>> {
        let mut waiting = std::mem::take(&mut self.need_another);
        waiting.extend(asks.map(|asks| WaitingAsks { asks, barriers_left: self.coverage.joins() }));
        let id = fastrand::u64(..);
        self.awaited = Some((id, Barrier { taken_at: Moment::now(), waiting }));
        self.to.control.barrier(id)
    }

    async fn finish(&mut self, Applied { position, barriers, looked_up_at }: Applied, reports: &FollowerReports) {
        self.looked_up_at = self.looked_up_at.max(looked_up_at.unwrap_or(Moment::LONG_AGO));
        self.has_confirmed |= !barriers.is_empty();
        // Before the first barrier, the unproven namespaces have not been invalidated.
        if self.has_confirmed && position.is_some() {
            let covered = self.coverage.covered.iter().map(|covered| covered.record.clone());
            reports.progress.send_modify(|progress| {
                let progress =
                    progress.get_or_insert_with(|| Progress { covered: covered.collect(), ..Progress::default() });
                (progress.position, progress.dropped) = (position, self.dropped.clone());
            });
        }
        for Barrier { taken_at, waiting } in barriers {
            for WaitingAsks { asks, barriers_left } in waiting {
                // A reverse query sees later commits too, and so may miss a key that only their own events reach.
                if self.looked_up_at >= taken_at && barriers_left > 0 {
                    self.need_another.push(WaitingAsks { asks, barriers_left: barriers_left - 1 });
                } else {
                    let _ = reports.confirmed.send(asks).await;
                }
            }
        }
    }
}
