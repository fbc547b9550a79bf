//! What a request's method, path and headers ask for.

use super::reply::HttpProblem;
use crate::error::Error;
use crate::inbound::names_loopback;
use crate::key::KeyRules;
use http::Method;
use http::header::{HOST, ORIGIN};
use http::request::Parts;
use percent_encoding::percent_decode_str;
use std::borrow::Cow;

#[derive(Clone, Copy)]
pub enum Operation {
    Get,
    Head,
    Delete,
    Flush,
    Sync,
}

impl Operation {
    pub fn method_and_route(self) -> (&'static str, &'static str) {
        const ROW: &str = "/v1/{namespace}/{key}";
        match self {
            Self::Get => ("GET", ROW),
            Self::Head => ("HEAD", ROW),
            Self::Delete => ("DELETE", ROW),
            Self::Flush => ("POST", "/v1/{namespace}:flush"),
            Self::Sync => ("POST", "/v1/{namespace}:sync"),
        }
    }
}

pub struct RequestTarget<'a> {
    pub action: Operation,
    pub namespace: &'a str,
    /// These two are still percent-encoded.
    path_key: &'a str,
    query: &'a str,
}

impl<'a> RequestTarget<'a> {
    pub fn of(request: &'a Parts) -> Result<Self, HttpProblem> {
        let path = request.uri.path().strip_prefix("/v1/").ok_or(HttpProblem::NoSuchPath)?;
        let (first, path_key) = path.split_once('/').unwrap_or((path, ""));
        let query = request.uri.query().unwrap_or_default();
        let (namespace, action) = match (first.split_once(':'), &request.method) {
            (None, &Method::GET) => (first, Operation::Get),
            (None, &Method::HEAD) => (first, Operation::Head),
            (None, &Method::DELETE) => (first, Operation::Delete),
            (None, _) => return Err(HttpProblem::WrongMethod { allowed: "GET, HEAD, DELETE" }),
            (Some(_), _) if !(path_key.is_empty() && query.is_empty()) => return Err(UNKNOWN_ACTION.into()),
            (Some((namespace, "flush")), &Method::POST) => (namespace, Operation::Flush),
            (Some((namespace, "sync")), &Method::POST) => (namespace, Operation::Sync),
            (Some((_, "flush" | "sync")), _) => return Err(HttpProblem::WrongMethod { allowed: "POST" }),
            (Some(_), _) => return Err(UNKNOWN_ACTION.into()),
        };
        Ok(Self { action, namespace, path_key, query })
    }

    /// As a gRPC caller would send it.
    pub fn key(&self, rules: &KeyRules) -> Result<Cow<'a, [u8]>, Error> {
        if rules.composite && self.path_key.is_empty() {
            return Ok(object_of(self.query)?.into_bytes().into());
        }
        if !self.query.is_empty() {
            return Err(Error::InvalidKey("a query string can only stand in for a composite key; write `?` as %3F"));
        }
        decoded(self.path_key)
    }
}

const UNKNOWN_ACTION: Error =
    Error::MalformedRequest("the paths are /v1/NAMESPACE/KEY, /v1/NAMESPACE:flush and /v1/NAMESPACE:sync");

/// The JSON object of a query string. A name that is given twice is there twice, for the key's rules to refuse.
fn object_of(query: &str) -> Result<String, Error> {
    let json_of = |encoded: &str| {
        // Forms and URL libraries write a space so.
        let bytes = decoded(&encoded.replace('+', " "))?.into_owned();
        String::from_utf8(bytes).map(serde_json::Value::from).map_err(|_| Error::InvalidKey("not UTF-8"))
    };
    let mut members = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').ok_or(Error::InvalidKey("a part of the query string has no `=`"))?;
        members.push(format!("{}:{}", json_of(name)?, json_of(value)?));
    }
    Ok(format!("{{{}}}", members.join(",")))
}

fn decoded(encoded: &str) -> Result<Cow<'_, [u8]>, Error> {
    let has_two_digits = |after: &str| after.get(..2).is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()));
    if !encoded.split('%').skip(1).all(has_two_digits) {
        return Err(Error::InvalidKey("a `%` must be written as %25"));
    }
    Ok(percent_decode_str(encoded).into())
}

/// Whether it names another host than this machine, or comes from another host's page.
pub fn is_foreign(request: &Parts) -> bool {
    let is_local_page = |origin: &[u8]| {
        origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://")).is_some_and(names_loopback)
    };
    let is_local = request.headers.get_all(HOST).iter().all(|host| names_loopback(host.as_bytes()))
        && request.uri.authority().is_none_or(|host| names_loopback(host.as_str().as_bytes()))
        && request.headers.get_all(ORIGIN).iter().all(|origin| is_local_page(origin.as_bytes()));
    !is_local
}
