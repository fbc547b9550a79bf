//! Checks and counts the answers.

use crate::workload::{Call, Method};

#[derive(Default)]
pub struct Totals {
    answered: u64,
    invalidated: u64,
    /// Keys of calls that ended in an error.
    refused: u64,
    wrong: u64,
    by_tier: [u64; 8],
    read_micros: Vec<u32>,
    invalidate_micros: Vec<u32>,
}

impl Totals {
    pub fn record(&mut self, call: &Call, absent: bool) {
        let micros = call.started.elapsed().as_micros() as u32;
        // A call that fails has no message, not even an empty one.
        let Some(message) = call.body.get(5..) else {
            self.refused += call.ids.len() as u64;
            return;
        };
        if call.method == Method::Invalidate {
            self.invalidate_micros.push(micros);
            self.invalidated += call.ids.len() as u64;
            return;
        }
        self.read_micros.push(micros);
        let results = fields(message).map(|field| field.2);
        let answers: Vec<_> = match call.method {
            Method::BatchGet => results.collect(),
            Method::MultiGet => results.flat_map(fields).map(|outcome| outcome.2).collect(),
            _ => vec![message],
        };
        for (index, id) in call.ids.iter().enumerate() {
            let (mut row, mut tier): (&[u8], _) = (b"", 0);
            for (number, value, bytes) in fields(answers.get(index).copied().unwrap_or_default()) {
                match number {
                    2 => row = bytes,
                    3 => tier = value as usize % 8,
                    _ => {}
                }
            }
            let rest = row.strip_prefix(b"{\"id\":").and_then(|rest| rest.strip_prefix(id.as_bytes()));
            let right =
                if absent { row.is_empty() && tier != 0 } else { rest.is_some_and(|rest| rest.starts_with(b",")) };
            self.by_tier[tier] += u64::from(right);
            *(if right { &mut self.answered } else { &mut self.wrong }) += 1;
        }
    }

    pub fn into_json(self, seconds: f64) -> String {
        let Self { answered, invalidated, refused, wrong, by_tier, .. } = self;
        let (reads, invalidations) = (percentiles(self.read_micros), percentiles(self.invalidate_micros));
        let counts =
            format!(r#""answered":{answered},"invalidated":{invalidated},"refused":{refused},"wrong":{wrong}"#);
        let latencies = format!(r#""read_ms":{reads:?},"invalidate_ms":{invalidations:?}"#);
        format!(r#"{{{counts},"seconds":{seconds},"by_tier":{by_tier:?},{latencies}}}"#)
    }
}

/// The median, p99 and maximum, in milliseconds.
fn percentiles(mut micros: Vec<u32>) -> [f64; 3] {
    micros.sort_unstable();
    let at = |share: f64| micros.get((micros.len() as f64 * share) as usize).or(micros.last()).copied().unwrap_or(0);
    [0.5, 0.99, 1.0].map(|share| f64::from(at(share)) / 1000.0)
}

/// A protobuf message's varint and length-delimited fields, as (number, varint, bytes).
fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u64, u64, &[u8])> {
    fn varint(rest: &mut &[u8]) -> Option<u64> {
        let length = rest.iter().position(|byte| byte & 0x80 == 0)? + 1;
        let value = rest[..length].iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f));
        *rest = &rest[length..];
        Some(value)
    }
    std::iter::from_fn(move || {
        let (tag, value) = (varint(&mut rest)?, varint(&mut rest)?);
        let (bytes, after) = rest.split_at_checked(if tag & 7 == 2 { value as usize } else { 0 })?;
        rest = after;
        Some((tag >> 3, value, bytes))
    })
}
