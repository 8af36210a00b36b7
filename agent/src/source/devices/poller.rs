//! Reads one device's ports and counters.
//!
//! On mlx5 a port's state costs 2 firmware commands on RoCE and 5 on InfiniBand, and each P_Key
//! costs one. So they are read seldom, and at once when a port event asks for a refresh.

use std::mem::replace;
use std::thread;
use std::time::{Duration, Instant};

use super::context::Context;
use crate::model::{Counters, DeviceInfo, Event, PortInfo, PortState, millis};
use crate::source::sysfs::{FetchCounters, PortCounters, PortWatch};

const STATE_EVERY: Duration = Duration::from_secs(5);

// In polls.
const MANAGEMENT_QP_EVERY: u64 = 30;
const MANAGEMENT_QP_AGAIN_AFTER: u64 = 2;
const TABLES_EVERY: u64 = 120;

/// How long a device takes to appear in sysfs or to leave it.
const SETTLING: Duration = Duration::from_millis(100);

pub struct Poller {
    known: DeviceInfo,
    /// One for each of the known ports.
    ports: Vec<(PortWatch, PortCounters)>,
    counted_at: Instant,
    state_read_at: Instant,
    polls: u64,
    /// The poll in which a port's state last changed, or may have.
    changed_in: Option<u64>,
}

impl Poller {
    pub fn open(context: &mut Context, watch: bool) -> Self {
        let known = read(context);
        announce(context, &known);
        let ports = if watch { open_ports(context, &known) } else { Vec::new() };
        let now = Instant::now();
        Self { known, ports, counted_at: now, state_read_at: now, polls: 0, changed_in: None }
    }

    /// As last read.
    pub fn device(&self) -> &DeviceInfo {
        &self.known
    }

    pub fn poll(&mut self, context: &mut Context) {
        self.polls += 1;
        let is_due = self.state_read_at.elapsed() >= STATE_EVERY;
        if is_due {
            self.state_read_at = Instant::now();
        }
        let mut ports = self.ports.iter_mut().zip(&self.known.ports);
        let changed = || ports.any(|((watch, _), known)| watch.has_changed(known, is_due));
        if context.stopwatch.time("reading its ports", changed)
            || self.ports.is_empty()
            || self.polls.is_multiple_of(TABLES_EVERY)
        {
            self.refresh(context);
        }
        let has_settled =
            self.changed_in.is_some_and(|poll| self.polls == poll + MANAGEMENT_QP_AGAIN_AFTER);
        if has_settled || self.polls.is_multiple_of(MANAGEMENT_QP_EVERY) {
            self.ask_for_management_qps(context);
        }
        self.read_counters(context);
    }

    /// After an event. A short flap is over before the reading, and may still have broken QP 1.
    pub fn refresh_on_request(&mut self, context: &mut Context) {
        self.changed_in = Some(self.polls);
        self.refresh(context);
    }

    fn refresh(&mut self, context: &mut Context) {
        let device = read(context);
        // The scheduler is about to report that it has gone.
        if device.ports.len() < self.known.ports.len() || !context.folder.is_present() {
            return;
        }
        let states =
            |device: &DeviceInfo| device.ports.iter().map(|port| port.state).collect::<Vec<_>>();
        let changed = states(&device) != states(&self.known);
        if device != self.known {
            announce(context, &device);
        }
        if device.ports.len() != self.ports.len() {
            self.ports = open_ports(context, &device);
        } else if changed || self.polls.is_multiple_of(TABLES_EVERY) {
            context.stopwatch.time("reading its counters", || {
                for ((watch, counters), port) in self.ports.iter_mut().zip(&device.ports) {
                    *watch = PortWatch::open(&context.folder, port);
                    counters.reopen();
                }
            });
        }
        self.known = device;
        if changed {
            self.changed_in = Some(self.polls);
            context.results.is_active = true;
            self.ask_for_management_qps(context);
        }
    }

    fn ask_for_management_qps(&self, context: &mut Context) {
        if matches!(self.known.protocol.as_deref(), Some("ib" | "roce" | "opa")) {
            let active =
                self.known.ports.iter().filter(|port| port.state == Some(PortState::ACTIVE));
            context.results.management_due.extend(active.map(|port| port.port));
        }
    }

    fn read_counters(&mut self, context: &mut Context) {
        let interval_ms = millis(replace(&mut self.counted_at, Instant::now()).elapsed());
        for ((_, counters), port) in self.ports.iter_mut().zip(&self.known.ports) {
            let rises = context.stopwatch.time("reading its counters", || counters.poll());
            context.results.is_active |= rises.any_changed;
            if rises.has_trouble {
                let (counters, packets) = (rises.counters, Some(rises.packets));
                let event = Event::PortCounters(Counters { counters, packets, interval_ms });
                context.record(context.subject(Some(port.port)), event);
            }
        }
    }
}

/// An incomplete device is being added or deleted, and is read again a moment later.
fn read(context: &Context) -> DeviceInfo {
    let Context { folder, stopwatch, .. } = context;
    let attempt =
        || stopwatch.time("reading its ports", || folder.read_with_progress(&|| stopwatch.lap()));
    let device = attempt();
    if !device.ports.is_empty() && device.ports.iter().all(|port| port.state.is_some()) {
        return device;
    }
    thread::sleep(SETTLING);
    attempt()
}

fn announce(context: &mut Context, device: &DeviceInfo) {
    let mut subject = context.subject(None);
    if let Some(named) = &mut subject.device {
        named.driver = device.driver.as_ref().map(Into::into);
    }
    context.record(subject, Event::DeviceState(device.clone()));
}

fn open_ports(context: &Context, device: &DeviceInfo) -> Vec<(PortWatch, PortCounters)> {
    let open = |port: &PortInfo| {
        context.stopwatch.lap();
        let number = port.port;
        let fetch = context
            .handle
            .filter(|_| context.is_live)
            .map(|handle| Box::new(move || handle.counters(number).ok()) as FetchCounters);
        let folder = context.folder.port(number);
        let counters = PortCounters::open_with(&folder, device.driver.as_deref(), fetch);
        (PortWatch::open(&context.folder, port), counters)
    };
    context.stopwatch.time("reading its counters", || device.ports.iter().map(open).collect())
}
