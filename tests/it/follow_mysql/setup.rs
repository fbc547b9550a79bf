//! The catalog, what is refused, and TLS.

use super::*;
use crate::support::tls::{Files, self_signed};
use cachegate::follow::catalog::{Cascade, DatumKind};

/// The SQL that a message advises.
fn advice(message: &str) -> &str {
    message.split_once("run: ").unwrap_or_else(|| panic!("no SQL in {message}")).1.split(';').next().unwrap()
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_reader_learns_the_catalog_and_what_it_lacks() {
    let database = start().await;
    database
        .execute(
            "CREATE TABLE label (id INT PRIMARY KEY); CREATE TABLE genre (id INT PRIMARY KEY);
             CREATE TABLE artist (ID INT PRIMARY KEY, label INT,
                 FOREIGN KEY (label) REFERENCES label (id) ON DELETE SET NULL);
             CREATE TABLE album (id INT PRIMARY KEY, title TEXT, artist INT, genre INT,
                 FOREIGN KEY (artist) REFERENCES artist (id) ON DELETE CASCADE,
                 FOREIGN KEY (genre) REFERENCES genre (id));
             CREATE TABLE volatile (id INT) ENGINE = MEMORY; CREATE TABLE partly (secret INT, id INT);
             CREATE FUNCTION hidden (n INT) RETURNS INT DETERMINISTIC RETURN n;
             CREATE VIEW titles AS SELECT title AS name FROM album;
             CREATE USER reader@localhost; GRANT SELECT (id) ON partly TO reader@localhost",
        )
        .await;
    for table in ["album", "artist", "volatile", "titles"] {
        database.execute(&format!("GRANT SELECT ON {table} TO reader@localhost")).await;
    }
    let url = database.url_with("reader", "127.0.0.1", "");
    let reader = followed(&database, url.clone(), url);
    let mut asked = names(&["album", "volatile", "partly", "titles"]);
    asked.functions = ["hidden", "CONCAT", "count", "if", "now", "json_object", "coalesce"].map(name).into();

    let before = reader.catalog(&asked).await.unwrap();
    assert_eq!(before.user_functions, [name("hidden")].into());
    let Relation::Unfollowable(why) = &before.relations[&name("titles")] else { panic!("{before:?}") };
    let problems: Vec<_> = before.tables.iter().filter_map(|table| table.problem.as_ref()).collect();
    assert_eq!(problems.len(), 4, "{problems:?}");
    for message in problems.into_iter().chain([why]) {
        database.execute(advice(message)).await;
    }
    let catalog = reader.catalog(&asked).await.unwrap();
    assert!(catalog.tables.iter().all(|table| table.problem.is_none()), "{catalog:?}");
    let Relation::View(view) = &catalog.relations[&name("titles")] else { panic!("{catalog:?}") };
    assert!(view.definition.contains("`shop`.`album`") && view.columns == ["name"], "{view:?}");
    let (album, partly) = (id(&catalog, "album").0, id(&catalog, "partly").0);
    let tables: Vec<_> = catalog.tables.iter().map(|table| &table.sql_name).collect();
    assert_eq!(tables[3..], ["`shop`.`artist`", "`shop`.`label`"]);
    assert_eq!(catalog.tables[album].cascades, [Cascade { parent: TableId(3), columns: vec![(2, 0)] }]);
    assert_eq!(catalog.tables[3].cascades, [Cascade { parent: TableId(4), columns: vec![(1, 0)] }]);
    assert_eq!(catalog.tables[album].columns[1].kind, DatumKind::Text);
    assert_ne!(catalog.tables[album].digest, before.tables[album].digest);
    assert_eq!(reader.catalog(&asked).await.unwrap(), catalog);
    assert_ne!(catalog.tables[partly].digest, before.tables[partly].digest);
    assert_eq!(as_root(&database).catalog(&names(&["absent", "ALBUM", "it's"])).await.unwrap().relations, [].into());

    database.execute("SET GLOBAL binlog_row_image = MINIMAL, GLOBAL binlog_format = MIXED").await;
    let minimal = reader.catalog(&asked).await.unwrap().tables.remove(album);
    assert_eq!(minimal.columns.iter().filter(|column| column.is_in_old_rows).count(), 1);
    database.execute(&minimal.full_old_rows_sql.unwrap()).await;
    let problems = reader.problems().await.unwrap();
    assert_eq!(problems.len(), 2, "{problems:?}");
    assert!(reader.open(&catalog, None).await.is_err());
    for problem in &problems {
        database.execute(advice(&problem.0).split(", and put").next().unwrap()).await;
    }
    assert_eq!(reader.problems().await.unwrap(), []);

    // Those grants are enough, and a cascade's parent is watched.
    let mut follower = Follower::open(&reader, &["artist"], None).await;
    database.session().await.execute("INSERT INTO label VALUES (1)").await;
    assert_eq!(follower.changes().await, [row(TableId(1), &[], &[1])]);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn options_that_hide_changes_are_refused_and_names_follow_the_servers_case() {
    let mut database = start().await;
    for (option, named) in [("--binlog-ignore-db=other", "binlog_ignore_db = other"), ("--skip-log-bin", "log_bin = ")]
    {
        database.restart_with(&[option]).await;
        let problems = as_root(&database).problems().await.unwrap();
        assert!(problems.len() == 1 && problems[0].0.contains(named), "{problems:?}");
    }
    if database.is_mariadb().await {
        // MySQL takes this only when its files are made.
        database.restart_with(&["--lower-case-table-names=1"]).await;
        database.execute("CREATE TABLE Album (id INT)").await;
        let mut follower = Follower::open(&as_root(&database), &["ALBUM", "album"], None).await;
        assert_eq!(id(&follower.catalog, "ALBUM"), id(&follower.catalog, "album"));
        database.execute("INSERT INTO alBum VALUES (1)").await;
        assert_eq!(follower.changes().await, [row(TableId(0), &[], &[1])]);
    } else {
        database.restart_with(&["--show-gipk-in-create-table-and-information-schema=OFF"]).await;
        database.execute("SET sql_generate_invisible_primary_key = ON; CREATE TABLE t (id BIGINT)").await;
        let table = as_root(&database).catalog(&names(&["t"])).await.unwrap().tables.remove(0);
        database.execute(advice(&table.problem.unwrap())).await;
        let mut follower = Follower::open(&as_root(&database), &["t"], None).await;
        database.execute("INSERT INTO t (id) VALUES (5)").await;
        assert_eq!(follower.changes().await, [row(TableId(0), &[], &[1, 5])]);
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn the_binlog_is_read_over_tls() {
    let mut database = start().await;
    let ((cert, key), (other, _)) = (self_signed("localhost"), self_signed("localhost"));
    database.serve_tls(&cert, &key, &cert).await;
    database
        .execute(
            "CREATE TABLE t (id INT); CREATE USER follower@localhost IDENTIFIED BY 'p@ss' REQUIRE SSL;
             GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO follower@localhost",
        )
        .await;
    let files = Files::new();
    let trusting = |file, pem| format!("ssl-mode=verify_identity&ssl-ca={}", files.write(file, pem));
    let with = |parameters: &str| {
        // This user may not use the schema.
        let url = database.url_with("follower:p%40ss", "localhost", parameters).replace("/shop?", "/?");
        followed(&database, database.url(), url)
    };
    for parameters in [&trusting("ours", &cert), "ssl-mode=required", ""] {
        let mut follower = Follower::open(&with(parameters), &["t"], None).await;
        database.execute("INSERT INTO t VALUES (1)").await;
        assert_eq!(follower.changes().await, [row(TableId(0), &[], &[1])], "{parameters}");
    }
    let catalog = as_root(&database).catalog(&names(&["t"])).await.unwrap();
    for parameters in [&trusting("other", &other), "ssl-mode=verify_identity", "ssl-mode=disabled"] {
        let problem = with(parameters).open(&catalog, None).await.err().expect(parameters);
        assert!(!problem.0.contains("p@ss"), "{problem}");
    }
}
