//! The threads that read devices. A thread is added only when all are busy.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use crate::source::background;

type Work = Box<dyn FnOnce() + Send>;

pub struct Pool {
    sender: Sender<Work>,
    queue: Arc<Mutex<Receiver<Work>>>,
    threads: usize,
}

impl Pool {
    pub fn new() -> Self {
        let (sender, queue) = mpsc::channel();
        Self { sender, queue: Arc::new(Mutex::new(queue)), threads: 0 }
    }

    /// Makes sure that a thread is free beside the `busy` ones.
    pub fn reserve(&mut self, busy: usize) -> io::Result<()> {
        if busy >= self.threads {
            let queue = self.queue.clone();
            let next = move || queue.lock().ok()?.recv().ok();
            background::spawn("devices", move || std::iter::from_fn(next).for_each(|work| work()))?;
            self.threads += 1;
        }
        Ok(())
    }

    pub fn run(&self, work: impl FnOnce() + Send + 'static) {
        // The pool holds the receiver too, so this cannot fail.
        let _ = self.sender.send(Box::new(work));
    }
}
