//! From `pgoutput`'s messages, of protocol version 1, to events. Only committed transactions come, each in one piece.

use super::catalog::CatalogReading;
use super::frames::{take_counted, take_text};
use super::marker::Markers;
use super::position::{Lsn, PositionSource, WalPosition};
use super::rows::{Layout, listed_columns};
use crate::follow::catalog::{Column, TableId};
use crate::follow::log::{Cause, Commit, Event};
use bytes::Buf;
use compact_str::{CompactString, ToCompactString};
use foldhash::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How often the position moves on while no followed table changes, so that the server can drop its log.
const IDLE_COMMIT_EVERY: Duration = Duration::from_secs(1);

/// A followed table to which a relation's rows belong.
struct TargetTable {
    table: TableId,
    columns: Arc<[Column]>,
    types: Arc<[u32]>,
    /// `None` while the relation is not as the catalog has it.
    layout: Option<Layout>,
}

#[derive(Default)]
struct Transaction {
    xid: u32,
    has_changes: bool,
    barrier: Option<u64>,
}

pub struct Decoder {
    /// By the relation's OID.
    targets: HashMap<u32, Vec<TargetTable>>,
    markers: Markers,
    last_barrier: Option<u64>,
    transaction: Option<Transaction>,
    /// That of the last `Commit`.
    position: WalPosition,
    committed_at: Instant,
}

impl Decoder {
    pub fn new(reading: &CatalogReading, markers: Markers, source: PositionSource, start: Lsn) -> Self {
        let mut targets: HashMap<u32, Vec<TargetTable>> = HashMap::default();
        for (index, (table, storage)) in reading.catalog.tables.iter().zip(&reading.storage).enumerate() {
            let (columns, types) = (Arc::from(table.columns.as_slice()), Arc::from(storage.types.as_slice()));
            for oid in &storage.relations {
                let (columns, types) = (Arc::clone(&columns), Arc::clone(&types));
                targets.entry(*oid).or_default().push(TargetTable {
                    table: TableId(index),
                    columns,
                    types,
                    layout: None,
                });
            }
        }
        let position = WalPosition { source, lsn: start };
        Self { targets, markers, last_barrier: None, transaction: None, position, committed_at: Instant::now() }
    }

    pub fn lsn(&self) -> Lsn {
        self.position.lsn
    }

    /// Reads one CopyData message. `None` if the stream itself cannot be understood.
    pub fn read(&mut self, mut bytes: &[u8], events: &mut Vec<Event>) -> Option<()> {
        match bytes.try_get_u8().ok()? {
            // Two positions and a time come first.
            b'w' => self.message(bytes.get(24..)?, events),
            // A keepalive: all that committed before its position has been sent.
            b'k' => {
                let sent = Lsn(bytes.try_get_u64().ok()?);
                if self.transaction.is_none() {
                    self.pass_idle(sent, events);
                }
                Some(())
            }
            _ => None,
        }
    }

    fn message(&mut self, mut bytes: &[u8], events: &mut Vec<Event>) -> Option<()> {
        let before = events.len();
        match bytes.try_get_u8().ok()? {
            b'B' => {
                let xid = bytes.get(16..)?.try_get_u32().ok()?;
                self.transaction = Some(Transaction { xid, ..Transaction::default() });
            }
            b'C' => return self.end_transaction(Lsn(bytes.get(9..)?.try_get_u64().ok()?), events),
            b'R' => self.relation(bytes)?,
            action @ (b'I' | b'U' | b'D') => self.change(action, bytes, events)?,
            b'T' => {
                let (count, _options) = (bytes.try_get_u32().ok()?, bytes.try_get_u8().ok()?);
                for _ in 0..count {
                    let Some(oid) = bytes.try_get_u32().ok() else {
                        events.push(Event::Doubt(None, Cause::Truncate));
                        break;
                    };
                    let targets = self.targets.get(&oid).into_iter().flatten();
                    events.extend(targets.map(|target| Event::Doubt(Some(target.table), Cause::Truncate)));
                }
            }
            b'M' => {
                if let (Some(id), Some(transaction)) = (self.barrier_in(bytes), &mut self.transaction) {
                    transaction.barrier = Some(id);
                }
            }
            // A type's name, and a transaction's replication origin.
            b'Y' | b'O' => {}
            _ => events.push(Event::Doubt(None, Cause::Unreadable)),
        }
        if events.len() > before {
            self.transaction.as_mut()?.has_changes = true;
        }
        Some(())
    }

    fn relation(&mut self, mut bytes: &[u8]) -> Option<()> {
        let Some(targets) = self.targets.get_mut(&bytes.try_get_u32().ok()?) else { return Some(()) };
        let listed = listed_columns(bytes)?;
        for target in targets {
            target.layout = Layout::new(target.table, &target.columns, &target.types, &listed);
        }
        Some(())
    }

    fn change(&self, action: u8, mut bytes: &[u8], events: &mut Vec<Event>) -> Option<()> {
        for target in self.targets.get(&bytes.try_get_u32().ok()?).into_iter().flatten() {
            let doubt = |cause| Event::Doubt(Some(target.table), cause);
            events.push(match &target.layout {
                Some(layout) => layout.change(action, bytes).map_or(doubt(Cause::Unreadable), Event::Row),
                None => doubt(Cause::Ddl),
            });
        }
        Some(())
    }

    fn barrier_in(&self, message: &[u8]) -> Option<u64> {
        // Flags and a position come first.
        let mut bytes = message.get(9..)?;
        let (prefix, content) = (take_text(&mut bytes)?, take_counted(&mut bytes)?);
        // A marker is written again if the answer to the first was lost.
        self.markers.read(prefix, content).filter(|id| Some(*id) != self.last_barrier)
    }

    fn end_transaction(&mut self, end: Lsn, events: &mut Vec<Event>) -> Option<()> {
        let transaction = self.transaction.take()?;
        if transaction.has_changes {
            self.commit(end, transaction.xid.to_compact_string(), events);
        } else if let Some(id) = transaction.barrier {
            self.commit(end, CompactString::default(), events);
            events.push(Event::Barrier(id));
            self.last_barrier = Some(id);
        } else {
            self.pass_idle(end, events);
        }
        Some(())
    }

    /// The slot may move only to a position that has been stored, so an idle stretch is passed on as an empty commit.
    fn pass_idle(&mut self, lsn: Lsn, events: &mut Vec<Event>) {
        if lsn > self.position.lsn && self.committed_at.elapsed() >= IDLE_COMMIT_EVERY {
            self.commit(lsn, CompactString::default(), events);
        }
    }

    fn commit(&mut self, lsn: Lsn, transaction: CompactString, events: &mut Vec<Event>) {
        self.position.lsn = lsn;
        self.committed_at = Instant::now();
        events.push(Event::Commit(Commit { position: self.position.text(), transaction }));
    }
}
