//! The commands, as a user runs them. `check` and `init` have their own tests.

use crate::support::cli::{Ran, call, command};
use crate::support::gateway::{PRODUCT, Setup, cachegate};
use crate::support::process::{Process, eventually, eventually_some, free_port};
use crate::support::proxy::Proxy;
use crate::support::sqlite::shop;
use crate::support::tls::self_signed;
use serde_json::{Value, json};
use std::net::TcpListener;
use std::process::Command;

const ROW: &str = "{\"id\":7,\"name\":\"product 7\"}\n";

#[tokio::test]
async fn get_prints_a_line_for_each_key() {
    let (_database, setup) = shop("").await;
    let gateway = setup.policy("home", "origin: shop\nquery: SELECT 9223372036854775807 AS n").start().await;
    let ran = call(&gateway, "get product 7 -3").await;
    assert!(ran.err.contains("# 7: found, from origin, fresh") && ran.err.contains("# -3: no such row"), "{}", ran.err);
    assert_eq!(ran.succeeds(), format!("{ROW}null\n"));
    assert_eq!(call(&gateway, "get home").await.succeeds(), "{\"n\":9223372036854775807}\n");

    let answer = call(&gateway, &format!("get product 007 --json --addr http://{}/", gateway.address())).await.json();
    assert_eq!([&answer["key"], &answer["tier"], &answer["row"]["id"]], [&json!("007"), &json!("l1"), &json!(7)]);
    assert_eq!(call(&gateway, "get sized 5000000").await.succeeds().len(), 5_000_012);
}

#[tokio::test]
async fn a_failed_call_names_its_cause() {
    let (_database, setup) = shop("").await;
    let gateway = setup.start().await;
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (line, cause) in [
        ("get product seven".into(), "not an integer"),
        ("get prodcut 7".into(), "no policy has this namespace's name"),
        ("bench prodcut".into(), "no policy has this namespace's name"),
        ("invalidate product".into(), "<KEY>"),
        ("invalidate product 7 --all".into(), "cannot be used with"),
        ("invalidate product seven --retry-for 1h".into(), "not an integer"),
        ("warm product".into(), "no `warm.keys_query`"),
        ("status --addr user:hunter2@127.0.0.1:1".into(), "must be host:port"),
        ("status --addr 127.0.0.1:99999".into(), "must be host:port"),
        ("status --ca missing.crt".into(), "cannot read missing.crt"),
        (format!("status --addr 127.0.0.1:{}", free_port()), "is a gateway running there?"),
        (format!("status --addr 127.0.0.1:{}", gateway.admin_port()), "the gateway's `listen` address"),
        (format!("status --addr {} --timeout 100ms", silent.local_addr().unwrap()), "within the --timeout of 100ms"),
    ] {
        assert!(!call(&gateway, &line).await.fails_with(cause).err.contains("hunter2"));
    }
}

#[tokio::test]
async fn invalidate_drops_keys_or_everything() {
    let (database, setup) = shop("").await;
    let gateway = setup.start().await;
    gateway.batch_get("product", [7, 8]).await.unwrap();
    database.execute("UPDATE product SET name = 'new'").await;
    let renewed = async || {
        gateway
            .batch_get("product", [7, 8])
            .await
            .unwrap()
            .iter()
            .map(|each| each.json.contains("new"))
            .collect::<Vec<_>>()
    };
    assert_eq!(call(&gateway, "invalidate product 7").await.succeeds(), "invalidated 1 key of product\n");
    assert_eq!(renewed().await, [true, false]);
    call(&gateway, "invalidate product --all").await.succeeds();
    assert_eq!(renewed().await, [true, true]);
}

