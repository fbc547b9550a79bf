//! Checks a call's headers before any of its body is kept, and hands it to its service.

use super::admin::AdminHandler;
use super::cache::{Handler, Method};
use super::health::Health;
use super::request::{self, MAX_REQUEST_BYTES, Received, bare_request, parse_timeout};
use super::transport::{Answering, Incoming};
use crate::inbound::{Backend, Grant, Identity, Peer};
use crate::pb::cache_service_server::SERVICE_NAME;
use crate::pb::{self, admin_service_server::AdminServiceServer};
use crate::telemetry::Trace;
use bytes::Bytes;
use futures_util::TryFutureExt;
use h2::RecvStream;
use http::{HeaderValue, Request, Response, StatusCode, Uri, header::CONTENT_TYPE};
use http_body_util::Full;
use std::future::ready;
use std::sync::Arc;
use tonic::{Status, body::Body, service::Routes};
use tower_service::Service;

/// For every service but `CacheService`.
const MAX_OTHER_REQUEST_BYTES: usize = 4 << 10;

/// Every service but `CacheService`, as tonic generates them.
pub fn other_services(backend: &Backend, health: &Health) -> Routes {
    const BUILT_IN: &str = "the descriptors were compiled with the program";
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let limit = MAX_OTHER_REQUEST_BYTES;
    let others = Routes::new(AdminServiceServer::new(AdminHandler(backend.clone())).max_decoding_message_size(limit))
        .add_service(health.service().max_decoding_message_size(limit))
        .add_service(reflection().build_v1().expect(BUILT_IN).max_decoding_message_size(limit))
        .add_service(reflection().build_v1alpha().expect(BUILT_IN).max_decoding_message_size(limit));
    others.prepare()
}

#[derive(PartialEq, Eq)]
enum GrpcRoute {
    Cache(Method),
    Health,
    Reflection,
    Admin,
}

impl GrpcRoute {
    fn of(path: &str) -> Option<Self> {
        if let Some(name) = path.strip_prefix("/cachegate.v1.CacheService/") {
            return Method::ALL.into_iter().find(|method| method.name() == name).map(Self::Cache);
        }
        match path {
            _ if path.starts_with("/cachegate.v1.AdminService/") => Some(Self::Admin),
            _ if path.starts_with("/grpc.health.v1.Health/") => Some(Self::Health),
            _ if path.starts_with("/grpc.reflection.") => Some(Self::Reflection),
            _ => None,
        }
    }
}

/// All that is kept of a request's headers.
struct Admitted {
    route: GrpcRoute,
    encoding: Option<HeaderValue>,
    handler: Handler,
}

pub fn route(peer: Arc<Peer>, others: &Routes, request: Request<RecvStream>) -> Answering {
    let (head, body) = request.into_parts();
    if !head.headers.get(CONTENT_TYPE).is_some_and(is_grpc) {
        // A gRPC error has the HTTP status 200, which any other client would take for success.
        let mut response = Status::invalid_argument("the content-type must be application/grpc").into_http();
        *response.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
        return Box::pin(ready(response));
    }
    let (admitted, mut body) = match admit(peer, &head) {
        Ok(admitted) => (admitted, Incoming(body)),
        Err(status) => return Box::pin(ready(status.into_http())),
    };
    if admitted.route == GrpcRoute::Reflection {
        return admitted.call_other(others.clone(), head.uri, Body::new(body));
    }
    let first = request::first_piece(&mut body);
    if let GrpcRoute::Cache(method) = admitted.route
        && request::is_whole_and_small(&first, &body)
    {
        return admitted.handler.serve(method, admitted.encoding, first);
    }
    Box::pin(receive_and_call(admitted, others.clone(), head.uri, first, body).unwrap_or_else(Status::into_http))
}

/// `application/grpc+proto` is gRPC, and `application/grpc-web` is not.
fn is_grpc(content_type: &HeaderValue) -> bool {
    const GRPC: &[u8] = b"application/grpc";
    let Some((start, rest)) = content_type.as_bytes().split_at_checked(GRPC.len()) else { return false };
    start.eq_ignore_ascii_case(GRPC) && matches!(rest.first(), None | Some(b'+' | b';'))
}

fn admit(peer: Arc<Peer>, head: &http::request::Parts) -> Result<Admitted, Status> {
    let (mut authorization, mut timeout, mut encoding) = (None, None, None);
    for (name, value) in &head.headers {
        match name.as_str() {
            "authorization" => authorization = Some(value.as_bytes()),
            "grpc-timeout" => timeout = Some(parse_timeout(value.as_bytes())?),
            "grpc-encoding" => encoding = Some(value.clone()),
            _ => {}
        }
    }
    let (route, auth) = (GrpcRoute::of(head.uri.path()), &peer.auth);
    // Kubernetes and load balancers probe without a token.
    let identity = if route == Some(GrpcRoute::Health) { Identity::default() } else { auth.identify(authorization)? };
    let (route, mut trace) = (route.ok_or_else(|| Status::unimplemented("no such method"))?, None);
    match route {
        GrpcRoute::Cache(method) => {
            let attributes = [("rpc.system", "grpc"), ("rpc.service", SERVICE_NAME), ("rpc.method", method.name())];
            let name = || format!("{SERVICE_NAME}/{}", method.name());
            trace = Trace::call(Some(&head.headers), name, attributes).map(Box::new);
        }
        GrpcRoute::Admin => auth.require(identity, Grant::Admin)?,
        GrpcRoute::Health | GrpcRoute::Reflection => {}
    }
    let handler = Handler { peer, identity, timeout, trace };
    handler.peer.account.admit().or_else(|error| handler.finish(Err(error.into())))?;
    Ok(Admitted { route, encoding, handler })
}

async fn receive_and_call(
    mut admitted: Admitted,
    others: Routes,
    uri: Uri,
    first: Bytes,
    rest: Incoming,
) -> Result<Response<Body>, Status> {
    let max_bytes = match admitted.route {
        GrpcRoute::Cache(_) => MAX_REQUEST_BYTES,
        _ => MAX_OTHER_REQUEST_BYTES,
    };
    let handler = &mut admitted.handler;
    let received = Received::read(first, rest, max_bytes, &mut handler.timeout, &handler.peer.account).await;
    let Received { body, held: _held } = received.or_else(|error| handler.finish(Err(error.into())))?;
    let answering = match admitted.route {
        GrpcRoute::Cache(method) => admitted.handler.serve(method, admitted.encoding, body),
        _ => admitted.call_other(others, uri, Body::new(Full::new(body))),
    };
    Ok(answering.await)
}

impl Admitted {
    fn call_other(self, mut others: Routes, uri: Uri, body: Body) -> Answering {
        let mut request = bare_request(self.encoding, body);
        *request.uri_mut() = uri;
        request.extensions_mut().insert(self.handler.identity);
        Box::pin(others.call(request).unwrap_or_else(|never| match never {}))
    }
}
