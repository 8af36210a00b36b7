//! The thread that watches one device's ports and counters.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::context::Context;
use crate::model::{Counters, DeviceInfo, Event, PortState, Subject, millis};
use crate::source::Closed;
use crate::source::sysfs::{Pace, PortCounters, PortWatch};

pub const ROUND: Duration = Duration::from_secs(1);

// In rounds.
const LINK_ERRORS_EVERY: u64 = 5;
const MANAGEMENT_QP_EVERY: u64 = 30;
const MANAGEMENT_QP_AGAIN_AFTER: u64 = 2;
const TABLES_EVERY: u64 = 60;

/// How long a device takes to appear in sysfs or to leave it; also the least time between refreshes.
const SETTLING: Duration = Duration::from_millis(100);

struct Poller<'a> {
    context: &'a Context,
    known: DeviceInfo,
    /// One for each of the known ports.
    ports: Vec<(PortWatch, PortCounters)>,
    counted_at: Instant,
    round: u64,
    /// The round in which a port's state last changed.
    changed_in: Option<u64>,
}

pub fn run(context: &Context, refreshes: &Receiver<()>) -> Result<(), Closed> {
    let known = read(context);
    announce(context, &known)?;
    if context.survey.once {
        return Ok(());
    }
    let ports = open(context, &known);
    let mut poller =
        Poller { context, known, ports, counted_at: Instant::now(), round: 0, changed_in: None };
    let mut due = Instant::now() + ROUND;
    loop {
        match due.checked_duration_since(Instant::now()).map(|left| refreshes.recv_timeout(left)) {
            Some(Ok(())) => {
                poller.refresh()?;
                thread::sleep(SETTLING);
            }
            Some(Err(RecvTimeoutError::Disconnected)) => return Err(Closed),
            Some(Err(RecvTimeoutError::Timeout)) | None => {
                poller.poll()?;
                due = Instant::now() + ROUND;
            }
        }
    }
}

/// A device that is half there is being added or deleted, and gets a moment for it.
fn read(context: &Context) -> DeviceInfo {
    let attempt = || {
        context.polling.time("reading its ports", || {
            context.folder.read_telling(&|| context.polling.restart())
        })
    };
    let device = attempt();
    if !device.ports.is_empty() && device.ports.iter().all(|port| port.state.is_some()) {
        return device;
    }
    thread::sleep(SETTLING);
    attempt()
}

fn announce(context: &Context, device: &DeviceInfo) -> Result<(), Closed> {
    let mut subject: Subject = context.subject(None);
    subject
        .device
        .iter_mut()
        .for_each(|named| named.driver = device.driver.as_ref().map(Into::into));
    context.say(subject, Event::DeviceState(device.clone()))?;

    context.announced.store(true, Ordering::Release);
    context.queue.set_ports(device.ports.iter().map(|port| port.port).collect());
    Ok(())
}

fn open(context: &Context, device: &DeviceInfo) -> Vec<(PortWatch, PortCounters)> {
    let both = device.ports.iter().map(|port| {
        context.polling.restart();
        let counters =
            PortCounters::open(&context.folder.port(port.port), device.driver.as_deref());
        (PortWatch::open(&context.folder, port), counters)
    });
    context.polling.time("reading its counters", || both.collect())
}

impl Poller<'_> {
    fn poll(&mut self) -> Result<(), Closed> {
        self.round += 1;
        let mut ports = self.ports.iter_mut().zip(&self.known.ports);
        let differs = || ports.any(|((watch, _), known)| watch.differs_from(known));
        if self.context.polling.time("reading its ports", differs)
            || self.ports.is_empty()
            || self.round.is_multiple_of(TABLES_EVERY)
        {
            self.refresh()?;
        }
        let settled =
            self.changed_in.is_some_and(|round| self.round == round + MANAGEMENT_QP_AGAIN_AFTER);
        if settled || self.round.is_multiple_of(MANAGEMENT_QP_EVERY) {
            self.check_management_qps();
        }
        self.count()
    }

    fn refresh(&mut self) -> Result<(), Closed> {
        let device = read(self.context);
        // Its removal is about to be reported, by the main thread.
        if device.ports.len() < self.known.ports.len() || !self.context.folder.is_present() {
            return Ok(());
        }
        let states =
            |device: &DeviceInfo| device.ports.iter().map(|port| port.state).collect::<Vec<_>>();
        let changed = states(&device) != states(&self.known);
        if device != self.known {
            announce(self.context, &device)?;
        }
        if device.ports.len() != self.ports.len() {
            self.ports = open(self.context, &device);
        } else if changed || self.round.is_multiple_of(TABLES_EVERY) {
            let reopen = || {
                for ((watch, counters), port) in self.ports.iter_mut().zip(&device.ports) {
                    *watch = PortWatch::open(&self.context.folder, port);
                    counters.reopen();
                }
            };
            self.context.polling.time("reading its counters", reopen);
        }
        self.known = device;
        if changed {
            self.changed_in = Some(self.round);
            self.check_management_qps();
        }
        Ok(())
    }

    fn check_management_qps(&self) {
        if matches!(self.known.protocol.as_deref(), Some("ib" | "roce" | "opa")) {
            let active =
                self.known.ports.iter().filter(|port| port.state == Some(PortState::ACTIVE));
            self.context.queue.check_management(active.map(|port| port.port));
        }
    }

    fn count(&mut self) -> Result<(), Closed> {
        let pace =
            if self.round.is_multiple_of(LINK_ERRORS_EVERY) { Pace::All } else { Pace::Cheap };
        let interval_ms = millis(std::mem::replace(&mut self.counted_at, Instant::now()).elapsed());
        for ((_, counters), port) in self.ports.iter_mut().zip(&self.known.ports) {
            if let Some(counters) =
                self.context.polling.time("reading its counters", || counters.trouble(pace))
            {
                let event =
                    Event::PortCounters(Counters { counters, interval_ms, packets_unknown: false });
                self.context.say(self.context.subject(Some(port.port)), event)?;
            }
        }
        Ok(())
    }
}
