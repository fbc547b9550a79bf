//! TLS to PostgreSQL and MariaDB.

use super::connecting::{assert_names, problems, row, setup};
use crate::support::database::Database;
use crate::support::gateway::{PRODUCT, Setup};
use crate::support::process::eventually;
use crate::support::tls::{Authority, Files, ca_params};
use base64::Engine;
use cachegate::config::Driver;
use rcgen::KeyPair;
use rustls_pki_types::{CertificateDer, pem::PemObject};

on_each_server!(
    a_ca_file_is_enforced_and_replaces_the_systems_roots,
    a_ca_file_allows_no_login_in_the_clear,
    a_renewed_ca_file_is_picked_up,
    a_client_certificate_is_shown,
    a_self_signed_certificate_is_its_own_ca_until_it_expires,
    a_certificate_of_version_1_is_named,
);

const UNKNOWN_CA: &str = "certificate is not signed by a CA in the CA file";

async fn serve(database: &mut Database, authority: &Authority) {
    let (cert, key) = authority.issue();
    database.serve_tls(&cert, &key, &authority.pem()).await;
}

/// `parameters` are in PostgreSQL's spelling.
fn login(database: &Database, login: &str, host: &str, parameters: &str) -> Setup {
    let mut parameters = parameters.to_owned();
    if database.driver == Driver::MySql {
        for (postgres, mysql) in [
            ("sslrootcert", "ssl-ca"),
            ("=require", "=required"),
            ("verify-ca", "verify_ca"),
            ("verify-full", "verify_identity"),
        ] {
            parameters = parameters.replace(postgres, mysql);
        }
    }
    setup(&database.url_with(login, host, &parameters))
}

fn reader(database: &Database, host: &str, parameters: &str) -> Setup {
    login(database, "reader:plum", host, parameters)
}

