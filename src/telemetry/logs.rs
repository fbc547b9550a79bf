//! Log lines on standard error.

use super::stderr::LineWriter;
use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{IsTerminal, stderr};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::{Layer, Registry, fmt};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// What `RUST_LOG` asks for.
pub fn wanted() -> Result<Targets, String> {
    filter(&std::env::var("RUST_LOG").unwrap_or_default())
}

pub fn layer(format: LogFormat, filter: Targets) -> Box<dyn Layer<Registry> + Send + Sync> {
    let lines = fmt::layer().with_writer(|| LineWriter).log_internal_errors(false);
    match format {
        LogFormat::Text => {
            let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            lines.with_ansi(colour).with_target(false).with_filter(filter).boxed()
        }
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).with_filter(filter).boxed(),
    }
}

/// The usual hook would write to standard error itself, and wait there if it is full.
pub fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let (cause, place) = (panic.payload_as_str(), panic.location().map(tracing::field::display));
        let backtrace = Backtrace::capture();
        let backtrace = (backtrace.status() == BacktraceStatus::Captured).then(|| tracing::field::display(&backtrace));
        tracing::error!(cause, place, backtrace, "panicked");
    }));
}

/// A bare level is the gateway's own. Libraries log SQL, headers and keys, so each is silent until named.
fn filter(directives: &str) -> Result<Targets, String> {
    let directives: Vec<_> = directives.split(',').map(str::trim).filter(|each| !each.is_empty()).collect();
    let own = Targets::new().with_target("cachegate", LevelFilter::INFO);
    directives.into_iter().try_fold(own, |all, directive| {
        let parsed: Targets = directive.parse().map_err(|error| format!("RUST_LOG: `{directive}`: {error}"))?;
        Ok(match parsed.default_level() {
            Some(level) => all.with_target("cachegate", level),
            None => all.with_targets(parsed),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::filter;
    use tracing::Level;

    #[test]
    fn libraries_are_silent_until_named() {
        for (directives, target, level, enabled) in [
            ("", "cachegate::engine", Level::INFO, true),
            ("", "cachegate::engine", Level::DEBUG, false),
            ("", "sqlx::query", Level::ERROR, false),
            ("TRACE", "cachegate::engine", Level::TRACE, true),
            ("trace", "h2::codec", Level::ERROR, false),
            ("warn", "cachegate::engine", Level::INFO, false),
            ("warn, sqlx=debug", "sqlx::query", Level::DEBUG, true),
            ("sqlx=debug", "cachegate", Level::INFO, true),
        ] {
            assert_eq!(filter(directives).unwrap().would_enable(target, &level), enabled, "{directives} {target}");
        }
    }

    #[test]
    fn a_bad_directive_is_named() {
        assert!(filter("info,sqlx=loud").unwrap_err().contains("`sqlx=loud`"));
    }
}
