//! Ports, child processes and waiting.

use parking_lot::Mutex;
use std::net::{TcpListener, UdpSocket};
use std::ops::Range;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

/// How long a test waits for something that should happen, on a machine that may be very busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A loopback port that no other test gets, in this process or another, even while nothing listens on it.
pub fn free_port() -> u16 {
    // Below the range of outgoing connections, which could otherwise take the port of a restarting server.
    const PORTS: Range<u16> = 10_000..32_000;
    const BLOCK: u16 = 100;
    // A process owns a block of TCP ports while it holds the UDP port at the block's start.
    static OWNED: Mutex<(Vec<UdpSocket>, Range<u16>)> = Mutex::new((Vec::new(), 0..0));

    let (claims, unused) = &mut *OWNED.lock();
    loop {
        if let Some(port) = unused.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()) {
            return port;
        }
        let claim = |start| Some((UdpSocket::bind(("127.0.0.1", start)).ok()?, start));
        let (socket, start) = PORTS.step_by(BLOCK.into()).find_map(claim).expect("a free block of ports");
        claims.push(socket);
        *unused = start..start + BLOCK;
    }
}

/// A number from the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

/// Polls until `probe` gives a value, and panics with `what` if it never does.
pub async fn eventually_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Polls until `holds`, and panics with `what` if it never does.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || holds().await.then_some(())).await;
}

/// Runs a command to its end, and returns what it printed. It must succeed.
pub async fn run(command: Command) -> String {
    let shown = format!("{command:?}");
    let output = tokio::process::Command::from(command).stdin(Stdio::null()).output().await;
    let output = output.unwrap_or_else(|error| panic!("cannot run {shown}: {error}"));
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{shown} failed:\n{printed}{}", String::from_utf8_lossy(&output.stderr));
    printed
}

/// A child that is killed when dropped. A failing test shows the end of its output.
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let log = tempfile::Builder::new().append(true).tempfile().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {name} (scripts/test installs it): {error}"));
        Self { name: name.into(), child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its standard output and error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually_some(&format!("{} exits", self.name), async || self.exit_status()).await
    }

    /// Waits until `port` takes connections, and panics if the process ends first.
    pub async fn listening(&mut self, port: u16) {
        eventually(&format!("{} listens", self.name), async || {
            assert_eq!(self.exit_status(), None, "{} ended", self.name);
            tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
    }

    /// SIGKILL. It is gone when this returns.
    pub fn kill(&mut self) {
        self.end("KILL");
    }

    /// Sends a signal that ends it for certain, and waits for that.
    pub fn end(&mut self, signal: &str) {
        // Once it has been waited for, its pid may be another process's.
        if self.exit_status().is_none() {
            self.signal_family(signal);
            self.signal_family("CONT");
            self.child.wait().unwrap();
        }
    }

    /// SIGSTOP.
    pub fn pause(&self) {
        self.signal_family("STOP");
    }

    /// SIGCONT.
    pub fn resume(&self) {
        self.signal_family("CONT");
    }

    /// SIGTERM. Follow it with `exited`.
    pub fn terminate(&self) {
        send("TERM", &self.pid().to_string());
    }

    /// PostgreSQL serves each connection from a child in a process group of its own.
    fn signal_family(&self, signal: &str) {
        let pid = self.pid().to_string();
        let children = Command::new("pgrep").args(["-P", &pid]).output().expect("pgrep runs").stdout;
        send(signal, &format!("{pid} {}", String::from_utf8_lossy(&children)));
    }
}

fn send(signal: &str, pids: &str) {
    // It fails for a process that has just ended, which is no matter.
    Command::new("kill").args(["-s", signal]).args(pids.split_whitespace()).output().expect("kill runs");
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("---- {} ----\n{}", self.name, lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}
