//! Notices when h2 resets a call for its headers. h2 tells of that only in a debug event, which quotes the header.

use std::cell::Cell;
use std::fmt::Debug;
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, registry::LookupSpan};

pub const TARGET: &str = "h2::server";

#[derive(Clone, Copy)]
pub enum Malformed {
    Authority,
    OtherHeader,
}

thread_local! {
    static LAST: Cell<Option<Malformed>> = const { Cell::new(None) };
}

/// Why h2 last reset a call on this thread, if it has since this was last asked.
pub fn take_malformed() -> Option<Malformed> {
    LAST.take()
}

pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    Watcher.with_filter(Targets::new().with_target(TARGET, Level::DEBUG))
}

struct Watcher;

impl<S: Subscriber> Layer<S> for Watcher {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, value: &dyn Debug| {
            let text = format!("{value:?}");
            if text.starts_with("malformed headers: malformed authority") {
                LAST.set(Some(Malformed::Authority));
            } else if text.starts_with("malformed headers") {
                LAST.set(Some(Malformed::OtherHeader));
            }
        });
    }
}
