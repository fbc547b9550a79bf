//! URLs and passwords: what works, and what is refused by name.

use crate::support::cli::Ran;
use crate::support::database::Database;
use crate::support::gateway::{PRODUCT, Setup, cachegate, shop_config};
use crate::support::process::{free_port, run};
use cachegate::config::{Driver, OriginConfig, Secret};

on_each_server!(a_password_is_taken_as_it_is, a_socket_file_needs_no_host);

pub fn setup(url: &str) -> Setup {
    Setup::new(&shop_config(url))
}

/// What `check` found wrong, which is nothing if it passed.
fn problems_of(check: Ran) -> String {
    assert_eq!(check.code == 0, check.err.is_empty(), "{}", check.err);
    check.err
}

pub async fn problems(setup: Setup) -> String {
    problems_of(setup.check().await)
}

#[track_caller]
pub fn assert_names(problems: &str, cause: &str) {
    assert!(problems.contains(cause), "`{cause}` is not in: {problems}");
}

/// The JSON that a gateway gives for `query`, with the key 1.
pub async fn row(setup: Setup, query: &str) -> String {
    let gateway = setup.policy("it", &format!("origin: shop\nquery: {query}\nkey: {{type: int}}\n")).start().await;
    gateway.get("it", 1).await.unwrap().json
}

#[tokio::test]
async fn a_parameter_that_would_have_no_effect_is_refused_with_what_to_write() {
    for (url, advice) in [
        ("postgres://db/shop?schema=tenant", "`schema` is not supported: write `options=-csearch_path%3DSCHEMA`"),
        ("postgres://db/shop?ssl=true", "`ssl` is not supported: write `sslmode=verify-full`"),
        ("postgres://db/shop?sslMode=require", "`sslMode` is unknown; did you mean `sslmode`?"),
        ("postgres://db/shop?sslmode=required", "`sslmode` must be one of `disable`"),
        ("postgres://db/shop?channel_binding=require", "`channel_binding` is not supported"),
        ("postgres://db/shop?options=-c%20TimeZone%3DCET", "`timezone` in `options`"),
        ("postgres://db/shop?options[statement_timeout]=5", "set the origin's `timeout`"),
        ("postgres://db/shop?sslmode=verify-ca", "`sslmode=verify-ca` needs `sslrootcert`"),
        ("postgres://db/shop?sslmode=prefer&sslrootcert=ca.pem", "would not enforce `sslrootcert`"),
        ("postgres://db/shop?sslmode=require&sslrootcert=system", "needs `sslmode=verify-full`"),
        ("postgres://db/shop?sslcert=me.pem", "`sslcert` and `sslkey` must be given together"),
        ("postgres://db/shop?user=a#b&sslmode=require", "has a `#`"),
        ("postgres:///shop?hostaddr=127.0.0.1", "`hostaddr` needs a host"),
        ("postgres://u:p@one:5432,two:5432/shop", "several hosts"),
        ("postgres:///shop?host=one,two", "several hosts"),
        ("mysql://one,two/shop", "several hosts"),
        ("mysql://db/shop?tls=true", "`tls` is not supported: write `ssl-mode=verify_identity`"),
        ("mysql://db/shop?ssl_ca=ca.pem", "`ssl_ca` is unknown; did you mean"),
        ("mysql://db/shop?ssl-mode=disabled&ssl-ca=ca.pem", "would not enforce `ssl-ca`"),
        ("mysql://db/shop?timezone=%2B08:00", "sessions are in UTC"),
        ("mysql://db/shop?charset=latin1", "write `charset=utf8mb4`"),
        ("mysql://db/shop?collation=latin1_bin", "`collation` must be one of utf8mb4"),
        ("mysql://db/shop?password=hunter2", "write mysql://USER:PASSWORD@HOST"),
        ("postgres://db/shop?password=plum&hunter2", "may be part of a password"),
        ("mysql://user:12?hunter2=x@db/shop", "may be part of a password"),
        ("sqlite:shop.db?immutable=1", "`immutable` is not supported"),
        ("sqlite:shop.db?mode=memory", "write `mode=ro`"),
        ("sqlite:shop.db?cache=shared", "`cache` is not supported"),
        ("sqlite:shop.db?vfs=unix-none", "`vfs` must read the file and lock it"),
    ] {
        let problems = problems_of(setup(url).check_offline().await);
        assert_names(&problems, advice);
        assert!(!problems.contains("hunter2"), "{problems}");
    }
    for url in [
        "postgres://db/shop?channel_binding=prefer&client_encoding=UTF8&sslrootcert=system",
        "mysql://db/shop?timezone=+00:00&charset=utf8mb4&statement-cache-capacity=5",
        "sqlite:shop.db?mode=ro&cache=private&immutable=0",
    ] {
        assert_eq!(problems_of(setup(url).check_offline().await), "", "{url}");
    }
}

#[tokio::test]
async fn a_variable_of_psql_that_would_have_no_effect_is_refused() {
    for (variable, value, advice) in [
        ("PGSSLMODE", "verify_full", "`sslmode` must be one of"),
        ("PGPORT", "5432,5433", "`port` must be one port"),
        ("PGSERVICE", "shop", "PGSERVICE is not supported"),
        ("PGHOSTADDR", "127.0.0.1", "PGHOSTADDR is not supported"),
        ("PGCHANNELBINDING", "require", "PGCHANNELBINDING is not supported"),
        ("PGOPTIONS", "--statement-timeout=0", "set the origin's `timeout`"),
    ] {
        assert_names(&problems_of(setup("postgres://db/shop").env(variable, value).check_offline().await), advice);
    }
}

