//! Decides whether a call is traced before anything is allocated for it.

use super::environment::choice;
use http::HeaderMap;
use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{SpanKind, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SamplingDecision, ShouldSample};

#[derive(Debug, PartialEq)]
pub struct Sampling {
    reads_traceparent: bool,
    follows_parent: bool,
    ratio: f64,
}

impl Sampling {
    pub fn from_env() -> Self {
        Self::new(choice)
    }

    /// A value that cannot be used is logged and ignored, as OpenTelemetry specifies.
    fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let name = variable("OTEL_TRACES_SAMPLER").unwrap_or_else(|| "parentbased_always_on".into());
        let root = name.strip_prefix("parentbased_");
        let (follows_parent, ratio) = match root.unwrap_or(&name) {
            "always_on" => (root.is_some(), 1.0),
            "always_off" => (root.is_some(), 0.0),
            "traceidratio" => {
                let ratio = variable("OTEL_TRACES_SAMPLER_ARG").map_or(Some(1.0), |ratio| ratio.parse().ok());
                let ratio = ratio.filter(|ratio| (0.0..=1.0).contains(ratio)).unwrap_or_else(|| {
                    tracing::warn!("OTEL_TRACES_SAMPLER_ARG is not a number from 0 to 1; using 1");
                    1.0
                });
                (root.is_some(), ratio)
            }
            _ => {
                tracing::warn!(name, "OTEL_TRACES_SAMPLER is not supported; using parentbased_always_on");
                (true, 1.0)
            }
        };
        let reads_traceparent = variable("OTEL_PROPAGATORS").is_none_or(|names| names.contains("tracecontext"));
        Self { reads_traceparent, follows_parent, ratio }
    }

    /// The context to continue, if the call is sampled.
    pub fn decide(&self, headers: &HeaderMap) -> Option<Context> {
        if let Some(traceparent) = headers.get("traceparent").filter(|_| self.reads_traceparent) {
            // Most callers that trace send this with most calls, and the propagator allocates.
            if self.follows_parent && matches!(traceparent.as_bytes(), [b'0', b'0', .., b'-', b'0', b'0' | b'2']) {
                return None;
            }
            let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &Headers(headers));
            let span = parent.span().span_context().clone();
            if span.is_valid() {
                let by_id = Sampler::TraceIdRatioBased(self.ratio);
                let by_id = by_id.should_sample(None, span.trace_id(), "", &SpanKind::Server, &[], &[]).decision;
                let sampled = if self.follows_parent { span.is_sampled() } else { by_id != SamplingDecision::Drop };
                return sampled.then_some(parent);
            }
        }
        (fastrand::f64() < self.ratio).then(Context::new)
    }
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(http::HeaderName::as_str).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sampling(sampler: &str, ratio: &str) -> Sampling {
        Sampling::new(|name| match name {
            "OTEL_TRACES_SAMPLER" => Some(sampler.into()),
            "OTEL_TRACES_SAMPLER_ARG" => Some(ratio.into()),
            _ => None,
        })
    }

    fn from_parent(flags: &str) -> HeaderMap {
        let traceparent = format!("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-{flags}");
        HeaderMap::from_iter([("traceparent".parse().unwrap(), traceparent.parse().unwrap())])
    }

    #[test]
    fn each_sampler_treats_parents_as_specified() {
        let callers = [HeaderMap::new(), from_parent("00"), from_parent("01"), from_parent("03"), from_parent("zz")];
        for (sampler, ratio, expected) in [
            ("always_on", "", [true, true, true, true, true]),
            ("always_off", "", [false, false, false, false, false]),
            ("traceidratio", "0", [false, false, false, false, false]),
            ("traceidratio", "half", [true, true, true, true, true]),
            ("parentbased_always_on", "", [true, false, true, true, true]),
            ("parentbased_always_off", "", [false, false, true, true, false]),
            ("parentbased_traceidratio", "0", [false, false, true, true, false]),
            ("xray", "", [true, false, true, true, true]),
        ] {
            let sampling = sampling(sampler, ratio);
            assert_eq!(callers.each_ref().map(|headers| sampling.decide(headers).is_some()), expected, "{sampler}");
        }
    }

    #[test]
    fn a_ratio_samples_that_share_of_root_calls() {
        fastrand::seed(7);
        let sampling = sampling("parentbased_traceidratio", "0.01");
        let sampled = (0..100_000).filter_map(|_| sampling.decide(&HeaderMap::new())).count();
        assert!((900..1100).contains(&sampled), "{sampled}");
    }
}