#[tokio::test]
async fn invalidate_retries_until_it_is_confirmed_or_out_of_time() {
    let (_database, setup) = shop("").await;
    let gateway = setup.start().await;
    let proxy = Proxy::start(gateway.port()).await;
    let address = format!("127.0.0.1:{}", proxy.port());
    proxy.cut();
    Ran::of(command(&address, "invalidate product 7 --retry-for 100ms")).await.fails_with("not invalidated");

    let mut process = Process::spawn("invalidate", &mut command(&address, "invalidate product 7 --retry-for 5m"));
    eventually("it retries", async || process.log().contains("retrying")).await;
    proxy.heal();
    assert!(process.exited().await.success());
    assert_eq!(gateway.namespace_status("product").await.invalidations, 1);
}

#[tokio::test]
async fn warm_loads_the_keys_and_reports_those_that_fail() {
    let (database, setup) = shop("").await;
    let policy = format!("{PRODUCT}warm: {{keys_query: SELECT id FROM product LIMIT 300}}");
    let policy = policy.replace(":key", ":key OR name = 'twin of ' || :key");
    let gateway = setup.policy("product", &policy).start().await;
    gateway.invalidate_namespace("product").await.unwrap();
    assert!(call(&gateway, "warm product").await.succeeds().starts_with("warmed 300 of 300 keys in "));
    let answers = gateway.batch_get("product", 1..=300).await.unwrap();
    assert!(answers.iter().all(|answer| answer.tier() == cachegate::pb::Tier::L1));

    database.execute("UPDATE product SET name = 'twin of 7' WHERE id = 500").await;
    gateway.invalidate_namespace("product").await.unwrap();
    call(&gateway, "warm product").await.fails_with("1 key could not be loaded");
}

#[tokio::test]
async fn bench_and_status_agree_on_what_was_served() {
    let (_database, setup) = shop("").await;
    let gateway = setup.file("keys.txt", "\u{feff}1\r\n\r\n2\r\n5000\r\n").file("bad.txt", "seven").start().await;
    let report =
        call(&gateway, "bench product --keys 250 --distribution once --batch 100 --duration 1m --json").await.json();
    assert_eq!(
        [&report["calls"], &report["keys"], &report["tiers"]],
        [&json!(3), &json!(250), &json!({"origin": 250})]
    );
    assert!(report["latency_ms"]["p99"].as_f64().unwrap() > 0.0);
    let text = call(&gateway, "bench product --key-file keys.txt --distribution once --duration 1m").await.succeeds();
    assert!(text.contains("33.3% absent") && text.contains("l1 2 (66.7%), origin 1 (33.3%)"), "{text}");

    let table = call(&gateway, "status").await.succeeds();
    assert!(
        table.contains("\nproduct    253   0.8%  0.0%  0.0%    99.2% ") && table.contains("not configured"),
        "{table}"
    );
    assert_eq!(call(&gateway, "status --json").await.json()["l1"]["capacity_bytes"], 256 << 20);

    let paced = call(&gateway, "bench product --rate 20 --duration 1s --json").await.json();
    assert!((1..=20).contains(&paced["calls"].as_u64().unwrap()), "{paced}");
    let failed =
        call(&gateway, "bench product --key-file bad.txt --distribution once").await.fails_with("not an integer");
    assert!(failed.out.contains("INVALID_KEY 1 (100.0%)"), "{}", failed.out);
}

#[tokio::test]
async fn clients_bring_a_certificate_and_a_token() {
    let config = "tls: {cert: gateway.crt, key: gateway.key, client_ca: client.crt}\n\
                  auth: {clients: [{name: reader, token: hunter2, read: [product]}]}";
    let (_database, mut setup) = shop(config).await;
    for name in ["gateway", "client"] {
        let (cert, key) = self_signed(name);
        setup = setup.file(&format!("{name}.crt"), &format!("\u{feff}{cert}"));
        setup = setup.file(&format!("{name}.key"), &key);
    }
    let gateway = setup.start().await;
    let with = async |token: &str, line: String| {
        let mut command = command(&gateway.address(), &line);
        command.current_dir(gateway.folder()).env("CACHEGATE_TOKEN", token);
        Ran::of(command).await
    };
    let (trust, identity) = ("--ca gateway.crt --server-name gateway", "--cert client.crt --cert-key client.key");
    assert_eq!(with("hunter2\n", format!("get product 7 {trust} {identity}")).await.succeeds(), ROW);
    with("", format!("get product 7 {trust} {identity}")).await.fails_with("set CACHEGATE_TOKEN");
    with("hunter2", format!("status {trust} {identity}")).await.fails_with("no grant");
    with("hunter2", format!("get product 7 {trust}")).await.fails_with("TLS");
    with("hunter2", "get product 7".into()).await.fails_with("TLS");
    let wrong_name = format!("invalidate product 7 --retry-for 1h --ca gateway.crt {identity}");
    with("hunter2", wrong_name).await.fails_with("invalid peer certificate");
}

