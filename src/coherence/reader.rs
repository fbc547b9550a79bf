//! Applies the log to this replica, and keeps its place in it.

use super::control::SyncReply;
use super::log::{self, Record};
use crate::fence::Fence;
use crate::position::{Position, RedisClock};
use std::collections::VecDeque;
use std::sync::Arc;

const REMEMBERED_EPOCHS: usize = 64;

pub struct LogReader<'a, Apply> {
    fence: &'a Fence,
    apply: Apply,
    /// The latest epochs that this replica has read and left.
    left_epochs: VecDeque<Arc<str>>,
}

impl<'a, Apply: Fn(Record)> LogReader<'a, Apply> {
    pub fn new(fence: &'a Fence, apply: Apply) -> Self {
        Self { fence, apply, left_epochs: VecDeque::new() }
    }

    /// An epoch comes back when Sentinel fails over and back before it has demoted the first primary. That node keeps
    /// its `master_replid`, but its log and entries lack what was invalidated on the second.
    pub fn has_left(&self, epoch: &Arc<str>) -> bool {
        self.left_epochs.contains(epoch)
    }

    /// Returns the new cursor.
    pub fn read(&mut self, reply: &SyncReply, clock: RedisClock) -> u64 {
        let before = self.fence.position();
        if let Some(before) = &before {
            if reply.continues {
                return self.apply_entries(Position { clock, ..Position::clone(before) }, &reply.entries);
            }
            if before.epoch != reply.epoch {
                self.left_epochs.push_front(before.epoch.clone());
                self.left_epochs.truncate(REMEMBERED_EPOCHS);
            }
        }
        self.fence.advance(Position {
            epoch: reply.epoch.clone(),
            node: reply.node.clone(),
            cursor: reply.tail,
            stamps: Arc::new(reply.stamps.clone()),
            clock,
        });
        self.fence.begin_era();
        reply.tail
    }

    fn apply_entries(&self, mut position: Position, entries: &[Vec<u8>]) -> u64 {
        let parsed: Vec<_> = entries.iter().map(|entry| log::parse_entry(entry)).collect();
        for records in &parsed {
            position.cursor += 1;
            for record in records.iter().flatten() {
                if let Record::Namespace(namespace) = record {
                    Arc::make_mut(&mut position.stamps).insert(*namespace, position.cursor);
                }
            }
        }
        let cursor = position.cursor;
        self.fence.advance(position);
        for records in parsed {
            match records {
                Some(records) => records.into_iter().for_each(&self.apply),
                None => self.fence.begin_era(),
            }
        }
        cursor
    }
}
