//! The command line: a file per command.

mod audit;
mod bench;
mod check;
mod client;
mod demo;
mod explain;
mod get;
mod init;
mod invalidate;
mod output;
mod serve;
mod status;
mod sync;
mod warm;

pub use output::CommandError;

use crate::config::FileKind;
use clap::{CommandFactory, Parser, Subcommand};

/// A gRPC read-through cache gateway that shields a SQL database
#[derive(Parser)]
#[command(name = "cachegate", version, after_help = "New here? Try `cachegate demo`.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Walk through a small SQLite shop, then keep serving it
    Demo(demo::Args),
    /// Write a policy for one table into the current folder, and a config if it has none
    Init(init::Args),
    /// Check the files, Redis and each query, and list every problem
    Check(check::Args),
    /// Run the gateway
    Serve(serve::Args),
    /// Read keys through a running gateway
    Get(get::Args),
    /// Drop keys, or a whole namespace, from every replica
    Invalidate(invalidate::Args),
    /// Wait until all that a followed database has committed is invalidated
    Sync(sync::Args),
    /// Load the keys of a policy's `warm.keys_query`
    Warm(warm::Args),
    /// Show a replica's hit ratios, origins, Redis, and hot and big keys
    Status(status::Args),
    /// Show what is cached for a key, beside the database's row now
    Explain(explain::Args),
    /// Compare a sample of cached keys with the database
    Audit(audit::Args),
    /// Put a gateway under load, and report throughput, latency and tiers
    Bench(bench::Args),
    /// Print the JSON Schema of a kind of file
    Schema {
        #[arg(ignore_case = true)]
        file: FileKind,
    },
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Cli {
    pub async fn run(self) -> Result<(), CommandError> {
        let outcome = match self.command {
            Command::Serve(args) => serve::run(args).await,
            Command::Init(args) => init::run(args).await,
            Command::Check(args) => check::run(args).await,
            Command::Demo(args) => demo::run(args).await,
            Command::Get(args) => get::run(args).await,
            Command::Invalidate(args) => invalidate::run(args).await,
            Command::Sync(args) => sync::run(args).await,
            Command::Warm(args) => warm::run(args).await,
            Command::Status(args) => status::run(args).await,
            Command::Explain(args) => return explain::run(args).await,
            Command::Audit(args) => return audit::run(args).await,
            Command::Bench(args) => bench::run(args).await,
            Command::Schema { file } => output::print(file.json_schema()),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "cachegate", &mut script);
                output::print(script)
            }
        };
        Ok(outcome?)
    }
}
