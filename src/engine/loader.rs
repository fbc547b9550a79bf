//! The one load path: L2, then the right to fill it, then the origin. Keys succeed and fail one by one.

use super::call::Accepts;
use super::inbox::{Arrival, Inbox, Keep, Loaded, Outcome};
use super::l2_access::L2Access;
use super::loads::{Goal, Load, Loads, Wanted};
use super::rules::{self, Action};
use super::source::Source;
use super::spans::{Saw, Visits};
use super::stats::Stats;
use super::store::Store;
use crate::answer::Tier;
use crate::clock::Moment;
use crate::entry::{Entry, Value};
use crate::error::Error;
use crate::fence::{Trust, View};
use crate::key::{Key, Spellings};
use crate::l2::{Claim, FillToken, Found, KEYS_PER_COMMAND, Seen, ShardSession, TOKEN_LIFE};
use crate::origin::{Fetched, Purpose};
use crate::policy::Policy;
use futures_util::stream::{FuturesUnordered, StreamExt};
use std::sync::Arc;
use std::time::Duration;

/// A key that keeps changing under the claim is read from the origin after this many changes.
const MOST_CHANGES: u8 = 3;
/// A failover may fail one read while it lasts, and one more on a connection to the node before.
const MOST_FAILED_READS: u8 = 3;
const FIRST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(16);

/// A holder that keeps renewing is bound by its own timeouts, but they may be far longer than ours.
const LONGEST_WAIT: Duration = TOKEN_LIFE.checked_mul(4).unwrap();
/// For a caller who has an entry in doubt at hand. The holder may be waiting in its origin's queue.
const SHORT_WAIT: Duration = Duration::from_millis(20);

pub struct Loader {
    policy: Arc<Policy>,
    store: Arc<Store>,
    source: Box<dyn Source>,
    l2: Option<L2Access>,
    loads: Arc<Loads>,
    stats: Arc<Stats>,
}

/// When a caller missed its keys in L1, and how many loads had ended before that.
pub struct Missed<'a> {
    pub view: View<'a>,
    pub loads_ended: u64,
}

/// A load that L2 has not answered yet.
struct Miss {
    load: Load,
    seen: Seen,
    changes: u8,
    /// The first other replica's token that it waited for.
    holder: Option<u64>,
}

impl Loader {
    pub fn new(
        policy: Arc<Policy>,
        store: Arc<Store>,
        source: Box<dyn Source>,
        l2: Option<L2Access>,
        stats: Arc<Stats>,
    ) -> Arc<Self> {
        Arc::new(Self { loads: Loads::new(policy.l1_enabled), policy, store, source, l2, stats })
    }

