//! Asks the Sentinels which node is the primary.

use super::connection::Connection;
use super::context::Context;
use super::endpoint::{Endpoint, NodeAddress};
use super::failure::Failure;
use super::link::Link;
use futures_util::stream::{FuturesUnordered, StreamExt};
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone, PartialEq, Eq)]
pub struct Primary {
    pub address: NodeAddress,
    /// Sentinel raises it at each failover.
    pub config_epoch: u64,
}

pub struct Sentinels {
    master: String,
    links: Vec<Link>,
}

impl Sentinels {
    pub fn new(master: &str, endpoints: Vec<Endpoint>, context: &Arc<Context>) -> Self {
        let link = |endpoint: Endpoint| {
            let for_opening = context.clone();
            Link::new(1, context, move || {
                let (endpoint, context) = (endpoint.clone(), for_opening.clone());
                async move { Connection::to_node(&endpoint, &context).await }
            })
        };
        Self { master: master.into(), links: endpoints.into_iter().map(link).collect() }
    }

    /// The node that most Sentinels name. They learn of a failover at different times, but any two majorities
    /// share a Sentinel: once one replica has been told the new primary, no other is told the old.
    pub async fn primary(&self) -> Result<Primary, Failure> {
        let mut answers: FuturesUnordered<_> = self.links.iter().map(|link| self.ask(link)).collect();
        let (mut named, mut cause) = (Vec::new(), "they name different nodes".to_owned());
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(Some(primary)) => {
                    named.push(primary.clone());
                    if named.iter().filter(|other| **other == primary).count() * 2 > self.links.len() {
                        return Ok(primary);
                    }
                }
                Ok(None) => cause = format!("one knows no master named {:?}", self.master),
                Err(failure) => cause = failure.to_string(),
            }
        }
        Err(Failure::Unreachable(format!("no majority of the Sentinels names a primary: {cause}")))
    }

    /// `SENTINEL MASTER` has an address too, but keeps the old one until the failover's last step.
    async fn ask(&self, link: &Link) -> Result<Option<Primary>, Failure> {
        let connection = link.connection().await?;
        let command = |name| redis::cmd("SENTINEL").arg(name).arg(&self.master).clone();
        let (address, state) = (command("get-master-addr-by-name"), command("master"));
        let (address, state) =
            tokio::join!(connection.send(&address), connection.send::<HashMap<String, String>>(&state));
        let Some(address) = address? else { return Ok(None) };
        let config_epoch = state?.get("config-epoch").and_then(|epoch| epoch.parse().ok());
        let config_epoch = config_epoch.ok_or_else(|| Failure::Refused("one tells no config-epoch".into()))?;
        Ok(Some(Primary { address, config_epoch }))
    }
}
