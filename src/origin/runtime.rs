//! The threads on which origins are read.

use std::sync::LazyLock;
use tokio::runtime::Runtime;

/// All work on origins runs here, so that a huge row or a long scan never holds up a thread that serves hits.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("origin").enable_all().build().expect("the origins' threads start")
});

/// Runs `work` on the origins' threads. Dropping the future stops it.
pub async fn off_thread<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let ended = tokio_util::task::AbortOnDropHandle::new(RUNTIME.spawn(work)).await;
    ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
