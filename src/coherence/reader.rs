//! Applies the log to this replica, and keeps its place in it.

use super::adoption::{Descent, RecentKeys};
use super::control::SyncReply;
use super::log::{self, Record};
use crate::clock::Moment;
use crate::fence::Fence;
use crate::position::{Position, RedisClock};
use std::collections::VecDeque;
use std::sync::Arc;

const REMEMBERED_EPOCHS: usize = 64;

/// What a reply meant for this replica's cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplyOutcome {
    /// It is the first, or the log goes on where the replica was.
    Continued,
    /// A new epoch, into which the replica took its cache.
    FailedOver,
    /// Invalidations may have been missed, so nothing that it holds is vouched for.
    StartedOver,
}

pub struct LogReader<'a, Apply> {
    fence: &'a Fence,
    apply: Apply,
    /// The latest epochs that this replica has read and left.
    left_epochs: VecDeque<Arc<str>>,
    recent: RecentKeys,
    /// These two are from the last reply, and the last that was applied to the log's end.
    rules_count: u64,
    caught_up_at_ms: u64,
    /// The end of the last guarded lease. Until then, no epoch acknowledges what this replica has not applied.
    proof_until: Moment,
}

impl<'a, Apply: Fn(Record)> LogReader<'a, Apply> {
    pub fn new(fence: &'a Fence, apply: Apply) -> Self {
        Self {
            fence,
            apply,
            left_epochs: VecDeque::new(),
            recent: RecentKeys::after(0),
            rules_count: 0,
            caught_up_at_ms: 0,
            proof_until: Moment::LONG_AGO,
        }
    }

    /// An epoch comes back when Sentinel fails over and back before it has demoted the first primary. That node keeps
    /// its `master_replid`, but its log and entries lack what was invalidated on the second.
    pub fn has_left(&self, epoch: &Arc<str>) -> bool {
        self.left_epochs.contains(epoch)
    }

    pub fn caught_up_at_ms(&self) -> u64 {
        self.caught_up_at_ms
    }

    /// Call it once a reply that granted the lease has been applied to the log's end.
    pub fn renew(&mut self, reply: &SyncReply, asked: Moment) {
        let until = self.fence.renew(asked);
        if reply.guarded {
            self.proof_until = until;
        }
    }

    /// Returns the new position too.
    pub fn read(&mut self, reply: &SyncReply, clock: RedisClock) -> (ReplyOutcome, Arc<Position>) {
        let outcome = match self.fence.position() {
            None => {
                self.start_over(reply, clock);
                ReplyOutcome::Continued
            }
            Some(before) if reply.continues => {
                self.apply_entries(Position { clock, ..Position::clone(&before) }, reply);
                ReplyOutcome::Continued
            }
            Some(before) => self.leave(&before, reply, clock),
        };
        let position = self.fence.position().expect("each case has set one");
        self.rules_count = reply.rules_count;
        if position.cursor == reply.tail {
            self.caught_up_at_ms = reply.now_ms;
        }
        (outcome, position)
    }

    /// The log no longer has what follows `before`.
    fn leave(&mut self, before: &Position, reply: &SyncReply, clock: RedisClock) -> ReplyOutcome {
        if before.epoch != reply.epoch {
            self.left_epochs.push_front(before.epoch.clone());
            self.left_epochs.truncate(REMEMBERED_EPOCHS);
        }
        // With older declarations, the new epoch's Invalidates could do too little, or the last one's seem enough.
        let descent = Descent::find(&reply.parents, &before.epoch).filter(|it| it.copy.rules_count >= self.rules_count);
        match descent {
            Some(descent) if Moment::now() < self.proof_until => {
                self.fail_over(before, &descent, reply, clock);
                ReplyOutcome::FailedOver
            }
            _ => {
                self.start_over(reply, clock);
                ReplyOutcome::StartedOver
            }
        }
    }

    /// Keeps the cache, and goes to the start of the new log.
    fn fail_over(&mut self, before: &Position, descent: &Descent, reply: &SyncReply, clock: RedisClock) {
        self.fence.advance(Position {
            epoch: reply.epoch.clone(),
            node: reply.node.clone(),
            cursor: 0,
            stamps: Arc::default(),
            clock,
            adopted: Arc::new(descent.adopt(before, &self.recent, clock)),
            failed_over_at: Moment::now(),
        });
        // What a new declaration voided is not sent again, as an Invalidate's entries are.
        descent.voided_after(before.cursor).map(Record::Namespace).for_each(&self.apply);
        (self.recent, self.caught_up_at_ms) = (RecentKeys::after(0), 0);
    }

    fn start_over(&mut self, reply: &SyncReply, clock: RedisClock) {
        self.fence.advance(Position {
            epoch: reply.epoch.clone(),
            node: reply.node.clone(),
            cursor: reply.tail,
            stamps: Arc::new(reply.stamps.clone()),
            clock,
            adopted: Arc::new(reply.adopted.clone().unwrap_or_default()),
            failed_over_at: Moment::LONG_AGO,
        });
        self.fence.begin_era();
        self.recent = RecentKeys::after(reply.tail);
        // The lease may be of an epoch before this one, in which version 0.1.0 may be free to append.
        self.proof_until = Moment::LONG_AGO;
    }

    fn apply_entries(&mut self, mut position: Position, reply: &SyncReply) {
        if let Some(adopted) = &reply.adopted {
            position.adopted = Arc::new(adopted.clone());
        }
        let parsed: Vec<_> = reply.entries.iter().map(|entry| log::parse_entry(entry)).collect();
        for records in &parsed {
            position.cursor += 1;
            if records.is_none() {
                self.recent = RecentKeys::after(position.cursor);
            }
            for record in records.iter().flatten() {
                match *record {
                    Record::Key(namespace, fold_hash) => self.recent.push(position.cursor, namespace, fold_hash),
                    Record::Namespace(namespace) => {
                        Arc::make_mut(&mut position.stamps).insert(namespace, position.cursor);
                    }
                }
            }
        }
        self.fence.advance(position);
        for records in parsed {
            match records {
                Some(records) => records.into_iter().for_each(&self.apply),
                None => self.fence.begin_era(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coherence::control::Parent;

    fn first_reply(epoch: &str, parent: Option<&str>) -> SyncReply {
        let parent = parent.map(|it| Parent { epoch: it.into(), tail: 0, rules_count: 0, stamps: Default::default() });
        SyncReply {
            epoch: epoch.into(),
            node: epoch.into(),
            config_epoch: 0,
            now_ms: 0,
            tail: 0,
            settled: 0,
            granted: false,
            guarded: true,
            rules_version: String::new(),
            rules_count: 0,
            declared: true,
            continues: false,
            entries: Vec::new(),
            stamps: Default::default(),
            parents: parent.into_iter().collect(),
            has_adopted: false,
            adopted: None,
            replicas: Vec::new(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_from_before_a_cold_start_keeps_no_cache() {
        let (fence, now) = (Fence::unleased(), Moment::now());
        let mut reader = LogReader::new(&fence, drop);
        let clock = RedisClock { millis: 0, asked: now, answered: now };
        reader.read(&first_reply("a", None), clock);
        reader.renew(&first_reply("a", None), now);

        let mut enter = |epoch, parent| reader.read(&first_reply(epoch, parent), clock).0;
        assert!(enter("b", Some("a")) == ReplyOutcome::FailedOver);
        assert!(enter("c", None) == ReplyOutcome::StartedOver);
        assert!(enter("d", Some("c")) == ReplyOutcome::StartedOver);
    }
}
