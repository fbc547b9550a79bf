//! Other tests trust the fixtures to count and to hold back what they say.

use crate::support::database::Database;
use crate::support::proxy::Proxy;
use cachegate::config::Driver;
use sqlx::{Connection, MySqlConnection, PgConnection};

on_each_server!(a_held_query_has_run_and_is_counted);

async fn a_held_query_has_run_and_is_counted(mut database: Database) {
    const QUERY: &str = "SELECT name FROM product WHERE id = 1500";
    database.create_products(2000).await;
    database.restart().await;
    let proxy = Proxy::start(database.port()).await;
    proxy.hold_replies_containing("product 1500");
    let (driver, url) = (database.driver, database.url_through(proxy.port()));
    let name = tokio::spawn(async move {
        match driver {
            Driver::MySql => sqlx::query_scalar(QUERY).fetch_one(&mut MySqlConnection::connect(&url).await?).await,
            _ => sqlx::query_scalar::<_, String>(QUERY).fetch_one(&mut PgConnection::connect(&url).await?).await,
        }
    });
    proxy.reply_held().await;
    database.execute("UPDATE product SET name = 'changed'").await;
    assert_eq!(database.queries().await, 1);
    assert!(!name.is_finished());
    proxy.release();
    assert_eq!(name.await.unwrap().unwrap(), "product 1500");
}
