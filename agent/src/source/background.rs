//! Threads that are never joined, for reads that may block but that a fatal signal interrupts.
//!
//! A read that can sleep uninterruptibly would keep the process from exiting. It belongs in a
//! [child process](super::child).

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::{io, thread};

use super::deadline::Deadline;

/// Runs `work` on a thread whose result nobody needs.
pub(crate) fn spawn<T>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn(move || drop(work())).map(drop)
}

/// Work on its own thread, which is abandoned if it misses its deadline.
pub struct Task<T>(Receiver<T>);

impl<T: Send + 'static> Task<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        // A thread that cannot start drops the sender, so `result` returns at once.
        let _ = spawn("task", move || sender.send(work()));
        Self(receiver)
    }

    /// `None` if the work is late, or its thread could not start.
    pub fn result(self, deadline: impl Into<Deadline>) -> Option<T> {
        self.wait(deadline.into()).ok()
    }

    /// As `result`, for a caller that asks again after a timeout.
    pub(crate) fn wait(&self, deadline: Deadline) -> Result<T, RecvTimeoutError> {
        deadline.receive(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_task_that_blocks_is_abandoned() {
        let (_held, never) = mpsc::channel::<()>();
        let blocked = Task::start(move || never.recv());
        assert_eq!(blocked.result(Deadline::after(Duration::from_millis(10))), None);
        assert_eq!(Task::start(|| 7).result(Deadline::NEVER), Some(7));
    }
}
