//! Tells whether a key has been invalidated since a load of it began.

use super::lease::Fence;
use super::watch::{Watch, Watches};
use crate::clock::{AtomicMoment, Moment};
use crate::prefetch::prefetch;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// The invalidations of one namespace, as this replica has heard of them.
pub struct Generations {
    fence: Arc<Fence>,
    watches: Arc<Watches>,
    /// How many keys have been invalidated, and how often the whole namespace.
    keys_voided: AtomicU32,
    all_voided: AtomicU32,
    all_just_voided: Notify,
    /// Where changes to the origin take the place of Invalidate calls, until when none can have been missed.
    followed_until: AtomicMoment,
    first_followed: CancellationToken,
}

/// What a load notes before it reads anything. Its row counts only while none of this has changed.
#[derive(Clone)]
pub struct Generation {
    whole: NamespaceGeneration,
    /// `None` for a row that will not be kept, which then counts only until any key is invalidated.
    watch: Option<Arc<Watch>>,
    /// `None` once the key is known to have a plain spelling, which no other key's invalidation concerns.
    keys_voided: Option<u32>,
}

/// The part of a generation that all keys of a namespace share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamespaceGeneration {
    era: u32,
    all_voided: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// No acknowledged invalidation is newer.
    Verified,
    /// None was newer at `good_at`, but one may have been missed since.
    Unverified { good_at: Moment },
    /// It has been invalidated.
    Void,
}

impl Generation {
    pub fn mark_plain(&mut self) {
        if self.watch.is_some() {
            self.keys_voided = None;
        }
    }

    /// Starts to bring in the memory that `View::trust` will wait for.
    pub fn prefetch(&self) {
        self.watch.as_deref().inspect(|watch| prefetch(*watch));
    }

    #[inline]
    fn is_key_voided(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.is_void())
    }
}

impl Generations {
    pub fn new(fence: Arc<Fence>) -> Self {
        let generations = Self::followed(fence);
        generations.follow_until(Moment::NEVER);
        generations
    }

    /// Nothing is vouched for until `follow_until`.
    pub fn followed(fence: Arc<Fence>) -> Self {
        let (watches, keys_voided, all_voided, all_just_voided, first_followed) = Default::default();
        let followed_until = AtomicMoment::new(Moment::LONG_AGO);
        Self { fence, watches, keys_voided, all_voided, all_just_voided, followed_until, first_followed }
    }

    pub fn follow_until(&self, moment: Moment) {
        self.followed_until.set(moment);
        self.first_followed.cancel();
    }

    pub fn stop_following(&self) {
        self.followed_until.set(self.followed_until.get().min(Moment::now()));
    }

    /// False while the follower is behind, or does not cover the policy.
    pub fn is_up_to_date(&self) -> bool {
        Moment::now() < self.followed_until.get()
    }

    /// Returns once it has been up to date. The follower voids what was loaded before that.
    pub async fn first_up_to_date(&self) {
        self.first_followed.cancelled().await;
    }

    pub fn view(&self) -> View<'_> {
        self.view_at(Moment::now())
    }

    /// `now` has been read already, and the order matters. A process can pause between any two reads, and a lease that
    /// was renewed meanwhile speaks only for what is read after it.
    #[inline]
    pub fn view_at(&self, now: Moment) -> View<'_> {
        let lease_until = self.fence.lease_until().min(self.followed_until.get());
        let whole = NamespaceGeneration { era: self.fence.era(), all_voided: self.all_voided.load(SeqCst) };
        View { generations: self, now, lease_until, whole }
    }

    pub fn void_key(&self, fold_hash: u64) {
        self.watches.void(fold_hash);
        self.keys_voided.fetch_add(1, SeqCst);
    }

    pub fn void_all(&self) {
        self.all_voided.fetch_add(1, SeqCst);
        self.all_just_voided.notify_waiters();
    }

    /// Returns once `whole` is no longer the namespace's generation.
    pub async fn outdated(&self, whole: NamespaceGeneration) {
        let (voided, next_era) = (self.all_just_voided.notified(), self.fence.next_era());
        if self.view().whole == whole {
            tokio::select! {
                () = voided => {}
                () = next_era => {}
            }
        }
    }
}

/// A namespace's generations and the lease at one moment. It holds for any call that began by then.
#[derive(Clone, Copy)]
pub struct View<'a> {
    generations: &'a Generations,
    lease_until: Moment,
    pub now: Moment,
    pub whole: NamespaceGeneration,
}

impl View<'_> {
    pub fn is_leased(&self) -> bool {
        self.now < self.lease_until
    }

    pub fn generation(&self, fold_hash: u64) -> Generation {
        Generation { watch: Some(self.generations.watches.watch(fold_hash)), ..self.generation_of_any_key() }
    }

    /// Cheaper than `generation`, but void as soon as any key of the namespace is invalidated.
    pub fn generation_of_any_key(&self) -> Generation {
        Generation { whole: self.whole, watch: None, keys_voided: Some(self.generations.keys_voided.load(SeqCst)) }
    }

    #[inline]
    pub fn trust(&self, noted: &Generation) -> Trust {
        let any_key_voided = noted.keys_voided.is_some_and(|count| count != self.generations.keys_voided.load(SeqCst));
        if noted.is_key_voided() || any_key_voided || noted.whole.all_voided != self.whole.all_voided {
            return Trust::Void;
        }
        match self.whole.era.wrapping_sub(noted.whole.era) {
            0 if self.is_leased() => Trust::Verified,
            0 => Trust::Unverified { good_at: self.lease_until },
            1 => Trust::Unverified { good_at: self.generations.fence.previous_era_good_at() },
            _ => Trust::Unverified { good_at: Moment::LONG_AGO },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fence::LEASE;

    #[test]
    fn an_invalidation_voids_its_key_and_unusual_spellings_and_no_other() {
        let generations = Generations::new(Arc::new(Fence::alone()));
        let [mut voided, mut other, unusual] = [7, 8, 9].map(|fold_hash| generations.view().generation(fold_hash));
        voided.mark_plain();
        other.mark_plain();
        let trusts = || [&voided, &other, &unusual].map(|noted| generations.view().trust(noted));
        assert_eq!(trusts(), [Trust::Verified; 3]);
        generations.void_key(7);
        assert_eq!(trusts(), [Trust::Void, Trust::Verified, Trust::Void]);
        generations.void_all();
        assert_eq!(trusts(), [Trust::Void; 3]);
    }

    #[test]
    fn only_a_running_lease_in_the_same_era_verifies() {
        let fence = Arc::new(Fence::unleased());
        let generations = Generations::new(fence.clone());
        let noted = generations.view().generation(7);
        fence.renew(Moment::now() - LEASE);
        let lapsed = Trust::Unverified { good_at: fence.lease_until() };
        assert_eq!(generations.view().trust(&noted), lapsed);

        fence.begin_era();
        fence.renew(Moment::NEVER);
        assert_eq!(generations.view().trust(&noted), lapsed);
        assert_eq!(generations.view().trust(&generations.view().generation(7)), Trust::Verified);
    }
}
