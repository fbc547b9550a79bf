//! What this replica may vouch for. `coherence/README.md` has the protocol.

mod generations;
mod lease;
mod watch;

pub use generations::{Generation, Generations, NamespaceGeneration, Trust, View};
pub use lease::{Fence, LEASE};
