//! The promises, over each protocol.

use crate::support::caller::{Caller, Protocol, Write};
use crate::support::database::Database;
use crate::support::gateway::{EVERY_PROTOCOL, Gateway, PRODUCT, shop_config};
use crate::support::process::eventually;
use crate::support::shop::{Shop, lease_becomes};
use crate::support::sqlite::{self, sized_row};
use cachegate::config::Driver;
use futures_util::future::join_all;

over_each_protocol!(
    #[ignore = "needs Redis and MariaDB"]
    an_invalidation_is_final_on_every_replica
);
over_each_protocol!(
    #[ignore = "needs Redis and MariaDB"]
    misses_share_one_query_and_outlast_redis
);
over_each_protocol!(
    #[ignore = "needs Redis and MariaDB"]
    a_failure_is_not_an_absence_and_stays_where_it_is
);
over_each_protocol!(memory_is_bounded_under_large_rows);
over_each_protocol!(an_answer_is_what_the_query_returns);
over_each_protocol!(a_followed_change_needs_no_invalidate);

fn row(id: u64, name: &str) -> Result<Option<String>, String> {
    Ok(Some(format!(r#"{{"id":{id},"name":"{name}"}}"#)))
}

async fn replica(shop: &Shop) -> Gateway {
    shop.replica_with(&(shop.redis.config() + EVERY_PROTOCOL), "").await
}

async fn an_invalidation_is_final_on_every_replica(protocol: Protocol) {
    let shop = Shop::open().await;
    let replicas = [replica(&shop).await, replica(&shop).await];
    let [mut writer, mut reader] = replicas.each_ref().map(|replica| Caller::new(replica, protocol));
    for (id, what) in [(7, Write::Invalidate("7")), (8, Write::Flush)] {
        let slow_load = shop.hold_load(&replicas[1], id).await;
        shop.rename(id, "new").await;
        writer.write("product", what).await.unwrap();
        shop.gate.release();
        slow_load.await.unwrap();
        assert_eq!(
            [reader.get("product", id).await, writer.get("product", id).await],
            [row(id, "new"), row(id, "new")]
        );
    }
    assert_eq!(reader.get("product", 5_000).await, Ok(None));
    shop.rename(5_000, "added").await;
    writer.write("product", Write::Invalidate("5000")).await.unwrap();
    assert_eq!(reader.get("product", 5_000).await, row(5_000, "added"));
}

async fn misses_share_one_query_and_outlast_redis(protocol: Protocol) {
    let mut shop = Shop::open().await;
    let replicas = [replica(&shop).await, replica(&shop).await];
    let before = shop.database.queries().await;
    shop.gate.hold_replies_containing("product 7");
    let callers = replicas.iter().cycle().take(40).map(|replica| Caller::new(replica, protocol));
    let gets = join_all(callers.map(async |mut caller| caller.get("product", 7).await));
    let (rows, ()) = tokio::join!(gets, async {
        shop.gate.reply_held().await;
        shop.gate.release();
    });
    assert_eq!((rows, shop.database.queries().await - before), (vec![row(7, "product 7"); 40], 1));

    shop.redis.process.kill();
    lease_becomes(&replicas[0], false).await;
    let mut caller = Caller::new(&replicas[0], protocol);
    assert_eq!(
        [caller.get("product", 7).await, caller.get("product", 8).await],
        [row(7, "product 7"), row(8, "product 8")]
    );
    assert_eq!(caller.write("product", Write::Invalidate("7")).await.unwrap_err(), "INVALIDATION_UNCONFIRMED");
}

async fn a_failure_is_not_an_absence_and_stays_where_it_is(protocol: Protocol) {
    let shop = Shop::open().await;
    let policies = [("product", &*format!("{PRODUCT}fallback: {{}}")), ("slow", PRODUCT)];
    let gateway =
        Gateway::start(&(shop.origin() + "    breaker: {probe_every: 50ms}\n" + EVERY_PROTOCOL), &policies).await;
    let (mut waiting, mut caller) = (Caller::new(&gateway, protocol), Caller::new(&gateway, protocol));
    shop.gate.hold_replies_containing("product 900");
    let (slow, ()) = tokio::join!(waiting.get("slow", 900), async {
        shop.gate.reply_held().await;
        assert_eq!(caller.get("product", 1).await, row(1, "product 1"));
        shop.gate.cut();
    });
    for failed in [slow, caller.get("product", 2).await] {
        assert!(["ORIGIN_DOWN", "BREAKER_OPEN"].contains(&&*failed.unwrap_err()));
    }
    assert_eq!(caller.get("product", 1).await, row(1, "product 1"));
    shop.gate.heal();
    eventually("the origin is back", async || caller.get("product", 3).await.is_ok()).await;
    assert_eq!(caller.get("product", 2).await, row(2, "product 2"));
}

async fn memory_is_bounded_under_large_rows(protocol: Protocol) {
    let (_database, setup) = sqlite::shop(&format!("l1: {{capacity: 16MiB}}\n{EVERY_PROTOCOL}")).await;
    let gateway = setup.start().await;
    // Each reply alone is within the bound, and all of them together are not.
    let read = async |first: usize| {
        let sizes = (0..12).map(|index| (1 << 20) + (first + index) % 4);
        let keys: Vec<_> = sizes.clone().map(|size| size.to_string()).collect();
        let answers = Caller::new(&gateway, protocol).read("sized", &keys).await.unwrap();
        assert!(answers.into_iter().map(|answer| answer.json).eq(sizes.map(sized_row)));
    };
    join_all((0..12).map(read)).await;
    gateway.assert_memory_bounded(16, 0);
}

async fn an_answer_is_what_the_query_returns(protocol: Protocol) {
    let (_database, setup) = sqlite::shop(EVERY_PROTOCOL).await;
    let parts = "{parts: [{name: a, type: int}, {name: b, type: string}]}";
    let gateway = setup
        .policy("echo", "origin: shop\nquery: SELECT :key AS text\nkey: {type: string}")
        .policy("pair", &format!("origin: shop\nquery: SELECT :a AS a, :b AS b\nkey: {parts}"))
        .policy("first", "origin: shop\nquery: SELECT id FROM product WHERE id < 3\nresult: many")
        .policy("list", &format!("{PRODUCT}result: many"))
        .policy("small", &format!("{PRODUCT}max_value_size: 5B"))
        .policy("several", &PRODUCT.replace("id = :key", "id > :key"))
        .start()
        .await;
    let mut caller = Caller::new(&gateway, protocol);
    for key in ["a:b:c", "a/b?c#d", "1+1 = 100%", "line\r\n$3\r\n", "..", "é🍣\"'", &"k".repeat(1024)] {
        assert_eq!(caller.get("echo", key).await, Ok(Some(serde_json::json!({"text": key}).to_string())));
    }
    for (namespace, key, expected) in [
        ("product", "007", Ok(Some(r#"{"id":7,"name":"product 7"}"#))),
        ("product", "0", Ok(None)),
        ("pair", r#"{"b":"x:y","a":1}"#, Ok(Some(r#"{"a":1,"b":"x:y"}"#))),
        ("first", "", Ok(Some(r#"[{"id":1},{"id":2}]"#))),
        ("list", "5000", Ok(Some("[]"))),
        ("product", "seven", Err("INVALID_KEY")),
        ("product", "", Err("INVALID_KEY")),
        ("echo", &"k".repeat(1025), Err("INVALID_KEY")),
        ("nowhere", "1", Err("UNKNOWN_NAMESPACE")),
        ("small", "1", Err("ROW_TOO_LARGE")),
        ("several", "1", Err("SEVERAL_ROWS")),
    ] {
        let expected = expected.map(|json| json.map(String::from)).map_err(String::from);
        assert_eq!(caller.get(namespace, key).await, expected, "{namespace} {key:.20}");
    }
    assert_eq!(caller.write("product", Write::Invalidate("seven")).await.unwrap_err(), "INVALID_KEY");
    assert_eq!(caller.write("product", Write::Sync).await.unwrap_err(), "NOT_FOLLOWED");
}

async fn a_followed_change_needs_no_invalidate(protocol: Protocol) {
    let database = Database::start(Driver::Sqlite).await;
    database.create_products(10).await;
    let config = shop_config(&database.url()) + "    follow: {max_lag: 60s}\n" + EVERY_PROTOCOL;
    let gateway = Gateway::start(&config, &[("product", PRODUCT)]).await;
    let mut caller = Caller::new(&gateway, protocol);
    for (round, namespace) in ["product", ""].into_iter().cycle().take(20).enumerate() {
        database.execute(&format!("UPDATE product SET name = '{round}'")).await;
        caller.write(namespace, Write::Sync).await.unwrap();
        assert_eq!(caller.get("product", 7).await, row(7, &round.to_string()));
    }
    database.execute("UPDATE product SET name = 'unasked'").await;
    eventually("the change is seen", async || caller.get("product", 7).await == row(7, "unasked")).await;
}
