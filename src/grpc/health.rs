//! Readiness, as `grpc.health.v1` reports it.

use crate::pb::{admin_service_server, cache_service_server};
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

const SERVICES: [&str; 3] = ["", cache_service_server::SERVICE_NAME, admin_service_server::SERVICE_NAME];

pub struct Health {
    reporter: HealthReporter,
}

impl Health {
    pub async fn not_ready() -> Self {
        let health = Self { reporter: HealthReporter::new() };
        health.set_ready(false).await;
        health
    }

    pub async fn set_ready(&self, ready: bool) {
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in SERVICES {
            self.reporter.set_service_status(service, status).await;
        }
    }

    /// An open `Watch` would keep its connection from draining.
    pub async fn end_watches(mut self) {
        for service in SERVICES {
            self.reporter.clear_service_status(service).await;
        }
    }

    pub(super) fn service(&self) -> HealthServer<HealthService> {
        HealthServer::new(HealthService::from_health_reporter(self.reporter.clone()))
    }
}
