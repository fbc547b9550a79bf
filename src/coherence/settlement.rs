//! Tells when an appended invalidation is final.
//!
//! Time alone never makes it so. A replica that takes its cache into a new epoch has not read the end of the old log,
//! so only the node that took the append can say, and only while it is still the primary.

use super::control::{Mark, SyncReply};
use crate::clock::Moment;
use crate::fence::LEASE;
use std::time::Duration;

/// Longer than any member can hold an entry up.
pub const LONGEST_WAIT: Duration = LEASE.checked_mul(2).unwrap();

/// Where an invalidation stands in the log.
#[derive(Clone)]
pub struct Receipt {
    pub(super) mark: Mark,
    /// When the node was known to be the primary. Until then another node may have granted leases.
    pub(super) confirmed: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// No replica can vouch for what the changes replaced.
    Final,
    /// They must be sent again.
    EpochEnded,
    /// Redis has not told.
    Unknown,
}

/// What the primary said at a renewal.
pub struct PrimaryProgress {
    /// Every replica with a lease has applied the log up to here.
    settled: Mark,
    guarded: bool,
    asked: Moment,
}

impl PrimaryProgress {
    pub fn none() -> Self {
        Self { settled: Mark::default(), guarded: true, asked: Moment::LONG_AGO }
    }

    pub fn of(reply: &SyncReply, asked: Moment) -> Self {
        Self { settled: Mark { epoch: reply.epoch.clone(), number: reply.settled }, guarded: reply.guarded, asked }
    }

    pub fn judge(&self, receipt: &Receipt) -> Settlement {
        if self.settled.epoch != receipt.mark.epoch {
            return if self.asked > receipt.confirmed { Settlement::EpochEnded } else { Settlement::Unknown };
        }
        // Version 0.1.0 stays a member however far behind it is. But if the epoch has lasted a whole lease since the
        // append, every lease that still counts began by reading the entry.
        let has_outlasted_leases = !self.guarded && self.asked >= receipt.confirmed + LEASE;
        if self.settled.number >= receipt.mark.number || has_outlasted_leases {
            Settlement::Final
        } else {
            Settlement::Unknown
        }
    }
}
