//! The commands, run against a gateway.

use super::gateway::{Gateway, cachegate};
use serde_json::Value;
use std::process::Command;

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub async fn of(command: Command) -> Self {
        let output = tokio::process::Command::from(command).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// The pieces may be on either stream. No password of the tests may show.
    #[track_caller]
    pub fn assert_ends(&self, code: i32, pieces: &[&str]) {
        let printed = format!("{}{}", self.out, self.err);
        assert!(self.code == code && pieces.iter().all(|piece| printed.contains(piece)), "{}: {printed}", self.code);
        assert!(!printed.contains("hunter"), "{printed}");
    }

    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.code, 0, "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeds()).unwrap()
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) -> Self {
        assert!(self.code != 0 && self.err.contains(cause), "exit {}: {}{}", self.code, self.out, self.err);
        self
    }
}

pub fn command(address: &str, line: &str) -> Command {
    let mut command = cachegate();
    command.args(line.split(' ')).env("CACHEGATE_ADDR", address);
    command
}

pub async fn call(gateway: &Gateway, line: &str) -> Ran {
    let mut command = command(&gateway.address(), line);
    command.current_dir(gateway.folder());
    Ran::of(command).await
}
