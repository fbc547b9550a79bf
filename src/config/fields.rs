//! Every field of the two kinds of file, with its bounds, default and description.

mod gateway;
mod policy;

pub use gateway::GATEWAY;
pub use policy::POLICY;
