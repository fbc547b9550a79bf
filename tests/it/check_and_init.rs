//! `cachegate check` and `cachegate init`.

use crate::support::database::Database;
use crate::support::gateway::{PRODUCT, Setup, cachegate, shop_config};
use crate::support::process::free_port;
use cachegate::config::Driver;
use cachegate::sql::quote;
use std::fs;
use std::path::Path;
use std::process::Command;

on_each_database!(check_tells_what_batches_and_lists_every_problem, init_writes_files_that_serve_the_table);

/// The exit code, and all that was printed.
fn finish(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_says((code, printed): (i32, String), expected_code: i32, pieces: &[&str]) {
    assert!(code == expected_code && pieces.iter().all(|piece| printed.contains(piece)), "{code}: {printed}");
    assert!(!printed.contains("hunter"), "{printed}");
}

fn init(folder: &Path, url: &str, table: &str) -> (i32, String) {
    finish(cachegate().current_dir(folder).args(["init", "--url", url, "--table", table]))
}

async fn check_tells_what_batches_and_lists_every_problem(database: Database) {
    database.create_products(1).await;
    let setup = Setup::new(&shop_config(&database.url()));
    let setup = setup.policy("product", PRODUCT).policy("first", &PRODUCT.replace(":key", ":key LIMIT 1"));
    let verdicts = ["`product`: misses are batched", "`first`: not batched, because it has LIMIT", "ok: 2 namespaces"];
    assert_says(finish(&mut setup.command("check")), 0, &verdicts);
    assert_says(finish(setup.command("check").arg("--offline")), 0, &verdicts);

    let setup = setup
        .policy("column", &PRODUCT.replace("name", "nmae"))
        .policy("type", &PRODUCT.replace("int", "string"))
        .policy("scan", &format!("{PRODUCT}bloom: {{keys_query: SELECT * FROM product}}"));
    assert_says(finish(setup.command("check").arg("--offline")), 0, &["ok: 5 namespaces"]);
    let setup = setup.policy("file", &format!("{PRODUCT}tll: 5m"));
    let problems = ["`column`: query:", "nmae", "write `type: int`", "`scan`: bloom.keys_query:", "file.yaml:4: tll"];
    assert_says(finish(&mut setup.command("check")), 1, &problems);
}

#[test]
fn check_names_each_server_that_it_cannot_reach() {
    let port = free_port();
    let config = shop_config(&format!("mysql://app:hunter2@127.0.0.1:{port}/shop"));
    let setup = Setup::new(&format!("{config}redis: {{url: 'redis://:hunter2@127.0.0.1:{port}'}}"));
    let setup = setup.policy("product", PRODUCT);
    assert_says(finish(&mut setup.command("check")), 1, &["error: redis: ", "error: origin `shop`: cannot connect"]);
    assert_says(finish(setup.command("check").arg("--offline")), 0, &["no problem in the files"]);
}

async fn init_writes_files_that_serve_the_table(database: Database) {
    let [lines, order, odd] = ["Order Lines", "order", "it's :a \"`b"].map(|name| quote(name, database.driver));
    database.create_products(7).await;
    database
        .execute(&format!(
            "CREATE TABLE {lines} (sku VARCHAR(9), {order} NUMERIC(9), {odd} INTEGER, PRIMARY KEY ({order}, sku));
             INSERT INTO {lines} VALUES ('a:b', 7, 3); CREATE TABLE heap (id INTEGER)"
        ))
        .await;
    let (url, user) = match database.driver {
        Driver::MySql => (
            database.url().replace("root@", "app:hunter%2F2@"),
            "CREATE USER app@'%' IDENTIFIED BY 'hunter/2'; GRANT SELECT ON shop.* TO app@'%'",
        ),
        Driver::Postgres => (
            database.url().replace("postgres@", "app:hunter%2F2@"),
            "CREATE USER app; GRANT SELECT ON ALL TABLES IN SCHEMA public TO app",
        ),
        Driver::Sqlite => (database.url(), "SELECT 1"),
    };
    database.execute(user).await;
    let qualified = match database.driver {
        Driver::MySql => "shop.product",
        Driver::Postgres => "public.product",
        Driver::Sqlite => "product",
    };

    for (table, namespace, key, value) in [
        (qualified, "product", "7", r#"{"id":7,"name":"product 7"}"#),
        ("order LINES", "order_lines", r#"[7,"a:b"]"#, r#""it's :a \"`b":3}"#),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let read = |file: &str| fs::read_to_string(folder.path().join(file)).unwrap();
        assert_says(init(folder.path(), &url, "prodcut"), 1, &["did you mean `product`?"]);
        assert_says(init(folder.path(), &url, "heap"), 1, &["no primary key"]);
        assert_says(init(folder.path(), &url, table), 0, &[&format!("cachegate get {namespace} ")]);
        let (config, policy) = (read("cachegate.yaml"), read(&format!("namespaces/{namespace}.yaml")));
        assert!(!config.contains("hunter"), "{config}");

        let on_free_ports = config.replace(":50051", ":${PORT}").replace(":9464", ":${ADMIN_PORT}");
        let setup = Setup::new(&on_free_ports).env("DATABASE_PASSWORD", "hunter%2F2").policy(namespace, &policy);
        let row = setup.start().await.get(namespace, key).await.unwrap().json;
        assert!(row.ends_with(value), "{row}");

        fs::write(folder.path().join("cachegate.yaml"), "mine").unwrap();
        assert_says(init(folder.path(), &url, "product"), 1, &["cachegate.yaml already exists"]);
        assert_eq!(
            (read("cachegate.yaml"), fs::read_dir(folder.path().join("namespaces")).unwrap().count()),
            ("mine".into(), 1)
        );
    }
}
