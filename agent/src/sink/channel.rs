//! A bounded queue to a thread that does one output's I/O. Every output and the recorder use one.
//!
//! Sending never waits, so a slow or dead reader or disk cannot delay the agent. When the queue is
//! full, the least important items are dropped and counted.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A full queue drops the lowest priority first. Within one it drops the oldest item, since a
/// reader that comes back needs the present more than the past.
#[derive(Clone, Copy)]
pub(super) enum Priority {
    Low,
    Normal,
    High,
    NeverDropped,
}

struct Queued<T> {
    order: u64,
    size: usize,
    item: T,
}

struct State<T> {
    by_priority: [VecDeque<Queued<T>>; 4],
    sent: u64,
    status: Status,
    is_closed: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Status {
    /// The items in the queue, and the sum of their sizes.
    pub items: u64,
    pub size: usize,
    pub dropped: u64,
    /// When the thread began its current work. `None` while it waits for some.
    pub busy_since: Option<Instant>,
    pub has_ended: bool,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait(&self, limit: Duration, until: impl Fn(&State<T>) -> bool) -> MutexGuard<'_, State<T>> {
        let waited = self.changed.wait_timeout_while(self.lock(), limit, |state| !until(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

pub(super) struct Sender<T> {
    shared: Arc<Shared<T>>,
    capacity: usize,
}

impl<T: Send + 'static> Sender<T> {
    /// Starts the thread. `capacity` is in the same unit as the sizes given to `send`.
    pub fn spawn(
        name: &str,
        capacity: usize,
        run: impl FnOnce(&Receiver<T>) + Send + 'static,
    ) -> io::Result<Self> {
        let status = Status::default();
        let state = State { by_priority: Default::default(), sent: 0, status, is_closed: false };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let receiver = Receiver(Arc::clone(&shared));
        std::thread::Builder::new().name(name.to_owned()).spawn(move || run(&receiver))?;
        Ok(Self { shared, capacity })
    }
}

impl<T> Sender<T> {
    pub fn send(&self, item: T, size: usize, priority: Priority) {
        let State { by_priority, sent, status, .. } = &mut *self.shared.lock();
        if status.items == 0 {
            self.shared.changed.notify_all();
        }
        *sent += 1;
        by_priority[priority as usize].push_back(Queued { order: *sent, size, item });
        status.items += 1;
        status.size += size;
        let droppable = &mut by_priority[..Priority::NeverDropped as usize];
        while status.size > self.capacity
            && let Some(least) = droppable.iter_mut().find_map(VecDeque::pop_front)
        {
            status.items -= 1;
            status.size -= least.size;
            status.dropped += 1;
        }
    }

    pub fn status(&self) -> Status {
        self.shared.lock().status
    }

    /// Waits until the status is as wanted, or for `limit`. Returns the status then.
    pub fn wait(&self, limit: Duration, until: impl Fn(Status) -> bool) -> Status {
        self.shared.wait(limit, |state| until(state.status)).status
    }

    /// Lets the thread end once it has taken what is queued.
    pub fn close(&self) {
        self.shared.lock().is_closed = true;
        self.shared.changed.notify_all();
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.close();
    }
}

pub(super) struct Receiver<T>(Arc<Shared<T>>);

impl<T> Receiver<T> {
    /// The item that was sent first. Waits for one for up to `limit`.
    pub fn receive(&self, limit: Duration) -> Result<T, RecvTimeoutError> {
        if let status @ Status { items: 0, .. } = &mut self.0.lock().status {
            status.busy_since = None;
            self.0.changed.notify_all();
        }
        let mut state = self.0.wait(limit, |state| state.status.items > 0 || state.is_closed);
        state.status.busy_since = Some(Instant::now());
        let order = |queue: &&mut VecDeque<Queued<T>>| queue.front().map_or(u64::MAX, |q| q.order);
        match state.by_priority.iter_mut().min_by_key(order).and_then(VecDeque::pop_front) {
            Some(first) => {
                state.status.items -= 1;
                state.status.size -= first.size;
                Ok(first.item)
            }
            None if state.is_closed => Err(RecvTimeoutError::Disconnected),
            None => Err(RecvTimeoutError::Timeout),
        }
    }

    pub fn status(&self) -> Status {
        self.0.lock().status
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.0.lock().status.has_ended = true;
        self.0.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::Priority::*;
    use super::*;

    /// Which of the items, by number, reach a thread that reads late from a queue of three.
    fn received(priorities: &[Priority]) -> Vec<usize> {
        let ((go, gate), (results, collected)) = (mpsc::channel(), mpsc::channel());
        let sender = Sender::spawn("test", 3, move |queue| {
            gate.recv().unwrap();
            while let Ok(number) = queue.receive(Duration::MAX) {
                results.send(number).unwrap();
            }
        });
        let sender = sender.unwrap();
        (0..).zip(priorities).for_each(|(number, &priority)| sender.send(number, 1, priority));
        sender.close();
        go.send(()).unwrap();
        let numbers: Vec<usize> = collected.iter().collect();
        assert_eq!(sender.status().dropped as usize + numbers.len(), priorities.len());
        numbers
    }

    #[test]
    fn the_lowest_priority_is_dropped_first_and_the_rest_keep_their_order() {
        assert_eq!(received(&[Normal, Low, High]), [0, 1, 2]);
        assert_eq!(received(&[Normal, Low, High, Normal]), [0, 2, 3]);
        assert_eq!(received(&[Normal, Low, High, Normal, Low, High]), [2, 3, 5]);
        assert_eq!(received(&[NeverDropped, High, High, Normal, High]), [0, 2, 4]);
    }
}
