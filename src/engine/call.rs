//! What a caller asks, in any protocol.

use crate::error::Error;
use crate::telemetry::Trace;
use std::time::Duration;

/// One key of a call.
#[derive(Clone, Copy)]
pub struct Get<'a> {
    pub namespace: &'a [u8],
    pub key: &'a [u8],
    pub accepts: Accepts,
}

/// The answers that a caller takes beside FRESH ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accepts {
    pub stale: bool,
    pub unverified: bool,
    pub fallback: bool,
}

impl Accepts {
    pub const ONLY_FRESH: Self = Self { stale: false, unverified: false, fallback: false };
    pub const ANY_ROW: Self = Self { stale: true, unverified: true, fallback: false };
}

#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub on_failure: OnFailure,
    pub timeout: Option<Duration>,
    pub trace: Option<&'a Trace>,
}

/// What one key's failure does.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum OnFailure {
    #[default]
    FailCall,
    FailKey,
}

/// Says whether the caller may read a namespace, whether or not that exists.
pub type MayRead<'a> = &'a (dyn Fn(&[u8]) -> Result<(), Error> + Sync);
