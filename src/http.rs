//! HTTP/1.1, on hyper. A `request` is read as a call, and its `reply` tells a cache in front what it may do.

mod reply;
mod request;

use crate::answer::Answer;
use crate::engine::{Accepts, Call, Get};
use crate::inbound::{Activity, Backend, Connection, Grant, Invalidation, Metered, Peer, Protocol, invalidate, read};
use crate::telemetry::Trace;
use http::header::{AUTHORIZATION, IF_NONE_MATCH, VARY};
use http::{HeaderValue, request::Parts};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use reply::{HttpProblem, Reply};
use request::{Operation, RequestTarget};
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;

const MAX_HEADER_BYTES: usize = 16 << 10;

pub struct Server {
    pub backend: Backend,
    pub is_loopback: bool,
}

impl Protocol for Server {
    const ALPN: &[&[u8]] = &[b"http/1.1"];

    fn serve(&self, connection: Connection) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let Connection { socket, account, activity, .. } = connection;
        let peer = self.backend.peer(&account);
        // Nothing else then keeps a web page in a browser on this machine away.
        let refuses_foreign_pages = self.is_loopback && !peer.auth.needs_token();
        let caller = Arc::new(Caller { peer, activity: activity.clone(), refuses_foreign_pages });
        let service = service_fn(move |request: http::Request<_>| {
            let caller = caller.clone();
            async move { Ok::<_, Infallible>(caller.respond(&request.into_parts().0).await) }
        });
        let socket = TokioIo::new(Metered { socket, account, activity: activity.clone() });
        async move {
            let mut http = http1::Builder::new();
            http.max_buf_size(MAX_HEADER_BYTES).half_close(true);
            let (mut serving, mut is_leaving) = (pin!(http.serve_connection(socket, service)), false);
            let serving = poll_fn(|cx| {
                activity.register(cx.waker());
                if !is_leaving && activity.is_asked_to_leave() {
                    is_leaving = true;
                    serving.as_mut().graceful_shutdown();
                }
                serving.as_mut().poll(cx)
            });
            serving.await.map_err(io::Error::other)
        }
    }
}

struct Caller {
    peer: Peer,
    activity: Arc<Activity>,
    refuses_foreign_pages: bool,
}

impl Caller {
    async fn respond(&self, request: &Parts) -> Reply {
        self.activity.note_greeting();
        self.activity.note_call();
        let target = RequestTarget::of(request);
        let trace = target.as_ref().ok().and_then(|target| {
            let (method, route) = target.action.method_and_route();
            let attributes = [("http.request.method", method), ("http.route", route)];
            Trace::call(Some(&request.headers), || format!("{method} {route}"), attributes)
        });
        let outcome = self.run(request, target, trace.as_ref()).await;
        if let (Some(trace), Err(HttpProblem::Error(error))) = (&trace, &outcome) {
            trace.note_errors([*error]);
        }
        let mut reply = outcome.unwrap_or_else(reply::problem);
        if let Some(trace) = trace {
            trace.note_number("http.response.status_code", reply.status().as_u16().into());
        }
        if self.peer.auth.needs_token() {
            reply.headers_mut().insert(VARY, HeaderValue::from_static("Authorization"));
        }
        reply
    }

    async fn run(
        &self,
        request: &Parts,
        target: Result<RequestTarget<'_>, HttpProblem>,
        trace: Option<&Trace>,
    ) -> Result<Reply, HttpProblem> {
        let peer = &self.peer;
        if self.refuses_foreign_pages && request::is_foreign(request) {
            return Err(HttpProblem::ForeignPage);
        }
        let identity = peer.auth.identify(request.headers.get(AUTHORIZATION).map(HeaderValue::as_bytes))?;
        let (target, _held) = (target?, peer.account.admit_calls(1, 1)?);
        let namespace = target.namespace.as_bytes();
        // The grant comes first, since a caller without one is not told whether the namespace exists.
        let policy_under = |grant| peer.auth.require(identity, grant).and_then(|()| peer.engine.policy(namespace));
        let (key, keys);
        let what = match target.action {
            Operation::Get | Operation::Head => {
                let policy = policy_under(Grant::Read(namespace))?;
                let key = target.key(&policy.key)?;
                let (gets, mut results) =
                    ([Get { namespace, key: &key, accepts: Accepts::ANY_ROW }], [Ok(Answer::default())]);
                let room = read(peer, identity, &gets, Call { trace, ..Call::default() }, &mut results).await?;
                let [result] = results;
                return reply::row(result?, room, policy.http, request.headers.get_all(IF_NONE_MATCH));
            }
            Operation::Delete => {
                key = target.key(&policy_under(Grant::Invalidate(namespace))?.key)?;
                keys = [&*key];
                Invalidation::Keys(&keys)
            }
            Operation::Flush => Invalidation::Namespace,
            Operation::Sync => Invalidation::Sync,
        };
        Box::pin(invalidate(peer, identity, namespace, what)).await?;
        Ok(reply::done())
    }
}
