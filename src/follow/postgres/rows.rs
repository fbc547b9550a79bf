//! From `pgoutput`'s tuples to rows of the catalog's tables.

use super::frames::{take_counted, take_text};
use crate::follow::catalog::{Column, DatumKind, TableId};
use crate::follow::log::{Datum, RowChange};
use bytes::Buf;
use xxhash_rust::xxh3::xxh3_128;

/// A column as a Relation message lists it.
pub struct Listed<'a> {
    name: &'a [u8],
    type_oid: u32,
}

/// Reads what follows a Relation message's OID.
pub fn listed_columns(mut bytes: &[u8]) -> Option<Vec<Listed<'_>>> {
    let (_schema, _name, _identity) = (take_text(&mut bytes)?, take_text(&mut bytes)?, bytes.try_get_u8().ok()?);
    let columns = (0..bytes.try_get_u16().ok()?).map(|_| {
        let (_flags, name) = (bytes.try_get_u8().ok()?, take_text(&mut bytes)?);
        let (type_oid, _modifier) = (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?);
        Some(Listed { name, type_oid })
    });
    columns.collect()
}

#[derive(Clone, Copy)]
struct ColumnPlace {
    /// Among the table's columns.
    index: usize,
    kind: DatumKind,
    is_in_old_rows: bool,
}

/// Where a relation's values go in a table's rows. A partition may have another order, and an heir more columns.
pub struct Layout {
    table: TableId,
    width: usize,
    /// For each value of a tuple.
    places: Vec<Option<ColumnPlace>>,
}

impl Layout {
    /// `None` if the relation lacks one of the columns, or has it with another type.
    pub fn new(table: TableId, columns: &[Column], types: &[u32], listed: &[Listed<'_>]) -> Option<Self> {
        let mut places = vec![None; listed.len()];
        for (index, (column, type_oid)) in columns.iter().zip(types).enumerate() {
            if !column.is_generated {
                let is_it = |other: &Listed<'_>| other.name == column.name.as_bytes() && other.type_oid == *type_oid;
                let place = ColumnPlace { index, kind: column.kind, is_in_old_rows: column.is_in_old_rows };
                places[listed.iter().position(is_it)?] = Some(place);
            }
        }
        Some(Self { table, width: columns.len(), places })
    }

    /// Reads what follows the OID in an Insert, Update or Delete message.
    pub fn change(&self, action: u8, mut bytes: &[u8]) -> Option<RowChange> {
        let mut old = None;
        if bytes.split_off_first().copied()? != b'N' {
            old = Some(self.old_row(&mut bytes)?);
            if action == b'D' {
                return Some(RowChange { table: self.table, old, new: None });
            }
            bytes = bytes.strip_prefix(b"N")?;
        }
        let new = self.row(&mut bytes, |place| old.as_ref().map_or(Datum::Unknown, |old| old[place.index].clone()))?;
        if action == b'U' && old.is_none() {
            // No old tuple is sent while the identity stays the same.
            let mut row = vec![Datum::Unknown; self.width];
            for place in self.places.iter().flatten().filter(|place| place.is_in_old_rows) {
                row[place.index] = new[place.index].clone();
            }
            old = Some(row);
        }
        Some(RowChange { table: self.table, old, new: Some(new) })
    }

    fn old_row(&self, bytes: &mut &[u8]) -> Option<Vec<Datum>> {
        let mut row = self.row(bytes, |_| Datum::Unknown)?;
        // What the log lacks comes as NULL. The tuple's tag does not tell: it may be by the root's identity, while the
        // values are by the partition's.
        for place in self.places.iter().flatten() {
            if !place.is_in_old_rows && row[place.index] == Datum::Null {
                row[place.index] = Datum::Unknown;
            }
        }
        Some(row)
    }

    /// `unchanged` gives a TOASTed value that an update left alone, which is not sent.
    fn row(&self, bytes: &mut &[u8], unchanged: impl Fn(&ColumnPlace) -> Datum) -> Option<Vec<Datum>> {
        if usize::from(bytes.try_get_u16().ok()?) != self.places.len() {
            return None;
        }
        let mut row = vec![Datum::Unknown; self.width];
        for place in &self.places {
            let form = bytes.try_get_u8().ok()?;
            let text = if form == b't' { take_counted(bytes)? } else { &[] };
            let Some(place) = place else { continue };
            row[place.index] = match form {
                b't' => datum(place.kind, text).unwrap_or(Datum::Unknown),
                b'n' => Datum::Null,
                b'u' => unchanged(place),
                _ => return None,
            };
        }
        Some(row)
    }
}

/// `None` for a value that its kind cannot hold, such as a numeric's NaN.
fn datum(kind: DatumKind, text: &[u8]) -> Option<Datum> {
    Some(match kind {
        DatumKind::Int => Datum::Int(std::str::from_utf8(text).ok()?.parse().ok()?),
        DatumKind::Bool => Datum::Int((text == b"t").into()),
        DatumKind::Text => Datum::Text(std::str::from_utf8(text).ok()?.into()),
        DatumKind::Bytes => {
            let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
            let (pairs, _) = text.strip_prefix(b"\\x")?.as_chunks();
            let bytes = pairs.iter().map(|&[high, low]| Some((digit(high)? << 4) | digit(low)?));
            Datum::Bytes(bytes.collect::<Option<_>>()?)
        }
        DatumKind::Other => Datum::Opaque(xxh3_128(text)),
    })
}
