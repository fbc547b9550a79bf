//! How many keys a namespace's next query should take, going by the size and the time of its last ones.

use super::room::SMALL_BYTES;
use std::time::Duration;

const BATCH_BYTES: usize = 1 << 20;
/// A batch that timed out is cut into this many, so that the largest comes down to single keys in two steps.
const PIECES: usize = 16;
/// When this many single keys time out with no answer between them, the query is at fault and not a key.
const HANGING_KEYS: usize = 3;

pub struct Sizing {
    timeout: Duration,
    /// What the query's statements can take.
    by_plan: usize,
    by_time: usize,
    /// `None` until a query has been answered.
    sizes: Option<Sizes>,
    lone_timeouts: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Sizes {
    /// Of the JSON of a typical key that has rows.
    pub value: usize,
    /// The driver holds a row in its buffer, beside the JSON that is made of it.
    pub largest_row: usize,
}

impl Sizing {
    pub fn new(most_keys: usize, timeout: Duration) -> Self {
        Self { timeout, by_plan: most_keys, by_time: usize::MAX, sizes: None, lone_timeouts: 0 }
    }

    pub fn knows_sizes(&self) -> bool {
        self.sizes.is_some()
    }

    pub fn keys(&self) -> usize {
        let by_bytes = BATCH_BYTES / self.sizes.unwrap_or_default().value.max(1);
        self.by_plan.min(self.by_time).min(by_bytes).max(1)
    }

    /// As `keys`, but no more than are expected to fit.
    pub fn keys_within(&self, bytes: usize) -> usize {
        let sizes = self.sizes.unwrap_or_default();
        (bytes.saturating_sub(sizes.largest_row) / sizes.value.max(1)).clamp(1, self.keys())
    }

    pub fn bytes_for(&self, keys: usize) -> usize {
        self.sizes.map_or(SMALL_BYTES, |sizes| keys * sizes.value + sizes.largest_row)
    }

    pub fn is_hanging(&self) -> bool {
        self.lone_timeouts >= HANGING_KEYS
    }

    pub fn note_plan(&mut self, most_keys: usize) {
        self.by_plan = most_keys;
    }

    /// Estimates rise at once and fall by halves, since one small row says little about the next.
    pub fn note_sizes(&mut self, seen: Sizes) {
        let old = self.sizes.unwrap_or_default();
        let (value, largest_row) = (seen.value.max(old.value / 2), seen.largest_row.max(old.largest_row / 2));
        self.sizes = Some(Sizes { value, largest_row });
    }

    /// Batches aim at half the timeout. They shrink only close to it, because a query may take as long for one key as
    /// for many, and smaller batches would then only add to the database's work.
    pub fn note_answer(&mut self, keys: usize, took: Duration) {
        self.lone_timeouts = 0;
        let aim = self.timeout / 2;
        let in_time = (keys as f64 * aim.div_duration_f64(took)).ceil() as usize;
        if took <= aim {
            self.by_time = self.by_time.max(in_time);
        } else if took > self.timeout * 3 / 4 && keys > 1 {
            self.by_time = self.by_time.min(in_time);
        }
    }

    /// Returns how many of the keys to ask for at a time.
    pub fn note_timeout(&mut self, keys: usize) -> usize {
        let piece = keys.div_ceil(PIECES);
        if keys == 1 {
            self.lone_timeouts += 1;
        } else {
            self.lone_timeouts = 0;
            self.by_time = self.by_time.min(piece);
        }
        piece
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_follow_the_time_that_keys_take() {
        let millis = Duration::from_millis;
        let mut sizing = Sizing::new(256, millis(2000));
        sizing.note_answer(1, millis(1900));
        sizing.note_timeout(1);
        sizing.note_answer(256, millis(1200));
        assert_eq!(sizing.keys(), 256, "neither one slow key nor a batch that ends in good time shrinks them");
        assert_eq!((sizing.note_timeout(256), sizing.keys()), (16, 16));
        sizing.note_answer(16, millis(320));
        assert_eq!(sizing.keys(), 50);
        sizing.note_answer(50, millis(1800));
        assert_eq!(sizing.keys(), 28);
        sizing.note_answer(1, millis(1));
        assert_eq!(sizing.keys(), 256);
    }
}
