//! Table maps, and the rows that follow them.

use super::catalog::{Layout, folded};
use super::column::ValueReading;
use super::wire::{Bits, EventInput, Stored};
use crate::follow::catalog::TableId;
use crate::follow::log::{Cause, Datum, Event, RowChange};
use foldhash::HashMap;

#[derive(Clone, Copy, PartialEq)]
pub enum ChangeKind {
    Insert,
    Update,
    /// An update that may give a JSON value as its difference from the old one.
    PartialUpdate,
    Delete,
    /// One of MariaDB's, of which only the table can be read.
    Compressed,
}

#[derive(Clone, Copy)]
pub struct RowsEvent {
    change: ChangeKind,
    has_extra_header: bool,
}

impl RowsEvent {
    pub fn of(event_type: u8) -> Option<Self> {
        let change = match event_type {
            23 | 30 => ChangeKind::Insert,
            24 | 31 => ChangeKind::Update,
            25 | 32 => ChangeKind::Delete,
            39 => ChangeKind::PartialUpdate,
            166..=171 => ChangeKind::Compressed,
            _ => return None,
        };
        Some(Self { change, has_extra_header: event_type >= 30 })
    }
}

enum Mapped {
    Unwatched,
    Unreadable(TableId),
    Watched(TableId, Vec<Stored>),
}

pub struct Tables {
    layouts: Vec<Layout>,
    /// By schema, then by name.
    ids: HashMap<String, HashMap<String, TableId>>,
    ignores_case: bool,
    /// By the number that the server gives each table of the current transaction.
    mapped: HashMap<u64, Mapped>,
}

impl Tables {
    pub fn new(layouts: Vec<Layout>, ignores_case: bool) -> Self {
        let mut ids: HashMap<String, HashMap<String, TableId>> = HashMap::default();
        for (at, layout) in layouts.iter().enumerate() {
            let schema = ids.entry(folded(&layout.schema, ignores_case).into()).or_default();
            schema.insert(folded(&layout.name, ignores_case).into(), TableId(at));
        }
        Self { layouts, ids, ignores_case, mapped: HashMap::default() }
    }

    pub fn layouts(&self) -> &[Layout] {
        &self.layouts
    }

    pub fn forget_maps(&mut self) {
        self.mapped.clear();
    }

    pub fn map(&mut self, data: &[u8]) -> Option<()> {
        let mut input = EventInput(data);
        let number = input.number(6)?;
        input.take(2)?;
        let mut name = || {
            let name = str::from_utf8(input.prefixed(1)?).ok()?;
            input.take(1)?;
            Some(folded(name, self.ignores_case))
        };
        let (schema, name) = (name()?, name()?);
        let mapped = match self.ids.get(&*schema).and_then(|tables| tables.get(&*name)) {
            None => Mapped::Unwatched,
            // Any columns beyond the catalog's are hidden ones.
            Some(&table) => match stored_columns(&mut input) {
                Some(stored) if stored.len() >= self.layouts[table.0].columns.len() => Mapped::Watched(table, stored),
                _ => Mapped::Unreadable(table),
            },
        };
        self.mapped.insert(number, mapped);
        Some(())
    }

    pub fn read(&self, kind: RowsEvent, data: &[u8], events: &mut Vec<Event>) {
        let mut input = EventInput(data);
        let doubted = match input.number(6).and_then(|number| self.mapped.get(&number)) {
            Some(Mapped::Unwatched) => return,
            Some(Mapped::Watched(table, stored)) => {
                let shape = RowShape { table: *table, layout: &self.layouts[table.0], stored };
                if shape.read_rows(kind, &mut input, events).is_some() {
                    return;
                }
                Some(*table)
            }
            Some(Mapped::Unreadable(table)) => Some(*table),
            None => None,
        };
        events.push(Event::Doubt(doubted, Cause::Unreadable));
    }
}

fn stored_columns(input: &mut EventInput) -> Option<Vec<Stored>> {
    let count = input.packed()?;
    let codes = input.take(count)?;
    let length = input.packed()?;
    let mut metadata = EventInput(input.take(length)?);
    let stored = codes.iter().map(|code| Stored::read(*code, &mut metadata)).collect::<Option<_>>()?;
    metadata.0.is_empty().then_some(stored)
}

struct RowShape<'a> {
    table: TableId,
    layout: &'a Layout,
    stored: &'a [Stored],
}

impl RowShape<'_> {
    fn read_rows(&self, kind: RowsEvent, input: &mut EventInput, events: &mut Vec<Event>) -> Option<()> {
        if kind.change == ChangeKind::Compressed {
            return None;
        }
        input.take(2)?;
        if kind.has_extra_header {
            let length = input.size(2)?;
            input.take(length.checked_sub(2)?)?;
        }
        let count = input.packed().filter(|count| *count == self.stored.len())?;
        let first = input.bits(count)?;
        let is_update = matches!(kind.change, ChangeKind::Update | ChangeKind::PartialUpdate);
        let second = if is_update { input.bits(count)? } else { first };

        let mut add = |old, new| events.push(Event::Row(RowChange { table: self.table, old, new }));
        // An insert of nothing but defaults may have an image of no bytes, which is read once.
        loop {
            let left = input.0.len();
            let row = self.read_image(first, input)?;
            if is_update {
                let new = self.read_updated(kind.change, &row, second, input)?;
                // There a delete is an update of a hidden column, which would seem to change nothing.
                if self.layout.is_system_versioned {
                    add(Some(row), None);
                    add(None, Some(new));
                } else {
                    add(Some(row), Some(new));
                }
            } else if kind.change == ChangeKind::Insert {
                add(None, Some(row));
            } else {
                add(Some(row), None);
            }
            if input.0.is_empty() {
                return Some(());
            }
            if input.0.len() == left {
                return None;
            }
        }
    }

    fn read_updated(
        &self,
        change: ChangeKind,
        old: &[Datum],
        present: Bits,
        input: &mut EventInput,
    ) -> Option<Vec<Datum>> {
        let is_json = |stored: &Stored| matches!(stored, Stored::Json(_));
        let has_differences = change == ChangeKind::PartialUpdate && input.packed()? != 0;
        if has_differences {
            input.bits(self.stored.iter().filter(|stored| is_json(stored)).count())?;
        }
        let mut new = self.read_image(present, input)?;
        for (at, (value, column)) in new.iter_mut().zip(&self.layout.columns).enumerate() {
            if !present.has(at) && !column.is_generated {
                *value = old[at].clone();
            } else if has_differences && is_json(&self.stored[at]) {
                *value = Datum::Unknown;
            }
        }
        Some(new)
    }

    fn read_image(&self, present: Bits, input: &mut EventInput) -> Option<Vec<Datum>> {
        let positions = || (0..self.stored.len()).filter(|at| present.has(*at));
        let nulls = input.bits(positions().count())?;
        let mut row = vec![Datum::Unknown; self.layout.columns.len()];
        for (nth, at) in positions().enumerate() {
            let stored = self.stored[at];
            let bytes = if nulls.has(nth) { None } else { Some(stored.take(input)?) };
            if let Some(column) = self.layout.columns.get(at).filter(|column| column.reading != ValueReading::Unknown) {
                row[at] = bytes.map_or(Some(Datum::Null), |bytes| column.reading.datum(stored, bytes))?;
            }
        }
        Some(row)
    }
}
