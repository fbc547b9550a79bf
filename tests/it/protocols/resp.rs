//! What is particular to the Redis protocol.

use crate::support::caller::Protocol;
use crate::support::database::Database;
use crate::support::gateway::{EVERY_PROTOCOL, Gateway};
use crate::support::resp::{Resp, command};
use crate::support::shop::{Shop, lease_becomes};
use crate::support::sqlite::{shop, sized_row};

const SEVEN: &str = r#"${"id":7,"name":"product 7"}"#;

async fn connect(gateway: &Gateway) -> Resp {
    Resp::connect(gateway.port_for(Protocol::Resp)).await
}

async fn start(config: &str) -> (Database, Gateway, Resp) {
    let (database, setup) = shop(&format!("{config}\n{EVERY_PROTOCOL}")).await;
    let gateway = setup.policy("echo", "origin: shop\nquery: SELECT :key AS text\nkey: {type: string}").start().await;
    let client = connect(&gateway).await;
    (database, gateway, client)
}

/// Sends the commands as one pipeline. Each reply must start with what stands beside its command.
async fn assert_replies(client: &mut Resp, cases: &[(&str, &str)]) {
    let replies = client.pipeline(&cases.iter().map(|(line, _)| line).collect::<Vec<_>>()).await;
    for ((line, expected), reply) in cases.iter().zip(replies) {
        assert!(reply.starts_with(expected), "{line:.40}: {reply:.200}");
    }
}

