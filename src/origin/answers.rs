//! Sorts one query's rows among its keys, as JSON, within the policy's limits.

use super::cell::{Cell, serialize};
use super::driver::{QueryOutcome, Sink};
use super::failure::Failure;
use super::room::Reservation;
use super::sizing::Sizes;
use crate::entry::Value;
use crate::error::Error;
use crate::key::{KeyValue, KeyValues};
use crate::policy::{Policy, ResultShape};
use crate::sql::Label;
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use std::ops::ControlFlow::{Break, Continue};

/// How far a batch may outgrow its reservation, besides one row, before it is given up and split.
const SLACK: usize = 64 << 10;
/// Reading this much of rows that no answer needs costs about as much as a new connection.
const MOST_WASTE: usize = 256 << 10;
const WASTE_PER_ROW: usize = 256;

#[derive(Default)]
pub enum KeyRows {
    #[default]
    NoRow,
    /// Without the closing bracket of an array.
    Json(Vec<u8>),
    Oversized,
    SeveralRows,
}

pub struct Answers<'a> {
    policy: &'a Policy,
    label: Option<Label>,
    positions: HashMap<i128, usize>,
    /// For each column, what goes before its value: `{"id":` or `,"name":`.
    prefixes: Vec<Vec<u8>>,
    /// In the order of the keys.
    answers: Vec<KeyRows>,
    bytes: usize,
    largest_row: usize,
    /// The most JSON that one row has added.
    largest_json: usize,
    reservation: &'a mut Reservation,
    waste: usize,
}

impl<'a> Answers<'a> {
    pub fn new(
        policy: &'a Policy,
        label: Option<Label>,
        keys: &[&KeyValues],
        reservation: &'a mut Reservation,
    ) -> Self {
        let by_value = keys.iter().enumerate().filter_map(|(position, key)| match (label, &key[..]) {
            (Some(Label::Value), [KeyValue::Int(int)]) => Some((*int, position)),
            _ => None,
        });
        let answers = keys.iter().map(|_| KeyRows::NoRow).collect();
        Self {
            policy,
            label,
            positions: by_value.collect(),
            prefixes: Vec::new(),
            answers,
            bytes: 0,
            largest_row: 0,
            largest_json: 0,
            reservation,
            waste: 0,
        }
    }

    /// How many keys have rows.
    pub fn found(&self) -> usize {
        self.answers.iter().filter(|answer| !matches!(answer, KeyRows::NoRow)).count()
    }

    pub fn sizes(&self) -> Sizes {
        Sizes { value: self.bytes.div_ceil(self.found().max(1)), largest_row: self.largest_row }
    }

    pub fn into_answers(self) -> Vec<KeyRows> {
        self.answers
    }

    /// A single key's rows are bounded by `max_value_size` alone, since they cannot be split.
    fn is_overfull(&mut self) -> bool {
        let counted = self.bytes.saturating_sub(self.largest_json + SLACK);
        self.label.is_some() && !self.reservation.try_grow(counted)
    }

    fn position(&self, cells: &[Cell]) -> Option<usize> {
        match (self.label, cells.last()) {
            (None, _) => Some(0),
            (Some(Label::Value), Some(Cell::Int(int))) => self.positions.get(int).copied(),
            (Some(Label::Position), Some(Cell::Int(int))) => {
                usize::try_from(*int).ok().filter(|position| *position < self.answers.len())
            }
            _ => None,
        }
    }

    /// `before` is what precedes the row in its key's JSON.
    fn append(&mut self, mut json: Vec<u8>, before: &[u8], cells: &[Cell], least_size: usize) -> KeyRows {
        let start = json.len();
        let room = self.policy.max_value_size.saturating_sub(usize::from(self.policy.result == ResultShape::Many));
        if start + least_size > room {
            return KeyRows::Oversized;
        }
        json.reserve(least_size + 24 * cells.len());
        json.extend_from_slice(before);
        json.extend(self.prefixes.is_empty().then_some(b'{'));
        for (prefix, cell) in self.prefixes.iter().zip(cells) {
            json.extend_from_slice(prefix);
            cell.write(&mut json);
        }
        json.push(b'}');
        self.bytes += json.len() - start;
        self.largest_json = self.largest_json.max(json.len() - start);
        if json.len() > room { KeyRows::Oversized } else { KeyRows::Json(json) }
    }
}

impl Sink for Answers<'_> {
    fn columns(&mut self, names: &[&str]) -> Result<(), Failure> {
        let names = &names[..names.len().saturating_sub(usize::from(self.label.is_some()))];
        check_names(names)?;
        let prefixes = names.iter().enumerate().map(|(index, name)| {
            let mut prefix = vec![if index == 0 { b'{' } else { b',' }];
            serialize(name, &mut prefix);
            prefix.push(b':');
            prefix
        });
        self.prefixes = prefixes.collect();
        Ok(())
    }

    fn row(&mut self, cells: &[Cell]) -> QueryOutcome {
        let position = self.position(cells).ok_or_else(|| Failure::rejected("a batch's row is of none of its keys"))?;
        let cells = cells.get(..self.prefixes.len()).unwrap_or(cells);
        let least_size = cells.iter().map(Cell::least_size).sum();
        self.largest_row = self.largest_row.max(least_size);
        let earlier = std::mem::take(&mut self.answers[position]);
        if earlier.is_final() {
            self.waste += least_size + WASTE_PER_ROW;
        }
        self.answers[position] = match (earlier, self.policy.result) {
            (KeyRows::NoRow, ResultShape::One) => self.append(Vec::new(), b"", cells, least_size),
            (_, ResultShape::One) => KeyRows::SeveralRows,
            (KeyRows::NoRow, ResultShape::Many) => self.append(Vec::new(), b"[", cells, least_size),
            (KeyRows::Json(json), ResultShape::Many) => self.append(json, b",", cells, least_size),
            (settled, ResultShape::Many) => settled,
        };
        Ok(if self.is_overfull() || self.waste > MOST_WASTE { Break(()) } else { Continue(()) })
    }
}

impl KeyRows {
    pub fn bytes(&self) -> usize {
        if let Self::Json(json) = self { json.len() } else { 0 }
    }

    /// Whether it stands even if the rest of the rows go unread.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Oversized | Self::SeveralRows)
    }

    pub fn into_result(self, shape: ResultShape) -> Result<Value, Error> {
        match self {
            Self::NoRow => Ok(Value::Absent),
            Self::Json(mut json) => {
                json.extend((shape == ResultShape::Many).then_some(b']'));
                // A copy of the exact size, since L1 would keep the spare room without counting it.
                Ok(Value::Rows(Bytes::copy_from_slice(&json)))
            }
            Self::Oversized => Ok(Value::Oversized),
            Self::SeveralRows => Err(Error::SeveralRows),
        }
    }
}

pub fn check_names(names: &[&str]) -> Result<(), Failure> {
    let mut seen = HashSet::default();
    match names.iter().find(|name| !seen.insert(**name)) {
        Some(name) => Err(Failure::rejected(format!("two columns are named `{name}`; rename one with AS"))),
        None => Ok(()),
    }
}
