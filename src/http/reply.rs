//! Rows and problems as HTTP replies.

use crate::answer::{Answer, Freshness};
use crate::clock::Moment;
use crate::error::{CallError, Class, Error};
use crate::inbound::ReplyRoom;
use crate::policy::HttpPolicy;
use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, ETAG, GetAll, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::Full;
use xxhash_rust::xxh3::xxh3_64;

const TIER: HeaderName = HeaderName::from_static("cachegate-tier");
const FRESHNESS: HeaderName = HeaderName::from_static("cachegate-freshness");
/// More than any reply has, so that their table never grows.
const HEADERS: usize = 8;

pub type Reply = Response<Full<Bytes>>;

pub enum HttpProblem {
    Error(Error),
    Absent(Answer),
    NoSuchPath,
    WrongMethod { allowed: &'static str },
    ForeignPage,
}

impl From<Error> for HttpProblem {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<CallError> for HttpProblem {
    fn from(failure: CallError) -> Self {
        Self::Error(failure.error)
    }
}

/// `known` has the tags of the copies that the client holds.
pub fn row(
    mut answer: Answer,
    room: Option<ReplyRoom>,
    policy: HttpPolicy,
    known: GetAll<HeaderValue>,
) -> Result<Reply, HttpProblem> {
    let Some(json) = answer.json.take() else { return Err(HttpProblem::Absent(answer)) };
    let tag = format!("\"{:016x}\"", xxh3_64(&json));
    let mut known = known.iter().filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(','));
    // A proxy that compresses a reply makes its tag weak.
    let is_known = known.any(|known| known.trim() == "*" || known.trim().trim_start_matches("W/") == tag);
    let mut reply = match room {
        _ if is_known => empty(StatusCode::NOT_MODIFIED),
        Some(room) => with_body(StatusCode::OK, "application/json", Bytes::from_owner(InRoom { json, _room: room })),
        None => with_body(StatusCode::OK, "application/json", json),
    };
    reply.headers_mut().insert(ETAG, tag.try_into().expect("digits and quotes fit a header"));
    reply.headers_mut().insert(CACHE_CONTROL, cache_control(&answer, policy));
    describe(&mut reply, &answer);
    Ok(reply)
}

fn cache_control(answer: &Answer, policy: HttpPolicy) -> HeaderValue {
    let is_fresh = answer.freshness == Freshness::Fresh;
    let may_be_kept = is_fresh && !policy.max_age.is_zero();
    let seconds = if may_be_kept { policy.max_age.min(answer.expires_at.since(Moment::now())).as_secs() } else { 0 };
    match (seconds, policy.public && is_fresh) {
        (0, false) => HeaderValue::from_static("private, no-cache"),
        (0, true) => HeaderValue::from_static("public, no-cache"),
        (_, is_public) => {
            let scope = if is_public { "public" } else { "private" };
            format!("{scope}, max-age={seconds}").try_into().expect("letters and digits fit a header")
        }
    }
}

fn describe(reply: &mut Reply, answer: &Answer) {
    reply.headers_mut().insert(TIER, HeaderValue::from_static(answer.tier.name()));
    reply.headers_mut().insert(FRESHNESS, HeaderValue::from_static(answer.freshness.name()));
}

/// A large row, which keeps its room until it has been written.
struct InRoom {
    json: Bytes,
    _room: ReplyRoom,
}

impl AsRef<[u8]> for InRoom {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

pub fn done() -> Reply {
    empty(StatusCode::NO_CONTENT)
}

/// As RFC 9457 has it, with the `reason` that the other protocols give.
pub fn problem(problem: HttpProblem) -> Reply {
    let (status, reason, detail) = match &problem {
        HttpProblem::Error(error) => (status_of(*error), error.reason(), error.to_string()),
        HttpProblem::Absent(_) => (StatusCode::NOT_FOUND, "ABSENT", "there is no such row".into()),
        HttpProblem::NoSuchPath => (StatusCode::NOT_FOUND, "NO_SUCH_PATH", "rows are at /v1/NAMESPACE/KEY".into()),
        HttpProblem::WrongMethod { allowed } => {
            (StatusCode::METHOD_NOT_ALLOWED, "WRONG_METHOD", format!("this path takes {allowed}"))
        }
        HttpProblem::ForeignPage => {
            let detail = "without `auth`, Host and Origin must name localhost or a loopback address";
            (StatusCode::FORBIDDEN, "FOREIGN_HOST", detail.into())
        }
    };
    let title = status.canonical_reason();
    let body = serde_json::json!({"title": title, "status": status.as_u16(), "reason": reason, "detail": detail});
    let mut reply = with_body(status, "application/problem+json", format!("{body}\n").into());
    reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    match problem {
        HttpProblem::Absent(answer) => describe(&mut reply, &answer),
        HttpProblem::WrongMethod { allowed } => {
            _ = reply.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed))
        }
        HttpProblem::Error(Error::Unauthenticated) => {
            reply.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        _ => {}
    }
    reply
}

fn status_of(error: Error) -> StatusCode {
    match error.class() {
        // 404 is kept for "no such row", which a client must be able to trust.
        Class::InvalidArgument | Class::FailedPrecondition | Class::NotFound => StatusCode::BAD_REQUEST,
        Class::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        // Asking more slowly, as 429 would say, makes no row smaller.
        Class::ResourceExhausted => StatusCode::INTERNAL_SERVER_ERROR,
        Class::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        Class::Unauthenticated => StatusCode::UNAUTHORIZED,
        Class::PermissionDenied => StatusCode::FORBIDDEN,
    }
}

fn empty(status: StatusCode) -> Reply {
    let mut reply = Reply::default();
    *reply.status_mut() = status;
    reply.headers_mut().reserve(HEADERS);
    reply
}

fn with_body(status: StatusCode, content_type: &'static str, body: Bytes) -> Reply {
    let mut reply = empty(status);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    // A row is users' text, which no browser must take for a page.
    reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    *reply.body_mut() = Full::new(body);
    reply
}