#[tokio::test]
async fn an_identity_is_spelt_as_in_the_first_release() {
    let config = Database::start(Driver::Sqlite).await.origin_config();
    for (driver, url, identity) in [
        (Driver::MySql, "mysql://u:p@db/shop?ssl-ca=ca.pem&collation=utf8mb4_bin", "mysql://u@db:3306/shop"),
        (Driver::MySql, "mysql://db?socket=/run/my.sock", "mysql://root@/run/my.sock:3306/"),
        (Driver::MySql, "mysql://u@db/shop?collation=utf8_bin", "mysql://u@db:3306/shop?collation=utf8mb4_bin"),
        (Driver::Postgres, "postgres://u:p@db:1/shop?sslrootcert=ca.pem", "postgres://u@db:1/shop"),
        (Driver::Postgres, "postgres://u@%2Frun:1/a?options[b]=c", "postgres://u@/run:1/a?options=-c b=c"),
        (Driver::Sqlite, "sqlite:///my%20shop.db?mode=ro", "sqlite:/my shop.db"),
    ] {
        let config = OriginConfig { driver, url: Secret::new(url), ..config.clone() };
        assert_eq!(super::origin(&config).identity(), identity);
    }
}

async fn a_password_is_taken_as_it_is(database: Database) {
    database.create_reader("a/b?c#%41 @&+").await;
    let url = database.url_with("reader:outdated", "127.0.0.1", "");
    assert_names(&problems(setup(&url)).await, "cannot connect");
    let config = shop_config(&url) + "    password: ${PASSWORD}\n";
    assert_eq!(problems(Setup::new(&config).env("PASSWORD", "a/b?c#%41 @&+")).await, "");
}

#[tokio::test]
async fn sqlite_takes_no_password() {
    let config = shop_config("sqlite:shop.db") + "    password: plum\n";
    assert_names(&problems(Setup::new(&config)).await, "origins.shop.password: has no use with SQLite");
}

async fn a_socket_file_needs_no_host(database: Database) {
    database.create_products(1).await;
    database.create_reader("pl+um/").await;
    let (login, socket) = ("reader:pl+um%2F", database.socket().display().to_string());
    let url = match database.driver {
        Driver::MySql => format!("mysql://{login}@/shop?socket={socket}"),
        _ => format!("postgresql://{login}@/postgres?host={socket}&port={}&sslmode=require", database.port()),
    };
    assert_eq!(problems(setup(&url).policy("product", PRODUCT)).await, "");
    if database.driver == Driver::Postgres {
        assert_eq!(problems(setup(&database.url_with(login, "", "")).env("PGHOST", &socket)).await, "");
    }

    let (folder, mut init) = (tempfile::tempdir().unwrap(), cachegate());
    init.args(["init", "--url", &url, "--table", "product"]).current_dir(&folder);
    run(init).await;
    let written = std::fs::read_to_string(folder.path().join("cachegate.yaml")).unwrap();
    assert!(!written.contains("pl+um"), "{written}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_password_that_the_driver_cannot_use_is_named_and_not_shown() {
    let database = Database::start(Driver::Postgres).await;
    database.create_reader("plum🐈7731").await;
    let problems = problems(setup(&database.url_with("reader:plum🐈7731", "127.0.0.1", ""))).await;
    assert_names(&problems, "the password has a character that the driver cannot use");
    assert!(!problems.contains('🐈'), "{problems}");
}

#[tokio::test]
async fn a_malformed_line_of_pgpass_is_not_logged() {
    let setup = setup(&format!("postgres://reader@127.0.0.1:{}/shop", free_port())).file("pgpass", "*:*:hunter2\n");
    let file = setup.folder().join("pgpass");
    std::fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    let log = setup.env("PGPASSFILE", file.to_str().unwrap()).env("RUST_LOG", "sqlx=warn").start().await.log();
    assert!(!log.contains("hunter2"), "{log}");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn three_byte_utf8_is_widened_and_ed25519_is_named() {
    let database = Database::start(Driver::MySql).await;
    let url = database.url() + "&charset=utf8&collation=utf8_unicode_ci";
    let found = row(setup(&url), "SELECT @@collation_connection AS c, '🍵' AS tea FROM DUAL WHERE :key").await;
    assert_eq!(found, r#"{"c":"utf8mb4_unicode_ci","tea":"🍵"}"#);

    // MySQL has no such plugin.
    if database.is_mariadb().await {
        let user = "CREATE USER ed@localhost IDENTIFIED VIA ed25519 USING PASSWORD('plum')";
        database.execute(&format!("INSTALL SONAME 'auth_ed25519'; {user}")).await;
        let problems = problems(setup(&database.url_with("ed:plum", "127.0.0.1", ""))).await;
        assert_names(&problems, "logs in with ed25519, which the driver lacks");
    }
}

#[tokio::test]
async fn check_names_a_grant_of_no_namespace_and_serve_starts_with_it() {
    let auth = "auth:\n  clients:\n    - {name: web, token: 0123456789abcdef, read: [flim, film], invalidate: ['*']}\n";
    let (_database, setup) = crate::support::sqlite::shop(auth).await;
    let setup = setup.policy("film", PRODUCT).token("0123456789abcdef");
    let problems = problems_of(setup.check_offline().await);
    assert_names(&problems, "client `web`: `read` names `flim`, which is no namespace; did you mean `film`?");
    assert_eq!(problems.lines().count(), 1, "{problems}");
    setup.start().await.get("film", 1).await.unwrap();
}
