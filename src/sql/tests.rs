use super::*;
use crate::key::{KeyPart, KeyRules, KeyType};
use Driver::{MySql, Postgres, Sqlite};

fn query(text: &str, driver: Driver) -> Query {
    Query::new(text, driver, &KeyRules::single(KeyType::Int)).unwrap()
}

#[test]
fn only_parameters_are_replaced() {
    for (driver, written, sent) in [
        (Postgres, "SELECT ':key', a::text, t[1:n] -- :x\r\nFROM é WHERE id=:key::int; ", "($1)::int"),
        (Postgres, "SELECT $q$:x;$q$, j ? 'a', \":x\" /* :x */ FROM t WHERE id = :key", "($1)"),
        (MySql, "SELECT 'it\\'s :x', `:x`, @a:=1 # :x\nFROM t /*! USE INDEX (i) */ WHERE id = :key;;", "?"),
        (Sqlite, "SELECT 'a\\', [:x] FROM t WHERE id = :key", "?"),
    ] {
        let before = &written[..written.rfind(":key").unwrap()];
        assert_eq!(*query(written, driver).single(&[]).text, format!("{before}{sent}"));
    }
}

#[test]
fn parameters_must_match_the_key() {
    let (keyed, keyless) = (KeyRules::single(KeyType::Int), KeyRules::default());
    for (key, text, problem) in [
        (&keyed, "SELECT 1 FROM t WHERE id = :id", "uses `:id`, but the key is `:key`"),
        (&keyed, "SELECT 1 FROM t WHERE id = ':key'", "does not use `:key`"),
        (&keyed, "SELECT 1 FROM t WHERE id = ?", "placeholder `?`"),
        (&keyed, "SELECT :key; SELECT 2", "more than one statement"),
        (&keyed, "SELECT :key, 'open", "cannot be read"),
        (&keyless, "SELECT 1 FROM t WHERE id = :key", "has no `key`"),
        (&keyless, " -- nothing", "empty"),
    ] {
        let error = check_parameters(text, MySql, key).unwrap_err();
        assert!(error.contains(problem), "{text}: {error}");
    }
}

#[test]
fn a_batch_keeps_the_rest_of_the_text() {
    let query =
        query("SELECT a IS DISTINCT FROM b, (SELECT 1 FROM u) FROM t WHERE x AND :key = t.\"é\" ORDER BY 1", Postgres);
    assert_eq!(
        &*query.batch().unwrap().statement(2, Label::Value, &["::int8".into()]).text,
        "SELECT a IS DISTINCT FROM b, (SELECT 1 FROM u) , t.\"é\" AS cachegate_label FROM t \
         WHERE x AND (t.\"é\" IN (($1::int8), ($2::int8))) ORDER BY 1"
    );
}

#[test]
fn a_composite_key_is_matched_as_a_whole() {
    let parts = vec![KeyPart::new("tenant", KeyType::Int), KeyPart::new("sku", KeyType::String)];
    let key = KeyRules { parts, composite: true, visible: false };
    let query = Query::new("SELECT * FROM t WHERE s = :sku AND live AND n = :tenant", MySql, &key).unwrap();
    let statement = query.batch().unwrap().statement(2, Label::Position, &[]);
    assert_eq!(
        &*statement.text,
        "SELECT * , CASE WHEN s = ? AND n = ? THEN 0 WHEN s = ? AND n = ? THEN 1 END AS cachegate_label FROM t \
         WHERE (s = ? AND n = ? OR s = ? AND n = ?) AND live AND (1 = 1)"
    );
    assert_eq!(statement.arguments, [(0, 1), (0, 0), (1, 1), (1, 0)].repeat(2));
}

