//! Other ways to write the same file.

use super::{CONFIG, POLICY, inspect_files, policy};
use crate::config::urls;
use std::time::Duration;

#[test]
fn a_policy_means_the_same_however_it_is_saved() {
    let clean =
        format!("{POLICY}ttl: 90s\njitter: 50%\nbatch: false\nmax_value_size: 2KiB\nmax_concurrent_loads: 1000\n");
    let json = r#"{"origin":"shop","query":"SELECT name FROM product WHERE id = :key","key":{"type":"int"},
        "ttl":"90s","jitter":0.5,"batch":false,"max_value_size":2048,"max_concurrent_loads":1000,"warm":null}"#;
    for variant in [
        json.into(),
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "  # why\n\n"),
        format!("%YAML 1.2\n---\n{clean}...\n"),
        format!("---\n{clean}---\n"),
        clean.replace("query: ", "query: >\n  ").replace(" FROM", "\n  FROM"),
        clean.replace("{type: int}", "\n    'type': \"INT\""),
        clean.replace("{type: int}", "{<<: {type: uuid, visible: no}, type: int}"),
        clean.replace("shop", "SHOP"),
        clean.replace("90s", "1m 30S"),
        clean.replace("90s", "1.5 minutes"),
        clean.replace("50%", "50 %"),
        clean.replace("false", "No"),
        clean.replace("2KiB", "2 kib"),
        clean.replace("2KiB", "2Ki"),
        clean.replace("1000", "1_000"),
        clean.replace("1000", "1e+03"),
        clean.replace("1000", "'1000'"),
    ] {
        assert_eq!(policy(&variant), policy(&clean), "{variant}");
    }
}

#[test]
fn origins_can_share_settings_through_an_anchor() {
    let text = "origins:\n  a: &common {url: 'mysql://a/x', timeout: 7s}\n  b: {<<: *common, url: 'mysql://b/x'}\n";
    let b = &inspect_files(text, &[]).config.unwrap().origins["b"];
    assert_eq!((b.url.expose(), b.timeout), ("mysql://b/x", Duration::from_secs(7)));
}

#[test]
fn a_password_is_kept_exactly() {
    for (written, meant) in [
        ("007", Some("007")),
        ("1e3", Some("1e3")),
        ("no", Some("no")),
        ("pa$$word$", Some("pa$$word$")),
        ("${TRICKY}", Some(" a: [b] # ${UNSET}")),
        ("a${EIGHT:-1}${UNSET:-2}${EMPTY:-3}${EMPTY}", Some("a823")),
        ("${UNSET:-}", None),
    ] {
        let found = inspect_files(format!("{CONFIG}redis:\n  url: redis://a\n  password: {written}\n"), &[]);
        assert_eq!(found.config.unwrap().redis.unwrap().password.as_ref().map(|secret| secret.expose()), meant);
    }
}

#[test]
fn a_number_can_come_from_the_environment() {
    let config = inspect_files(format!("{CONFIG}    max_connections: ${{EIGHT}}\n"), &[]).config.unwrap();
    assert_eq!(config.origins["shop"].max_connections, 8);
}

#[test]
fn a_policy_cannot_read_the_environment() {
    assert_eq!(policy(&format!("{POLICY}fallback: ${{PASSWORD}}")).fallback.unwrap(), r#""${PASSWORD}""#);
}

#[test]
fn a_sqlite_path_starts_at_the_folder_whatever_its_name() {
    for (url, file) in [
        ("sqlite:shop.db", "/50% off?/shop.db"),
        ("sqlite://my%20shop.db?mode=ro", "/50% off?/my shop.db"),
        ("SQLite:///data/shop.db", "/data/shop.db"),
    ] {
        let (_, url) = urls::origin(url, "/50% off?".as_ref()).unwrap();
        assert_eq!(url.expose().parse::<sqlx::sqlite::SqliteConnectOptions>().unwrap().get_filename(), file);
    }
}

#[test]
fn only_visible_yaml_files_are_policies() {
    let others = [("README.md", "x"), (".#a.yaml", "x"), ("a.yaml~", "x"), ("a.YAML", POLICY), ("b.v2.yml", POLICY)];
    let found = inspect_files(CONFIG, &others);
    assert_eq!(found.problems, [""; 0]);
    assert_eq!(found.policies.iter().map(|policy| &policy.namespace).collect::<Vec<_>>(), ["a", "b.v2"]);
}
