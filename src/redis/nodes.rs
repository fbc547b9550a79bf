//! A link to each of a cluster's nodes, so that one which fails takes no other's connections with it.

use super::connection::Connection;
use super::context::Context;
use super::endpoint::{Endpoint, NodeAddress};
use super::failure::Failure;
use super::link::Link;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

pub struct Nodes {
    /// From the config. Nodes that it does not name are logged in to as the first one is.
    seeds: Arc<[Endpoint]>,
    connections_each: u32,
    links: Mutex<HashMap<NodeAddress, Arc<Link>>>,
    context: Arc<Context>,
}

impl Nodes {
    pub fn new(seeds: Arc<[Endpoint]>, connections_each: u32, context: &Arc<Context>) -> Self {
        Self { seeds, connections_each, links: Mutex::default(), context: context.clone() }
    }

    /// The same nodes, over other connections.
    pub fn separate(&self, connections_each: u32) -> Self {
        Self::new(self.seeds.clone(), connections_each, &self.context)
    }

    pub fn seeds(&self) -> impl Iterator<Item = NodeAddress> {
        self.seeds.iter().filter_map(Endpoint::address)
    }

    pub fn endpoint(&self, address: &NodeAddress) -> Endpoint {
        let seed = self.seeds.iter().find(|seed| seed.address().as_ref() == Some(address));
        seed.unwrap_or(&self.seeds[0]).at(address.clone())
    }

    /// A new node makes it close the links to those that are no longer needed.
    pub async fn connection(
        &self,
        address: &NodeAddress,
        is_needed: impl Fn(&NodeAddress) -> bool,
    ) -> Result<Connection, Failure> {
        let link = {
            let mut links = self.links.lock();
            if !links.contains_key(address) {
                links.retain(|other, _| is_needed(other));
                links.insert(address.clone(), Arc::new(self.link_to(address)));
            }
            links[address].clone()
        };
        link.connection().await
    }

    fn link_to(&self, address: &NodeAddress) -> Link {
        let (endpoint, context) = (self.endpoint(address), self.context.clone());
        Link::new(self.connections_each, &self.context, move || {
            let (endpoint, context) = (endpoint.clone(), context.clone());
            async move { Connection::to_node(&endpoint, &context).await }
        })
    }
}
