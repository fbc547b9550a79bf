//! The invalidation log, the leases, and what replicas declare to each other. `docs/consistency.md` has the protocol.

mod control;
mod declarations;
mod log;
mod member;
mod reader;
mod rules;
mod wake;

pub use declarations::Declarations;
pub use log::{Changes, Record};
pub use member::{Coherence, Receipt};
pub use rules::{Rules, SharedRules};
