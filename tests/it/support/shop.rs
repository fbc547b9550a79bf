//! A product table on MariaDB behind a gate, and a Redis, for gateways to share.

use super::database::Database;
use super::gateway::{Gateway, PRODUCT, shop_config};
use super::process::eventually;
use super::proxy::Proxy;
use super::redis::{Redis, redis_config, url_of};
use cachegate::config::Driver;
use cachegate::pb::{Freshness, GetRequest, GetResponse, Tier};
use tokio::task::JoinHandle;

pub struct Shop {
    pub database: Database,
    /// Between the gateways and the database.
    pub gate: Proxy,
    pub redis: Redis,
}

impl Shop {
    pub async fn open() -> Self {
        let (database, redis) = tokio::join!(Database::start(Driver::MySql), Redis::start());
        database.create_products(1_000).await;
        Self { gate: Proxy::start(database.port()).await, database, redis }
    }

    pub fn origin(&self) -> String {
        shop_config(&self.database.url_through(self.gate.port()))
    }

    /// A replica whose `product` policy has these further lines.
    pub async fn replica(&self, policy: &str) -> Gateway {
        self.replica_with(&self.redis.config(), policy).await
    }

    /// A replica whose way to Redis the test can break.
    pub async fn replica_behind_proxy(&self, policy: &str) -> (Gateway, Proxy) {
        let proxy = Proxy::start(self.redis.port()).await;
        (self.replica_with(&redis_config(&url_of(proxy.port())), policy).await, proxy)
    }

    /// `config` is what follows the origin's fields.
    pub async fn replica_with(&self, config: &str, policy: &str) -> Gateway {
        Gateway::start(&(self.origin() + config), &[("product", &format!("{PRODUCT}{policy}"))]).await
    }

    pub async fn rename(&self, id: u64, name: &str) {
        self.database.execute(&format!("REPLACE INTO product VALUES ({id}, '{name}')")).await;
    }

    /// Returns once the database has sent the row for a Get, and the gate holds it.
    pub async fn hold_load(&self, gateway: &Gateway, id: u64) -> JoinHandle<GetResponse> {
        self.gate.hold_replies_containing(&format!("product {id}"));
        let get = spawn_get(gateway, id);
        self.gate.reply_held().await;
        get
    }
}

pub fn request(id: impl ToString) -> GetRequest {
    GetRequest { namespace: "product".into(), key: id.to_string(), ..Default::default() }
}

pub fn spawn_get(gateway: &Gateway, id: u64) -> JoinHandle<GetResponse> {
    let mut client = gateway.cache();
    tokio::spawn(async move { client.get(request(id)).await.unwrap().into_inner() })
}

/// Empty for an absent row.
pub fn name(answer: &GetResponse) -> String {
    let row: serde_json::Value = if answer.found { serde_json::from_str(&answer.json).unwrap() } else { ().into() };
    row["name"].as_str().unwrap_or_default().into()
}

/// A product's name, and how it was answered.
pub async fn read(gateway: &Gateway, id: u64) -> (String, Tier, Freshness) {
    let answer = gateway.get("product", id).await.unwrap();
    (name(&answer), answer.tier(), answer.freshness())
}

pub fn fresh(name: &str, tier: Tier) -> (String, Tier, Freshness) {
    (name.into(), tier, Freshness::Fresh)
}

pub async fn lease_becomes(gateway: &Gateway, leased: bool) {
    eventually("the lease changes", async || gateway.status().await.redis.unwrap().leased == leased).await;
}