async fn a_ca_file_is_enforced_and_replaces_the_systems_roots(mut database: Database) {
    let (files, ours) = (Files::new(), Authority::new("ours"));
    let (right, wrong) = (files.write("right", &ours.pem()), files.write("wrong", &Authority::new("other").pem()));
    database.create_reader("plum").await;
    serve(&mut database, &ours).await;
    for mode in ["sslmode=verify-ca&", "sslmode=verify-full&", "sslmode=require&", ""] {
        let with = |ca| reader(&database, "localhost", &format!("{mode}sslrootcert={ca}"));
        assert_eq!(problems(with(&right)).await, "", "{mode}");
        // The system's roots have the server's CA, and must not count.
        assert_names(&problems(with(&wrong).env("SSL_CERT_FILE", &right)).await, UNKNOWN_CA);
    }

    let by_address = |mode| reader(&database, "127.0.0.1", &format!("sslmode={mode}&sslrootcert={right}"));
    assert_eq!(problems(by_address("verify-ca")).await, "");
    assert_names(&problems(by_address("verify-full")).await, "not valid for name");

    for parameters in ["sslmode=verify-full", "sslrootcert=system"] {
        let with_roots = |roots| reader(&database, "localhost", parameters).env("SSL_CERT_FILE", roots);
        assert_eq!(problems(with_roots(&right)).await, "");
        assert_names(&problems(with_roots(&wrong)).await, UNKNOWN_CA);
    }
    for unusable in [files.write("empty", ""), format!("{right}-missing")] {
        let setup = reader(&database, "localhost", &format!("sslrootcert={unusable}"));
        assert_names(&problems(setup).await, "cannot use the file of");
    }
    let denied = problems(login(&database, "reader:pear", "localhost", &format!("sslrootcert={right}"))).await;
    assert_names(&denied, "the database reported error");

    // A row far larger than any buffer on its way.
    let key = if database.driver == Driver::MySql { ":key" } else { ":key::int" };
    let query = format!("SELECT repeat('x', 900000 * {key}) AS x");
    let found = row(reader(&database, "localhost", &format!("sslrootcert={right}")), &query).await;
    assert!(found == format!(r#"{{"x":"{}"}}"#, "x".repeat(900_000)), "{} bytes", found.len());
}

async fn a_ca_file_allows_no_login_in_the_clear(database: Database) {
    let files = Files::new();
    let ca = files.write("ca", &Authority::new("ours").pem());
    database.create_reader("plum").await;
    // MySQL, unlike MariaDB 10, makes a certificate of its own.
    let is_mysql = database.driver == Driver::MySql && !database.is_mariadb().await;
    let cause = if is_mysql { UNKNOWN_CA } else { "server does not support TLS" };
    assert_names(&problems(reader(&database, "localhost", &format!("sslrootcert={ca}"))).await, cause);
    if database.driver == Driver::Postgres {
        assert_names(&problems(reader(&database, "localhost", "").env("PGSSLROOTCERT", &ca)).await, cause);
        assert_eq!(problems(reader(&database, "localhost", "sslmode=disable").env("PGSSLROOTCERT", &ca)).await, "");
    }
}

async fn a_renewed_ca_file_is_picked_up(mut database: Database) {
    let (files, old, new) = (Files::new(), Authority::new("old"), Authority::new("new"));
    database.create_products(2).await;
    database.create_reader("plum").await;
    serve(&mut database, &old).await;
    let parameters = format!("sslmode=verify-full&sslrootcert={}", files.write("ca", &old.pem()));
    let gateway = reader(&database, "localhost", &parameters).policy("product", PRODUCT).start().await;
    gateway.get("product", 1).await.unwrap();

    serve(&mut database, &new).await;
    gateway.get("product", 2).await.unwrap_err();
    files.write("ca", &new.pem());
    eventually("the new CA is trusted", async || gateway.get("product", 2).await.is_ok()).await;
}

async fn a_client_certificate_is_shown(mut database: Database) {
    let (files, ours) = (Files::new(), Authority::new("ours"));
    database
        .execute(match database.driver {
            Driver::MySql => "CREATE USER certified@localhost REQUIRE X509; GRANT SELECT ON *.* TO certified@localhost",
            _ => "CREATE USER certified",
        })
        .await;
    serve(&mut database, &ours).await;
    let (cert, key) = ours.issue();
    let client = format!("sslcert={}&sslkey={}", files.write("cert", &cert), files.write("key", &key));
    for server in ["sslmode=require".to_owned(), format!("sslrootcert={}", files.write("ca", &ours.pem()))] {
        assert_names(&problems(login(&database, "certified", "localhost", &server)).await, "cannot connect");
        assert_eq!(problems(login(&database, "certified", "localhost", &format!("{server}&{client}"))).await, "");
    }
}

async fn a_self_signed_certificate_is_its_own_ca_until_it_expires(mut database: Database) {
    let (files, key) = (Files::new(), KeyPair::generate().unwrap());
    database.create_reader("plum").await;
    let check = async |database: &Database, ca: &str| {
        let parameters = format!("sslmode=verify-full&sslrootcert={}", files.write("ca", ca));
        problems(reader(database, "localhost", &parameters)).await
    };
    let mut params = ca_params("own");
    let cert = params.self_signed(&key).unwrap().pem();
    database.serve_tls(&cert, &key.serialize_pem(), &cert).await;
    assert_eq!(check(&database, &cert).await, "");
    assert_names(&check(&database, &Authority::new("own").pem()).await, "cannot connect");

    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let expired = params.self_signed(&key).unwrap().pem();
    database.serve_tls(&expired, &key.serialize_pem(), &cert).await;
    assert_names(&check(&database, &expired).await, "expired");
}

async fn a_certificate_of_version_1_is_named(mut database: Database) {
    const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];
    let ours = Authority::new("ours");
    let (cert, key) = ours.issue();
    // rcgen makes only version 3. The signature no longer fits, but nothing gets as far as that.
    let mut der = CertificateDer::from_pem_slice(cert.as_bytes()).unwrap().to_vec();
    let at = der.windows(5).position(|bytes| bytes == VERSION_3).unwrap();
    der[at + 4] = 0;
    let lines: Vec<_> = der.chunks(48).map(|line| base64::engine::general_purpose::STANDARD.encode(line)).collect();
    let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"));
    database.create_reader("plum").await;
    database.serve_tls(&pem, &key, &ours.pem()).await;
    assert_names(&problems(reader(&database, "localhost", "")).await, "X.509 version 1");
}
