//! `cachegate check` and `cachegate init`.

use crate::support::cli::Ran;
use crate::support::database::Database;
use crate::support::gateway::{PRODUCT, Setup, cachegate, shop_config};
use crate::support::process::free_port;
use cachegate::config::Driver;
use cachegate::sql::quote;
use std::fs;
use std::path::Path;

on_each_database!(
    check_tells_what_batches_and_lists_every_problem,
    check_names_a_query_that_prepares_but_cannot_run,
    init_writes_files_that_serve_the_table,
    init_takes_the_key_type_that_finds_the_rows,
    init_adds_tables_and_keeps_what_is_written,
);

async fn init(folder: &Path, url: &str, table: &str) -> Ran {
    let mut command = cachegate();
    command.current_dir(folder).args(["init", "--url", url, "--table", table]);
    Ran::of(command).await
}

async fn check_tells_what_batches_and_lists_every_problem(database: Database) {
    database.create_products(1).await;
    let setup = Setup::new(&shop_config(&database.url()));
    let setup = setup.policy("product", PRODUCT).policy("first", &PRODUCT.replace(":key", ":key LIMIT 1"));
    let verdicts = ["`product`: misses are batched", "`first`: not batched, because it has LIMIT", "ok: 2 namespaces"];
    setup.check().await.assert_ends(0, &verdicts);
    setup.check_offline().await.assert_ends(0, &verdicts);

    let setup = setup
        .policy("column", &PRODUCT.replace("name", "nmae"))
        .policy("type", &PRODUCT.replace("int", "string"))
        .policy("scan", &format!("{PRODUCT}bloom: {{keys_query: SELECT * FROM product}}"));
    setup.check_offline().await.assert_ends(0, &["ok: 5 namespaces"]);
    let setup = setup.policy("file", &format!("{PRODUCT}tll: 5m"));
    let problems = ["`column`: query:", "nmae", "write `type: int`", "`scan`: bloom.keys_query:", "file.yaml:4: tll"];
    setup.check().await.assert_ends(1, &problems);
}

async fn check_names_a_query_that_prepares_but_cannot_run(database: Database) {
    database.create_products(1).await;
    database.execute("CREATE TABLE secret (id INTEGER); INSERT INTO secret VALUES (1)").await;
    let (owner, user) = match database.driver {
        Driver::MySql => ("root@", "CREATE USER app; GRANT ALL ON product TO app"),
        Driver::Postgres => (
            "postgres@",
            "CREATE TABLE hidden AS SELECT 1 AS id; ALTER TABLE hidden ENABLE ROW LEVEL SECURITY;
             CREATE VIEW through WITH (security_invoker) AS SELECT * FROM hidden;
             ALTER TABLE product ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON product USING (id < 9);
             CREATE USER app; GRANT ALL ON product, hidden, through TO app",
        ),
        Driver::Sqlite => ("nobody@", "SELECT 1"),
    };
    database.execute(user).await;
    let check = async |policy: &str| {
        let setup = Setup::new(&shop_config(&database.url().replace(owner, "app@")));
        setup.policy("it", policy).check().await
    };
    let of = |query: &str| format!("origin: shop\nquery: {query}\nkey: {{type: int}}\n");
    check(PRODUCT).await.assert_ends(0, &["no problem"]);
    check(&of("DELETE FROM product WHERE id = :key RETURNING id")).await.assert_ends(1, &["`it`: query:"]);
    assert_eq!(database.rows("SELECT id FROM product").await, [["1"]]);
    if database.driver != Driver::Sqlite {
        check(&of("SELECT id FROM secret WHERE id = :key")).await.assert_ends(1, &["`it`: query:", "denied", "secret"]);
        let scan = format!("{PRODUCT}warm: {{keys_query: SELECT id FROM secret}}");
        check(&scan).await.assert_ends(1, &["warm.keys_query:", "denied"]);
    }
    if database.driver == Driver::Postgres {
        for table in ["hidden", "through"] {
            let policy = of(&format!("SELECT id FROM {table} WHERE id = :key"));
            check(&policy).await.assert_ends(1, &["row-level security", table]);
        }
    }
}

#[tokio::test]
async fn check_names_each_server_that_it_cannot_reach() {
    let port = free_port();
    let config = shop_config(&format!("mysql://app:hunter2@127.0.0.1:{port}/shop"));
    let setup = Setup::new(&format!("{config}redis: {{url: 'redis://:hunter2@127.0.0.1:{port}'}}"));
    let setup = setup.policy("product", PRODUCT);
    setup.check().await.assert_ends(1, &["error: redis: ", "error: origin `shop`: cannot connect"]);
    setup.check_offline().await.assert_ends(0, &["no problem in the files"]);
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
        init(folder.path(), &url, "prodcut").await.assert_ends(1, &["did you mean `product`?"]);
        init(folder.path(), &url, "heap").await.assert_ends(1, &["no primary key"]);
        init(folder.path(), &url, table).await.assert_ends(0, &[&format!("cachegate get {namespace} ")]);
        let (config, policy) = (read("cachegate.yaml"), read(&format!("namespaces/{namespace}.yaml")));
        assert!(!config.contains("hunter"), "{config}");

        let on_free_ports = config.replace(":50051", ":${PORT}").replace(":9464", ":${ADMIN_PORT}");
        let setup = Setup::new(&on_free_ports).env("DATABASE_PASSWORD", "hunter%2F2").policy(namespace, &policy);
        let row = setup.start().await.get(namespace, key).await.unwrap().json;
        assert!(row.ends_with(value), "{row}");

        fs::write(folder.path().join("cachegate.yaml"), "mine").unwrap();
        init(folder.path(), &url, "product").await.assert_ends(1, &["cachegate.yaml already exists"]);
        assert_eq!(
            (read("cachegate.yaml"), fs::read_dir(folder.path().join("namespaces")).unwrap().count()),
            ("mine".into(), 1)
        );
    }
}

