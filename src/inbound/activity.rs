//! What a connection's task and its supervisor tell each other.

use futures_util::task::AtomicWaker;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::task::Waker;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Activity {
    greeted: AtomicBool,
    /// A call has begun since the supervisor last looked.
    called: AtomicBool,
    supervisor: Notify,
    asked_to_leave: AtomicBool,
    task: AtomicWaker,
}

impl Activity {
    /// The protocol's own handshake is over. A connection that never says so is closed.
    pub fn note_greeting(&self) {
        self.greeted.store(true, Relaxed);
    }

    pub fn note_call(&self) {
        if !self.called.load(Relaxed) {
            self.called.store(true, Relaxed);
            self.wake_supervisor();
        }
    }

    /// For when the socket is full or the connection has grown, since the supervisor of an idle connection sleeps.
    pub fn wake_supervisor(&self) {
        self.supervisor.notify_one();
    }

    /// Whether to finish the running calls and close. Call `register` first, to be woken when this changes.
    pub fn is_asked_to_leave(&self) -> bool {
        self.asked_to_leave.load(SeqCst)
    }

    pub fn register(&self, task: &Waker) {
        self.task.register(task);
    }

    pub fn wake_task(&self) {
        self.task.wake();
    }

    pub(super) fn ask_to_leave(&self) {
        self.asked_to_leave.store(true, SeqCst);
        self.wake_task();
    }

    pub(super) fn has_greeted(&self) -> bool {
        self.greeted.load(Relaxed)
    }

    pub(super) fn take_called(&self) -> bool {
        self.called.swap(false, Relaxed)
    }

    pub(super) async fn supervisor_woken(&self) {
        self.supervisor.notified().await;
    }
}
