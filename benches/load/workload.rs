//! Which calls to make.

use std::collections::HashMap;
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Get,
    BatchGet,
    MultiGet,
    Invalidate,
}

impl Method {
    pub fn path(self) -> &'static str {
        match self {
            Self::Get => "/cachegate.v1.CacheService/Get",
            Self::BatchGet => "/cachegate.v1.CacheService/BatchGet",
            Self::MultiGet => "/cachegate.v1.CacheService/MultiGet",
            Self::Invalidate => "/cachegate.v1.CacheService/Invalidate",
        }
    }
}

pub struct Call {
    pub method: Method,
    /// The `id` that each key's row must start with.
    pub ids: Vec<String>,
    pub started: Instant,
    /// Of the reply.
    pub body: Vec<u8>,
}

/// The command line's `NAME=VALUE` pairs.
pub struct Options(pub HashMap<String, String>);

impl Options {
    pub fn number(&self, name: &str) -> u64 {
        self.0[name].parse().expect("a whole number")
    }
}

enum Order {
    Zipf,
    Uniform,
    /// Each key exactly once, in a scattered order.
    Once,
    Trace(Vec<u64>),
}

pub struct Workload {
    pub token: Option<String>,
    namespaces: Vec<String>,
    /// What stands before and after the id in a key.
    template: (String, String),
    batch: u64,
    multi_get: bool,
    first: u64,
    keys: u64,
    order: Order,
    invalidate_percent: u64,
    /// Keys a second, or 0 for no limit.
    rate: u64,
    began: Instant,
    issued: u64,
    random: u64,
}

impl Workload {
    pub fn new(options: &Options) -> Self {
        let order = match options.0["order"].as_str() {
            "zipf" => Order::Zipf,
            "uniform" => Order::Uniform,
            "once" => Order::Once,
            file => {
                let trace = std::fs::read_to_string(file).expect("an order, or a file of ids");
                Order::Trace(trace.lines().map(|id| id.parse().expect("an id")).collect())
            }
        };
        let (before, after) = options.0["template"].split_once("{}").expect("a template with {}");
        Self {
            token: Some(options.0["token"].clone()).filter(|token| !token.is_empty()),
            namespaces: options.0["namespaces"].split(',').map(String::from).collect(),
            template: (before.into(), after.into()),
            batch: options.number("batch"),
            multi_get: options.number("multi_get") == 1,
            first: options.number("first"),
            keys: options.number("keys"),
            order,
            invalidate_percent: options.number("invalidate_percent"),
            rate: options.number("rate"),
            began: Instant::now(),
            issued: 0,
            random: 0x9e37_79b9_7f4a_7c15,
        }
    }

    pub fn usual_method(&self) -> Method {
        match (self.invalidate_percent, self.batch) {
            (100, _) => Method::Invalidate,
            (_, 1) => Method::Get,
            _ if self.multi_get => Method::MultiGet,
            _ => Method::BatchGet,
        }
    }

    pub fn is_due(&self) -> bool {
        self.rate == 0 || (self.issued as f64) < self.began.elapsed().as_secs_f64() * self.rate as f64
    }

    /// The call and its request, if one is due and keys are left. A connection's first call has the usual method.
    pub fn next_call(&mut self, first: bool) -> Option<(Call, Vec<u8>)> {
        if !self.is_due() {
            return None;
        }
        let writes = !first && self.invalidate_percent > 0 && self.next_random() % 100 < self.invalidate_percent;
        let method = if writes { Method::Invalidate } else { self.usual_method() };
        let ids: Vec<_> = (0..self.batch).map_while(|_| self.next_id()).collect();
        let namespace_of = |id: u64| &self.namespaces[id as usize % self.namespaces.len()];
        let names: Vec<_> = ids.iter().map(u64::to_string).collect();
        let key_of = |name| [self.template.0.as_str(), name, &self.template.1];
        let mut message = vec![0; 5];
        let first_namespace = namespace_of(*ids.first()?);
        if method == Method::MultiGet {
            for (id, name) in ids.iter().zip(&names) {
                let start = message.len();
                message.extend([0x0a, 0]);
                put_text(&mut message, 1, &[namespace_of(*id)]);
                put_text(&mut message, 2, &key_of(name));
                message[start + 1] = (message.len() - start - 2) as u8;
            }
        } else {
            put_text(&mut message, 1, &[first_namespace]);
            names.iter().for_each(|name| put_text(&mut message, 2, &key_of(name)));
        }
        let length = message.len() as u32 - 5;
        message[1..5].copy_from_slice(&length.to_be_bytes());
        Some((Call { method, ids: names, started: Instant::now(), body: Vec::new() }, message))
    }

    fn next_random(&mut self) -> u64 {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        self.random
    }

    fn next_id(&mut self) -> Option<u64> {
        self.issued += 1;
        let random = self.next_random();
        let rank = match &self.order {
            Order::Trace(ids) => return ids.get(self.issued as usize - 1).copied(),
            Order::Once if self.issued > self.keys => return None,
            Order::Once => self.issued,
            Order::Uniform => random % self.keys,
            Order::Zipf => (self.keys as f64).powf((random >> 11) as f64 / (1u64 << 53) as f64) as u64,
        };
        Some(rank * 1_000_003 % self.keys + self.first)
    }
}

/// A protobuf string of under 128 bytes.
fn put_text(message: &mut Vec<u8>, field: u8, pieces: &[&str]) {
    message.extend([field << 3 | 2, pieces.iter().map(|piece| piece.len() as u8).sum()]);
    pieces.iter().for_each(|piece| message.extend(piece.as_bytes()));
}
