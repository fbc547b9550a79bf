use cachegate::cli::{Cli, CommandError};
use cachegate::socket::tls_provider;
use cachegate::telemetry::{flush_stderr, write_stderr};
use clap::Parser;
use std::process::ExitCode;
use std::sync::Arc;
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    return_memory_promptly();
    let cli = Cli::parse();
    Arc::unwrap_or_clone(tls_provider()).install_default().expect("nothing has chosen a provider yet");
    // A panic is logged like any line, and so has to be flushed too.
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(cli)));
    if let Ok(Err(CommandError { message, .. })) = &outcome {
        message.lines().for_each(|line| write_stderr(format!("error: {line}\n").as_bytes()));
    }
    flush_stderr();
    match outcome {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(failure)) => failure.code.into(),
        Err(panic) => std::panic::resume_unwind(panic),
    }
}

/// By default the allocator keeps freed memory for seconds, which takes the process past the bound that L1 sets.
fn return_memory_promptly() {
    const AFTER_MS: std::ffi::c_long = 10;
    const AT_ONCE_FROM_KIB: std::ffi::c_long = 2 << 10;
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, AFTER_MS);
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, AT_ONCE_FROM_KIB);
}

fn run(cli: Cli) -> Result<(), CommandError> {
    // The usual soft limit of 1,024 is far below `connections.max`. If it cannot be raised, fewer connections fit.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    // This follows CPU affinity and a container's quota. On one CPU, handing work between threads only costs.
    let one_cpu = std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() == 1);
    let mut builder = if one_cpu { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.enable_all().build().map_err(|error| format!("cannot start the runtime: {error}"))?;
    let result = runtime.block_on(cli.run());
    // A name lookup or a read of a dead mount must not hold up the exit.
    runtime.shutdown_background();
    result
}
