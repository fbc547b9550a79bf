//! The spans of a sampled call.

use super::sampling::Sampling;
use crate::clock::Moment;
use crate::error::Error;
use opentelemetry::trace::{Span, SpanBuilder, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::SdkTracer;
use std::sync::OnceLock;
use std::time::SystemTime;
use tracing::{Level, Subscriber, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, filter::Targets, registry::LookupSpan};

/// Only spans of this target are exported, so that no library's fields reach a trace.
pub const TARGET: &str = "exported";

static TRACING: OnceLock<(SdkTracer, Sampling)> = OnceLock::new();

pub fn layer<S: Subscriber + for<'span> LookupSpan<'span>>(tracer: SdkTracer) -> impl Layer<S> {
    let layer = tracing_opentelemetry::layer().with_tracer(tracer).with_context_activation(false);
    let layer = layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false);
    layer.with_filter(Targets::new().with_target(TARGET, Level::INFO))
}

pub fn enable(tracer: SdkTracer, sampling: Sampling) {
    TRACING.get_or_init(|| (tracer, sampling));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    L1,
    L2,
    Origin,
}

/// The span of a sampled call or refresh. It ends when dropped. An unsampled call has none.
pub struct Trace {
    context: Context,
    tracer: &'static SdkTracer,
    _span: tracing::Span,
}

impl Trace {
    /// Starts the server span of a call, if it is sampled. `headers` may name its parent.
    #[inline]
    pub fn call<const COUNT: usize>(
        headers: Option<&http::HeaderMap>,
        name: impl FnOnce() -> String,
        attributes: [(&'static str, &'static str); COUNT],
    ) -> Option<Self> {
        let (tracer, sampling) = TRACING.get()?;
        let parent = sampling.decide(headers.unwrap_or(&http::HeaderMap::new()))?;
        let span = info_span!(target: TARGET, parent: None, "call", otel.name = name(), otel.kind = "server");
        span.set_parent(parent).ok()?;
        let context = span.context();
        context.span().set_attributes(attributes.map(|(name, value)| KeyValue::new(name, value)));
        Some(Self { context, tracer, _span: span })
    }

    pub fn note_number(&self, name: &'static str, number: i64) {
        self.context.span().set_attribute(KeyValue::new(name, number));
    }

    /// Marks the call as failed if one of its errors is not the caller's doing.
    pub fn note_errors(&self, errors: impl IntoIterator<Item = Error>) {
        if let Some(error) = errors.into_iter().find(|error| error.is_fault_of_server()) {
            self.context.span().set_status(Status::error(error.reason()));
        }
    }

    /// Emits a finished child span. `key` is given only where the policy makes it visible.
    pub fn stage(
        &self,
        stage: Stage,
        namespace: &str,
        outcome: &'static str,
        key: Option<&str>,
        began: Moment,
        ended: Moment,
    ) {
        let name = match stage {
            Stage::L1 => "cachegate.l1",
            Stage::L2 => "cachegate.l2",
            Stage::Origin => "cachegate.origin",
        };
        let known =
            [KeyValue::new("cachegate.namespace", namespace.to_owned()), KeyValue::new("cachegate.outcome", outcome)];
        let attributes = known.into_iter().chain(key.map(|key| KeyValue::new("cachegate.key", key.to_owned())));
        // A `tracing` span cannot begin in the past, so this one goes to the tracer directly.
        let start = SystemTime::now() - began.elapsed();
        let span = SpanBuilder::from_name(name).with_start_time(start).with_attributes(attributes);
        self.tracer.build_with_context(span, &self.context).end_with_timestamp(start + ended.since(began));
    }

    /// Starts a `cachegate.refresh` span that links to this one.
    pub fn refresh(&self, namespace: &str) -> Self {
        let span = info_span!(target: TARGET, parent: None, "cachegate.refresh", cachegate.namespace = namespace);
        span.add_link(self.context.span().span_context().clone());
        Self { context: span.context(), tracer: self.tracer, _span: span }
    }
}
