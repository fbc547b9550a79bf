//! The hottest and the biggest keys of a namespace, for operators.

use crate::clock::Moment;
use crate::entry::{Entry, Value};
use crate::fence::{Generation, Trust, View};
use crate::key::{Key, KeyRules};
use crate::policy::Policy;
use crate::status;
use heavykeeper::TopK;
use parking_lot::Mutex;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

const LISTED: usize = 10;
const SAMPLE_ONE_IN: usize = 64;
/// A key that was drawn less often may owe it to chance, and its rate could be far too high.
const LEAST_DRAWS: u64 = 12;
/// Rates are over the current window and the one before it.
const WINDOW: Duration = Duration::from_secs(4);
const LEAST_BIG_BYTES: usize = 10 << 10;

/// Allocated at the first sample, since most of a thousand namespaces may be idle.
#[derive(Default)]
pub struct HotKeys(Mutex<Option<Windows>>);

struct Windows {
    previous: Option<TimeWindow>,
    current: TimeWindow,
}

struct TimeWindow {
    began: Moment,
    draws: TopK<Key>,
}

impl TimeWindow {
    fn new(began: Moment) -> Self {
        Self { began, draws: TopK::new(LISTED, 256, 2, 0.9) }
    }
}

impl Windows {
    fn move_on(&mut self, now: Moment) {
        let age = now.since(self.current.began);
        if age >= 2 * WINDOW {
            *self = Self { previous: None, current: TimeWindow::new(now) };
        } else if age >= WINDOW {
            let next = TimeWindow::new(self.current.began + WINDOW);
            self.previous = Some(std::mem::replace(&mut self.current, next));
        }
    }

    /// Hottest first.
    fn rates(&self, now: Moment) -> Vec<(Key, u64)> {
        let mut draws = BTreeMap::<Key, u64>::new();
        for node in self.previous.iter().chain([&self.current]).flat_map(|window| window.draws.list()) {
            *draws.entry(node.item).or_default() += node.count;
        }
        let seconds = now.since(self.previous.as_ref().unwrap_or(&self.current).began).as_secs_f64().max(1.0);
        let hot = draws.into_iter().filter(|(_, count)| *count >= LEAST_DRAWS);
        let rate = |count: u64| (count as f64 * SAMPLE_ONE_IN as f64 / seconds) as u64;
        let mut rates: Vec<_> = hot.map(|(key, count)| (key, rate(count))).collect();
        rates.sort_by_key(|(_, rate)| Reverse(*rate));
        rates.truncate(LISTED);
        rates
    }
}

/// Which of a call's keys to count.
#[inline]
pub fn sample(keys: usize) -> impl Iterator<Item = usize> {
    (fastrand::usize(..SAMPLE_ONE_IN)..keys).step_by(SAMPLE_ONE_IN)
}

impl HotKeys {
    pub fn count(&self, sent: &[u8], rules: &KeyRules, now: Moment) {
        let Some(mut windows) = self.0.try_lock() else { return };
        let windows = windows.get_or_insert_with(|| Windows { previous: None, current: TimeWindow::new(now) });
        windows.move_on(now);
        if let Ok(parsed) = rules.parse(sent) {
            windows.current.draws.add(&parsed.into_key(), 1);
        }
    }

    pub fn list(&self, rules: &KeyRules) -> Vec<status::HotKey> {
        let (mut windows, now) = (self.0.lock(), Moment::now());
        let Some(windows) = &mut *windows else { return Vec::new() };
        windows.move_on(now);
        let describe = |(key, gets_per_second)| status::HotKey { key: rules.display(&key), gets_per_second };
        windows.rates(now).into_iter().map(describe).collect()
    }
}

struct Big {
    key: Key,
    /// For a row that was too large to read, one more than the limit.
    bytes: usize,
    expires_at: Moment,
    generation: Generation,
}

impl Big {
    fn is_current(&self, view: &View) -> bool {
        view.now <= self.expires_at && view.trust(&self.generation) != Trust::Void
    }
}

/// Of the entries that this replica has loaded, until they expire or are invalidated. Largest first.
#[derive(Default)]
pub struct BigKeys(Mutex<Vec<Big>>);

impl BigKeys {
    pub fn note(&self, key: &Key, entry: &Entry, generation: &Generation, policy: &Policy, view: &View) {
        let bytes = match &entry.value {
            Value::Oversized => policy.max_value_size + 1,
            Value::Rows(json) if json.len() >= LEAST_BIG_BYTES => json.len(),
            _ => return,
        };
        let big = Big { key: key.clone(), bytes, expires_at: entry.expires_at(policy), generation: generation.clone() };
        let mut listed = self.0.lock();
        listed.retain(|other| other.key != *key && other.is_current(view));
        let place = listed.partition_point(|other| other.bytes >= bytes);
        listed.insert(place, big);
        listed.truncate(LISTED);
    }

    pub fn list(&self, policy: &Policy, view: &View) -> Vec<status::BigKey> {
        let describe = |big: &Big| status::BigKey {
            key: policy.key.display(&big.key),
            bytes: big.bytes.min(policy.max_value_size) as u64,
            refused: big.bytes > policy.max_value_size,
        };
        self.0.lock().iter().filter(|big| big.is_current(view)).map(describe).collect()
    }
}
