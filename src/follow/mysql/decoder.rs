//! From the events of a binlog to transactions.

use super::catalog::Layout;
use super::gate::{self, ANONYMOUS};
use super::position::{BinlogPlace, BinlogPosition, file_number};
use super::rows::{RowsEvent, Tables};
use super::statement::{LoggedStatement, mentions};
use super::wire::EventInput;
use super::xa::{Prepared, PreparedChanges, unknown_changes};
use crate::follow::catalog::{Catalog, Relation, TableId};
use crate::follow::log::{Cause, Commit, Event};
use compact_str::{CompactString, format_compact};
use mysql_async::binlog::events::{Event as BinlogEvent, GtidEvent, QueryEvent};
use std::mem;

const QUERY: u8 = 2;
const ROTATE: u8 = 4;
pub const FORMAT_DESCRIPTION: u8 = 15;
const XID: u8 = 16;
const LOAD_DATA: u8 = 18;
const TABLE_MAP: u8 = 19;
const HEARTBEAT: u8 = 27;
const GTID: u8 = 33;
const ANONYMOUS_GTID: u8 = 34;
const XA_PREPARE: u8 = 38;
const COMPRESSED_TRANSACTION: u8 = 40;
const TAGGED_GTID: u8 = 42;
const MARIADB_GTID: u8 = 162;

/// A stop, a statement's variables and files, the SQL beside rows, lists of GTIDs, checkpoints and the like.
const WITHOUT_CHANGES: [u8; 16] = [3, 5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37, 160, 161, 163, 164];

/// Flags of a MariaDB GTID.
const STANDALONE: u64 = 1;
const PREPARED_XA: u64 = 64;

#[derive(Default)]
struct Transaction {
    /// Otherwise its first statement ends it.
    has_end_event: bool,
    /// Its position came before its events.
    is_compressed: bool,
    has_events: bool,
    has_ddl: bool,
    /// The events of an XA transaction.
    held: Option<PreparedChanges>,
    xid: Option<String>,
}

pub struct Decoder {
    tables: Tables,
    /// Views, missing tables and the keywords for routines, in lower case. DDL that has one may change any query's rows.
    other_names: Vec<String>,
    position: BinlogPosition,
    next_file: Option<u64>,
    gtid: CompactString,
    transaction: Option<Transaction>,
    prepared: Prepared,
    events: Vec<Event>,
    /// A commit after which the catalog may differ.
    ddl: Option<Commit>,
}

impl Decoder {
    pub fn new(position: BinlogPosition, catalog: &Catalog, layouts: Vec<Layout>, ignores_case: bool) -> Self {
        let asked = catalog.asked.relations.iter();
        let not_tables = asked.filter(|name| !matches!(catalog.relations.get(name), Some(Relation::Table(_))));
        let mut other_names: Vec<_> = not_tables.map(|name| name.name.to_lowercase()).collect();
        if !catalog.user_functions.is_empty() {
            // One routine may call any other.
            other_names.extend(["function", "procedure", "package"].map(String::from));
        }
        Self {
            tables: Tables::new(layouts, ignores_case),
            other_names,
            position,
            next_file: None,
            gtid: ANONYMOUS.into(),
            transaction: None,
            prepared: Prepared::default(),
            events: Vec::new(),
            ddl: None,
        }
    }

