//! Sends finished spans to an OTLP collector, from threads that serve no calls.

use super::environment::{choice, variable};
use super::throttle::Throttle;
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{
    OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Protocol, SpanExporter as OtlpExporter, WithExportConfig, WithHttpConfig,
    WithTonicConfig,
};
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use opentelemetry_sdk::{Resource, error::OTelSdkResult};
use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;
use tonic::transport::{Certificate, ClientTlsConfig};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static ENDED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// Ends when the thread that exports spans has ended. Without traces it never does.
pub async fn export_ended() {
    ENDED.cancelled().await;
}

pub struct Export {
    provider: SdkTracerProvider,
    /// Drives the gRPC exporter's connection, which has to outlive the gateway's own runtime.
    runtime: Option<Runtime>,
}

impl Export {
    /// `None` when the environment asks for no traces.
    pub fn from_env() -> Result<Option<Self>, String> {
        let Some(endpoint) = exporter_variable("ENDPOINT") else { return Ok(None) };
        let disabled = choice("OTEL_SDK_DISABLED").is_some_and(|value| value == "true");
        let wanted = choice("OTEL_TRACES_EXPORTER").is_none_or(|names| names.contains("otlp"));
        if disabled || !wanted {
            return Ok(None);
        }
        let collector = Collector::from_env(&endpoint)?;
        // Made first, since only its `Drop` may end a runtime from inside another.
        let mut export = Self { provider: SdkTracerProvider::builder().build(), runtime: None };
        let exporter = match exporter_variable("PROTOCOL").map(|name| name.to_ascii_lowercase()).as_deref() {
            None | Some("http/protobuf") => collector.over_http(Protocol::HttpBinary),
            Some("http/json") => collector.over_http(Protocol::HttpJson),
            Some("grpc") => collector.over_grpc(&mut export.runtime),
            Some(other) => {
                return Err(format!("OTEL_EXPORTER_OTLP_PROTOCOL is `{other}`; use grpc, http/protobuf or http/json"));
            }
        };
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

struct Collector {
    scheme: Option<String>,
    /// PEM, in place of the system's roots.
    roots: Option<Vec<u8>>,
}

impl Collector {
    fn from_env(endpoint: &str) -> Result<Self, String> {
        let roots = exporter_variable("CERTIFICATE").map(std::fs::read).transpose();
        let roots = roots.map_err(|error| format!("OTEL_EXPORTER_OTLP_CERTIFICATE: {error}"))?;
        Ok(Self { scheme: endpoint.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()), roots })
    }

    fn over_http(self, protocol: Protocol) -> Result<OtlpExporter, Box<dyn Error>> {
        let millis = exporter_variable("TIMEOUT").and_then(|millis| millis.parse().ok());
        let timeout = millis.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
        let client = reqwest::blocking::Client::builder().timeout(timeout);
        let client = match (self.scheme.as_deref(), self.roots) {
            (Some("https"), Some(roots)) => client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&roots)?),
            (Some("https"), None) => client,
            // Otherwise it insists on root certificates, which a small image may lack.
            (Some("http"), _) => client.tls_certs_only([]),
            _ => return Err("OTEL_EXPORTER_OTLP_ENDPOINT must be an http or https URL".into()),
        };
        // A blocking client cannot be built on a runtime's thread.
        let client = std::thread::spawn(|| client.build()).join().map_err(|_| "the HTTP client panicked")??;
        Ok(OtlpExporter::builder().with_http().with_protocol(protocol).with_http_client(client).build()?)
    }

    fn over_grpc(self, runtime: &mut Option<Runtime>) -> Result<OtlpExporter, Box<dyn Error>> {
        let built = Builder::new_multi_thread().worker_threads(1).thread_name("otlp").enable_all().build()?;
        let _entered = runtime.insert(built).enter();
        let (builder, tls) = (OtlpExporter::builder().with_tonic(), ClientTlsConfig::new());
        let insecure = exporter_variable("INSECURE").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let builder = match self.roots {
            _ if self.scheme.map_or(insecure, |scheme| scheme == "http") => builder,
            Some(roots) => builder.with_tls_config(tls.ca_certificate(Certificate::from_pem(roots))),
            None => builder.with_tls_config(tls.with_native_roots()),
        };
        Ok(builder.build()?)
    }
}

/// The setting for traces, or else the one for all signals.
fn exporter_variable(name: &str) -> Option<String> {
    ["TRACES_", ""].iter().find_map(|signal| variable(&format!("OTEL_EXPORTER_OTLP_{signal}{name}")))
}

fn resource() -> Resource {
    let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|pairs| pairs.contains("service.name="));
    if named { resource.build() } else { resource.with_service_name("cachegate").build() }
}

/// An endpoint may carry a password.
fn without_urls(error: &impl ToString) -> String {
    let text = error.to_string();
    text.split(' ').map(|word| if word.contains("://") { "<endpoint>" } else { word }).collect::<Vec<_>>().join(" ")
}

/// Logs failed exports, which the SDK drops in silence.
#[derive(Debug)]
struct Reporting(OtlpExporter);

/// The SDK's thread owns the exporter, and so drops it as it returns or panics.
impl Drop for Reporting {
    fn drop(&mut self) {
        ENDED.cancel();
    }
}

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
