//! The one load path: L2, then the right to fill it, then the origin. Keys complete and fail one by one.

use super::flight::{Found, Goal, Pilot, Visit};
use super::namespace::Namespace;
use crate::answer::Tier;
use crate::clock::Moment;
use crate::entry::{Entry, Value};
use crate::error::Error;
use crate::l2::{self, Claim, FillToken, KEYS_PER_COMMAND, Seen, ShardSession, TOKEN_LIFE};
use futures_util::{FutureExt, StreamExt};
use std::sync::Arc;
use std::time::Duration;

/// A key that keeps changing under the claim is read from the origin after this many reads of L2.
const MAX_READS: u8 = 4;
const FIRST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(16);

/// A holder that keeps renewing is bound by its own timeouts, but they may be far longer than ours.
const LONGEST_WAIT: Duration = TOKEN_LIFE.checked_mul(4).unwrap();

/// One key on its way through L2.
struct Load {
    pilot: Pilot,
    seen: Seen,
    reads: u8,
    /// The first other holder that it waited for.
    holder: Option<FillToken>,
}

impl Load {
    fn note_l2(&mut self, began: Moment, ended: Moment, outcome: &'static str) {
        let l2 = &mut self.pilot.landing.l2;
        *l2 = Some(Visit { began: l2.map_or(began, |first| first.began), ended, outcome });
    }
}

impl Namespace {
    pub fn load(self: &Arc<Self>, mut pilots: Vec<Pilot>) {
        let shard = |pilot: &Pilot| self.tiers.l2.as_ref().map(|l2| l2.shard(pilot.key()));
        pilots.sort_by_key(shard);
        let mut pilots = pilots.into_iter().peekable();
        while let Some(first) = pilots.peek().map(shard) {
            let group = std::iter::from_fn(|| pilots.next_if(|pilot| shard(pilot) == first)).take(KEYS_PER_COMMAND);
            self.read_l2(group.map(|pilot| Load { pilot, seen: Seen::default(), reads: 0, holder: None }).collect());
        }
    }

    fn read_l2(self: &Arc<Self>, mut loads: Vec<Load>) {
        let Some(first) = loads.first() else { return };
        let view = self.view();
        let session = self
            .tiers
            .l2
            .as_ref()
            .filter(|_| view.is_leased())
            .and_then(|l2| l2.session(&self.section, l2.shard(first.pilot.key()), self.tiers.fence.position()?));
        let Some(mut session) = session else { return self.skip_l2(loads) };
        let (this, asked_at, first_read) = (self.clone(), view.now, first.reads == 0);
        tokio::spawn(async move {
            let keys: Vec<_> = loads.iter().map(|load| load.pilot.key()).collect();
            let Ok(stored) = session.read(&keys, first_read).await else {
                loads.iter_mut().for_each(|load| load.note_l2(asked_at, Moment::now(), "error"));
                return this.skip_l2(loads);
            };
            let mut whole = Vec::with_capacity(loads.len());
            for (mut load, (seen, found)) in loads.into_iter().zip(stored) {
                (load.seen, load.reads) = (seen, load.reads + 1);
                match found {
                    l2::Found::Nothing => whole.push((load, None)),
                    l2::Found::Entry(entry) => whole.push((load, Some(entry))),
                    l2::Found::Large(large) => {
                        let (this, session) = (this.clone(), session.clone());
                        tokio::spawn(async move {
                            let entry = session.fetch_large(load.pilot.key(), large).await;
                            this.after_read(session, asked_at, vec![(load, entry)]).await;
                        });
                    }
                }
            }
            this.after_read(session, asked_at, whole).await;
        });
    }

    async fn after_read(self: &Arc<Self>, session: ShardSession, asked_at: Moment, read: Vec<(Load, Option<Entry>)>) {
        let (view, mut misses) = (self.view(), Vec::new());
        for (mut load, entry) in read {
            let entry = entry.filter(|entry| entry.is_within(&self.policy, self.policy.longest_grace(), asked_at));
            let alive = entry.as_ref().map(|entry| asked_at <= entry.expires_at(&self.policy));
            load.note_l2(asked_at, view.now, alive.map_or("miss", |alive| if alive { "hit" } else { "stale" }));
            load.pilot.landing.found = entry.map(|entry| Found { entry, tier: Tier::L2, asked_at });
            if alive == Some(true) || load.pilot.goal() == Goal::Peek {
                load.pilot.land(&view);
            } else {
                misses.push(load);
            }
        }
        self.claim(session, misses).await;
    }

