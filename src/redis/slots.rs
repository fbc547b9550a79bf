//! Which of a cluster's nodes holds each slot. It is read again in the background, while commands go on.

use super::context::Context;
use super::endpoint::{Endpoint, NodeAddress};
use super::failure::Failure;
use super::nodes::Nodes;
use crate::clock::Moment;
use crate::socket::without_brackets;
use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, FutureExt, Shared, select_ok};
use parking_lot::Mutex;
use redis::cluster_routing::Slot;
use redis::{FromRedisValue, Value};
use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

const REFRESH_EVERY: Duration = Duration::from_millis(50);
/// Several nodes are asked at once, so that one which hangs delays nothing.
const NODES_ASKED: usize = 6;

/// The library works out a key's slot, but does not tell its number.
static NUMBERS: LazyLock<HashMap<Slot, u16>> =
    LazyLock::new(|| (0..).map_while(|number| Some((Slot::new(number)?, number))).collect());

type SlotsRefresh = Shared<BoxFuture<'static, Result<(), Failure>>>;

pub struct Slots {
    nodes: Nodes,
    ranges: ArcSwap<Vec<Range>>,
    /// With the time at which it began.
    last_refresh: Mutex<Option<(SlotsRefresh, Moment)>>,
}

struct Range {
    slots: RangeInclusive<u16>,
    primary: NodeAddress,
    replicas: Vec<NodeAddress>,
}

impl Slots {
    pub fn new(seeds: Vec<Endpoint>, context: &Arc<Context>) -> Result<Arc<Self>, String> {
        if seeds.iter().any(|seed| seed.address().is_none()) {
            return Err("redis.cluster.urls: a cluster cannot be reached over a Unix socket".into());
        }
        let nodes = Nodes::new(seeds.into(), 1, context);
        Ok(Arc::new(Self { nodes, ranges: ArcSwap::default(), last_refresh: Mutex::default() }))
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// As last read.
    pub fn known_owner(&self, key: &[u8]) -> Option<NodeAddress> {
        let slot = NUMBERS[&Slot::for_key(key)];
        self.ranges.load().iter().find(|range| range.slots.contains(&slot)).map(|range| range.primary.clone())
    }

    pub async fn owner(self: &Arc<Self>, key: &[u8]) -> Result<NodeAddress, Failure> {
        if let Some(owner) = self.known_owner(key) {
            return Ok(owner);
        }
        self.refresh().await?;
        self.known_owner(key).ok_or_else(|| Failure::Unreachable("no node of the cluster holds the key's slot".into()))
    }

    pub fn is_primary(&self, address: &NodeAddress) -> bool {
        self.ranges.load().iter().any(|range| range.primary == *address)
    }

    pub fn refresh_in_background(self: &Arc<Self>) {
        drop(self.refresh());
    }

    /// Starts a refresh, unless one is running or has only just run. It goes on if the future is dropped.
    pub fn refresh(self: &Arc<Self>) -> SlotsRefresh {
        let mut last = self.last_refresh.lock();
        if let Some((refresh, began)) = &*last
            && (refresh.peek().is_none() || began.elapsed() < REFRESH_EVERY)
        {
            return refresh.clone();
        }
        let refresh = self.clone().read().boxed().shared();
        tokio::spawn(refresh.clone());
        *last = Some((refresh.clone(), Moment::now()));
        refresh
    }

    /// The first answer counts. If it is outdated, a redirection or a failure leads to another refresh.
    async fn read(self: Arc<Self>) -> Result<(), Failure> {
        let mut known: BTreeSet<_> = self.nodes.seeds().collect();
        for range in self.ranges.load().iter() {
            known.extend(range.replicas.iter().chain([&range.primary]).cloned());
        }
        let asked = fastrand::choose_multiple(known.iter(), NODES_ASKED);
        let (ranges, _) = select_ok(asked.into_iter().map(|address| self.ask(address, &known).boxed())).await?;
        self.ranges.store(Arc::new(ranges));
        Ok(())
    }

    async fn ask(&self, address: &NodeAddress, known: &BTreeSet<NodeAddress>) -> Result<Vec<Range>, Failure> {
        let connection = self.nodes.connection(address, |other| known.contains(other)).await?;
        let rows: Vec<Vec<Value>> = connection.send(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let ranges: Vec<_> = rows.iter().filter_map(|row| parse_range(row, address)).collect();
        if ranges.is_empty() {
            return Err(Failure::Unreachable("the cluster has no slots with a known node".into()));
        }
        Ok(ranges)
    }
}

/// A row of `CLUSTER SLOTS`: the first slot, the last, the primary, and then its replicas.
fn parse_range(row: &[Value], asked: &NodeAddress) -> Option<Range> {
    let number = |value| u16::from_redis_value_ref(value).ok();
    let address = |node: &Value| {
        let [host, port, ..] = node.as_sequence()? else { return None };
        let host = Option::<String>::from_redis_value_ref(host).ok()?.unwrap_or_default();
        announced(&host, u16::from_redis_value_ref(port).ok()?, asked)
    };
    let [first, last, primary, replicas @ ..] = row else { return None };
    let replicas = replicas.iter().filter_map(address).collect();
    Some(Range { slots: number(first)?..=number(last)?, primary: address(primary)?, replicas })
}

/// An address as the node `by` told it. No host stands for that node's own, and `?` for one that it does not know.
pub fn announced(host: &str, port: u16, by: &NodeAddress) -> Option<NodeAddress> {
    match host {
        "?" => None,
        "" => Some((by.0.clone(), port)),
        _ => Some((without_brackets(host).into(), port)),
    }
}
