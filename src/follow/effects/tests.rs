use super::*;
use crate::follow::catalog::{Cascade, Column, DatumKind, Name, Relation, SqlView, Table};
use crate::follow::log::{Cause, Datum, RowChange};
use crate::key::{KeyPart, KeyRules, KeyType};
use crate::policy::FollowPolicy;
use rule::RuleTarget;
use std::collections::BTreeSet;

const BOTH: [Driver; 2] = [Driver::Postgres, Driver::MySql];
const TABLES: [(&str, &str); 3] =
    [("artist", "id name born"), ("album", "id artist_id title year"), ("track", "id album_id name plays")];
const VIEWS: [(&str, &str, &str); 4] = [
    ("listing", "number singer", "SELECT a.id, r.name FROM (album a JOIN artist r ON ((r.id = a.artist_id)));"),
    ("nested", "number", "SELECT listing.number FROM listing"),
    ("top", "id", "SELECT id FROM album ORDER BY year LIMIT 3"),
    ("garbled", "id", "SELECT FROM FROM ("),
];
const ARTIST: usize = 0;
const ALBUM: usize = 1;
const TRACK: usize = 2;

fn name(name: &str) -> Name {
    Name { schema: None, name: name.into() }
}

fn music() -> Catalog {
    let column = |name: &str| {
        let (kind, sql_type) =
            if ["name", "title"].contains(&name) { (DatumKind::Text, "text") } else { (DatumKind::Int, "integer") };
        Column { name: name.into(), kind, sql_type: sql_type.into(), is_in_old_rows: true, ..Column::default() }
    };
    let mut catalog = Catalog { user_functions: [name("price")].into(), ..Catalog::default() };
    for (position, (table, columns)) in TABLES.into_iter().enumerate() {
        let columns = columns.split(' ').map(column).collect();
        catalog.tables.push(Table { sql_name: table.into(), columns, ..Table::default() });
        catalog.relations.insert(name(table), Relation::Table(TableId(position)));
    }
    for (view, columns, definition) in VIEWS {
        let columns = columns.split(' ').map(String::from).collect();
        catalog.relations.insert(name(view), Relation::View(SqlView { definition: definition.into(), columns }));
    }
    catalog
}

/// Its key has those of `:key`, `:other` and the variant `:page` that the SQL uses.
fn policy(sql: &str) -> Policy {
    let used = ["key", "other", "page"].into_iter().filter(|part| sql.contains(&format!(":{part}")));
    let parts: Vec<_> =
        used.map(|part| KeyPart { variant: part == "page", ..KeyPart::new(part, KeyType::Int) }).collect();
    Policy::new("test", "shop", sql, KeyRules { composite: parts.len() > 1, parts, ..KeyRules::default() })
}

fn effects_in(mut catalog: Catalog, policy: Policy, driver: Driver) -> Result<Effects, Vec<String>> {
    let (policies, mut names) = ([Arc::new(policy)], SqlNames::default());
    add_names(&mut names, driver, &policies, &catalog);
    catalog.asked = names;
    Effects::of(&policies[0], driver, &catalog)
}

fn effects(sql: &str, driver: Driver) -> Effects {
    effects_in(music(), policy(sql), driver).unwrap_or_else(|problems| panic!("{sql}: {problems:?}"))
}

/// `table.column` for keys in the row, `table.column>other` for a reverse query, and `table*` for the namespace.
fn summary(effects: &Effects) -> String {
    let mut found = BTreeSet::new();
    for (table, rules) in music().tables.iter().zip(&effects.rules) {
        for rule in rules {
            let columns: String = rule.columns.iter().map(|at| format!(".{}", table.columns[*at].name)).collect();
            let end = match rule.target {
                RuleTarget::Keys => String::new(),
                RuleTarget::Lookup(query) => format!(">{}", effects.reverse_queries[query].tables().join(">")),
                RuleTarget::Namespace => "*".into(),
            };
            found.insert(format!("{}{columns}{end}", table.sql_name));
        }
    }
    found.into_iter().collect::<Vec<_>>().join(" ")
}