    pub fn event_count(&self) -> usize {
        self.events.len()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.events)
    }

    pub fn has_ddl(&self) -> bool {
        self.ddl.is_some()
    }

    pub fn take_ddl(&mut self) -> Option<Commit> {
        self.ddl.take()
    }

    /// Never within a transaction.
    pub fn has_passed(&self, place: BinlogPlace) -> bool {
        self.transaction.is_none() && self.position.place >= place
    }

    pub fn add_barrier(&mut self, id: u64) {
        let commit = Commit { position: self.position.stored(), transaction: CompactString::default() };
        self.events.extend([Event::Commit(commit), Event::Barrier(id)]);
    }

    pub fn take_in(&mut self, event: &BinlogEvent) {
        let (header, data) = (event.header(), event.data());
        let kind = header.event_type_raw();
        // None of these comes within a transaction, unless its end was lost.
        let is_between = matches!(kind, ROTATE | HEARTBEAT | GTID | ANONYMOUS_GTID | TAGGED_GTID | MARIADB_GTID);
        if is_between && self.transaction.is_some() {
            self.doubt_all(Cause::Unreadable);
            self.commit(None);
        }
        let named_file = |name: &[u8]| file_number(str::from_utf8(name).ok()?);
        match kind {
            // The server repeats it, and a change of checksums may garble the second.
            ROTATE => self.next_file = self.next_file.or_else(|| named_file(data.get(8..)?)),
            FORMAT_DESCRIPTION => {
                let file = self.next_file.take().unwrap_or(self.position.place.file + 1);
                self.position.place = BinlogPlace { file, offset: header.log_pos().into() };
                self.position.file_time = header.timestamp();
            }
            HEARTBEAT if named_file(data) == Some(self.position.place.file) => self.advance(header.log_pos()),
            HEARTBEAT => {}
            _ => {
                self.advance(header.log_pos());
                if self.read(kind, event).is_none() {
                    self.doubt_all(Cause::Unreadable);
                    self.end_statement();
                }
            }
        }
    }

    /// An event has the low 32 bits of its end, or 0. Only a large transaction takes a file beyond them.
    fn advance(&mut self, low_bits: u32) {
        if low_bits == 0 || self.transaction.as_ref().is_some_and(|open| open.is_compressed) {
            return;
        }
        let offset = &mut self.position.place.offset;
        let end = (*offset & !u64::from(u32::MAX)) | u64::from(low_bits);
        if end >= *offset {
            *offset = end;
        } else if self.transaction.is_some() {
            *offset = end + (1 << 32);
        }
    }

    fn read(&mut self, kind: u8, event: &BinlogEvent) -> Option<()> {
        let data = event.data();
        match kind {
            GTID | TAGGED_GTID => {
                self.begin(ANONYMOUS.into());
                let gtid = event.read_event::<GtidEvent>().ok()?;
                let tag = gtid.tag().map(|tag| format!("{tag}:")).unwrap_or_default();
                self.gtid = format_compact!("{}:{tag}{}", uuid::Uuid::from_bytes(gtid.sid()), gtid.gno());
            }
            ANONYMOUS_GTID => self.begin(ANONYMOUS.into()),
            MARIADB_GTID => {
                let mut input = EventInput(data);
                let (sequence, domain, flags) = (input.number(8)?, input.number(4)?, input.number(1)?);
                self.begin(format_compact!("{domain}-{}-{sequence}", event.header().server_id()));
                self.open().has_end_event = flags & STANDALONE == 0;
                self.open().held = (flags & PREPARED_XA != 0).then(PreparedChanges::default);
            }
            COMPRESSED_TRANSACTION => self.open().is_compressed = true,
            TABLE_MAP => {
                self.open().has_end_event = true;
                self.tables.map(data)?;
            }
            QUERY => self.read_statement(&event.read_event::<QueryEvent>().ok()?.query().to_ascii_lowercase()),
            LOAD_DATA => self.doubt_all(Cause::Statement),
            XID => self.commit(None),
            XA_PREPARE => self.prepare(*data.first()? != 0),
            _ if WITHOUT_CHANGES.contains(&kind) => {}
            _ => {
                let rows = RowsEvent::of(kind)?;
                self.add(data.len(), |tables, events| tables.read(rows, data, events));
            }
        }
        Some(())
    }

    fn read_statement(&mut self, sql: &str) {
        match LoggedStatement::read(sql) {
            LoggedStatement::Begin => self.open().has_end_event = true,
            LoggedStatement::End => return self.commit(None),
            LoggedStatement::XaStart => {
                self.open().has_end_event = true;
                self.open().held = Some(PreparedChanges::default());
            }
            LoggedStatement::XaEnd(xid) => self.open().xid = Some(xid.into()),
            LoggedStatement::XaCommit(xid) => return self.commit_prepared(xid),
            LoggedStatement::XaRollback(xid) => drop(self.prepared.remove(xid)),
            LoggedStatement::Harmless => {}
            LoggedStatement::Definition(cause) => {
                self.doubt_named(sql, cause);
                // MySQL's CREATE TABLE ... SELECT, whose rows follow.
                self.open().has_end_event |= sql.ends_with(" start transaction");
            }
            LoggedStatement::Write => self.doubt_all(Cause::Statement),
        }
        self.end_statement();
    }

    fn doubt_named(&mut self, sql: &str, cause: Cause) {
        let drops_schema = (mentions(sql, "drop") || mentions(sql, "replace"))
            && (mentions(sql, "database") || mentions(sql, "schema"));
        let is_named = |name: &str| mentions(sql, &name.to_lowercase());
        let layouts = self.tables.layouts().iter().enumerate();
        let named = layouts.filter(|(_, table)| is_named(&table.name) || (drops_schema && is_named(&table.schema)));
        let mut doubted: Vec<_> = named.map(|(at, _)| Some(TableId(at))).collect();
        if self.other_names.iter().any(|name| drops_schema || mentions(sql, name)) {
            doubted = vec![None];
        }
        self.open().has_ddl |= !doubted.is_empty();
        self.add(0, |_, events| events.extend(doubted.into_iter().map(|table| Event::Doubt(table, cause))));
    }

    fn doubt_all(&mut self, cause: Cause) {
        // Outside a transaction, what was not understood may be DDL.
        let open = self.open();
        open.has_ddl |= !open.has_end_event;
        self.add(0, |_, events| events.push(Event::Doubt(None, cause)));
    }

    /// Adds events to the open transaction. They take `bytes` in the binlog.
    fn add(&mut self, bytes: usize, write: impl FnOnce(&Tables, &mut Vec<Event>)) {
        let open = self.transaction.get_or_insert_default();
        if let Some(held) = &mut open.held {
            let before = held.events.len();
            write(&self.tables, &mut held.events);
            let added_bytes = if held.events.len() > before { bytes } else { 0 };
            self.prepared.limit(held, added_bytes);
        } else {
            let before = self.events.len();
            write(&self.tables, &mut self.events);
            open.has_events |= self.events.len() > before;
        }
    }

    fn begin(&mut self, gtid: CompactString) {
        self.gtid = gtid;
        self.transaction = Some(Transaction::default());
    }

    fn open(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_default()
    }

    fn end_statement(&mut self) {
        if !self.open().has_end_event {
            self.commit(None);
        }
    }

    fn prepare(&mut self, is_one_phase: bool) {
        if !is_one_phase
            && let Some(xid) = self.open().xid.take()
            && let Some(held) = self.open().held.take()
        {
            self.prepared.insert(xid, held);
        }
        self.commit(None);
    }

    fn commit_prepared(&mut self, xid: &str) {
        let held = self.prepared.remove(xid).unwrap_or_else(unknown_changes);
        self.add(0, |_, events| events.extend(held));
        self.commit(Some(xid));
    }

    /// A transaction that touched no watched table is left out. The next barrier moves the position past it.
    fn commit(&mut self, xid: Option<&str>) {
        if let Some(held) = self.open().held.take() {
            self.add(0, |_, events| events.extend(held.into_events()));
        }
        let ended = self.transaction.take().unwrap_or_default();
        self.tables.forget_maps();
        if ended.has_events {
            let commit = Commit { position: self.position.stored(), transaction: gate::transaction(&self.gtid, xid) };
            if ended.has_ddl {
                self.ddl = Some(commit.clone());
            }
            self.events.push(Event::Commit(commit));
        }
    }
}
