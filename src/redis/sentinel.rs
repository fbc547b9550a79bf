//! Asks the Sentinels which node is the primary.

use super::endpoint::{Address, Endpoint};
use super::link::{Link, Target};
use super::{Failure, Servers, Shared};
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use std::sync::Arc;

pub struct Sentinels {
    master: String,
    links: Vec<Link>,
}

impl Sentinels {
    pub(super) fn new(master: &str, endpoints: Vec<Endpoint>, shared: &Arc<Shared>) -> Self {
        let link = |endpoint| Link::new(Target::Primary(Servers::Standalone(endpoint)), shared);
        Self { master: master.into(), links: endpoints.into_iter().map(link).collect() }
    }

    /// The node that most Sentinels name. They learn of a failover at different times, but any two majorities
    /// share a Sentinel: once one replica has been told the new primary, no other is told the old.
    pub fn primary(&self) -> BoxFuture<'_, Result<Address, Failure>> {
        Box::pin(async {
            let mut answers: FuturesUnordered<_> = self.links.iter().map(|link| self.ask(link)).collect();
            let (mut named, mut cause) = (Vec::new(), "they name different nodes".to_owned());
            while let Some(answer) = answers.next().await {
                match answer {
                    Ok(Some(address)) => {
                        named.push(address.clone());
                        if named.iter().filter(|other| **other == address).count() * 2 > self.links.len() {
                            return Ok(address);
                        }
                    }
                    Ok(None) => cause = format!("one knows no master named {:?}", self.master),
                    Err(failure) => cause = failure.to_string(),
                }
            }
            Err(Failure::Unreachable(format!("no majority of the Sentinels names a primary: {cause}")))
        })
    }

    async fn ask(&self, link: &Link) -> Result<Option<Address>, Failure> {
        let mut command = redis::cmd("SENTINEL");
        link.connection().await?.send(command.arg("get-master-addr-by-name").arg(&self.master)).await
    }
}
