//! Each mistake gets one message, with its file, line and field.

use super::{CONFIG, POLICY, inspect, inspect_files};

#[track_caller]
fn assert_only(problems: &[String], expected: &str, text: &str) {
    assert!(matches!(problems, [one] if one.contains(expected)), "{text}\nwanted: {expected}\ngot: {problems:#?}");
}

#[test]
fn in_a_config() {
    for (added, expected) in [
        ("listne: 127.0.0.1:1", ":4: listne: unknown field; did you mean `listen`?"),
        ("    maxConnections: 3", ":4: origins.shop.maxConnections: unknown field; did you mean `max_connections`?"),
        ("l1: {size: 3}", ":4: l1.size: unknown field; expected one of `capacity`"),
        ("    timeout: 5", ":4: origins.shop.timeout: expected a duration with its unit"),
        ("    timeout: 0s", ":4: origins.shop.timeout: must be from 1ms to 1h"),
        ("    max_connections: 1.5", ":4: origins.shop.max_connections: expected a whole number"),
        ("    max_connections: [1]", ":4: origins.shop.max_connections: expected one value"),
        ("    url: mysql://other/shop", ":4: url: this field is given twice"),
        ("  two: {}", ":4: origins.two.url: is required"),
        ("  two: {uri: 'mysql://db'}", ":4: origins.two.uri: unknown field; did you mean `url`?"),
        ("  two: {url: 'oracle://db'}", ":4: origins.two.url: must start with mysql://"),
        ("  two: {url: 'sqlite::memory:'}", ":4: origins.two.url: must name a file"),
        ("  two: {url: '${UNSET}'}", ":4: origins.two.url: the environment variable UNSET is not set"),
        ("  two: {url: '${EMPTY}'}", ":4: origins.two.url: is empty"),
        ("  two: {url: '${UNSET'}", ":4: origins.two.url: expected ${NAME}"),
        ("  two: {url: ${URL}}", "put quotes around \"${NAME}\""),
        ("listen: 0.0.0.0:50051", ":4: listen: is not loopback, so `auth` is required"),
        ("listen: '[::]:50051'\nauth:", ":4: listen: is not loopback"),
        ("listen: 50051", ":4: listen: expected an IP address and a port"),
        ("admin_listen: localhost:50051", ":4: admin_listen: must differ from `listen`"),
        ("auth: false", ":4: auth: expected a mapping, with fields such as `clients: ...`, or `none`"),
        ("auth: {clients: []}", ":4: auth.clients: needs at least one entry"),
        ("auth: {clients: [{name: a, token: '${EMPTY}'}]}", "auth.clients[0].token: is empty"),
        ("auth: {clients: [{name: a, token: t, read: ['p*']}]}", "auth.clients[0].read[0]: expected a namespace's"),
        ("auth: {clients: [{name: a, token: t}, {name: b, token: t}]}", "[1].token: is the same as auth.clients[0]"),
        ("tls: {cert: a}", ":4: tls.key: is required"),
        ("redis: {}", ":4: redis: needs exactly one of"),
        ("redis: {url: 'redis://a', cluster: {urls: ['redis://b']}}", ":4: redis: needs exactly one of"),
        ("redis: {url: 'localhost:6379'}", ":4: redis.url: must start with redis://"),
        ("redis: {url: 'redis://a', prefix: '{a}'}", ":4: redis.prefix: may hold only"),
        ("redis: {url: 'redis://a', tls: {cert: a}}", ":4: redis.tls: needs both"),
        ("redis: {cluster: {urls: ['redis://a']}, read_from_replicas: true}", "cannot be used with `cluster`"),
        ("l1: {capacity: 256}", ":4: l1.capacity: must be from 1KiB"),
        ("namespaces_dir: nowhere", "nowhere: cannot read `namespaces_dir`"),
        ("---\nlisten: 127.0.0.1:1", ":5: a second YAML document"),
    ] {
        assert_only(&inspect_files(format!("{CONFIG}{added}\n"), &[]).problems, expected, added);
    }
}

