//! `cachegate demo`: the real gateway on a SQLite file in a temporary folder.

mod tour;

use super::client::Client;
use super::output::{print, print_line};
use super::serve::{bind, shutdown_on_signal};
use crate::config;
use crate::server::{self, Listeners};
use crate::telemetry::{self, LogFormat};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, SqliteConnection};
use std::error::Error;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use tokio::net::TcpListener;
use tonic::transport::Endpoint;

#[derive(clap::Args)]
pub struct Args {
    /// Exit after the walk-through
    #[arg(long)]
    once: bool,
}

const CONFIG: &str = include_str!("demo/cachegate.yaml");
const POLICY: &str = include_str!("demo/product.yaml");

pub async fn run(args: Args) -> Result<(), String> {
    let shutdown = shutdown_on_signal()?;
    let folder = tempfile::Builder::new().prefix("cachegate-demo-").tempdir();
    let folder = folder.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let shop = make_shop(folder.path()).await.map_err(|error| format!("cannot make the shop: {error}"))?;
    let (config, policies) = config::load(&folder.path().join("cachegate.yaml"))?;
    let _telemetry = telemetry::init(LogFormat::Text)?;
    let (grpc, address) = bind_near("listen", config.listen)?;
    let (admin, admin_address) = bind_near("admin_listen", config.admin_listen)?;
    let (resp, resp_address) = bind_near("resp.listen", config.resp.expect("the demo's config has it").listen)?;
    let (http, http_address) = bind_near("http.listen", config.http_listen.expect("the demo's config has it"))?;
    let endpoint = Endpoint::from_shared(format!("http://{address}")).map_err(|error| error.to_string())?;
    let addr_option = if address == config.listen { String::new() } else { format!(" --addr {address}") };

    let visit = async {
        let policy: String = POLICY.lines().map(|line| format!("    {line}\n")).collect();
        print_line(format!("A gateway on {address} serves a SQLite shop, under this policy:\n\n{policy}"))?;
        tour::walk(Client::new(endpoint, Duration::from_secs(30)), shop).await?;
        if !args.once {
            print(what_next(&addr_option, [resp_address, http_address, admin_address], folder.path()))?;
            shutdown.cancelled().await;
        }
        Ok(())
    };
    let visit = async {
        let _stop_serving = shutdown.clone().drop_guard();
        shutdown.run_until_cancelled(visit).await.unwrap_or(Ok(()))
    };
    let serving =
        server::run(config, policies, Listeners { grpc, resp: Some(resp), http: Some(http), admin }, shutdown.clone());
    let serving = async {
        let _stop_visiting = shutdown.clone().drop_guard();
        serving.await
    };
    let (served, visited) = tokio::join!(serving, visit);
    served.and(visited)
}

async fn make_shop(folder: &Path) -> Result<SqliteConnection, Box<dyn Error>> {
    fs::write(folder.join("cachegate.yaml"), CONFIG)?;
    fs::create_dir(folder.join("namespaces"))?;
    fs::write(folder.join("namespaces/product.yaml"), POLICY)?;
    let mut shop =
        SqliteConnectOptions::new().filename(folder.join("shop.db")).create_if_missing(true).connect().await?;
    sqlx::raw_sql(include_str!("demo/shop.sql")).execute(&mut shop).await?;
    Ok(shop)
}

/// Takes any free port if the usual one is taken.
fn bind_near(field: &str, usual: SocketAddr) -> Result<(TcpListener, SocketAddr), String> {
    bind(field, usual).or_else(|_| bind(field, SocketAddr::new(usual.ip(), 0)))
}

fn what_next(addr_option: &str, [resp, http, admin]: [SocketAddr; 3], folder: &Path) -> String {
    // As it was called, since after `cargo run` it is not on the PATH.
    let program = std::env::args_os().next().unwrap_or_else(|| "cachegate".into());
    let (program, folder, resp_port) = (program.display(), folder.display(), resp.port());
    format!(
        "
Still serving; Ctrl-C stops it. Open the status page at http://{admin}/ and try, in another terminal:

    curl -i http://{http}/v1/product/1
    redis-cli -p {resp_port} get product:1
    {program} get product 1 2 3{addr_option}
    {program} explain product 1{addr_option}
    {program} invalidate product 1{addr_option}
    {program} bench product --keys 10000{addr_option}
    {program} status{addr_option}

Edits to {folder}/namespaces/product.yaml apply as it runs.
For a database of your own: {program} init --url URL --table TABLE
"
    )
}
