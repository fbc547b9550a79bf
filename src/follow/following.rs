//! A replica's part in following its origins: it keeps each one's watermark, and stands for election as its follower.

use super::coverage::{Coverage, Progress, digest};
use super::election::{Election, RENEW_EVERY, TERM};
use super::exchange::{Asks, Confirmation, Exchange};
use super::follower::{Follower, FollowerReports};
use super::log::{Database, LogControl, LogPosition, Problem};
use super::open;
use super::round::Destination;
use super::watermark::Watermark;
use crate::clock::Moment;
use crate::config::{Config, OriginConfig};
use crate::engine::{Engine, FollowStats};
use crate::error::Error;
use crate::origin::Origin;
use crate::policy::Policy;
use crate::telemetry::Throttle;
use futures_util::future::{join_all, try_join_all};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

/// After a failure, which gives other replicas the time to take over. It doubles while failures follow each other.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How often a follower that leaves namespaces out looks whether the database has been mended.
const RECHECK_EVERY: Duration = Duration::from_secs(5);

pub struct Following {
    engine: Arc<Engine>,
    origins: Vec<Arc<FollowedOrigin>>,
}

impl Following {
    /// Connects to nothing yet.
    pub fn new(config: &Config, engine: Arc<Engine>) -> Result<Arc<Self>, String> {
        let mut origins = Vec::new();
        for (name, settings) in &config.origins {
            let Some(follow) = &settings.follow else { continue };
            let (origin, stats) = engine.followed_origin(name);
            let followed = FollowedOrigin {
                name: name.clone(),
                database: open::database(name, settings, config.redis.as_ref())
                    .map_err(|error| format!("origin `{name}`: follow: {error}"))?,
                exchange: Exchange::new(engine.redis(), name, engine.replica_id()),
                election: Election::new(engine.redis(), name, engine.replica_id()),
                watermark: Watermark::new(follow.max_lag, settings.replica_lag),
                settings: settings.clone(),
                engine: engine.clone(),
                policies: watch::Sender::default(),
                failure_log: Throttle::new(),
                origin,
                stats,
            };
            followed.take_policies();
            origins.push(Arc::new(followed));
        }
        Ok(Arc::new(Self { engine, origins }))
    }

    /// Call it whenever the engine's policies have changed.
    pub fn take_policies(&self) {
        self.origins.iter().for_each(|origin| origin.take_policies());
    }

    /// Returns only if the work for an origin has died.
    pub async fn run(self: Arc<Self>) {
        let _ = self.engine.joined().await;
        let tasks = self.origins.iter().map(|origin| AbortOnDropHandle::new(tokio::spawn(origin.clone().run())));
        if try_join_all(tasks).await.is_ok() {
            std::future::pending().await
        }
    }

    /// Lets other replicas take over at once. Call it only once `run` has been dropped.
    pub async fn resign(&self) {
        join_all(self.origins.iter().map(|origin| origin.election.resign())).await;
    }

    /// Returns once all that the namespace's origin had committed is invalidated. The empty name stands for every origin.
    pub async fn sync(&self, namespace: &[u8]) -> Result<(), Error> {
        let named = if namespace.is_empty() { None } else { Some(self.engine.policy(namespace)?.namespace.clone()) };
        let followed = self.origins.iter().map(|origin| &origin.watermark).filter(|it| it.follows(named.as_deref()));
        let synced = try_join_all(followed.map(|watermark| watermark.sync(named.as_deref()))).await?;
        if synced.is_empty() { Err(Error::NotFollowed) } else { Ok(()) }
    }
}

struct FollowedOrigin {
    name: String,
    settings: OriginConfig,
    engine: Arc<Engine>,
    origin: Arc<Origin>,
    database: Arc<dyn Database>,
    exchange: Exchange,
    election: Election,
    watermark: Arc<Watermark>,
    policies: watch::Sender<Vec<Arc<Policy>>>,
    stats: Arc<FollowStats>,
    failure_log: Throttle,
}

impl FollowedOrigin {
    fn take_policies(&self) {
        let namespaces = self.engine.followed_namespaces(&self.name);
        let digest = |policy: &Policy| digest(policy, self.origin.identity());
        let policies: Vec<_> = namespaces.iter().map(|namespace| namespace.policy().clone()).collect();
        self.watermark.watch(namespaces.into_iter().zip(policies.iter().map(|policy| digest(policy))));
        self.policies.send_if_modified(|known| {
            let digests = |policies: &[Arc<Policy>]| policies.iter().map(|policy| digest(policy)).collect::<Vec<_>>();
            digests(&std::mem::replace(known, policies)) != digests(known)
        });
    }