#[tokio::test]
async fn each_command_has_its_reply_and_no_error_ends_the_connection() {
    let (_database, _gateway, mut client) = start("").await;
    let too_many = |name: &str, count| format!("{name}{}", " product:1".repeat(count));
    let cases = [
        ("get product:7", SEVEN),
        ("GET product:5000", "$-1"),
        ("MGET product:7 product:5000 sized:1", &format!(r#"*3 {SEVEN} $-1 ${{"text":"x"}}"#)),
        ("MGET product:7 product:seven", "-ERR INVALID_KEY keys[1]: invalid key: not an integer"),
        ("EXISTS product:7 product:5000 product:7", ":2"),
        ("UNLINK product:7 sized:1 product:5000", ":3"),
        ("DEL product:7 nowhere:1", "-ERR UNKNOWN_NAMESPACE"),
        ("GET product", "-ERR INVALID_KEY"),
        ("GET", "-ERR MALFORMED_REQUEST"),
        ("DEL", "-ERR NO_KEYS"),
        (&too_many("MGET", 1_000), "*1000"),
        (&too_many("MGET", 1_001), "-ERR TOO_MANY_KEYS"),
        (&too_many("DEL", 10_000), ":10000"),
        (&too_many("DEL", 20_000), "-ERR TOO_MANY_KEYS"),
        ("CACHEGATE.FLUSH product", "+OK"),
        ("SET product:7 x", "-ERR UNSUPPORTED SET is not served. cachegate reads rows from your database"),
        ("\r\n+OK x", "-ERR UNSUPPORTED this command"),
        ("CLIENT MAINT_NOTIFICATIONS ON", "-ERR"),
        ("CLIENT SETINFO LIB-NAME any", "+OK"),
        ("client setname any", "+OK"),
        ("SELECT 0", "+OK"),
        ("SELECT 1", "-ERR"),
        ("PING", "+PONG"),
        ("ECHO hello", "$hello"),
        ("INFO", "$# Server"),
        ("COMMAND", "*0"),
        ("AUTH unneeded", "+OK"),
        ("HELLO 4", "-NOPROTO"),
        ("HELLO", "*14 $server $cachegate"),
        ("HELLO 3 SETNAME any", "%7 $server $cachegate"),
        ("MGET product:5000", "*1 _"),
        ("COMMAND DOCS", "%0"),
        ("QUIT", "+OK"),
    ];
    assert_replies(&mut client, &cases).await;
    assert!(client.is_closed().await);
}

#[tokio::test]
async fn a_token_comes_by_auth_or_hello() {
    let (_database, gateway, mut client) = start("auth: {clients: [{name: r, token: secret, read: [product]}]}").await;
    let cases = [
        ("PING", "-NOAUTH"),
        ("HELLO 3", "-NOAUTH"),
        ("MULTI", "-NOAUTH"),
        ("HELLO 3 AUTH default wrong", "-WRONGPASS"),
        ("GET product:7", "-NOAUTH"),
        ("HELLO 3 AUTH anybody secret", "%7"),
        ("GET product:7", SEVEN),
        ("MGET product:7 sized:1", "-NOPERM"),
        ("AUTH wrong", "-WRONGPASS"),
        ("AUTH user secret", "+OK"),
    ];
    assert_replies(&mut client, &cases).await;

    let mut stranger = connect(&gateway).await;
    stranger.send(&command(&["ECHO", &"x".repeat(100_000)])[..50_000]).await.unwrap();
    assert!(stranger.reply().await.starts_with("-NOAUTH") && stranger.is_closed().await);
}

#[tokio::test]
async fn a_pipeline_and_a_transaction_keep_their_order() {
    let (database, _gateway, mut client) = start("").await;
    let mut old = SEVEN.to_owned();
    client.call("GET product:7").await;
    for (round, (write, reply)) in
        [("DEL product:7", ":1"), ("CACHEGATE.FLUSH product", "+OK")].repeat(2).iter().enumerate()
    {
        database.execute(&format!("UPDATE product SET name = 'product {round}' WHERE id = 7")).await;
        let new = SEVEN.replace("product 7", &format!("product {round}"));
        if round < 2 {
            assert_eq!(client.pipeline(&["GET product:7", write, "GET product:7"]).await, [&*old, reply, &new]);
        } else {
            let queued = client.pipeline(&["MULTI", "GET product:7", write]).await;
            assert_eq!(queued, ["+OK", "+QUEUED", "+QUEUED"]);
            let ended = client.pipeline(&["GET product:7", "EXEC", "PING"]).await;
            assert_eq!(ended, ["+QUEUED", &format!("*3 {old} {reply} {new}"), "+PONG"]);
        }
        old = new;
    }
    let cases = [
        ("EXEC", "-ERR"),
        ("MULTI", "+OK"),
        ("EXEC", "*0"),
        ("MULTI", "+OK"),
        ("SET a b", "-ERR UNSUPPORTED"),
        ("PING", "+QUEUED"),
        ("EXEC", "-EXECABORT"),
        ("MULTI", "+OK"),
        ("PING", "+QUEUED"),
        ("DISCARD", "+OK"),
        ("PING", "+PONG"),
    ];
    assert_replies(&mut client, &cases).await;
    for (count, expected) in [(10_000, "*10000 $-1"), (10_001, "-EXECABORT")] {
        let lines = [vec!["MULTI"], vec!["GET product:0"; count], vec!["EXEC"]].concat();
        assert!(client.pipeline(&lines).await.pop().unwrap().starts_with(expected));
    }
}

#[tokio::test]
async fn a_client_that_writes_a_whole_pipeline_before_it_reads_is_served() {
    let (_database, _gateway, mut client) = start("").await;
    // Neither the commands nor their replies fit in the sockets' buffers.
    let key = |number: usize| format!("{:k>1024}", number % 10);
    let replies =
        client.pipeline(&(0..10_000).map(|number| format!("GET echo:{}", key(number))).collect::<Vec<_>>()).await;
    assert!(replies.into_iter().eq((0..10_000).map(|number| format!(r#"${{"text":"{}"}}"#, key(number)))));

    // Together these are over the limit on one reply.
    let replies = client.pipeline(&["GET sized:1000000"; 80]).await;
    assert!(replies == vec![format!("${}", sized_row(1_000_000)); 80]);
    assert!(client.call(&format!("MGET{}", " sized:1000000".repeat(80))).await.starts_with("-ERR REPLY_TOO_LARGE"));
}

#[tokio::test]
async fn what_is_no_command_closes_the_connection_before_anything_else_runs() {
    let (_database, gateway, mut typed) = start("").await;
    typed.send(b"\r\n\nGET product:7\r\n").await.unwrap();
    assert_eq!(typed.reply().await, SEVEN);
    for (start, error) in [
        ("POST / HTTP/1.1\r\n", None),
        ("PUT / HTTP/1.1\r\nhost: localhost\r\n", Some("-ERR UNSUPPORTED")),
        ("*1\r\n$2\r\nPING\r\n", Some("-ERR MALFORMED_REQUEST")),
        ("*1\r\n$99999999\r\n", Some("-ERR REQUEST_TOO_LARGE")),
    ] {
        let mut client = connect(&gateway).await;
        client.send(format!("{start}\r\nDEL product:7\r\n").as_bytes()).await.unwrap();
        if let Some(error) = error {
            assert!(client.reply().await.starts_with(error), "{start}");
        }
        assert!(client.is_closed().await, "{start}");
    }
    assert_eq!(gateway.namespace_status("product").await.invalidations, 0);
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB"]
async fn pipelined_misses_share_queries_and_an_unverified_row_is_read_again_unless_allowed() {
    let mut shop = Shop::open().await;
    let config = shop.redis.config() + EVERY_PROTOCOL;
    let lenient = config.replace("resp:\n", "resp:\n  allow_unverified: true\n");
    let replicas = [
        shop.replica_with(&config, "unverified_for: 1h").await,
        shop.replica_with(&lenient, "unverified_for: 1h").await,
    ];
    let (mut strict, mut lenient) = (connect(&replicas[0]).await, connect(&replicas[1]).await);
    let before = shop.database.queries().await;
    let replies = strict.pipeline(&(1..=500).map(|id| format!("GET product:{id}")).collect::<Vec<_>>()).await;
    assert!((1..).zip(replies).all(|(id, reply)| reply.ends_with(&format!("product {id}\"}}"))));
    assert!(shop.database.queries().await - before <= 10);

    assert_eq!(lenient.call("GET product:7").await, SEVEN);
    shop.redis.process.kill();
    for replica in &replicas {
        lease_becomes(replica, false).await;
    }
    shop.rename(7, "new").await;
    assert!(strict.call("GET product:7").await.contains("new"));
    assert_eq!(lenient.call("GET product:7").await, SEVEN);
    shop.gate.cut();
    assert!(strict.call("GET product:7").await.starts_with("-ERR"));
}
