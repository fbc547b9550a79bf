//! The hottest and the biggest keys of a namespace, for operators.

use crate::clock::{AtomicMoment, Moment};
use crate::entry::{Entry, Value};
use crate::key::{Key, KeyRules};
use crate::policy::Policy;
use crate::status;
use heavykeeper::TopK;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const LISTED: usize = 10;
const SAMPLE_ONE_IN: usize = 128;
const WINDOW: Duration = Duration::from_secs(10);

/// Allocated at the first sample, since most of a thousand namespaces may be idle.
#[derive(Default)]
pub struct HotKeys(Mutex<Option<Windows>>);

struct Windows {
    began: Moment,
    current: TopK<Key>,
    /// Listed while the current window is too young to tell a rate.
    previous: Vec<(Key, u64)>,
}

impl Windows {
    fn new(previous: Vec<(Key, u64)>) -> Self {
        Self { began: Moment::now(), current: TopK::new(LISTED, 256, 2, 0.9), previous }
    }

    fn rates(&self) -> Vec<(Key, u64)> {
        let seconds = self.began.elapsed().as_secs_f64();
        if seconds < 2.0 && !self.previous.is_empty() {
            return self.previous.clone();
        }
        // A key that was drawn only once says nothing.
        let drawn = self.current.list().into_iter().filter(|node| node.count > 1);
        let rates =
            drawn.map(|node| (node.item, ((node.count * SAMPLE_ONE_IN as u64) as f64 / seconds.max(1.0)) as u64));
        rates.filter(|(_, rate)| *rate > 0).collect()
    }
}

/// Which of a call's keys to count.
#[inline]
pub fn sample(keys: usize) -> impl Iterator<Item = usize> {
    (fastrand::usize(..SAMPLE_ONE_IN)..keys).step_by(SAMPLE_ONE_IN)
}

impl HotKeys {
    pub fn count(&self, sent: &[u8], rules: &KeyRules) {
        let Some(mut windows) = self.0.try_lock() else { return };
        let windows = windows.get_or_insert_with(|| Windows::new(Vec::new()));
        if windows.began.elapsed() > WINDOW {
            *windows = Windows::new(windows.rates());
        }
        if let Ok(parsed) = rules.parse(sent) {
            windows.current.add(&parsed.into_key(), 1);
        }
    }

    pub fn list(&self, rules: &KeyRules) -> Vec<status::HotKey> {
        let rates = self.0.lock().as_ref().map(Windows::rates).unwrap_or_default();
        rates
            .into_iter()
            .map(|(key, gets_per_second)| status::HotKey { key: rules.display(&key), gets_per_second })
            .collect()
    }
}

struct Big {
    key: Key,
    bytes: usize,
    expires_at: Moment,
}

/// Of the entries that this replica has loaded and that have not expired.
pub struct BigKeys {
    /// Largest first.
    listed: Mutex<Vec<Big>>,
    /// What an entry must exceed to be listed, until the first of the listed expires.
    floor: AtomicUsize,
    floor_until: AtomicMoment,
}

impl Default for BigKeys {
    fn default() -> Self {
        Self { listed: Mutex::default(), floor: AtomicUsize::new(0), floor_until: AtomicMoment::new(Moment::NEVER) }
    }
}

impl BigKeys {
    pub fn note(&self, key: &Key, entry: &Entry, policy: &Policy, now: Moment) {
        let bytes = if entry.value == Value::Oversized { policy.max_value_size + 1 } else { entry.value.size() };
        if bytes == 0 || (bytes <= self.floor.load(Relaxed) && now <= self.floor_until.get()) {
            return;
        }
        let mut listed = self.listed.lock();
        listed.retain(|big| big.key != *key && now <= big.expires_at);
        let place = listed.partition_point(|big| big.bytes >= bytes);
        listed.insert(place, Big { key: key.clone(), bytes, expires_at: entry.expires_at(policy) });
        listed.truncate(LISTED);
        self.floor.store(listed.get(LISTED - 1).map_or(0, |big| big.bytes), Relaxed);
        self.floor_until.set(listed.iter().map(|big| big.expires_at).min().unwrap_or(Moment::NEVER));
    }

    pub fn list(&self, rules: &KeyRules) -> Vec<status::BigKey> {
        let (listed, now) = (self.listed.lock(), Moment::now());
        let alive = listed.iter().filter(|big| now <= big.expires_at);
        alive.map(|big| status::BigKey { key: rules.display(&big.key), bytes: big.bytes as u64 }).collect()
    }
}
