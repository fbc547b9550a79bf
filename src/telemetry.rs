//! Logs and traces.

mod environment;
mod export;
mod logs;
mod malformed;
mod sampling;
mod stderr;
mod throttle;
mod trace;

pub use export::export_ended;
pub use logs::LogFormat;
pub use malformed::{Malformed, take_malformed};
pub use stderr::{dropped_log_lines, flush_stderr, write_stderr};
pub use throttle::Throttle;
pub use trace::{Stage, Trace};

use export::Export;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::{layer::SubscriberExt, util::SubscriberInitExt};

/// Dropping it sends the spans that are still queued, in at most two seconds.
#[must_use]
pub struct Telemetry {
    _export: Option<Export>,
}

/// Sets up this process's logs from `RUST_LOG` and its traces from `OTEL_*`. Needs no runtime.
pub fn init(format: LogFormat) -> Result<Telemetry, String> {
    stderr::start()?;
    let logged = logs::wanted()?;
    let logs = logs::layer(format, logged.clone());
    let export = Export::from_env()?;
    let traces = export.as_ref().map(|export| trace::layer(export.tracer()));
    // The layers' own filters would leave h2's other spans and events enabled, which slows every call by a tenth.
    let is_used = filter_fn(move |site| {
        [trace::TARGET, malformed::TARGET].contains(&site.target()) || logged.would_enable(site.target(), site.level())
    });
    let subscriber = tracing_subscriber::registry().with(logs).with(traces).with(malformed::layer()).with(is_used);
    subscriber.try_init().map_err(|error| error.to_string())?;
    logs::log_panics();
    if let Some(export) = &export {
        trace::enable(export.tracer(), sampling::Sampling::from_env());
    }
    Ok(Telemetry { _export: export })
}
