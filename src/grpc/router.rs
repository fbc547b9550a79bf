//! Checks a call's headers before any of its body is kept, and hands it to its service.

use super::admin::Admin;
use super::auth::{Auth, Grant, Identity};
use super::cache::Handler;
use super::health::Health;
use super::memory::Account;
use super::reply::Reply;
use super::request::{MAX_REQUEST_BYTES, Received, parse_timeout};
use crate::engine::{Engine, MAX_GET_KEYS, MAX_INVALIDATE_KEYS};
use crate::pb::wire::cache_service_server::{CacheServiceServer, SERVICE_NAME};
use crate::pb::{self, admin_service_server::AdminServiceServer};
use crate::telemetry::Trace;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use std::convert::Infallible;
use std::sync::Arc;
use tonic::{Status, body::Body, service::Routes};
use tower_service::Service;

/// For every service but `CacheService`.
const MAX_OTHER_REQUEST_BYTES: usize = 4 << 10;

pub struct Services {
    pub engine: Arc<Engine>,
    pub auth: Arc<Auth>,
    others: Routes,
}

impl Services {
    pub fn new(engine: Arc<Engine>, auth: Arc<Auth>, health: &Health) -> Self {
        const BUILT_IN: &str = "the descriptors were compiled with the program";
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let limit = MAX_OTHER_REQUEST_BYTES;
        let others = Routes::new(AdminServiceServer::new(Admin(engine.clone())).max_decoding_message_size(limit))
            .add_service(health.service().max_decoding_message_size(limit))
            .add_service(reflection().build_v1().expect(BUILT_IN).max_decoding_message_size(limit))
            .add_service(reflection().build_v1alpha().expect(BUILT_IN).max_decoding_message_size(limit));
        Self { engine, auth, others: others.prepare() }
    }
}

/// What the calls of one connection share.
pub struct Peer {
    pub services: Arc<Services>,
    pub account: Arc<Account>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Cache { method: &'static str, max_keys: Option<usize> },
    Health,
    Reflection,
    Admin,
    Unknown,
}

impl Route {
    fn of(path: &str) -> Self {
        let cache = |method, max_keys| Self::Cache { method, max_keys };
        match path {
            "/cachegate.v1.CacheService/Get" => cache("Get", None),
            "/cachegate.v1.CacheService/BatchGet" => cache("BatchGet", Some(MAX_GET_KEYS)),
            "/cachegate.v1.CacheService/Invalidate" => cache("Invalidate", Some(MAX_INVALIDATE_KEYS)),
            "/cachegate.v1.CacheService/InvalidateNamespace" => cache("InvalidateNamespace", None),
            _ if path.starts_with("/cachegate.v1.AdminService/") => Self::Admin,
            _ if path.starts_with("/grpc.health.v1.Health/") => Self::Health,
            _ if path.starts_with("/grpc.reflection.") => Self::Reflection,
            _ => Self::Unknown,
        }
    }
}

/// All that is kept of a request's headers.
struct Admitted {
    route: Route,
    uri: Uri,
    encoding: Option<HeaderValue>,
    handler: Handler,
}

pub fn route(
    peer: &Arc<Peer>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Reply>, Infallible>> + use<> {
    let (head, body) = request.into_parts();
    let (admitted, account) = (admit(peer, head), peer.account.clone());
    async move {
        let response = match admitted {
            Ok(admitted) => dispatch(admitted, body, &account).await,
            Err(status) => Err(status),
        };
        Ok(Reply::wrap(response.unwrap_or_else(Status::into_http), account))
    }
}

fn admit(peer: &Arc<Peer>, head: http::request::Parts) -> Result<Admitted, Status> {
    let (mut authorization, mut timeout, mut encoding) = (None, None, None);
    for (name, value) in &head.headers {
        match name.as_str() {
            "authorization" => authorization = Some(value.as_bytes()),
            "grpc-timeout" => timeout = Some(parse_timeout(value.as_bytes())?),
            "grpc-encoding" => encoding = Some(value.clone()),
            _ => {}
        }
    }
    let (route, auth) = (Route::of(head.uri.path()), &peer.services.auth);
    // Kubernetes and load balancers probe without a token.
    let identity = if route == Route::Health { Identity::default() } else { auth.identify(authorization)? };
    let mut trace = None;
    match route {
        Route::Cache { method, .. } => trace = Trace::call(SERVICE_NAME, method, &head.headers).map(Box::new),
        Route::Admin => auth.require(identity, Grant::Admin)?,
        Route::Unknown => return Err(Status::unimplemented("no such method")),
        Route::Health | Route::Reflection => {}
    }
    let handler = Handler { peer: peer.clone(), identity, timeout, trace };
    peer.account.admit().or_else(|error| handler.finish(Err(error.into())))?;
    Ok(Admitted { route, uri: head.uri, encoding, handler })
}

async fn dispatch(admitted: Admitted, body: Incoming, account: &Arc<Account>) -> Result<Response<Body>, Status> {
    let Admitted { route, uri, encoding, mut handler } = admitted;
    let Route::Cache { max_keys, .. } = route else {
        return Box::pin(dispatch_other(route, request(uri, encoding, body), handler)).await;
    };
    let received = Received::read(body, MAX_REQUEST_BYTES, &mut handler.timeout, account).await;
    let received = received.and_then(|mut received| {
        max_keys.map_or(Ok(()), |limit| received.limit_keys(limit, account))?;
        Ok(received)
    });
    let Received { body, held: _held } = received.or_else(|error| handler.finish(Err(error.into())))?;
    // tonic allocates what a message says its length is.
    let mut service = CacheServiceServer::new(handler).max_decoding_message_size(body.len());
    let Ok(response) = service.call(request(uri, encoding, Full::new(body))).await;
    Ok(response)
}

async fn dispatch_other(route: Route, request: Request<Incoming>, handler: Handler) -> Result<Response<Body>, Status> {
    let Handler { peer, mut timeout, .. } = handler;
    let (head, body) = request.into_parts();
    let body = if route == Route::Reflection {
        Body::new(body)
    } else {
        Body::new(Full::new(Received::read(body, MAX_OTHER_REQUEST_BYTES, &mut timeout, &peer.account).await?.body))
    };
    let Ok(response) = peer.services.others.clone().call(Request::from_parts(head, body)).await;
    Ok(response)
}

fn request<B>(uri: Uri, encoding: Option<HeaderValue>, body: B) -> Request<B> {
    let mut request = Request::new(body);
    *request.uri_mut() = uri;
    if let Some(encoding) = encoding {
        request.headers_mut().insert("grpc-encoding", encoding);
    }
    request
}