async fn init_takes_the_key_type_that_finds_the_rows(database: Database) {
    const UUID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let (text, bytes) = (format!("'{UUID}'"), format!("x'{}'", UUID.replace('-', "")));
    let (text, bytes, text_as_bytes) = (text.as_str(), bytes.as_str(), &*format!("CAST({text} AS BLOB)"));
    let mut cases = match database.driver {
        Driver::MySql => vec![
            ("BINARY(36)", text, UUID),
            ("BINARY(16)", bytes, UUID),
            ("VARBINARY(16)", bytes, UUID),
            ("BINARY(16)", "'sixteen letters!'", "sixteen letters!"),
            ("DATETIME", "'2024-02-29 13:05:00'", "2024-02-29T13:05:00"),
            ("BINARY(4)", "x'00ff00ff'", ""),
        ],
        Driver::Postgres => vec![
            ("bytea", text, UUID),
            ("bytea", r"'\x67e5504410b1426f9247bb680e5fe0c8'", UUID),
            ("boolean", "true", "true"),
            ("timestamptz", "'2024-02-29 13:05:00Z'", "2024-02-29T13:05:00Z"),
        ],
        Driver::Sqlite => vec![
            ("BLOB", text, UUID),
            ("BLOB", text_as_bytes, UUID),
            ("BLOB", bytes, UUID),
            ("UUID", bytes, UUID),
            ("", "7", "7"),
        ],
    };
    cases.push(("DECIMAL(3, 1)", "1.5", if database.driver == Driver::Sqlite { "1.5" } else { "" }));
    for (column, value, key) in cases {
        let table = format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id {column} PRIMARY KEY)");
        database.execute(&format!("{table}; INSERT INTO t VALUES ({value})")).await;
        let folder = tempfile::tempdir().unwrap();
        let outcome = init(folder.path(), &database.url(), "t").await;
        if key.is_empty() {
            outcome.assert_ends(1, &["no key type finds the rows of `t`"]);
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
            continue;
        }
        outcome.assert_ends(0, &["Wrote"]);
        let policy = fs::read_to_string(folder.path().join("namespaces/t.yaml")).unwrap();
        // A hand-written `type: uuid` finds them too.
        let by_hand = (key == UUID).then(|| policy.replace("type: string", "type: uuid"));
        for policy in [policy.clone()].into_iter().chain(by_hand) {
            let setup = Setup::new(&shop_config(&database.url())).policy("t", &policy.replace("main", "shop"));
            assert!(setup.start().await.get("t", key).await.unwrap().found, "{value} in {column}: {policy}");
        }
    }
}

async fn init_adds_tables_and_keeps_what_is_written(database: Database) {
    database.create_products(7).await;
    database.execute("CREATE TABLE maker (id INTEGER PRIMARY KEY); CREATE TABLE brand (id INTEGER PRIMARY KEY)").await;
    database.execute("INSERT INTO maker VALUES (1); INSERT INTO brand VALUES (2)").await;
    let password = if database.driver == Driver::Sqlite { "" } else { "    password: ${PASSWORD:-}\n" };
    let setup = Setup::new(&format!("# Mine.\n{}{password}", shop_config(&database.url()))).policy("product", PRODUCT);
    let (folder, url) = (setup.folder().to_owned(), database.url());
    let written =
        || ["cachegate.yaml", "namespaces/product.yaml"].map(|file| fs::read_to_string(folder.join(file)).unwrap());
    let before = written();

    init(&folder, &url, "maker").await.assert_ends(0, &["Wrote namespaces/maker.yaml", "follow: true"]);
    let mut without_url = cachegate();
    without_url.current_dir(&folder).env_remove("DATABASE_URL").args(["init", "--table", "brand"]);
    Ran::of(without_url).await.assert_ends(0, &["cachegate get brand ID"]);
    init(&folder, &url, "product").await.assert_ends(1, &["product.yaml already exists"]);
    init(&folder, "sqlite:other.db", "album").await.assert_ends(1, &["no origin of it is that database"]);
    assert_eq!((written(), fs::read_dir(folder.join("namespaces")).unwrap().count()), (before, 3));
    let gateway = setup.start().await;
    assert!(gateway.get("maker", 1).await.unwrap().found && gateway.get("brand", 2).await.unwrap().found);
}

#[tokio::test]
async fn an_offline_check_needs_no_secrets() {
    let config = "origins:\n  shop: {url: '${SHOP_URL}'}\n  billing: {url: 'postgres://app:${DB_PASSWORD}@db/billing'}\n\
                  redis: {url: '${CACHE_URL}', password: '${CACHE_PASSWORD}'}\ntls: {cert: tls.crt, key: tls.key}\n\
                  auth: {clients: [{name: a, token: '${A}', read: [product]}, {name: b, token: '${B}'}]}\n";
    let setup = Setup::new(config).policy("product", PRODUCT);
    let skipped = ["origins.shop.url: not checked", "auth.clients[1].token: not checked", "tls.key: not checked"];
    setup.check_offline().await.assert_ends(0, &skipped);
    setup.check().await.assert_ends(1, &["SHOP_URL is not set"]);

    let setup =
        Setup::new(&format!("{config}l1: {{capacity: lots}}")).policy("product", &PRODUCT.replace(":key", ":id"));
    setup.check_offline().await.assert_ends(1, &["l1.capacity: ", "product.yaml:2: query: "]);
}
