//! Sends finished spans to an OTLP collector, from threads that serve no calls.

use super::{Throttle, otel_variable};
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use opentelemetry_sdk::{Resource, error::OTelSdkResult};
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};
use tonic::transport::ClientTlsConfig;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Export {
    provider: SdkTracerProvider,
    /// Drives the gRPC exporter's connection, which has to outlive the gateway's own runtime.
    runtime: Option<Runtime>,
}

impl Export {
    /// `None` when the environment asks for no traces.
    pub fn from_env() -> Result<Option<Self>, String> {
        let Some(endpoint) = exporter_variable("ENDPOINT") else { return Ok(None) };
        let disabled = otel_variable("OTEL_SDK_DISABLED").is_some_and(|value| value == "true");
        let wanted = otel_variable("OTEL_TRACES_EXPORTER").is_none_or(|names| names.contains("otlp"));
        if disabled || !wanted {
            return Ok(None);
        }
        let builder = opentelemetry_otlp::SpanExporter::builder();
        let (exporter, runtime) = match exporter_variable("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => {
                if !endpoint.starts_with("http://") && !endpoint.starts_with("https://") {
                    return Err("OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://".into());
                }
                (builder.with_http().build(), None)
            }
            Some("grpc") => {
                let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("otlp").enable_all().build();
                let runtime = runtime.map_err(|error| format!("cannot start the trace exporter: {error}"))?;
                let mut builder = builder.with_tonic();
                if !endpoint.starts_with("http://") {
                    builder = builder.with_tls_config(ClientTlsConfig::new().with_native_roots());
                }
                let exporter = {
                    let _entered = runtime.enter();
                    builder.build()
                };
                (exporter, Some(runtime))
            }
            Some(other) => return Err(format!("OTEL_EXPORTER_OTLP_PROTOCOL is `{other}`; use grpc or http/protobuf")),
        };
        // Made before the `?`, since only its `Drop` may end a runtime from inside another.
        let mut export = Self { provider: SdkTracerProvider::builder().build(), runtime };
        let exporter = exporter.map_err(|error| format!("cannot export traces: {}", without_urls(&error)))?;
        // `Sampling` has decided by the time a span is made.
        let provider = SdkTracerProvider::builder().with_sampler(Sampler::AlwaysOn).with_resource(resource());
        export.provider = provider.with_batch_exporter(Reporting(exporter)).build();
        Ok(Some(export))
    }

    pub fn tracer(&self) -> SdkTracer {
        self.provider.tracer("cachegate")
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        if self.provider.shutdown_with_timeout(FLUSH_TIMEOUT).is_err() {
            tracing::warn!("the last spans could not be exported");
        }
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn exporter_variable(name: &str) -> Option<String> {
    otel_variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| otel_variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn resource() -> Resource {
    let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let named = otel_variable("OTEL_SERVICE_NAME").is_some()
        || otel_variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|pairs| pairs.contains("service.name="));
    if named { resource.build() } else { resource.with_service_name("cachegate").build() }
}

/// An endpoint may carry a password.
fn without_urls(error: &impl ToString) -> String {
    let text = error.to_string();
    text.split(' ').map(|word| if word.contains("://") { "<endpoint>" } else { word }).collect::<Vec<_>>().join(" ")
}

/// Logs failed exports, which the SDK drops in silence.
#[derive(Debug)]
struct Reporting(opentelemetry_otlp::SpanExporter);

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        static FAILED: Throttle = Throttle::new();
        self.0.export(batch).await.inspect_err(|error| {
            if let Some(suppressed) = FAILED.admit() {
                tracing::warn!(cause = without_urls(error), suppressed, "spans could not be exported");
            }
        })
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}
