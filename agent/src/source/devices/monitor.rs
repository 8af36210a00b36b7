//! The parent's side of the reader process: passes requests on, relays observations, and replaces it.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;
use std::process::ChildStdin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::coverage::{self, DEVICE_PREFIX, PROCESS};
use super::scheduler::{HEARTBEAT, STUCK_AFTER};
use crate::model::{Coverage, Event, Observation, Request, Subject, millis, spoken};
use crate::source::deadline::Deadline;
use crate::source::device_filter::DeviceFilter;
use crate::source::reader_process::{self, ReaderProcess};
use crate::source::{Closed, Feed, failure_of, seen};

/// A reader process that writes nothing for this long is replaced.
const SILENCE_LIMIT: Duration = HEARTBEAT.saturating_mul(4);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// With this many killed processes stuck in the kernel, no other is started: they count against `TasksMax`.
const STUCK_PROCESS_LIMIT: usize = 2;
/// So many QP numbers keep a request below `PIPE_BUF`: it is written whole or not at all.
const QPS_PER_LINE: usize = 256;

/// Follows the devices through a reader process. Dropping it ends that process.
pub struct DeviceMonitor {
    input: Arc<Mutex<Input>>,
    feed: Feed,
}

struct Input {
    pipe: ChildStdin,
    /// Requests that did not fit the pipe, and are not yet reported.
    lost: u64,
}

impl DeviceMonitor {
    pub fn start(filter: &DeviceFilter, feed: &Feed) -> io::Result<Self> {
        let arguments = filter.arguments();
        let (pipe, reader) = ReaderProcess::start(&arguments)?;
        let input = Arc::new(Mutex::new(Input { pipe, lost: 0 }));
        let shared = Arc::downgrade(&input);
        feed.spawn(PROCESS, move |feed| supervise(reader, &arguments, &shared, feed));
        Ok(Self { input, feed: feed.clone() })
    }

