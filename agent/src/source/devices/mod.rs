//! The inventory of devices, ports, counters, QPs and rdma_cm ids.
//!
//! A read that reaches sick firmware can sleep for ever, and a process with such a thread cannot
//! exit. So a child process does the reading: `rdmatrace survey` takes [`Request`]s on its input and
//! writes [`Observation`]s, both as JSON lines. This file is the parent's side.

mod budget;
mod context;
mod poller;
mod querier;
mod server;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::ChildStdin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

pub use server::serve;

use super::device_filter::DeviceFilter;
use super::reader_process::{self, ReaderProcess};
use super::{Closed, Feed, failure_of, seen};
use crate::model::{Coverage, Event, Loss, Observation, Request, Subject, millis, spoken};

/// The name under which the child itself appears in coverage.
const NAME: &str = "survey";
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// So many QP numbers keep a request below `PIPE_BUF`: it is written whole or not at all.
const QPS_PER_LINE: usize = 256;

/// A running survey. Dropping it ends the child.
pub struct DeviceMonitor {
    inlet: Arc<Mutex<Inlet>>,
    feed: Feed,
}

struct Inlet {
    pipe: ChildStdin,
    /// Requests that did not fit, and are not yet reported.
    lost: u64,
}

impl DeviceMonitor {
    pub fn start(filter: &DeviceFilter, feed: &Feed) -> io::Result<Self> {
        let arguments = filter.arguments();
        let (pipe, reader) = ReaderProcess::start(&arguments)?;
        let inlet = Arc::new(Mutex::new(Inlet { pipe, lost: 0 }));
        let shared = Arc::downgrade(&inlet);
        feed.spawn(NAME, move |feed| supervise(reader, &arguments, &shared, feed));
        Ok(Self { inlet, feed: feed.clone() })
    }

    /// Passes a request on, without waiting.
    pub fn ask(&self, request: Request) {
        let parts = match request {
            Request::Probe { .. } => return,
            Request::QueryQps { device, qps } => {
                let part =
                    |qps: &[u32]| Request::QueryQps { device: device.clone(), qps: qps.to_vec() };
                qps.chunks(QPS_PER_LINE).map(part).collect()
            }
            whole => vec![whole],
        };
        let mut inlet = lock(&self.inlet);
        for line in parts.iter().filter_map(|part| serde_json::to_string(part).ok()) {
            // A child that has died is reported as such, and its successor lists everything.
            let written = inlet.pipe.write_all((line + "\n").as_bytes());
            inlet.lost +=
                u64::from(written.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
        }
        if inlet.lost > 0 && self.feed.try_send(seen(Subject::default(), loss(inlet.lost))) {
            inlet.lost = 0;
        }
    }
}

/// Relays what the child sees, and starts another when it dies.
fn supervise(
    mut reader: ReaderProcess,
    arguments: &[String],
    inlet: &Weak<Mutex<Inlet>>,
    feed: &Feed,
) -> Result<(), Closed> {
    let mut roll = Roll::default();
    let mut pause = FIRST_PAUSE;
    loop {
        let started = Instant::now();
        while let Some(observation) = reader.next(None) {
            roll.pass(observation)
                .into_iter()
                .try_for_each(|observation| feed.send(observation))?;
        }
        let mut fate = format!("the process that reads devices ended ({})", reader.stop());
        if started.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        reader = loop {
            inlet.upgrade().ok_or(Closed)?;
            feed.report(
                NAME,
                Coverage::Failed,
                Some(format!("{fate}; trying again in {}", spoken(pause))),
            )?;
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
            let inlet = inlet.upgrade().ok_or(Closed)?;
            match ReaderProcess::start(arguments) {
                Ok((pipe, reader)) => {
                    lock(&inlet).pipe = pipe;
                    break reader;
                }
                Err(error) => {
                    fate = format!("cannot start the process that reads devices: {error}")
                }
            }
        };
        roll.unconfirmed.append(&mut roll.present);
        feed.report(NAME, Coverage::Attached, None)?;
    }
}

/// Hides a restart: there is one census, and a device that went away meanwhile is still reported.
#[derive(Default)]
struct Roll {
    present: BTreeSet<String>,
    /// Known to an earlier child only.
    unconfirmed: BTreeSet<String>,
    counted: bool,
}

impl Roll {
    fn pass(&mut self, observation: Observation) -> Vec<Observation> {
        match &observation.event {
            Event::DeviceState(device) => self.confirm(&device.name),
            Event::AgentCoverage(report) => {
                let stuck = report.hooks.iter().filter(|hook| hook.coverage == Coverage::Failed);
                stuck
                    .filter_map(|hook| hook.name.strip_prefix("device:"))
                    .for_each(|name| self.confirm(name));
            }
            Event::DeviceRemoved => {
                self.present.remove(observation.subject.device_name().unwrap_or_default());
            }
            Event::DeviceCensus => {
                let gone = std::mem::take(&mut self.unconfirmed).into_iter();
                let removed =
                    gone.map(|name| seen(Subject::of_device(&name, None), Event::DeviceRemoved));
                let first = !std::mem::replace(&mut self.counted, true);
                return removed.chain(first.then_some(observation)).collect();
            }
            _ => {}
        }
        vec![observation]
    }

    fn confirm(&mut self, name: &str) {
        self.unconfirmed.remove(name);
        self.present.insert(name.to_owned());
    }
}

/// Lists everything once, at full speed. What the deadline cuts off is reported as coverage.
pub fn list(filter: &DeviceFilter, deadline: Duration) -> Vec<Observation> {
    let mut arguments = filter.arguments();
    // In time to name a device that is stuck.
    arguments.push(format!("--once={}ms", millis(server::STUCK_AFTER.min(deadline * 3 / 4))));
    let (mut observations, failure) = reader_process::collect(&arguments, deadline);
    observations.extend(failure.map(|reason| failure_of(NAME, reason)));
    observations
}

fn loss(lost: u64) -> Event {
    Event::AgentLoss(Loss { source: "survey requests".into(), lost })
}

/// No lock here guards anything that a panic could leave half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DeviceInfo;

    #[test]
    fn a_device_that_went_away_between_two_children_is_reported() {
        let state = |name: &str| {
            Event::DeviceState(DeviceInfo { name: name.into(), ..DeviceInfo::default() })
        };
        let mut roll = Roll::default();
        for event in [state("a"), state("b"), Event::DeviceCensus] {
            assert_eq!(roll.pass(seen(Subject::default(), event)).len(), 1);
        }
        roll.unconfirmed.append(&mut roll.present);
        roll.pass(seen(Subject::default(), state("a")));
        let [only] = &roll.pass(seen(Subject::default(), Event::DeviceCensus))[..] else {
            panic!("one line")
        };
        assert_eq!((&only.event, only.subject.device_name()), (&Event::DeviceRemoved, Some("b")));
    }
}
