//! The command line: a file per command. An error is a message for a person, and means exit code 1.

mod output;
mod serve;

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
    /// Run the gateway
    Serve(serve::Args),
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
    pub async fn run(self) -> Result<(), String> {
        match self.command {
            Command::Serve(args) => serve::run(args).await,
            Command::Schema { file } => output::print(file.json_schema()),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "cachegate", &mut script);
                output::print(script)
            }
        }
    }
}
