//! What the threads of one device share with each other and with the child's main thread.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use rustix::thread::gettid;

use super::budget::Budget;
use super::lock;
use super::querier::Queue;
use crate::model::{Coverage, CoverageReport, Event, Subject};
use crate::source::sysfs::DeviceFolder;
use crate::source::{Closed, coverage_of, reader_process, seen};

/// What all devices share.
pub struct Survey {
    /// Everything is listed once, unpaced, and nothing is watched.
    pub once: bool,
    pub budget: Budget,
    reported: Mutex<HashMap<String, Coverage>>,
}

impl Survey {
    pub fn new(once: bool) -> Self {
        Self { once, budget: Budget::new(!once), reported: Mutex::default() }
    }

    /// Reports a source's coverage if it changed.
    pub fn cover(&self, name: &str, coverage: Coverage, reason: Option<String>) {
        let mut reported = lock(&self.reported);
        if reported.insert(name.to_owned(), coverage) != Some(coverage) {
            say(
                Subject::default(),
                Event::AgentCoverage(CoverageReport::of(name, coverage, reason)),
            );
        }
    }

    /// Takes back a failure, if one was reported.
    pub fn recover(&self, name: &str, coverage: Coverage) {
        let mut reported = lock(&self.reported);
        if reported.remove(name).is_some() {
            reader_process::send(&coverage_of(name, coverage, None));
        }
    }
}

pub fn say(subject: Subject, event: Event) {
    reader_process::send(&seen(subject, event));
}

pub struct Context {
    pub survey: Arc<Survey>,
    pub folder: DeviceFolder,
    pub queue: Queue,
    pub polling: Stopwatch,
    pub querying: Stopwatch,
    /// Its first `device.state` has been sent.
    pub announced: AtomicBool,
    /// Its CM ids and its first QPs have been listed.
    pub sampled: AtomicBool,
    /// Its first inventory has been sent.
    pub listed: AtomicBool,
    removed: Mutex<bool>,
}

impl Context {
    pub fn new(survey: Arc<Survey>, folder: DeviceFolder) -> Self {
        Self {
            survey,
            folder,
            queue: Queue::default(),
            polling: Stopwatch::default(),
            querying: Stopwatch::default(),
            announced: AtomicBool::new(false),
            sampled: AtomicBool::new(false),
            listed: AtomicBool::new(false),
            removed: Mutex::new(false),
        }
    }

    pub fn subject(&self, port: Option<u32>) -> Subject {
        Subject::of_device(&self.folder.name, port)
    }

    /// Says something about the device, but never after its removal.
    pub fn say(&self, subject: Subject, event: Event) -> Result<(), Closed> {
        let removed = lock(&self.removed);
        if *removed {
            return Err(Closed);
        }
        say(subject, event);
        Ok(())
    }

    pub fn remove(&self) {
        *lock(&self.removed) = true;
        self.queue.close();
        if self.announced.load(Ordering::Acquire) {
            say(self.subject(None), Event::DeviceRemoved);
        }
    }
}

/// Times a thread's reads, so that another thread can tell that one is stuck.
#[derive(Default)]
pub struct Stopwatch(Mutex<Option<Read>>);

#[derive(Clone, Copy)]
struct Read {
    what: &'static str,
    since: Instant,
    thread: Pid,
}

impl Stopwatch {
    pub fn time<T>(&self, what: &'static str, read: impl FnOnce() -> T) -> T {
        *lock(&self.0) = Some(Read { what, since: Instant::now(), thread: gettid() });
        let result = read();
        *lock(&self.0) = None;
        result
    }

    /// The read is getting on.
    pub fn restart(&self) {
        lock(&self.0).iter_mut().for_each(|read| read.since = Instant::now());
    }

    /// The read that has taken longer than `limit`. A thread that can run may only be short of CPU, and gets longer.
    pub fn overdue(&self, limit: Duration) -> Option<&'static str> {
        let Read { what, since, thread } = (*lock(&self.0))?;
        let can_run = || {
            let stat = std::fs::read_to_string(format!(
                "/proc/self/task/{}/stat",
                thread.as_raw_nonzero()
            ));
            stat.is_ok_and(|stat| stat.contains(") R "))
        };
        let waited = since.elapsed();
        (waited > limit && (waited > limit * 3 || !can_run())).then_some(what)
    }
}
