//! A collector that keeps the spans it is sent.

use super::gateway::Setup;
use super::process::eventually_some;
use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use parking_lot::Mutex;
use prost::Message;
use std::sync::Arc;
use tokio::net::TcpListener;
use tonic::transport::{Server, server::TcpIncoming};
use tonic::{Request, Response, Status};

#[derive(Clone)]
pub struct Collector {
    protocol: &'static str,
    port: u16,
    received: Arc<Mutex<Vec<ResourceSpans>>>,
}

impl Collector {
    /// `protocol` is `grpc`, `http/protobuf` or `http/json`. It runs until the test's runtime ends.
    pub async fn start(protocol: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let collector = Self { protocol, port: listener.local_addr().unwrap().port(), received: Arc::default() };
        if protocol == "grpc" {
            let server = Server::builder().add_service(TraceServiceServer::new(collector.clone()));
            tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
        } else {
            let received = collector.received.clone();
            let export = async move |body: Bytes| {
                let request: ExportTraceServiceRequest = match protocol {
                    "http/json" => serde_json::from_slice(&body).unwrap(),
                    _ => Message::decode(body).unwrap(),
                };
                received.lock().extend(request.resource_spans);
            };
            let routes = axum::Router::new().route("/v1/traces", axum::routing::post(export));
            tokio::spawn(axum::serve(listener, routes).into_future());
        }
        collector
    }

    pub fn attach(&self, setup: Setup) -> Setup {
        let setup = setup.env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://127.0.0.1:{}", self.port));
        setup.env("OTEL_EXPORTER_OTLP_PROTOCOL", self.protocol).env("OTEL_BSP_SCHEDULE_DELAY", "20")
    }

    pub fn received(&self) -> Vec<ResourceSpans> {
        self.received.lock().clone()
    }

    pub fn spans(&self) -> Vec<Span> {
        self.received().into_iter().flat_map(|batch| batch.scope_spans).flat_map(|scope| scope.spans).collect()
    }

    /// Waits for a span that `matches`, and returns it with its children. Those end first, so they have arrived.
    pub async fn family(&self, matches: impl Fn(&Span) -> bool) -> (Span, Vec<Span>) {
        let parent = eventually_some("the span arrives", async || self.spans().into_iter().find(&matches)).await;
        let children = self.spans().into_iter().filter(|span| span.parent_span_id == parent.span_id).collect();
        (parent, children)
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.received.lock().extend(request.into_inner().resource_spans);
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

pub fn attribute(attributes: &[KeyValue], name: &str) -> Option<String> {
    match attributes.iter().find(|each| each.key == name)?.value.clone()?.value? {
        Value::StringValue(text) => Some(text),
        Value::IntValue(number) => Some(number.to_string()),
        other => panic!("{name} is {other:?}"),
    }
}
