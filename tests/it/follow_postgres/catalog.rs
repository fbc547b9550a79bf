//! What is known of tables, and how DDL is noticed.

use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_problem_of_a_table_has_the_sql_that_mends_it() {
    let server = server_with(
        r#"CREATE TABLE "Odd name" (id int PRIMARY KEY); CREATE TABLE keyless (id int);
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE some_rows (id int PRIMARY KEY); CREATE TABLE some_columns (id int PRIMARY KEY, name text);
        CREATE TABLE parted (id int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parted DEFAULT;
        CREATE TABLE pet (id int PRIMARY KEY); CREATE SCHEMA hidden; CREATE TABLE hidden.base (id int PRIMARY KEY);
        CREATE TABLE guarded (id int PRIMARY KEY); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON guarded USING (id > 0);
        CREATE PUBLICATION cachegate FOR TABLE some_rows WHERE (id > 0), some_columns (id), pet, guarded;
        CREATE TABLE dog () INHERITS (pet); CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
        CREATE VIEW shown AS SELECT id AS number FROM hidden.base; CREATE MATERIALIZED VIEW stored AS SELECT 1;
        CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
        CREATE FOREIGN TABLE remote (id int) SERVER nowhere;
        CREATE FUNCTION price(int) RETURNS int LANGUAGE sql AS 'SELECT 1'; CREATE EXTENSION citext; CREATE USER guest"#,
    )
    .await;
    let origin = server.followed_config(&server.url_with("guest", "127.0.0.1", ""), &server.url());
    let database = cachegate::follow::postgres::database(&origin, None).unwrap();

    for written in ["Odd name", "keyless", "deferred", "some_rows", "some_columns", "parted", "pet", "hidden.base"] {
        let problem = table(&catalog_of(&*database, &[written]).await, written).problem.clone().expect(written);
        mend(&server, &problem).await;
        let catalog = catalog_of(&*database, &[written]).await;
        assert_eq!(table(&catalog, written).problem, None, "after {problem}");
        // It would fail on a published table that has no identity.
        server.execute(&format!("UPDATE {} SET id = id", table(&catalog, written).sql_name)).await;
    }

    let relations = ["scratch", "stored", "remote", "pg_class", "shown", "guarded", "public.guarded", "absent"];
    let functions = ["price", "public.price", "max", "coalesce", "pg_catalog.lower"];
    let names = SqlNames { relations: relations.map(name).into(), functions: functions.map(name).into() };
    let catalog = database.catalog(&names).await.unwrap();
    for written in &relations[..4] {
        assert!(matches!(catalog.relations[&name(written)], Relation::Unfollowable(_)), "{written}");
    }
    let Relation::View(view) = &catalog.relations[&name("shown")] else { panic!("{catalog:?}") };
    assert!(view.definition.ends_with("FROM hidden.base") && view.columns == ["number"], "{view:?}");
    assert_eq!((catalog.relations.len(), catalog.tables.len()), (7, 1));
    assert_eq!(catalog.user_functions, ["price", "public.price"].map(name).into());
    assert!(catalog.tables[0].has_row_security && catalog.tables[0].problem.is_none());
    server.execute("ALTER POLICY own ON guarded USING (id IN (SELECT id FROM pet))").await;
    assert!(database.catalog(&names).await.unwrap().tables[0].problem.as_ref().unwrap().contains("row security"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn ddl_ends_the_log_before_the_next_barrier() {
    let server = server_with(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE item (id int PRIMARY KEY, mood mood);
        CREATE TABLE sale (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF sale DEFAULT;
        CREATE TABLE two (id int PRIMARY KEY); CREATE VIEW shown AS SELECT 1 AS id;
        CREATE SCHEMA far; CREATE TABLE far.thing (id int PRIMARY KEY);
        CREATE PUBLICATION cachegate FOR TABLE item, sale, TABLES IN SCHEMA far WITH (publish_via_partition_root)",
    )
    .await;
    let (database, names) = (followed(&server), ["item", "sale", "shown", "far.thing", "later"]);
    let mut log = open(&*database, &names, None).await;
    server.execute("CREATE TABLE other (id int PRIMARY KEY); ALTER PUBLICATION cachegate ADD TABLE other").await;
    server.execute("VACUUM (FREEZE, ANALYZE) item, pg_class, pg_attribute").await;
    assert_eq!(changes(&mut log).await, [""; 0]);
    drop(log);

    for ddl in [
        "ALTER TABLE item ADD name text",
        "ALTER TABLE item RENAME name TO title",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
        "CREATE POLICY own ON item USING (true)",
        "ALTER TABLE sale ATTACH PARTITION two FOR VALUES IN (2)",
        "ALTER TABLE sale DETACH PARTITION two",
        "TRUNCATE one",
        "CREATE OR REPLACE VIEW shown AS SELECT 2 AS id",
        "CREATE TABLE later (id int)",
        "ALTER PUBLICATION cachegate DROP TABLE item; ALTER PUBLICATION cachegate ADD TABLE item",
        "ALTER PUBLICATION cachegate DROP TABLES IN SCHEMA far",
        "DROP TABLE item; CREATE TABLE item (id int PRIMARY KEY)",
    ] {
        let before = catalog_of(&*database, &names).await;
        let mut log = database.open(&before, None).await.unwrap();
        server.execute(ddl).await;
        assert!(until_barrier(&mut log).await.expect_err(ddl).0.contains("has changed"), "{ddl}");
        assert!(database.open(&before, None).await.is_err(), "{ddl}");
    }
    assert!(table(&catalog_of(&*database, &names).await, "item").problem.is_some());

    // It is noticed without a barrier too, and rows of the earlier shape are doubt.
    server.execute("ALTER PUBLICATION cachegate ADD TABLE item").await;
    let mut log = open(&*database, &names, None).await;
    let stored = position(&mut log).await;
    server.execute("INSERT INTO item VALUES (1); ALTER TABLE item ADD name text; TRUNCATE item").await;
    assert!(ending(&mut log).await.contains("has changed"));
    assert_eq!(changes(&mut open(&*database, &names, Some(&stored)).await).await, ["ddl", "truncate"]);
}
