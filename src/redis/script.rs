//! Lua scripts, which are called by their hash.

use redis::{Arg, Cmd};

pub struct Script {
    source: String,
    hash: String,
}

impl Script {
    /// Declaring flags makes Redis refuse a script as a whole, never halfway, when it is full or not a primary.
    pub fn new(flags: &str, body: &[&str]) -> Self {
        let source = format!("#!lua flags={flags}\n{}{}", include_str!("prelude.lua"), body.concat());
        Self { hash: redis::Script::new(&source).get_hash().into(), source }
    }

    /// The command, to which the caller adds that many keys and then the arguments.
    pub fn command(&self, keys: usize) -> Cmd {
        let mut command = redis::cmd("EVALSHA");
        command.arg(&self.hash).arg(keys);
        command
    }

    /// The same call for a node that does not have the script yet.
    pub(super) fn with_source(&self, command: &Cmd) -> Cmd {
        let mut with_source = redis::cmd("EVAL");
        with_source.arg(&self.source);
        for argument in command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                with_source.arg(bytes);
            }
        }
        with_source
    }
}