#[test]
fn doubtful_queries_are_not_batched() {
    for (text, reason) in [
        ("SELECT a FROM t WHERE id = :key LIMIT 1", "LIMIT"),
        ("SELECT DISTINCT a FROM t WHERE id = :key", "DISTINCT"),
        ("SELECT a FROM t WHERE id = :key GROUP BY a", "GROUP BY"),
        ("SELECT COUNT(*) FROM t WHERE id = :key", "`count`"),
        ("SELECT (SELECT mine(a) FROM u) FROM t WHERE id = :key", "`mine`"),
        ("SELECT a FROM t WHERE id = :key ORDER BY mine(a)", "`mine`"),
        ("SELECT rank() OVER (ORDER BY a) FROM t WHERE id = :key", "window"),
        ("SELECT a FROM t WHERE id = :key UNION SELECT 1", "plain SELECT"),
        ("SELECT a FROM t WHERE id = :key OR a", "joined to the WHERE by AND"),
        ("SELECT a FROM t WHERE NOT id = :key", "joined to the WHERE by AND"),
        ("SELECT a FROM t WHERE id = :key + 1", "joined to the WHERE by AND"),
        ("SELECT :key FROM t WHERE id = :key", "appear once"),
        ("SELECT a FROM (SELECT a FROM t WHERE id = :key) s", "joined to the WHERE by AND"),
        ("SELECT a FROM t WHERE id = :key AND a || b", "`||`"),
        ("SELECT a FROM t WHERE id = :key AND a XOR b", "`XOR`"),
        ("SELECT @n FROM t WHERE id = :key", "`@n`"),
        ("SELECT a FROM t WHERE id = :key /*! LIMIT 1 */", "conditional comment"),
        ("CALL find(:key)", "parser"),
    ] {
        let error = query(text, MySql).batch().err().unwrap_or_default();
        assert!(error.contains(reason), "{text}: {error}");
    }
}

#[test]
fn probes_select_the_compared_column_in_its_own_scope() {
    let query = query("SELECT count(*) FROM (SELECT 1 FROM t AS x WHERE x.id = :key OR up = :key) s", Sqlite);
    let probes: Vec<_> = query.probes().iter().map(|probe| probe.select.trim().to_owned()).collect();
    assert_eq!(probes, ["SELECT x.id AS compared FROM t AS x", "SELECT up AS compared FROM t AS x"]);
}

#[test]
fn long_chains_are_read_on_any_stack() {
    let select = "SELECT a FROM t WHERE b = :key";
    let unions = " UNION SELECT 1".repeat(12_000);
    let chains = [
        format!("{select}{}", " OR b = :key".repeat(12_000)),
        format!("{select} AND c = 1{}", "+1".repeat(49_000)),
        format!("{select} AND c = d{}", "::x".repeat(49_000)),
        format!("{select} AND c = d::x{}", "[]".repeat(24_000)),
        format!("{select} AND c IN (0{})", ",1".repeat(100_000)),
        format!("WITH w AS (SELECT 1{unions}) {select}"),
        format!("{select} AND c = (SELECT 1 FROM (SELECT 1{unions}) u){}", "+1".repeat(24_000)),
    ];
    let read = move || {
        for chain in chains {
            assert_eq!(query(&chain, Postgres).probes().len(), 1, "{}", &chain[..60]);
        }
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(read).unwrap().join().unwrap();
}

#[test]
fn deep_nesting_is_served_without_a_tree() {
    for (open, close) in [("(", ")"), ("NOT ", ""), ("- ", ""), ("INTERVAL ", ""), ("ARRAY[", "]"), ("(SELECT ", ")")] {
        let text = format!("SELECT a FROM t WHERE b = :key AND {}1{}", open.repeat(16_000), close.repeat(16_000));
        assert!(query(&text, Postgres).batch().is_err_and(|why| why.contains("beyond")), "{open}");
    }
}

#[test]
fn what_would_cost_too_much_is_refused() {
    let problem = |text: String| check_parameters(&text, MySql, &KeyRules::single(KeyType::Int)).unwrap_err();
    assert_eq!(problem(format!("SELECT :key{}", "+1".repeat(50_000))), TOO_MANY_OPERATORS);
    let with = format!("WITH w AS (SELECT '{}')", "x".repeat(100_000));
    assert!(problem(format!("{with} SELECT 1 FROM w WHERE 0{}", " OR b = :key".repeat(100))).contains("8 MiB"));

    let listed: Vec<_> = (0..10_000).map(|number| number.to_string()).collect();
    assert_eq!(query(&format!("SELECT 1 FROM t WHERE :key IN ({})", listed.join(",")), MySql).probes().len(), 1);
}