    async fn run(self: Arc<Self>) {
        tokio::select! {
            never = self.watermark.keep_asking(&self.exchange, || self.election.is_held()) => match never {},
            never = self.exchange.listen(|confirmation| self.take(confirmation)) => match never {},
            never = self.keep_standing_for_election() => match never {},
        }
    }

    fn take(&self, confirmation: &Confirmation) {
        if confirmation.epoch == self.engine.epoch()
            && let Some(asked_at) = self.watermark.take(confirmation, self.engine.replica_id())
        {
            self.stats.note_confirmed(asked_at);
        }
    }

    async fn keep_standing_for_election(&self) -> Infallible {
        let mut pause = FIRST_PAUSE;
        loop {
            let earlier = self.election.win().await;
            let began = Moment::now();
            self.stats.note_follower(true);
            let Err(problem) = self.follow(earlier).await else { continue };
            self.stats.note_follower(false);
            self.stats.note_failure(&problem.0);
            if let Some(suppressed) = self.failure_log.admit() {
                tracing::warn!(origin = self.name, %problem, suppressed, "stopped following the origin, and will try again");
            }
            self.election.resign().await;
            pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            sleep(pause).await;
        }
    }

    /// `Ok` if it should start again at once, because what is to be covered has changed.
    async fn follow(&self, earlier: Progress) -> Result<(), Problem> {
        let mut changed_policies = self.policies.subscribe();
        let policies = changed_policies.borrow_and_update().clone();
        let cover = || Coverage::of(&*self.database, self.settings.driver, self.origin.identity(), &policies);
        let opening = async {
            let coverage = cover().await?;
            let log = self.database.open(&coverage.catalog, earlier.position.clone().map(LogPosition).as_ref()).await?;
            Ok::<_, Problem>((coverage, log))
        };
        let (confirmed, confirmations) = mpsc::channel(16);
        let reports = FollowerReports { progress: watch::Sender::new(None), confirmed };
        let (coverage, log) = tokio::select! {
            opened = opening => opened?,
            Err(problem) = self.stay_elected(&reports, None) => return Err(problem),
        };
        tracing::info!(origin = self.name, resumed = log.is_resumed, namespaces = coverage.covered.len(), "following");
        coverage
            .problems
            .iter()
            .for_each(|problem| tracing::error!(origin = self.name, problem, "a policy is not covered"));
        self.stats.note_uncovered(coverage.problems.clone());

        let to = Destination {
            engine: &self.engine,
            origin: &self.origin,
            replica_lag: self.settings.replica_lag,
            covered: &coverage.covered,
            control: &*log.control,
            stats: &self.stats,
        };
        // The last follower may confirm until its term ends, and a confirmation counts for a while after that.
        let dropped_until = Moment::now() + TERM + self.watermark.lag_allowed();
        let follower = Follower::new(to, &coverage, &earlier, log.is_resumed, dropped_until);
        let mended = async {
            loop {
                sleep(RECHECK_EVERY).await;
                if cover().await.is_ok_and(|now| now.problems != coverage.problems) {
                    break;
                }
            }
        };
        tokio::select! {
            Err(problem) = follower.run(log.events, &self.exchange, &reports) => Err(problem),
            Err(problem) = self.stay_elected(&reports, Some(&*log.control)) => Err(problem),
            () = self.send_confirmations(confirmations, &coverage) => Ok(()),
            _ = changed_policies.changed() => Ok(()),
            () = mended, if !coverage.problems.is_empty() => Ok(()),
        }
    }

    /// Renews the term, and stores the progress with it. Only then may the database forget that part of its log.
    async fn stay_elected(
        &self,
        reports: &FollowerReports,
        control: Option<&dyn LogControl>,
    ) -> Result<Infallible, Problem> {
        loop {
            sleep(RENEW_EVERY).await;
            let progress = reports.progress.borrow().clone();
            let is_stored = self.election.renew(progress.as_ref()).await.unwrap_or(false);
            if !self.election.is_held() {
                return Err(Problem("Redis has not confirmed that this replica is still the follower".into()));
            }
            let Some(control) = control else { continue };
            if let Some(position) = progress.and_then(|progress| progress.position).filter(|_| is_stored) {
                control.release(&LogPosition(position));
            }
            self.stats.note_retained(control.retained_bytes().unwrap_or(0));
        }
    }

    async fn send_confirmations(&self, mut confirmed: mpsc::Receiver<Asks>, coverage: &Coverage) {
        let mut covered: Vec<_> = coverage.covered.iter().map(|covered| covered.record.policy).collect();
        covered.sort_unstable();
        while let Some(asks) = confirmed.recv().await {
            // After its term, the next follower would not know for how long these policies are vouched for.
            if self.election.is_held() {
                let confirmation = Confirmation { asks, covered: covered.clone(), epoch: self.engine.epoch() };
                self.take(&confirmation);
                self.exchange.confirm(confirmation).await;
            }
        }
    }
}
