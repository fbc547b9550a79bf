//! Writes to standard error from a thread of its own, so that a reader who stops cannot stop the gateway.
//!
//! tracing-appender would bound its queue in lines and not bytes, and takes no last message once its guard is dropped.

use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

const MAX_QUEUED_BYTES: usize = 256 << 10;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

struct Queue {
    has_writer: bool,
    lines: VecDeque<Vec<u8>>,
    /// Of `lines`, and of the one being written.
    bytes: usize,
    dropped: u64,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { has_writer: false, lines: VecDeque::new(), bytes: 0, dropped: 0 });
static CHANGED: Condvar = Condvar::new();

/// From now on lines are queued. A plain file has no reader to wait for and gets them directly, so a crash loses none.
pub fn start() -> Result<(), String> {
    let metadata = io::stderr().as_fd().try_clone_to_owned().and_then(|copy| File::from(copy).metadata());
    if metadata.is_ok_and(|metadata| metadata.is_file()) {
        return Ok(());
    }
    let writer = std::thread::Builder::new().name("stderr".into()).spawn(write_queued);
    writer.map_err(|error| format!("cannot start the thread that writes logs: {error}"))?;
    QUEUE.lock().has_writer = true;
    Ok(())
}

pub fn write_stderr(line: &[u8]) {
    let mut queue = QUEUE.lock();
    if !queue.has_writer {
        drop(queue);
        write_now(line);
    } else if queue.bytes + line.len() > MAX_QUEUED_BYTES {
        queue.dropped += 1;
    } else {
        queue.bytes += line.len();
        queue.lines.push_back(line.to_vec());
        CHANGED.notify_all();
    }
}

/// Waits for the queued lines to be written, for at most a second.
pub fn flush_stderr() {
    CHANGED.wait_while_for(&mut QUEUE.lock(), |queue| queue.bytes > 0, FLUSH_TIMEOUT);
}

pub fn dropped_log_lines() -> u64 {
    QUEUE.lock().dropped
}

fn write_queued() {
    loop {
        let mut queue = QUEUE.lock();
        let Some(line) = queue.lines.pop_front() else {
            CHANGED.wait(&mut queue);
            continue;
        };
        drop(queue);
        write_now(&line);
        QUEUE.lock().bytes -= line.len();
        CHANGED.notify_all();
    }
}

fn write_now(line: &[u8]) {
    if io::stderr().write_all(line).is_err() {
        QUEUE.lock().dropped += 1;
    }
}

/// tracing-subscriber hands it each line in one write.
pub struct LineWriter;

impl Write for LineWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        write_stderr(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
