//! Long work that a client asks for and watches.

use crate::error::Error;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;

/// Takes how far the work has got. A report that the client is not ready for is skipped.
pub type Reporter<T> = Box<dyn Fn(T) + Send + Sync>;

/// The reports, and then the result.
pub type Reports<T> = BoxStream<'static, Result<T, Error>>;

/// The work goes on for as long as the stream is kept.
pub fn watch<T, Work>(start: impl FnOnce(Reporter<T>) -> Work) -> Reports<T>
where
    T: Send + 'static,
    Work: Future<Output = Result<T, Error>> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(1);
    let reporter = sender.clone();
    let work = start(Box::new(move |progress| _ = reporter.try_send(Ok(progress))));
    // A task of its own, so that a client which reads nothing does not keep a turn for ever.
    tokio::spawn(async move {
        tokio::select! {
            result = work => drop(sender.send(result).await),
            () = sender.closed() => {}
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}