    /// Joins or starts each key's load, whose outcome then arrives in `inbox`.
    pub fn request<'a>(
        self: &Arc<Self>,
        wanted: impl IntoIterator<Item = Wanted<'a>>,
        inbox: &Arc<Inbox>,
        missed: Option<Missed>,
    ) {
        let mut loads = self.loads.lock();
        let start_is_due = loads.has_unstarted();
        // A load may have filled L1 and left the table after the caller's miss. Starting another would query twice.
        let look_again = missed.as_ref().is_none_or(|missed| missed.loads_ended != self.loads.ended());
        let view = missed.map_or_else(|| self.store.view(), |missed| missed.view);
        for wanted in wanted {
            let Wanted { key, position, accepts, .. } = wanted;
            if look_again && let Some(loaded) = self.settled_in_l1(&view, key, accepts) {
                inbox.deliver(Arrival { position, outcome: Outcome::Loaded(loaded), visits: Visits::default() });
            } else {
                loads.join(&view, wanted, inbox, || self.is_plain(self.spellings().as_deref(), key));
            }
        }
        if loads.has_unstarted() && !start_is_due {
            tokio::spawn(self.clone().start_loads());
        }
    }

    /// Has the cache filled with the keys, and returns what became of each, in no order and without rows.
    pub async fn fill(self: &Arc<Self>, keys: &[Key]) -> Vec<Arrival> {
        self.fill_for(keys.iter().map(|key| (key, Goal::Fresh(Purpose::Miss)))).await
    }

    /// As `fill`, with a goal for each key.
    pub async fn fill_for<'a>(self: &Arc<Self>, keys: impl ExactSizeIterator<Item = (&'a Key, Goal)>) -> Vec<Arrival> {
        let (inbox, count) = (Inbox::new(Moment::now(), Keep::Nothing), keys.len());
        let accepts = Accepts::ONLY_FRESH;
        self.request(
            keys.enumerate().map(|(position, (key, goal))| Wanted { key, goal, accepts, position }),
            &inbox,
            None,
        );
        let mut arrived = Vec::with_capacity(count);
        while arrived.len() < count {
            arrived.extend(inbox.arrivals().await);
        }
        arrived
    }

    /// Starts the new loads, in groups of one purpose that one Redis command can take.
    async fn start_loads(self: Arc<Self>) {
        let group_of = |load: &Load| (load.goal().purpose(), self.l2.as_ref().map(|it| it.l2.shard(load.key())));
        let mut loads = self.loads.take_unstarted();
        loads.sort_by_key(group_of);
        let mut loads = loads.into_iter().peekable();
        while let Some(first) = loads.peek().map(group_of) {
            let most = loads.len().min(KEYS_PER_COMMAND);
            let group = std::iter::from_fn(|| loads.next_if(|load| group_of(load) == first));
            if self.l2.is_some() {
                let mut misses = Vec::with_capacity(most);
                misses.extend(group.take(most).map(|load| Miss {
                    load,
                    seen: Seen::default(),
                    changes: 0,
                    holder: None,
                }));
                tokio::spawn(self.clone().load(misses));
            } else {
                self.query_in_background(group.collect(), None);
            }
        }
    }

    /// Reads L2, and claims what it lacks. Keys that another replica holds are read again once it has filled them.
    async fn load(self: Arc<Self>, mut misses: Vec<Miss>) {
        let is_at_once = misses[0].load.goal().purpose() == Purpose::RecheckAtOnce;
        let give_up_at = Moment::now() + if is_at_once { SHORT_WAIT } else { LONGEST_WAIT };
        let (mut is_first_read, mut failed_reads) = (true, 0);
        while !misses.is_empty() {
            let Some(l2) = self.read_l2(&mut misses, std::mem::take(&mut is_first_read)).await else {
                failed_reads += 1;
                let is_up_to_date = self.store.generations().is_up_to_date();
                let may_wait = !is_at_once && is_up_to_date && failed_reads < MOST_FAILED_READS;
                match &self.l2 {
                    Some(L2Access { l2, fence, .. }) if may_wait && l2.outwait_failover(fence).await => continue,
                    _ => break,
                }
            };
            if self.policy.cache_only || !self.claim(&l2, &mut misses, give_up_at).await {
                break;
            }
        }
        // No lease and no answer from Redis are one case: read the origin, and fill nothing in L2.
        self.query(misses.into_iter().map(|miss| miss.load).collect(), None).await;
    }

    /// Ends the loads that L2 can answer, and leaves the others in `misses`. `None` if L2 cannot be used.
    async fn read_l2(&self, misses: &mut Vec<Miss>, is_first_read: bool) -> Option<ShardSession> {
        let (l2, view) = (self.l2.as_ref()?, self.store.view());
        if !view.is_leased() {
            return None;
        }
        let asked_at = view.now;
        let mut session = l2.session(misses[0].load.key())?;
        let will_claim = !self.policy.cache_only && misses.iter().all(|miss| miss.load.goal() != Goal::AnyInL2);
        if is_first_read && will_claim && session.skip_read_if_cold() {
            misses.iter_mut().for_each(|miss| miss.load.visits().note_l2(asked_at, asked_at, Saw::Miss));
            return Some(session);
        }
        let keys: Vec<_> = misses.iter().map(|miss| miss.load.key()).collect();
        let Ok(stored) = session.read(&keys, is_first_read).await else {
            let now = Moment::now();
            misses.iter_mut().for_each(|miss| miss.load.visits().note_l2(asked_at, now, Saw::Error));
            return None;
        };

        let (view, mut large) = (self.store.view(), FuturesUnordered::new());
        for (mut miss, (seen, found)) in std::mem::take(misses).into_iter().zip(stored) {
            miss.seen = seen;
            let session = &session;
            match found {
                Found::Nothing => misses.extend(self.end_from_l2(miss, None, asked_at, &view)),
                Found::Entry(entry) => misses.extend(self.end_from_l2(miss, Some(entry), asked_at, &view)),
                Found::Large(value) => {
                    large.push(async move { (session.fetch_large(miss.load.key(), value).await, miss) })
                }
            }
        }
        while let Some((entry, miss)) = large.next().await {
            misses.extend(self.end_from_l2(miss, entry, asked_at, &self.store.view()));
        }
        drop(large);
        Some(session)
    }

    /// Returns the miss if what L2 had does not meet its goal.
    fn end_from_l2(&self, mut miss: Miss, entry: Option<Entry>, asked_at: Moment, view: &View) -> Option<Miss> {
        let (policy, load) = (&self.policy, &mut miss.load);
        let saw = match &entry {
            Some(entry) if asked_at <= entry.expires_at(policy) => Saw::Hit,
            Some(entry) if entry.is_within(policy, policy.longest_grace(), asked_at) => Saw::Stale,
            _ => Saw::Miss,
        };
        load.visits().note_l2(asked_at, view.now, saw);
        let meets_goal = |entry: &Entry| match load.goal() {
            Goal::Fresh(_) => saw == Saw::Hit,
            Goal::Renewed => saw == Saw::Hit && !entry.is_due_for_refresh(policy, asked_at),
            Goal::AnyInL2 => saw != Saw::Miss,
        };
        match entry {
            Some(entry) if meets_goal(&entry) => {
                // L2 holds only plain spellings.
                self.store.put(policy, load.key(), &entry, load.generation(true), view);
                load.end(Outcome::Loaded(Loaded { entry, tier: Tier::L2, asked_at, trust: Trust::Verified }));
            }
            _ if load.goal() == Goal::AnyInL2 => load.end(Outcome::NotInL2),
            too_old => {
                load.note_replaced(too_old.map(|entry| entry.value.digest()));
                return Some(miss);
            }
        }
        None
    }

    /// Queries the keys whose fill token it wins, and polls for the others until one has changed and must be read
    /// again. False if they must do without L2.
    async fn claim(self: &Arc<Self>, l2: &ShardSession, misses: &mut Vec<Miss>, give_up_at: Moment) -> bool {
        let mut pause = FIRST_POLL;
        while !misses.is_empty() {
            let keys: Vec<_> = misses.iter().map(|miss| (miss.load.key(), miss.seen)).collect();
            let Ok((token, claims)) = l2.claim(&keys).await else { return false };
            let (mut won, mut outwaited, mut has_changed, now) = (Vec::new(), Vec::new(), false, Moment::now());
            for (mut miss, claim) in std::mem::take(misses).into_iter().zip(claims) {
                miss.load.visits().prolong_l2(now);
                match claim {
                    Claim::Won => won.push(miss.load),
                    Claim::Changed if miss.changes < MOST_CHANGES => {
                        has_changed = true;
                        misses.push(Miss { changes: miss.changes + 1, ..miss });
                    }
                    Claim::HeldBy(holder) if *miss.holder.get_or_insert(holder) == holder => misses.push(miss),
                    // Waiting for one holder after another could go on for as long as the key is being invalidated.
                    Claim::Changed | Claim::HeldBy(_) => outwaited.push(miss.load),
                }
            }
            self.query_in_background(won, Some((l2.clone(), token)));
            self.query_in_background(outwaited, None);
            if has_changed || misses.is_empty() {
                break;
            }
            if now > give_up_at {
                return false;
            }
            tokio::time::sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 2);
        }
        true
    }

    fn query_in_background(self: &Arc<Self>, loads: Vec<Load>, right_to_fill: Option<(ShardSession, FillToken)>) {
        if !loads.is_empty() {
            let loader = self.clone();
            tokio::spawn(async move { loader.query(loads, right_to_fill).await });
        }
    }

    /// Reads the origin, and fills L2 with its answers if it has the right to.
    async fn query(&self, mut loads: Vec<Load>, right_to_fill: Option<(ShardSession, FillToken)>) {
        loads.extract_if(.., |load| load.goal() == Goal::AnyInL2).for_each(|mut load| load.end(Outcome::NotInL2));
        if loads.is_empty() || self.policy.cache_only {
            return loads.iter_mut().for_each(|load| load.end(Outcome::Failed(Error::CacheOnly)));
        }
        let (keys, queued_at): (Vec<_>, _) = (loads.iter().map(|load| load.key().clone()).collect(), Moment::now());
        let purpose = loads[0].goal().purpose();
        let Some((l2, token)) = &right_to_fill else {
            let mut replies = self.source.fetch(purpose, keys);
            while let Some(fetched) = replies.next().await {
                self.end_from_origin(&mut loads, &fetched, queued_at);
            }
            return;
        };
        let fetching = self.source.fetch(purpose, keys.clone()).for_each_concurrent(None, |fetched| {
            // Callers are answered before the fill: L1 rests on the generation, not on the token.
            let entries = self.end_from_origin(&mut loads, &fetched, queued_at);
            let entries = entries.into_iter().map(|(index, entry)| (keys[index].clone(), entry)).collect();
            async move {
                l2.fill(token, entries).await;
                // The origin counts these rows against its memory until now.
                drop(fetched);
            }
        });
        tokio::select! {
            () = fetching => {}
            never = l2.keep_renewing(token, &keys) => match never {},
        }
    }

    /// Returns, by each load's index, what L2 may hold for it.
    fn end_from_origin(&self, loads: &mut [Load], fetched: &Fetched, queued_at: Moment) -> Vec<(usize, Option<Entry>)> {
        let (view, spellings) = (self.store.view(), self.spellings());
        let end = |(index, result): &(usize, Result<Value, Error>)| {
            let load = &mut loads[*index];
            load.visits().note_origin(queued_at, view.now, result);
            let entry = match result {
                Ok(value) => Entry { value: value.clone(), read_at: fetched.began, draw: fastrand::u8(..) },
                Err(error) => {
                    load.end(Outcome::Failed(*error));
                    return (*index, None);
                }
            };
            let is_plain = self.is_plain(spellings.as_deref(), load.key());
            let for_l2 = is_plain.then(|| entry.clone());
            self.keep(load, &entry, is_plain, &view);
            let loaded = Loaded { entry, tier: Tier::Origin, asked_at: fetched.began, trust: Trust::Verified };
            load.end(Outcome::Loaded(loaded));
            (*index, for_l2)
        };
        fetched.results.iter().map(end).collect()
    }

    /// Puts the origin's row into L1, and counts it if it has changed with no invalidation.
    fn keep(&self, load: &Load, entry: &Entry, is_plain: bool, view: &View) {
        let generation = load.generation(is_plain);
        let in_l2 = load.replaces().filter(|_| view.trust(&generation) == Trust::Verified);
        let in_l1 = self.store.put(&self.policy, load.key(), entry, generation, view);
        // L2's first: if it is newer, the replica that filled it has counted the change before it.
        let before = in_l2.or_else(|| in_l1.map(|resident| resident.entry.value.digest()));
        if before.is_some_and(|digest| digest != entry.value.digest()) {
            self.stats.count_silent_change();
        }
    }

    /// The key's entry, if it needs neither a load nor a refresh.
    fn settled_in_l1(&self, view: &View, key: &Key, accepts: Accepts) -> Option<Loaded> {
        let resident = self.store.get(&self.policy, key, view.now)?;
        let trust = view.trust(&resident.generation);
        let action = rules::on_entry(&self.policy, &resident.entry, trust, view.now, accepts);
        matches!(action, Action::Serve(_)).then(|| Loaded {
            entry: resident.entry.clone(),
            tier: Tier::L1,
            asked_at: view.now,
            trust,
        })
    }

    /// As the origin has told them, under this policy or an earlier one of the same rows.
    pub fn spellings(&self) -> Option<Arc<Spellings>> {
        let told = self.source.spellings().inspect(|told| self.store.note_spellings(told.clone()));
        told.or_else(|| self.store.spellings())
    }

    /// Whether the key's own invalidation is known to be enough for it.
    pub fn is_plain(&self, spellings: Option<&Spellings>, key: &Key) -> bool {
        spellings.is_some_and(|spellings| spellings.is_plain(&self.policy.key, key))
    }

    pub fn loads_ended(&self) -> u64 {
        self.loads.ended()
    }

    pub fn has_l2(&self) -> bool {
        self.l2.is_some()
    }

    pub fn l2(&self) -> Option<&L2Access> {
        self.l2.as_ref()
    }

    pub fn source(&self) -> &dyn Source {
        &*self.source
    }
}
