//! Serves gRPC on h2 directly, in place of hyper and tonic's generated server.
//!
//! Over the same gathering socket, those take 21% more CPU for a key in `l1-get`, 17% more in `l1-batch` and 10% more
//! in `l1-get-unpipelined` (see `benches/README.md`). Here a hit gets no task, and a turn goes in stages.

mod buffers;
mod codec;
mod faults;
mod pump;
mod reply;
mod stream;

pub use codec::{Lean, ReplyShape, Results};
pub use pump::pump;
pub use reply::LargeReply;
pub use stream::{Answering, Incoming};