#[test]
fn in_a_policy() {
    let with_key = |key| POLICY.replace("{type: int}", key);
    for (text, expected) in [
        (String::new(), ":1: the file is empty"),
        (format!("```yaml\n{POLICY}```"), "remove the Markdown fence"),
        (POLICY.replace(": shop", ":\u{a0}shop"), "replace the no-break space"),
        (POLICY.replace(":key", ":key\u{a0}LIMIT 1"), "it holds a no-break space"),
        (with_key("\n\ttype: int"), "indent with spaces"),
        ("- a".into(), ":1: expected a mapping"),
        (POLICY.replace("shop", "shpo"), ":1: origin: the config has no origin `shpo`; did you mean `shop`?"),
        (POLICY.replace("query", "qeury"), ":2: qeury: unknown field; did you mean `query`?"),
        (format!("{POLICY}TTL: 1s"), ":4: TTL: unknown field; did you mean `ttl`?"),
        (format!("{POLICY}ttl: 5M"), ":4: ttl: `M` could be minutes or months"),
        (format!("{POLICY}jitter: 10"), ":4: jitter: must be from 0% to 99%"),
        (format!("{POLICY}jitter: NaN"), ":4: jitter: must be from"),
        (format!("{POLICY}batch: maybe"), ":4: batch: expected true or false"),
        (format!("{POLICY}rebuild: logical-expire"), ":4: rebuild: unknown value; did you mean `logical_expire`?"),
        (format!("{POLICY}max_stale: always"), "1h 30m, or `forever`"),
        (format!("{POLICY}max_value_size: 65MiB"), ":4: max_value_size: must be from 1B to 64MiB"),
        (format!("{POLICY}bloom: {{}}"), ":4: bloom.keys_query: is required"),
        (
            format!("{POLICY}invalidate_with: [{{namespace: hme, scope: all}}]"),
            "no namespace `hme`; did you mean `home`?",
        ),
        (format!("{POLICY}invalidate_with: [{{namespace: home, scope: key}}]"), "use `scope: all`"),
        (POLICY.replace(":key", ":id"), ":2: query: the SQL uses `:id`, but the key is `:key`"),
        (POLICY.replace(":key", "7"), ":2: query: the query does not use `:key`"),
        (with_key(""), ":2: query: the SQL uses `:key`, but the policy has no `key`"),
        (format!("{POLICY}warm:\n  keys_query: SELECT :key"), ":5: warm.keys_query: must be one whole SQL statement"),
        (with_key("{}"), ":3: key.type: is required"),
        (with_key("{type: int, min: 2, max: 1}"), ":3: key.max: is less than `min`"),
        (with_key("{type: int, pattern: a}"), ":3: key.pattern: applies only to `type: string`"),
        (with_key("{type: string, pattern: '('}"), ":3: key.pattern: not a valid regular expression: unclosed group"),
        (with_key("{parts: []}"), ":3: key.parts: needs at least one entry"),
        (with_key("{type: int, parts: [{name: key, type: int}]}"), ":3: key.type: belongs inside each of `parts`"),
        (with_key("{parts: [{name: key, type: int}, {name: key, type: int}]}"), "[1].name: another part has this name"),
    ] {
        let files = [("product.yaml", text.as_str()), ("home.yaml", "origin: shop\nquery: SELECT 1")];
        let found = inspect_files(CONFIG, &files);
        assert_only(&found.problems, expected, &text);
        assert_eq!(found.policies.len(), 1, "{text}");
    }
}

