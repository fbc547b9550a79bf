//! A server's, database's or role's defaults, and what a pooler does to settings.

use super::connecting::{row, setup};
use crate::support::database::Database;
use crate::support::gateway::{Gateway, PRODUCT, shop_config};
use crate::support::process::free_port;
use cachegate::config::Driver;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn an_uncommitted_row_is_not_read() {
    let database = Database::start(Driver::MySql).await;
    database.create_products(1).await;
    database.execute("SET GLOBAL TRANSACTION ISOLATION LEVEL READ UNCOMMITTED").await;
    let mut writer = database.session().await;
    writer.execute("BEGIN; UPDATE product SET name = 'uncommitted'").await;
    let found = row(setup(&database.url()), "SELECT name FROM product WHERE id = :key").await;
    assert_eq!(found, r#"{"name":"product 1"}"#);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn no_default_of_mysql_cuts_an_answer_short() {
    let database = Database::start(Driver::MySql).await;
    database.execute("SET GLOBAL group_concat_max_len = 4 /*M! , GLOBAL max_recursive_iterations = 2 */").await;
    let query = "WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 6) \
                 SELECT GROUP_CONCAT(n ORDER BY n) AS list FROM up WHERE n >= :key";
    assert_eq!(row(setup(&database.url()), query).await, r#"{"list":"1,2,3,4,5,6"}"#);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_versioned_table_is_read_as_it_is_now() {
    let database = Database::start(Driver::MySql).await;
    database.create_products(1).await;
    let in_the_past = "ALTER TABLE product COMMENT '' /*M! , ADD SYSTEM VERSIONING */; \
                       SET @unused = 0 /*M! , GLOBAL system_versioning_asof = '2001-01-01 00:00:00' */";
    database.execute(in_the_past).await;
    let found = row(setup(&database.url()), "SELECT name FROM product WHERE id = :key").await;
    assert_eq!(found, r#"{"name":"product 1"}"#);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_transaction_that_init_connect_opens_is_ended() {
    let database = Database::start(Driver::MySql).await;
    database.create_products(2).await;
    database.create_reader("plum").await;
    database.execute("SET GLOBAL init_connect = 'START TRANSACTION WITH CONSISTENT SNAPSHOT'").await;
    let config = shop_config(&database.url_with("reader:plum", "127.0.0.1", ""));
    let policies = [("product", PRODUCT)];
    let gateway = Gateway::start(&(config + "    max_connections: 1\n"), &policies).await;
    gateway.get("product", 1).await.unwrap();
    database.execute("UPDATE product SET name = 'new'").await;
    assert_eq!(gateway.get("product", 2).await.unwrap().json, r#"{"id":2,"name":"new"}"#);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn no_default_of_postgres_changes_an_answer() {
    const QUERY: &str = "SELECT point(pi(), :key::int) AS p, interval '1 day' AS i, 'a'::bytea::text AS b, \
        current_setting('transaction_isolation') AS t, current_setting('gin_fuzzy_search_limit') AS g";
    const REPEATABLE: &str = "--default-transaction-isolation%3Drepeatable%5C%20read";
    const ROW: &str = r#"{"p":"(3.141592653589793,1)","i":"1 day","b":"\\x61","t":"read committed","g":"0"}"#;
    let database = Database::start(Driver::Postgres).await;
    for default in [
        "extra_float_digits = -12",
        "intervalstyle = sql_standard",
        "bytea_output = escape",
        "default_transaction_isolation = serializable",
        "gin_fuzzy_search_limit = 1",
    ] {
        database.execute(&format!("ALTER ROLE postgres SET {default}")).await;
    }
    let (_pooler, pooled) = database.pooler("").await;
    for url in [database.url(), pooled] {
        assert_eq!(row(setup(&url), QUERY).await, ROW);
        let chosen = setup(&format!("{url}?options=-cIntervalStyle%3Diso_8601%20{REPEATABLE}"));
        assert_eq!(row(chosen, QUERY).await, ROW.replace("1 day", "P1D").replace("read committed", "repeatable read"));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn the_options_of_a_url_hold_behind_any_pooler() {
    let database = Database::start(Driver::Postgres).await;
    database.create_products(1).await;
    database.execute(r#"CREATE SCHEMA "o' k"; CREATE TABLE "o' k".product AS SELECT 1 AS id, 'own' AS name"#).await;
    let (_ignoring, ignoring) = database.pooler("ignore_startup_parameters = options").await;
    let (_refusing, refusing) = database.pooler("").await;
    let like_rds = database.url_through(refuse_options_as_rds_proxy_does(database.port()).await);
    for url in [database.url(), ignoring, refusing, like_rds] {
        let url = format!("{url}?sslmode=disable&options=-c%20search_path%3D%22o%27%5C%20k%22,public");
        let query = "SELECT name, current_setting('transaction_read_only') AS ro FROM product WHERE id = :key";
        assert_eq!(row(setup(&url), query).await, r#"{"name":"own","ro":"on"}"#, "{url}");
    }
}

/// Returns the port of a proxy that answers a start-up message that has `options` with error 0A000.
async fn refuse_options_as_rds_proxy_does(server_port: u16) -> u16 {
    const ERROR: &[u8] = b"SFATAL\0C0A000\0MFeature not supported: command-line options\0\0";
    let port = free_port();
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    let serve = async move |mut client: TcpStream| {
        let length = client.read_u32().await?;
        let mut startup = vec![0; length as usize - 4];
        client.read_exact(&mut startup).await?;
        if String::from_utf8_lossy(&startup).contains("\0options\0") {
            return client.write_all(&[b"E", &(ERROR.len() as u32 + 4).to_be_bytes()[..], ERROR].concat()).await;
        }
        let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
        server.write_all(&[&length.to_be_bytes()[..], &startup].concat()).await?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(async move { serve(client).await });
        }
    });
    port
}