/// Each line is a query, `=>` and its summary.
fn assert_shapes(drivers: &[Driver], shapes: &str) {
    let mut wrong = Vec::new();
    for (sql, expected) in shapes.trim().lines().map(|line| line.trim().split_once(" => ").unwrap()) {
        for driver in drivers {
            let found = summary(&effects(sql, *driver));
            wrong.extend((found != expected).then(|| format!("{driver:?}: {sql} => {found}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn equalities_tie_tables_to_keys() {
    assert_shapes(
        &BOTH,
        "SELECT * FROM album WHERE id = :key => album.id
         SELECT title FROM album WHERE (year > 1 OR year < 0) AND (:key = ARTIST_ID) => album.artist_id
         SELECT 1 FROM album WHERE artist_id = :key AND year = :other => album.artist_id.year
         SELECT 1 FROM album WHERE (year, artist_id) = (:other, :key) => album.artist_id.year
         SELECT id FROM album WHERE artist_id = :key ORDER BY id LIMIT 2 OFFSET :page => album.artist_id
         SELECT count(*) FROM album => album
         SELECT 1 FROM album a, track t WHERE t.album_id = a.id AND a.id = :key => album.id track.album_id
         SELECT 1 FROM album a JOIN artist r ON r.id = artist_id WHERE a.id = :key => album.id artist.id>album
         SELECT 1 FROM album JOIN track USING (id) WHERE id = :key => album.id track.id
         SELECT 1 FROM album a JOIN album b ON b.year = a.year WHERE a.id = :key => album.id album.year>album
         SELECT 1 FROM track t JOIN album a ON a.id = album_id JOIN artist r ON r.id = artist_id WHERE t.id = :key \
            => album.id>track artist.id>album>track track.id",
    );
}

#[test]
fn anything_else_is_the_namespace() {
    assert_shapes(
        &BOTH,
        "SELECT 1 FROM album WHERE id = :key OR year = 1 => album*
         SELECT 1 FROM album WHERE :key IS NULL OR id = :key => album*
         SELECT 1 FROM album WHERE id >= :key => album*
         SELECT 1 FROM album WHERE id + 1 = :key => album*
         SELECT 1 FROM album WHERE NOT id = :key => album*
         SELECT 1 FROM album WHERE id = :key AND year > :other => album*
         SELECT id = :key FROM album => album*
         SELECT 1 FROM album a JOIN artist r ON r.born < a.year WHERE a.id = :key => album.id artist*
         SELECT 1 FROM album a JOIN artist r ON r.name = a.id WHERE a.id = :key => album.id artist*",
    );
    assert_shapes(
        &[Driver::MySql],
        "SELECT 1 FROM album WHERE id = :key AND year = 1 || year = 2 => album*
         SELECT 1 FROM album WHERE id = :key AND year XOR artist_id => album*
         SELECT * FROM (SELECT id, count(*) AS n FROM album) d WHERE id = :key => album*
         SELECT * FROM (SELECT id, (SELECT max(a.year)) AS n FROM album a) d WHERE id = :key => album*
         SELECT * FROM (SELECT id, @n := @n + 1 AS n FROM album) d WHERE id = :key => album*
         SELECT * FROM (SELECT id, year FROM album GROUP BY year) d WHERE id = :key => album*",
    );
    assert_shapes(
        &[Driver::Postgres],
        "SELECT 1 FROM album WHERE id = :key AND year IS DISTINCT FROM 1 OR year = 2 => album*
         SELECT * FROM (SELECT DISTINCT ON (year) id FROM album) d WHERE id = :key => album*
         SELECT * FROM (SELECT year, count(*) AS n FROM album GROUP BY ROLLUP (year)) d WHERE year = :key => album*",
    );
}

#[test]
fn an_outer_join_restricts_only_its_other_side() {
    assert_shapes(
        &BOTH,
        "SELECT 1 FROM album a LEFT JOIN track t ON album_id = a.id WHERE a.id = :key => album.id track.album_id
         SELECT 1 FROM album a LEFT JOIN track t ON album_id = a.id AND a.id = :key => album* track*
         SELECT 1 FROM album a LEFT JOIN track t ON album_id = a.id AND t.id = :key => album* track.id
         SELECT 1 FROM track t RIGHT JOIN album a ON album_id = a.id AND t.id = :key => album* track.id
         SELECT 1 FROM track t RIGHT JOIN album a ON album_id = a.id WHERE a.id = :key => album.id track.album_id",
    );
    assert_shapes(
        &[Driver::Postgres],
        "SELECT 1 FROM album a FULL JOIN track t ON album_id = a.id AND t.id = :key => album* track*
         SELECT 1 FROM album FULL JOIN track USING (id) WHERE id = :key => album* track*
         SELECT 1 FROM album NATURAL LEFT JOIN track WHERE id = :key => album.id track.id",
    );
}

#[test]
fn subqueries_are_restricted_by_what_they_are_correlated_with() {
    assert_shapes(
        &BOTH,
        "SELECT (SELECT count(*) FROM track WHERE album_id = a.id) FROM album a WHERE id = :key => album.id track.album_id
         SELECT (SELECT count(*) FROM track WHERE album_id = id) FROM album a WHERE id = :key => album.id track*
         SELECT (SELECT name FROM artist WHERE id = artist_id) FROM album WHERE id = :key => album.id artist.id>album
         SELECT (SELECT 1 FROM track WHERE id = :key AND a.id = album_id) FROM album a => album* track.id
         SELECT 1 FROM album WHERE id = :key AND year > (SELECT avg(year) FROM album) => album* album.id
         SELECT 1 FROM album WHERE id IN (SELECT album_id FROM track WHERE id = :key) => album.id>track track.id
         SELECT 1 FROM album WHERE id = (SELECT album_id FROM track WHERE id = :key) => album.id>track track.id
         SELECT 1 FROM album WHERE id NOT IN (SELECT album_id FROM track WHERE id = :key) => album* track.id
         SELECT 1 FROM album WHERE id = :key AND id IN (SELECT album_id FROM track) => album.id track.album_id
         SELECT 1 FROM album WHERE id = :key AND id NOT IN (SELECT album_id FROM track) => album.id track*
         SELECT 1 FROM album a WHERE EXISTS (SELECT 1 FROM track WHERE album_id = a.id AND id = :key) => album.id>track track.id
         SELECT 1 FROM album a WHERE NOT EXISTS (SELECT 1 FROM track WHERE album_id = a.id AND id = :key) => album* track.id
         SELECT 1 FROM album a WHERE EXISTS (SELECT max(id) FROM track WHERE album_id = a.id AND id = :key) => album* track.id
         SELECT 1 FROM album WHERE id = :key ORDER BY (SELECT max(plays) FROM track) => album.id track*
         SELECT 1 FROM album a, LATERAL (SELECT id FROM track WHERE album_id = a.id LIMIT 3) t WHERE a.id = :key \
            => album.id track.album_id",
    );
}

#[test]
fn a_filter_passes_into_a_result_unless_its_rows_compete() {
    assert_shapes(
        &BOTH,
        "SELECT * FROM (SELECT id AS n FROM album) d WHERE n = :key => album.id
         SELECT * FROM (SELECT id FROM album LIMIT 5) d WHERE id = :key => album*
         SELECT * FROM (SELECT id, rank() OVER (ORDER BY year) AS place FROM album) d WHERE id = :key => album*
         SELECT * FROM (SELECT year, count(*) AS n FROM album GROUP BY year) d WHERE year = :key => album.year
         SELECT * FROM (SELECT year, max(id) AS n FROM album GROUP BY 1) d WHERE n = :key => album*
         SELECT 1 FROM (SELECT artist_id FROM album WHERE year = :key LIMIT 5) d JOIN artist ON id = artist_id \
            => album.year artist.id>album
         WITH d (n) AS (SELECT id FROM album) SELECT * FROM d WHERE n = :key => album.id
         WITH d AS (SELECT id FROM album) SELECT (SELECT count(*) FROM d) FROM d WHERE id = :key => album* album.id
         WITH album AS (SELECT year AS id FROM album) SELECT * FROM album WHERE id = :key => album.year
         SELECT id FROM album WHERE id = :key UNION SELECT id FROM track => album.id track*
         SELECT * FROM (SELECT id FROM album EXCEPT SELECT album_id FROM track) d WHERE id = :key => album.id track.album_id
         SELECT 1 FROM artist WHERE id IN (SELECT year FROM album WHERE id = :key UNION SELECT id FROM track) \
            => album.id artist* track*
         WITH RECURSIVE up AS (SELECT year FROM album WHERE id = :key UNION SELECT a.year FROM up JOIN album a ON a.id = up.year) \
            SELECT * FROM up => album* album.id
         SELECT singer FROM listing WHERE number = :key => album.id artist.id>album
         SELECT * FROM nested WHERE number = :key => album.id artist.id>album
         SELECT * FROM top WHERE id = :key => album*",
    );
}

#[test]
fn text_is_tied_only_under_one_collation() {
    let sql = "SELECT 1 FROM album a JOIN track t ON t.name = a.title WHERE a.id = :key";
    assert_eq!(summary(&effects(sql, Driver::MySql)), "album.id track.name>album");
    let mut catalog = music();
    catalog.tables[TRACK].columns[2].collation = "utf8mb4_german2_ci".into();
    assert_eq!(summary(&effects_in(catalog, policy(sql), Driver::MySql).unwrap()), "album.id track*");
}

#[test]
fn no_reverse_query_crosses_rows_that_only_a_view_may_see() {
    let mut catalog = music();
    catalog.tables[ALBUM].has_row_security = true;
    let of = |sql| summary(&effects_in(catalog.clone(), policy(sql), Driver::Postgres).unwrap());
    assert_eq!(of("SELECT singer FROM listing WHERE number = :key"), "album.id artist*");
    assert_eq!(
        of("SELECT 1 FROM album a JOIN artist r ON r.id = artist_id WHERE a.id = :key"),
        "album.id artist.id>album"
    );
}

/// Whether an update of this column of `album` alone invalidates anything.
fn matters(effects: &Effects, column: usize) -> bool {
    let old = vec![Datum::Int(1); 4];
    let mut new = old.clone();
    new[column] = Datum::Int(2);
    let mut touched = Touched::default();
    touched.add(effects, &RowChange { table: TableId(ALBUM), old: Some(old), new: Some(new) });
    !touched.is_empty()
}

#[test]
fn an_update_of_unused_columns_invalidates_nothing() {
    const YEAR: usize = 3;
    let year_matters = |list: &str, rest: &str| {
        matters(&effects(&format!("SELECT {list} FROM album a {rest}"), Driver::Postgres), YEAR)
    };
    for list in ["title", "count(*)"] {
        assert!(!year_matters(list, "WHERE id = :key"), "{list}");
    }
    for list in [
        "*",
        "a.*",
        "to_json(a)",
        "to_json(a.*)",
        "(a).year",
        "YEAR",
        "(SELECT year FROM track)",
        "max(id) OVER (ORDER BY year)",
    ] {
        assert!(year_matters(list, "WHERE id = :key"), "{list}");
    }
    for rest in
        ["NATURAL JOIN track", "ORDER BY year", "GROUP BY year", "HAVING max(year) > 1", ", generate_series(1, year)"]
    {
        assert!(year_matters("1", rest), "{rest}");
    }

    let (mut secured, mut generated) = (music(), music());
    secured.tables[ALBUM].has_row_security = true;
    generated.tables[ALBUM].columns[2].is_generated = true;
    for catalog in [secured, generated] {
        let policy = policy("SELECT title FROM album WHERE id = :key");
        assert!(matters(&effects_in(catalog, policy, Driver::Postgres).unwrap(), YEAR));
    }
}

fn keys(effects: &Effects, changes: impl IntoIterator<Item = RowChange>) -> Result<Vec<String>, Cause> {
    let mut touched = Touched::default();
    changes.into_iter().for_each(|change| touched.add(effects, &change));
    let mut keys: Vec<_> = touched.known_keys(effects)?.iter().map(|key| key.as_str().to_owned()).collect();
    keys.sort();
    Ok(keys)
}

fn change(table: usize, old: Option<[Datum; 2]>, new: Option<[Datum; 2]>) -> RowChange {
    RowChange { table: TableId(table), old: old.map(Vec::from), new: new.map(Vec::from) }
}

#[test]
fn a_row_names_its_old_and_new_keys() {
    let effects = effects("SELECT id FROM track WHERE album_id = :key", Driver::Postgres);
    let moved = |old, new| keys(&effects, [change(TRACK, Some([Datum::Int(1), old]), Some([Datum::Int(1), new]))]);
    assert_eq!(moved(Datum::Int(3), Datum::Int(4)).unwrap(), ["3", "4"]);
    assert_eq!(moved(Datum::Null, Datum::Int(4)).unwrap(), ["4"]);
    assert_eq!(moved(Datum::Unknown, Datum::Int(4)), Err(Cause::MissingColumn));
    assert_eq!(moved(Datum::Unknown, Datum::Unknown), Err(Cause::MissingColumn));

    let inserts =
        |albums| (0..200_000).map(move |id| change(TRACK, None, Some([Datum::Int(id), Datum::Int(id % albums)])));
    assert_eq!(keys(&effects, inserts(10)).unwrap().len(), 10);
    assert_eq!(keys(&effects, inserts(200_000)), Err(Cause::TooManyKeys));
}

#[test]
fn a_parents_change_stands_for_the_cascades_that_are_not_logged() {
    let mut catalog = music();
    catalog.tables[TRACK].cascades = vec![Cascade { parent: TableId(ALBUM), columns: vec![(1, 0)] }];
    catalog.tables[ALBUM].cascades = vec![Cascade { parent: TableId(ARTIST), columns: vec![(1, 0)] }];
    catalog.tables[ARTIST].cascades = vec![Cascade { parent: TableId(ARTIST), columns: vec![(2, 0)] }];
    let effects = effects_in(catalog, policy("SELECT id FROM track WHERE album_id = :key"), Driver::MySql).unwrap();
    assert_eq!(summary(&effects), "album.id artist* track.album_id");

    let row = |id, other| Some([Datum::Int(id), Datum::Int(other)]);
    assert_eq!(
        keys(&effects, [change(ALBUM, row(1, 1), None), change(ALBUM, row(2, 1), row(3, 1))]).unwrap(),
        ["1", "2", "3"]
    );
    assert!(
        keys(&effects, [change(ARTIST, None, row(1, 1)), change(ARTIST, row(1, 1), row(1, 2))]).unwrap().is_empty()
    );
    assert_eq!(keys(&effects, [change(ARTIST, row(1, 1), None)]), Err(Cause::Query));
}

#[test]
fn a_reverse_query_has_the_joins_and_no_other_filter() {
    let sql = "SELECT 1 FROM track t JOIN album a ON a.id = album_id AND year > 1
               JOIN artist r ON r.id = artist_id AND born = year WHERE t.id = :key AND plays = 0";
    let effects = effects(sql, Driver::Postgres);
    assert_eq!(effects.joins(), 2);
    assert_eq!(
        effects.reverse_queries[1].sql(1, 9),
        r#"SELECT DISTINCT t1."id" FROM album t0 JOIN track t1 ON t0."id" = t1."album_id" "#.to_owned()
            + r#"WHERE (t0."artist_id", t0."year") IN (($1::text::bigint, $2::text::bigint)) LIMIT 9"#
    );
}

#[test]
fn what_cannot_be_seen_is_a_problem_until_the_policy_lists_its_tables() {
    for (sql, words) in [
        ("SELECT price(id) FROM album WHERE id = :key", "`price` is not built in"),
        ("SELECT * FROM price(:key)", "`price` is not built in"),
        ("CALL prices(:key)", "cannot read"),
        ("SELECT 1 /*! + (SELECT 1 FROM track) */ FROM album WHERE id = :key", "cannot read"),
        ("SELECT * FROM garbled WHERE id = :key", "view `garbled`"),
    ] {
        let problems = effects_in(music(), policy(sql), Driver::MySql).err().unwrap();
        assert!(problems[0].contains(words), "{problems:?}");
        let follow = Some(FollowPolicy { tables: Some(vec!["track".into()]) });
        let listed = effects_in(music(), Policy { follow, ..policy(sql) }, Driver::MySql).unwrap();
        assert!(summary(&listed).ends_with("track*"), "{sql}");
    }
    let mut catalog = music();
    catalog.tables[ALBUM].problem = Some("it is unlogged".into());
    let problems = effects_in(catalog, policy("SELECT 1 FROM album, missing"), Driver::Postgres).err().unwrap();
    assert!(problems[0].contains("`missing`") && problems[1].contains("it is unlogged"), "{problems:?}");
}

#[test]
fn the_digest_is_of_the_policys_own_tables_and_views() {
    let digest = |change: fn(&mut Catalog)| {
        let mut catalog = music();
        change(&mut catalog);
        effects_in(catalog, policy("SELECT * FROM listing WHERE number = :key"), Driver::Postgres).unwrap().digest()
    };
    let plain = digest(|_| {});
    assert_eq!(plain, digest(|catalog| catalog.tables[TRACK].digest = 1));
    assert_ne!(plain, digest(|catalog| catalog.tables[ARTIST].digest = 1));
    let reordered = digest(|catalog| {
        catalog.tables.swap(ARTIST, TRACK);
        catalog.relations.insert(name("artist"), Relation::Table(TableId(TRACK)));
    });
    assert_eq!(plain, reordered);
    let redefined = digest(|catalog| {
        let Some(Relation::View(view)) = catalog.relations.get_mut(&name("listing")) else { unreachable!() };
        view.definition = view.definition.replace("r.name", "a.title");
    });
    assert_ne!(plain, redefined);
}

#[test]
fn the_explanation_has_the_sql_that_makes_a_table_precise() {
    let mut catalog = music();
    catalog.tables[TRACK].columns[1].is_in_old_rows = false;
    catalog.tables[TRACK].full_old_rows_sql = Some("ALTER TABLE track REPLICA IDENTITY FULL;".into());
    let policy = policy("SELECT 1 FROM album a JOIN track ON album_id = a.id WHERE a.id = :key");
    let lines = effects_in(catalog, policy, Driver::Postgres).unwrap().explain();
    assert_eq!(lines[0], "album: a change invalidates the keys in its `id`");
    assert!(lines[1].contains("lacks the old `album_id`") && lines[1].contains("IDENTITY FULL"), "{lines:?}");
}
