//! Closed-loop gRPC load for `cachegate.v1.CacheService`, cheap enough to saturate a server from one core.
//!
//! It checks that every answer is the row that was asked for. Its arguments are `NAME=VALUE` for `addresses` and
//! for each field of `Load` in `harness/load.py`. It needs only `rustc`, so it calls poll(2) itself.
//! With a `rate` it starts calls as they fall due, and also ends when its input is closed.

mod connection;
mod totals;
mod workload;

use connection::Connection;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use totals::Totals;
use workload::{Options, Workload};

#[repr(C)]
struct PollFd(i32, i16, i16);
unsafe extern "C" {
    fn poll(fds: *mut PollFd, count: std::ffi::c_ulong, timeout_ms: i32) -> i32;
}

fn main() {
    let pair =
        |text: String| text.split_once('=').map(|(name, value)| (name.into(), value.into())).expect("NAME=VALUE");
    let options = Options(std::env::args().skip(1).map(pair).collect());
    let (streams, absent) = (options.number("streams") as usize, options.number("absent") == 1);
    let mut workload = Workload::new(&options);
    let addresses = options.0["addresses"].split(',').cycle().take(options.number("connections") as usize);
    let mut connections: Vec<_> = addresses.map(|address| Connection::open(address, &workload)).collect();
    let mut sockets: Vec<_> = connections.iter().map(|each| PollFd(each.socket.as_raw_fd(), 1, 0)).collect();
    let (mut totals, mut buffer) = (Totals::default(), vec![0; 1 << 18]);

    let (started, limit) = (Instant::now(), Duration::from_secs(options.number("seconds")));
    let mut receive = |connections: &mut [Connection], workload: &mut Workload, streams, timeout_ms| {
        // SAFETY: the pointer and length describe `sockets`, whose layout is that of `struct pollfd`.
        unsafe { poll(sockets.as_mut_ptr(), sockets.len() as _, timeout_ms) };
        for (connection, _) in connections.iter_mut().zip(&sockets).filter(|(_, socket)| socket.2 != 0) {
            connection.receive(&mut buffer, &mut totals, absent);
            connection.send(workload, streams);
        }
    };
    if options.number("rate") > 0 {
        let input = std::thread::spawn(|| std::io::stdin().lines().count());
        let mut turns = (0..connections.len()).cycle();
        while started.elapsed() < limit && !input.is_finished() {
            // The connections take turns, or the one that answered last would get every call.
            if workload.is_due() {
                connections[turns.next().expect("a connection")].send(&mut workload, streams);
            }
            receive(&mut connections, &mut workload, 0, 1);
        }
    } else {
        connections.iter_mut().for_each(|each| each.send(&mut workload, streams));
        if options.number("never_read") == 1 {
            std::thread::sleep(limit);
        }
        while started.elapsed() < limit && connections.iter().any(Connection::is_busy) {
            receive(&mut connections, &mut workload, streams, 100);
        }
    }
    println!("{}", totals.into_json(started.elapsed().as_secs_f64()));
}
