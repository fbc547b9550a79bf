//! Hot keys and big keys.

use crate::support::database::Database;
use crate::support::gateway::{Gateway, PRODUCT, shop_config};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::shop::{Shop, name};
use cachegate::config::Driver;
use cachegate::pb::Tier;

fn visible() -> String {
    PRODUCT.replace("type: int", "type: int, visible: true")
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn a_hot_key_is_listed_and_costs_redis_nothing() {
    let shop = Shop::open().await;
    let gateway = Gateway::start(&(shop.origin() + &shop.redis.config()), &[("product", &visible())]).await;
    let keys = || (0..1_000).map(|index| if index % 3 == 0 { index } else { 7 });
    gateway.batch_get("product", keys()).await.unwrap();
    eventually("all is filled", async || shop.redis.call::<Vec<String>>("KEYS cachegate:t:*").await.is_empty()).await;
    let before = shop.redis.calls("mget").await;
    for _ in 0..20 {
        gateway.batch_get("product", keys()).await.unwrap();
    }
    assert_eq!(shop.redis.calls("mget").await, before);
    assert_eq!(gateway.namespace_status("product").await.hot_keys[0].key, "7");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn big_rows_come_back_exact_from_each_tier() {
    // Redis itself refuses any argument or reply much over a piece's size.
    let redis = Redis::start_with("proto-max-bulk-len 1mb\nclient-output-buffer-limit normal 3mb 0 0").await;
    let database = Database::start(Driver::Sqlite).await;
    let rows = "(1, hex(randomblob(1 << 19))), (2, hex(randomblob(1 << 24))), (3, hex(zeroblob(100000)))";
    database
        .execute(&format!("CREATE TABLE product (id INTEGER PRIMARY KEY, name); INSERT INTO product VALUES {rows}"))
        .await;
    let (config, policy) = (shop_config(&database.url()) + &redis.config(), visible() + "max_value_size: 64MiB");
    let start = async || Gateway::start(&config, &[("product", &policy)]).await;
    let (first, second) = (start().await, start().await);
    let assert_exact = async |gateway: &Gateway, id: u64, tier| {
        let expected = database.rows(&format!("SELECT name FROM product WHERE id = {id}")).await;
        let answer = gateway.get("product", id).await.unwrap();
        assert!(answer.json == format!(r#"{{"id":{id},"name":"{}"}}"#, expected[0][0]), "row {id} differs");
        assert_eq!(answer.tier(), tier, "row {id}");
    };
    for id in 1..=3 {
        assert_exact(&first, id, Tier::Origin).await;
        redis.filled("product", id).await;
        assert_exact(&second, id, Tier::L2).await;
        assert_exact(&second, id, Tier::L1).await;
    }
    assert!(redis.call::<u64>("STRLEN cachegate:e:product:3").await < 2_000);
    assert!(redis.call::<u64>("HSTRLEN cachegate:p:product:2 0").await <= 512 << 10);
    let listed: Vec<_> = first.namespace_status("product").await.big_keys.into_iter().map(|big| big.key).collect();
    assert_eq!(listed, ["2", "1", "3"]);

    for damage in ["HDEL cachegate:p:product:1 1", "HSET cachegate:p:product:1 1 other"] {
        eventually("the fill is done", async || !redis.call::<bool>("EXISTS cachegate:t:product:1").await).await;
        redis.run(damage).await;
        let third = start().await;
        assert_exact(&third, 1, Tier::Origin).await;
        eventually("the fill is done", async || !redis.call::<bool>("EXISTS cachegate:t:product:1").await).await;
    }
    first.invalidate("product", 1..=3).await.unwrap();
    assert_eq!(redis.call::<Vec<String>>("KEYS cachegate:?:*").await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn an_oversized_row_is_read_once_until_it_is_invalidated() {
    let shop = Shop::open().await;
    shop.rename(7, &"x".repeat(2_000)).await;
    let replicas = [shop.replica("max_value_size: 1KiB").await, shop.replica("max_value_size: 1KiB").await];
    let before = shop.database.queries().await;
    for replica in replicas.iter().cycle().take(20) {
        assert_eq!(replica.get("product", 7).await.unwrap_err().code(), tonic::Code::ResourceExhausted);
    }
    assert_eq!(shop.database.queries().await - before, 1);
    shop.rename(7, "small").await;
    replicas[0].invalidate("product", [7]).await.unwrap();
    assert_eq!(name(&replicas[1].get("product", 7).await.unwrap()), "small");
}