    /// Passes a request on, without waiting.
    pub fn ask(&self, request: Request) {
        let parts = match request {
            Request::Probe { .. } => return,
            Request::QueryQps { device, qps } if qps.len() > QPS_PER_LINE => {
                let part =
                    |qps: &[u32]| Request::QueryQps { device: device.clone(), qps: qps.to_vec() };
                qps.chunks(QPS_PER_LINE).map(part).collect()
            }
            whole => vec![whole],
        };
        let mut input = lock(&self.input);
        for line in parts.iter().filter_map(|part| serde_json::to_string(part).ok()) {
            // A process that has died is reported as such, and the next one lists everything.
            let written = input.pipe.write_all((line + "\n").as_bytes());
            input.lost +=
                u64::from(written.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
        }
        if input.lost > 0 && self.feed.try_send(coverage::lost_requests(input.lost)) {
            input.lost = 0;
        }
    }
}

/// Relays what the reader process sees, and starts another when it dies or falls silent.
fn supervise(
    mut reader: ReaderProcess,
    arguments: &[String],
    input: &Weak<Mutex<Input>>,
    feed: &Feed,
) -> Result<(), Closed> {
    let mut known = KnownDevices::default();
    let mut killed = Vec::new();
    let mut pause = FIRST_PAUSE;
    loop {
        let started = Instant::now();
        killed.push(reader.pid());
        let mut reason = relay(reader, &mut known, feed)?;
        if started.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        reader = loop {
            input.upgrade().ok_or(Closed)?;
            feed.send(failure_of(PROCESS, format!("{reason}; trying again in {}", spoken(pause))))?;
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
            killed.retain(|pid| Path::new(&format!("/proc/{pid}")).exists());
            if killed.len() >= STUCK_PROCESS_LIMIT {
                reason = "the processes that read devices are stuck in the kernel".to_owned();
                continue;
            }
            let input = input.upgrade().ok_or(Closed)?;
            match ReaderProcess::start(arguments) {
                Ok((pipe, reader)) => {
                    lock(&input).pipe = pipe;
                    break reader;
                }
                Err(error) => reason = reader_process::cannot_start(&error),
            }
        };
        known.restart();
        feed.report(PROCESS, Coverage::Attached, None)?;
    }
}

/// Returns why the process is of no more use, after killing it.
fn relay(
    mut reader: ReaderProcess,
    known: &mut KnownDevices,
    feed: &Feed,
) -> Result<String, Closed> {
    loop {
        let deadline = Deadline::after(SILENCE_LIMIT);
        match reader.next(deadline) {
            Some(line) => known.pass(line).into_iter().try_for_each(|seen| feed.send(seen))?,
            None if deadline.has_passed() => {
                let silence = spoken(SILENCE_LIMIT);
                return Ok(format!("the process that reads devices was silent for {silence}"));
            }
            None => return Ok(format!("the process that reads devices ended ({})", reader.stop())),
        }
    }
}

/// Hides a restart: there is one census, and a device that went away meanwhile is still reported.
#[derive(Default)]
struct KnownDevices {
    present: BTreeSet<String>,
    /// Known to an earlier process only.
    unconfirmed: BTreeSet<String>,
    census_sent: bool,
}

impl KnownDevices {
    /// What to send on for a line of the reader process.
    fn pass(&mut self, observation: Observation) -> Vec<Observation> {
        match &observation.event {
            Event::Tick => return Vec::new(),
            Event::DeviceState(device) => self.confirm(&device.name),
            Event::AgentCoverage(report) => {
                let stuck = report.hooks.iter().filter(|hook| hook.coverage == Coverage::Failed);
                stuck
                    .filter_map(|hook| hook.name.strip_prefix(DEVICE_PREFIX))
                    .for_each(|name| self.confirm(name));
            }
            Event::DeviceRemoved | Event::DeviceMoved(_) => {
                self.present.remove(observation.subject.device_name().unwrap_or_default());
            }
            Event::DeviceCensus => {
                let gone = std::mem::take(&mut self.unconfirmed).into_iter();
                let removed =
                    gone.map(|name| seen(Subject::of_device(&name, None), Event::DeviceRemoved));
                let is_first = !std::mem::replace(&mut self.census_sent, true);
                return removed.chain(is_first.then_some(observation)).collect();
            }
            _ => {}
        }
        vec![observation]
    }

    fn confirm(&mut self, name: &str) {
        self.unconfirmed.remove(name);
        self.present.insert(name.to_owned());
    }

    fn restart(&mut self) {
        self.unconfirmed.append(&mut self.present);
    }
}

/// Lists everything once, at full speed. What `limit` cuts off is reported as coverage.
pub fn list(filter: &DeviceFilter, limit: Duration) -> Vec<Observation> {
    let mut arguments = filter.arguments();
    // Short enough that a stuck device is named before the limit.
    arguments.push(format!("--once={}ms", millis(STUCK_AFTER.min(limit * 3 / 4))));
    let (mut observations, failure) = reader_process::collect(&arguments, limit);
    observations.extend(failure.map(|reason| failure_of(PROCESS, reason)));
    observations
}

fn lock(input: &Mutex<Input>) -> MutexGuard<'_, Input> {
    input.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DeviceInfo;

    #[test]
    fn a_device_that_went_away_between_two_processes_is_reported() {
        let state = |name: &str| {
            Event::DeviceState(DeviceInfo { name: name.into(), ..DeviceInfo::default() })
        };
        let mut known = KnownDevices::default();
        for event in [state("a"), state("b"), Event::DeviceCensus] {
            assert_eq!(known.pass(seen(Subject::default(), event)).len(), 1);
        }
        known.restart();
        known.pass(seen(Subject::default(), state("a")));
        let [only] = &known.pass(seen(Subject::default(), Event::DeviceCensus))[..] else {
            panic!("one line")
        };
        assert_eq!((&only.event, only.subject.device_name()), (&Event::DeviceRemoved, Some("b")));
    }
}
