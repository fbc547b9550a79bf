//! From a stock server to a followed one, and the ways to log in.

use super::*;
use crate::support::tls::{Files, self_signed};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_advice_takes_a_stock_server_to_a_followed_one() {
    let mut server = server_with("CREATE TABLE item (id int PRIMARY KEY, name text)").await;
    server.create_reader("plum").await;
    server.execute("ALTER ROLE reader SET default_transaction_read_only = on").await;
    server.execute("ALTER SYSTEM RESET ALL").await;
    server.restart().await;
    let url = server.url_with("reader:plum", "127.0.0.1", "");
    let database = followed_at(&server, &url, Some("shop"));
    let problems = database.problems().await.unwrap();
    assert_eq!(problems.len(), 4, "{problems:?}");
    assert_eq!(followed_at(&server, &url, None).problems().await.unwrap().len(), 3, "a temporary slot needs no bound");
    let catalog = catalog_of(&*database, &["item"]).await;
    assert!(database.open(&catalog, None).await.err().unwrap().0.contains("wal_level"));
    for problem in problems.iter().map(|problem| &problem.0).chain(&catalog.tables[0].problem) {
        mend(&server, problem).await;
    }
    server.restart().await;
    let mut log = open(&*database, &["item"], None).await;
    server.execute("INSERT INTO item VALUES (1, 'new')").await;
    assert_eq!(changes(&mut log).await, ["- > 1 'new'"]);

    for names in ["*", "ANY 1 (other, \"CacheGate\")"] {
        configure(&server, "synchronous_standby_names", names).await;
        assert!(database.problems().await.unwrap()[0].0.contains("synchronous_standby_names"));
    }
    assert!(ending(&mut log).await.contains("synchronous_standby_names"));
    server.execute("ALTER SYSTEM RESET synchronous_standby_names").await;
    server.restart().await;

    server.execute("ALTER PUBLICATION cachegate SET (publish = 'insert')").await;
    server.execute("REVOKE ALL ON FUNCTION pg_logical_emit_message(boolean, text, text) FROM PUBLIC").await;
    let problems = database.problems().await.unwrap();
    assert_eq!(problems.len(), 2, "{problems:?}");
    for problem in problems {
        mend(&server, &problem.0).await;
    }
    assert_eq!(database.problems().await.unwrap(), []);
    let elsewhere = followed_at(&server, &format!("{}?dbname=template1", server.url()), None);
    assert!(elsewhere.problems().await.unwrap().iter().any(|problem| problem.0.contains("another database")));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_log_is_read_with_each_kind_of_login_and_tls() {
    let mut server = server_with(&format!(
        "{ITEM}; CREATE USER reader REPLICATION PASSWORD 'p@ é%'; CREATE USER plain REPLICATION PASSWORD 'plum';
        SET password_encryption = md5; CREATE USER hashed REPLICATION PASSWORD 'plum'; CREATE USER certified REPLICATION"
    ))
    .await;
    let files = Files::new();
    let [ours, client, other] = ["localhost", "client", "localhost"].map(self_signed);
    server.serve_tls(&ours.0, &ours.1, &client.0).await;
    let verified = format!("sslmode=verify-full&sslrootcert={}", files.write("ca", &ours.0));
    let certified = format!("sslcert={}&sslkey={}", files.write("cert", &client.0), files.write("key", &client.1));
    let reader = "reader:p%40%20%C3%A9%25";
    for (login, parameters, has_tls) in [
        (reader, "sslmode=disable", "f"),
        ("hashed:plum", "", "t"),
        ("plain:plum", "sslmode=require", "t"),
        (reader, &verified, "t"),
        ("certified", &certified, "t"),
        (reader, &format!("host={}", server.socket().display()), "f"),
    ] {
        let database = followed_at(&server, &server.url_with(login, "localhost", parameters), Some("shop"));
        let mut log = open(&*database, &["item"], None).await;
        server.execute("UPDATE item SET name = 'new'").await;
        assert_eq!(changes(&mut log).await, ["1 ? > 1 'new'"]);
        let sql = "SELECT ssl FROM pg_stat_ssl JOIN pg_replication_slots ON pid = active_pid";
        assert_eq!(server.rows(sql).await, [[has_tls]], "{parameters}");
    }
    for (login, host, parameters) in [
        ("reader:wrong-secret", "localhost", ""),
        (reader, "127.0.0.1", &verified),
        (reader, "localhost", &format!("sslrootcert={}", files.write("other", &other.0))),
        (reader, "localhost", "sslmode=verify-full"),
    ] {
        let database = followed_at(&server, &server.url_with(login, host, parameters), None);
        let problem = database.open(&Catalog::default(), None).await.err().expect(parameters).0;
        assert!(problem.contains("cannot connect") && !problem.contains("wrong-secret"), "{problem}");
    }
}