#[test]
fn every_problem_of_every_file_comes_at_once() {
    let config = format!("listen: 10.0.0.1:1\n{CONFIG}    timeout: soon\n");
    let policy = format!("{POLICY}ttl: 5\nbatch: 2\n");
    let found =
        inspect_files(config, &[("a.yaml", &policy), ("b c.yaml", POLICY), ("d.yaml", POLICY), ("d.yml", POLICY)]);
    let places: Vec<_> = found.problems.iter().map(|problem| problem.split(": ").next().unwrap()).collect();
    assert_eq!(places, ["cachegate.yaml:1", "cachegate.yaml:5", "a.yaml:4", "a.yaml:5", "b c.yaml", "d.yaml", "d.yml"]);
    assert!(found.config.is_none() && found.policies.is_empty());
}

#[test]
fn no_message_repeats_a_secret() {
    for added in [
        "  two: {url: 'mysql://user:hunter2/x@db/shop'}",
        "  two: {url: 'mysql://user:12/hunter2@db/shop'}",
        "  two: {url: 'mysql://user:12#hunter2@db/shop'}",
        "  two: {url: 'mysql://user:12?hunter2@db/shop'}",
        "  two: {url: 'user:hunter2@db'}",
        "  two: mysql://user:hunter2@db",
        "  mysql://user:hunter2@db: {}",
        "    timeout: ${PASSWORD}",
        "listen: ${PASSWORD}",
        "auth: hunter2",
        "auth: {clients: [hunter2]}",
        "auth: {clients: [{name: a, token:hunter2}]}",
        "auth: {clients: [{name: a, token: 'hunter2 é'}]}",
        "auth: {clients: [{name: a, token: '${hunter2!}'}]}",
        "redis: {url: 'redis://a', password: abc,hunter2}",
        "redis:\n  password: !hunter2",
        "redis:\n  password: *hunter2",
        "redis:\n  password: \"hunter2",
        "redis:\n  password: @hunter2",
    ] {
        let problems = inspect_files(format!("{CONFIG}{added}\n"), &[]).problems.join("\n");
        assert!(!problems.is_empty() && !problems.contains("hunter2"), "{added}\n{problems}");
    }
}

#[test]
fn files_that_cannot_be_read_say_why() {
    assert_only(&inspect("/nowhere/cachegate.yaml".as_ref()).problems, "cannot read the file: No such file", "");
    assert_only(&inspect_files(b"a: 1\n# caf\xe9\n", &[]).problems, ":2: this is not UTF-8", "");
    assert_only(&inspect_files("#".repeat(2 << 20), &[]).problems, "larger than 1 MiB", "");
    assert_only(&inspect_files("[".repeat(99) + &"]".repeat(99), &[]).problems, "nested more than 32 deep", "");
    let levels = (1..20).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9)));
    let multiplying = format!("a0: &a0 x\n{}", levels.collect::<String>());
    assert_only(&inspect_files(multiplying, &[]).problems, "the aliases expand", "");
}

#[test]
fn nesting_of_any_depth_is_refused() {
    for open in ["[", "{a: ", "- ", "? "] {
        let policy = format!("{POLICY}\nfallback:\n  {}", open.repeat(200_000));
        let problems = inspect_files(CONFIG, &[("product.yaml", &policy)]).problems.join("\n");
        assert!(problems.contains("nested more than") || problems.contains("not valid YAML"), "{open}: {problems}");
    }
}

#[test]
fn in_a_variant_or_a_default() {
    for (part, rest, expected) in [
        ("type: int, default: x", "", "default: is no value of `type: int`"),
        ("type: bool, default: 1", "", "default: is no value of `type: bool`"),
        ("type: int, min: 1, default: 0", "", "default: is ruled out"),
        ("type: string, default: [a]", "", "default: expected one value"),
        (
            "type: int, variant: true",
            "bloom: {keys_query: SELECT 1}",
            "bloom: needs a part of the key that is no variant",
        ),
    ] {
        let text = format!("origin: shop\nquery: SELECT :a\nkey: {{parts: [{{name: a, {part}}}]}}\n{rest}");
        assert_only(&inspect_files(CONFIG, &[("product.yaml", &text)]).problems, expected, &text);
    }
}