    /// Queries the keys that it wins at once, and polls for those that another replica holds.
    async fn claim(self: &Arc<Self>, session: ShardSession, mut waiting: Vec<Load>) {
        let (began, mut pause) = (Moment::now(), FIRST_POLL);
        while !waiting.is_empty() && !self.policy.cache_only && began.elapsed() < LONGEST_WAIT {
            let keys: Vec<_> = waiting.iter().map(|load| (load.pilot.key(), load.seen)).collect();
            let Ok((token, claims)) = session.claim(&keys).await else { break };
            let (mut won, mut changed, mut outwaited, now) = (Vec::new(), Vec::new(), Vec::new(), Moment::now());
            for (mut load, claim) in std::mem::take(&mut waiting).into_iter().zip(claims) {
                load.pilot.landing.l2.iter_mut().for_each(|visit| visit.ended = now);
                match claim {
                    Claim::Won => won.push(load.pilot),
                    Claim::Changed if load.reads < MAX_READS => changed.push(load),
                    Claim::HeldBy(holder) if *load.holder.get_or_insert(holder.clone()) == holder => waiting.push(load),
                    // Waiting for one holder after another could go on for as long as the key is being invalidated.
                    Claim::Changed | Claim::HeldBy(_) => outwaited.push(load),
                }
            }
            self.query(won, Some((session.clone(), token)));
            self.read_l2(changed);
            self.skip_l2(outwaited);
            if !waiting.is_empty() {
                tokio::time::sleep(pause).await;
                pause = SLOWEST_POLL.min(pause * 2);
            }
        }
        self.skip_l2(waiting);
    }

    /// No Redis, no lease and no answer from Redis are one case: read the origin, and fill nothing in L2.
    fn skip_l2(self: &Arc<Self>, loads: Vec<Load>) {
        let (peeks, pilots): (Vec<_>, _) =
            loads.into_iter().map(|load| load.pilot).partition(|pilot| pilot.goal() == Goal::Peek);
        peeks.into_iter().for_each(|pilot| pilot.land(&self.view()));
        self.query(pilots, None);
    }

    fn query(self: &Arc<Self>, pilots: Vec<Pilot>, right: Option<(ShardSession, FillToken)>) {
        if pilots.is_empty() || self.policy.cache_only {
            return pilots.into_iter().for_each(|pilot| pilot.fail(Error::CacheOnly));
        }
        let this = self.clone();
        tokio::spawn(async move {
            let keys: Vec<_> = pilots.iter().map(|pilot| pilot.key().clone()).collect();
            let mut pilots: Vec<_> = pilots.into_iter().map(Some).collect();
            let queued = Moment::now();
            let fetching = this.source.fetch(keys.clone()).for_each_concurrent(None, |fetched| {
                // Callers are answered before the fill: L1 rests on the generation, not on the token.
                let view = this.view();
                let results = fetched.results.into_iter().filter_map(|(index, result)| {
                    let entry = this.land_from_origin(pilots[index].take()?, result, queued, fetched.began, &view);
                    right.is_some().then(|| (keys[index].clone(), entry.filter(|_| this.is_plain(&keys[index]))))
                });
                let results = results.collect();
                futures_util::future::OptionFuture::from(
                    right.as_ref().map(|(session, token)| session.fill(token, results)),
                )
                .map(drop)
            });
            match &right {
                None => fetching.await,
                Some((session, token)) => tokio::select! {
                    () = fetching => {}
                    never = session.keep_renewing(token, &keys) => match never {},
                },
            }
        });
    }

    fn land_from_origin(
        &self,
        mut pilot: Pilot,
        result: Result<Value, Error>,
        queued: Moment,
        read_at: Moment,
        view: &crate::fence::View,
    ) -> Option<Entry> {
        let outcome = match &result {
            Ok(Value::Rows(_)) => "found",
            Ok(Value::Absent) => "absent",
            Ok(Value::Oversized) | Err(_) => "error",
        };
        pilot.landing.origin = Some(Visit { began: queued, ended: view.now, outcome });
        match result {
            Ok(value) => {
                let entry = Entry { value, read_at, draw: fastrand::u8(..) };
                pilot.landing.found = Some(Found { entry: entry.clone(), tier: Tier::Origin, asked_at: read_at });
                pilot.land(view);
                Some(entry)
            }
            Err(error) => {
                pilot.fail(error);
                None
            }
        }
    }
}