#[tokio::test]
async fn serve_logs_the_ports_that_it_got_and_stops_on_sigint() {
    let (_database, setup) = shop("listen: 127.0.0.1:0\nadmin_listen: 127.0.0.1:0").await;
    let mut gateway = setup.env("CACHEGATE_LOG_FORMAT", "JSON").spawn();
    let listening = eventually_some("it listens", async || {
        let log = gateway.log();
        log.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .find(|line| line["message"] == "listening")
    });
    let address = listening.await["grpc"].as_str().unwrap().to_owned();
    assert_eq!(Ran::of(command(&address, "get product 7")).await.succeeds(), ROW);
    gateway.process.end("INT");
    assert!(gateway.process.exited().await.success());
}

#[tokio::test]
async fn serve_refuses_bad_files_and_a_taken_port() {
    let setup =
        Setup::new("origins: {shop: {url: '${CACHEGATE_UNSET}'}}").policy("product", &format!("{PRODUCT}ttl: 5"));
    let ran = Ran::of(setup.command("serve")).await.fails_with("cachegate.yaml:1: origins.shop.url: the environment");
    assert_eq!(ran.fails_with("product.yaml:4: ttl: expected a duration").code, 1);

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (_database, setup) = shop(&format!("admin_listen: {}", taken.local_addr().unwrap())).await;
    Ran::of(setup.command("serve")).await.fails_with("(`admin_listen`): Address already in use");
}

#[tokio::test]
async fn the_demo_counts_its_queries_and_leaves_nothing_behind() {
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = cachegate();
    demo.args(["demo", "--once"]).env("TMPDIR", scratch.path());
    let out = Ran::of(demo).await.succeeds();
    for expected in [
        "from origin: 1 query",
        "from l1: 0 queries",
        "500 answers, 500 with a row: 1 query",
        "500 answers, 0 with a row: 1 query",
        "\"price_cents\":499} from origin",
    ] {
        assert!(out.contains(expected), "{expected}\n{out}");
    }
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn the_demo_keeps_serving_when_its_usual_ports_are_taken() {
    // The first holds the usual ports, unless something else does.
    let mut demos = Vec::new();
    for _ in 0..2 {
        let demo = Process::spawn("demo", cachegate().arg("demo"));
        eventually("the walk-through ends", async || demo.log().contains("--table TABLE")).await;
        demos.push(demo);
    }
    let log = demos[1].log();
    assert!(log.contains("status page at http://127.0.0.1:"), "{log}");
    let mut suggested = cachegate();
    suggested.args(log[log.find("get product 1").unwrap()..].lines().next().unwrap().split(' '));
    assert_eq!(Ran::of(suggested).await.succeeds().lines().count(), 3);
    for mut demo in demos {
        demo.terminate();
        assert!(demo.exited().await.success());
    }
}

#[tokio::test]
async fn completions_are_valid_scripts_that_know_the_options() {
    let script = Ran::of(command("", "completions bash")).await.succeeds();
    let probe =
        "COMP_WORDS=(cachegate invalidate --retry); COMP_CWORD=2; _cachegate cachegate --retry; echo $COMPREPLY";
    let mut bash = Command::new("bash");
    bash.args(["-c", &format!("{script}\n{probe}")]);
    assert_eq!(Ran::of(bash).await.succeeds(), "--retry-for\n");
}
