//! A gateway in front of SQLite, for tests of the API and the transport.

use super::database::Database;
use super::gateway::{PRODUCT, Setup, shop_config};
use cachegate::config::Driver;

/// Key N gives a row whose `text` is N times `x`.
const SIZED: &str = "origin: shop\nquery: SELECT printf('%.*c', :key, 'x') AS text\nkey: {type: int}\n\
                     max_value_size: 64MiB\n";

/// A database of 1,000 products, and a set-up with the namespaces `product` and `sized`, and `config` added.
pub async fn shop(config: &str) -> (Database, Setup) {
    let database = Database::start(Driver::Sqlite).await;
    database.create_products(1000).await;
    let setup = Setup::new(&(shop_config(&database.url()) + config));
    (database, setup.policy("product", PRODUCT).policy("sized", SIZED))
}

pub fn sized_row(size: usize) -> String {
    format!(r#"{{"text":"{}"}}"#, "x".repeat(size))
}
