//! A TCP proxy on loopback that delays, swallows or cuts what passes through it.

use super::process::{eventually, free_port};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Default)]
struct Rules {
    /// Replies that hold these bytes wait.
    hold: Option<Vec<u8>>,
    blackholed: bool,
    cut: bool,
    /// Connections numbered below these are closed, and silent for good.
    closed_below: usize,
    silent_below: usize,
}

#[derive(Default)]
struct Shared {
    rules: watch::Sender<Rules>,
    accepted: AtomicUsize,
    held: AtomicUsize,
}

/// It runs on the test's runtime, so a test that blocks its only thread stalls the proxy too.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start(target_port: u16) -> Self {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let shared = Arc::<Shared>::default();
        let task = AbortOnDropHandle::new(tokio::spawn(accept(listener, target_port, shared.clone())));
        Self { port, shared, _task: task }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    /// Requests still reach the server, but a reply with this text in it, such as a row's value, waits for `release`.
    /// So does what follows on its connection.
    pub fn hold_replies_containing(&self, text: &str) {
        self.shared.rules.send_modify(|rules| rules.hold = Some(text.into()));
    }

    /// Waits until the server has answered and that reply is being held.
    pub async fn reply_held(&self) {
        eventually("a reply is held", async || self.replies_held() > 0).await;
    }

    /// On how many connections a reply is being held.
    pub fn replies_held(&self) -> usize {
        self.shared.held.load(SeqCst)
    }

    pub fn release(&self) {
        self.shared.rules.send_modify(|rules| rules.hold = None);
    }

    /// Nothing passes either way, and nothing is closed. As with TCP, what was sent arrives after `heal`.
    pub fn blackhole(&self) {
        self.shared.rules.send_modify(|rules| rules.blackholed = true);
    }

    /// Today's connections go silent for good, as when a firewall forgets them. New ones work.
    pub fn silence_connections(&self) {
        self.shared.rules.send_modify(|rules| rules.silent_below = self.connections());
    }

    /// Closes every connection, and each new one until `heal`.
    pub fn cut(&self) {
        self.shared.rules.send_modify(|rules| (rules.cut, rules.closed_below) = (true, self.connections()));
    }

    /// Ends `hold_replies_containing`, `blackhole` and `cut`.
    pub fn heal(&self) {
        self.shared.rules.send_modify(|rules| (rules.hold, rules.blackholed, rules.cut) = (None, false, false));
    }
}

async fn accept(listener: TcpListener, target_port: u16, shared: Arc<Shared>) {
    let mut links = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let link = Link { number: shared.accepted.fetch_add(1, SeqCst), shared: shared.clone() };
        links.spawn(link.run(client, target_port));
        while links.try_join_next().is_some() {}
    }
}

struct Link {
    number: usize,
    shared: Arc<Shared>,
}

impl Link {
    async fn run(self, mut client: TcpStream, target_port: u16) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", target_port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            biased;
            () = self.until(|rules| rules.cut || self.number < rules.closed_below) => Ok(()),
            ended = self.pump(from_client, to_server, false) => ended,
            ended = self.pump(from_server, to_client, true) => ended,
        }
    }

    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, replies: bool) -> std::io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let bytes = &buffer[..length];
            let contains = |text: &[u8]| text.is_empty() || bytes.windows(text.len()).any(|window| window == text);
            if replies && self.shared.rules.borrow().hold.as_deref().is_some_and(contains) {
                let _held = Held::count(&self.shared.held);
                self.until(|rules| rules.hold.is_none()).await;
            }
            self.until(|rules| !rules.blackholed && self.number >= rules.silent_below).await;
            if bytes.is_empty() {
                return Ok(());
            }
            to.write_all(bytes).await?;
        }
    }

    async fn until(&self, holds: impl FnMut(&Rules) -> bool) {
        self.shared.rules.subscribe().wait_for(holds).await.expect("the link keeps the sender alive");
    }
}

struct Held<'a>(&'a AtomicUsize);

impl<'a> Held<'a> {
    fn count(held: &'a AtomicUsize) -> Self {
        held.fetch_add(1, SeqCst);
        Self(held)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
