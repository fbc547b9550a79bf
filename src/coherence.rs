//! The invalidation log, the leases, and what replicas declare to each other. `coherence/README.md` has the protocol.

mod adoption;
mod control;
mod declarations;
mod log;
mod member;
mod reader;
mod rules;
mod settlement;
mod usage;
mod wake;

pub use declarations::Declarations;
pub use log::{Changes, Record};
pub use member::Coherence;
pub use rules::{Rules, SharedRules};
pub use settlement::{Receipt, Settlement};
