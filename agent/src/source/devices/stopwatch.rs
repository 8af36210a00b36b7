//! Times a device's reads, so that the scheduler can tell that it is slow or stuck.

use std::mem::take;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use rustix::thread::gettid;

use crate::source::process;

#[derive(Default)]
pub struct Stopwatch(Mutex<Times>);

#[derive(Default)]
struct Times {
    current: Option<Read>,
    longest: Duration,
}

#[derive(Clone, Copy)]
struct Read {
    what: &'static str,
    since: Instant,
    thread: Pid,
}

impl Stopwatch {
    pub fn time<T>(&self, what: &'static str, read: impl FnOnce() -> T) -> T {
        self.lock().current = Some(Read { what, since: Instant::now(), thread: gettid() });
        let result = read();
        self.lap();
        self.lock().current = None;
        result
    }

    /// Ends one step of a read that has many, and starts timing the next.
    pub fn lap(&self) {
        let Times { current, longest } = &mut *self.lock();
        if let Some(read) = current {
            *longest = read.since.elapsed().max(*longest);
            read.since = Instant::now();
        }
    }

    /// The longest step since the last call.
    pub fn take_longest(&self) -> Duration {
        take(&mut self.lock().longest)
    }

    /// How long the current step has taken so far.
    pub fn elapsed(&self) -> Duration {
        self.lock().current.map(|read| read.since.elapsed()).unwrap_or_default()
    }

    /// The read that has taken longer than `limit`. A runnable thread may only lack CPU, and gets longer.
    pub fn overdue(&self, limit: Duration) -> Option<&'static str> {
        let Read { what, since, thread } = self.lock().current?;
        let is_runnable = || {
            let stat = process::read(format!("/proc/self/task/{}/stat", thread.as_raw_nonzero()));
            stat.is_some_and(|stat| stat.contains(") R "))
        };
        let waited = since.elapsed();
        (waited > limit && (waited > limit * 3 || !is_runnable())).then_some(what)
    }

    fn lock(&self) -> MutexGuard<'_, Times> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
