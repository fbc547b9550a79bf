//! HTTP/2 and the encoding of replies, by hand over h2.

mod buffers;
mod codec;
mod faults;
mod pump;
mod reply;
mod stream;

pub use codec::{Answers, Lean, PREFIX_BYTES};
pub use pump::pump;
pub use reply::LargeReply;
pub use stream::{Answering, Incoming};
