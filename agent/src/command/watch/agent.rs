//! The running agent: its sources, the diagnosis and its outputs, connected.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::mpsc::Receiver;

use super::Settings;
use crate::diagnose::{Diagnosis, describe};
use crate::model::{
    AgentStop, Entry, Event, Moment, Mono, Observation, Origin, ProcessState, Request, Subject,
    millis,
};
use crate::sink::recorder::Recorder;
use crate::source::device_filter::DeviceFilter;
use crate::source::devices::DeviceMonitor;
use crate::source::hooks::Hooks;
use crate::source::probe::Confirmer;
use crate::source::traffic::TrafficReader;
use crate::source::{Feed, clock, host, kmsg, nfs, nfsd, nvme, process, seen};

/// In a storm, this many records are read before signals and the other sources get a turn.
const BATCH: usize = 4096;

/// How long the start waits for the devices to be listed. A stuck one is given up on sooner.
const INVENTORY_DEADLINE: Duration = Duration::from_secs(10);

/// Freed memory is given back to the kernel once in this many ticks.
const TRIM_EVERY: u64 = 10;

/// Where the agent's entries go.
pub trait Destination {
    fn send(&mut self, entry: &Entry);
    /// Whether its reader has left.
    fn is_closed(&self) -> bool;
    /// Called at the start, and then once a second. It may have something to report.
    fn tick(&mut self, _now: Moment) -> Option<Event> {
        None
    }
    fn reopen(&self) {}
    fn finish(self: Box<Self>) {}
}

pub struct Agent {
    hooks: Option<Hooks>,
    device_monitor: DeviceMonitor,
    confirmer: Option<Confirmer>,
    traffic: TrafficReader,
    devices: DeviceFilter,
    diagnosis: Diagnosis,
    recorder: Option<Recorder>,
    destination: Box<dyn Destination>,
    started: Mono,
    observations: u64,
    ticks: u64,
}

impl Agent {
    pub async fn start(
        Settings { sources: args, traffic_every, .. }: &Settings<'_>,
        origin: &Origin,
        destination: Box<dyn Destination>,
        recorder: Option<Recorder>,
        feed: &Feed,
        observations: &mut Receiver<Observation>,
    ) -> anyhow::Result<Self> {
        // Hooks before the inventory, so that nothing falls between the two.
        let (hooks, mut coverage) = Hooks::attach(&args.hooks.options(), feed);
        let mut agent = Self {
            hooks,
            device_monitor: DeviceMonitor::start(&args.devices.filter(), feed)
                .context("cannot start the process that reads devices")?,
            confirmer: args.confirm.then(|| Confirmer::start(feed)),
            devices: args.devices.filter(),
            traffic: TrafficReader::start(args.devices.filter(), *traffic_every, feed),
            diagnosis: Diagnosis::new(&origin.run),
            recorder,
            destination,
            started: clock::now().mono,
            observations: 0,
            ticks: 0,
        };
        nfs::follow(feed);
        nfsd::follow(feed);
        nvme::follow(feed);
        kmsg::follow(feed);
        let inventory = first_inventory(observations).await;
        let early = agent.hooks.as_mut().map(|hooks| hooks.learn_at_start(&mut coverage, BATCH));
        agent.take(seen(Subject::default(), Event::AgentStart(host::start(args.stall_after))));
        agent.tick_destination();
        let all = coverage.into_iter().chain(inventory).chain(early.into_iter().flatten());
        all.for_each(|observation| agent.take(observation));
        Ok(agent)
    }

    pub fn ring(&self) -> io::Result<Option<OwnedFd>> {
        self.hooks.as_ref().map(Hooks::descriptor).transpose()
    }

    /// Whether the reader of the output has left.
    pub fn output_is_closed(&self) -> bool {
        self.destination.is_closed()
    }

    pub fn reopen(&self) {
        self.destination.reopen();
    }

    pub fn release(&mut self) {
        self.hooks
            .as_mut()
            .and_then(Hooks::release)
            .into_iter()
            .for_each(|report| self.take(report));
    }

    /// Reads the ring. Returns whether more is left in it.
    pub fn drain(&mut self) -> bool {
        for _ in 0..BATCH {
            let Some(observation) = self.hooks.as_mut().and_then(Hooks::pop) else {
                let listing = self.hooks.as_mut().and_then(Hooks::wanted_listing);
                listing.into_iter().for_each(|request| self.device_monitor.ask(request));
                return false;
            };
            self.take(observation);
        }
        true
    }

    pub fn tick(&mut self) {
        self.hooks
            .as_mut()
            .map(Hooks::tick)
            .into_iter()
            .flatten()
            .for_each(|observation| self.take(observation));
        while let Some(trouble) = self.recorder.as_mut().and_then(Recorder::trouble) {
            self.take(seen(Subject::default(), trouble));
        }
        self.tick_destination();
        self.take(seen(Subject::default(), Event::Tick));
        if self.ticks.is_multiple_of(TRIM_EVERY) {
            return_freed_memory();
        }
        self.ticks += 1;
    }

    fn tick_destination(&mut self) {
        if let Some(report) = self.destination.tick(clock::now()) {
            self.take(seen(Subject::default(), report));
        }
    }

    pub fn take(&mut self, observation: Observation) {
        if observation.subject.device_name().is_some_and(|name| !self.devices.admits(name)) {
            return;
        }
        // The diagnosis keeps ticks to itself, and the outputs need to know that time passes.
        if observation.event == Event::Tick {
            self.destination.send(&describe(observation.clone()));
        }
        self.observations += u64::from(observation.event != Event::Tick);
        if let Some(recorder) = &mut self.recorder {
            recorder.record(&observation, || self.diagnosis.inventory(observation.at));
        }
        let outcome = self.diagnosis.observe(observation);
        if let (Some(recorder), true) = (
            &mut self.recorder,
            outcome.entries.iter().any(|entry| entry.event.verdict().is_some()),
        ) {
            recorder.request_sync();
        }
        outcome.entries.iter().for_each(|entry| self.destination.send(entry));
        for request in outcome.requests {
            match (request, &self.confirmer) {
                (request @ Request::Probe { .. }, Some(confirmer)) => confirmer.ask(request),
                (Request::CheckProcess(subject), _) => self.check_process(*subject),
                (Request::ReadTraffic, _) => self.traffic.ask(),
                (request, _) => self.device_monitor.ask(request),
            }
        }
    }

    fn check_process(&mut self, subject: Subject) {
        if let Some(process_state) = subject.pid().map(process::condition) {
            self.take(seen(subject, Event::ProcessState(ProcessState { process_state })));
        }
    }

    pub fn stop(mut self) {
        self.hooks.iter_mut().for_each(Hooks::detach);
        while self.drain() {}
        let (last, ring) = self.hooks.take().map(Hooks::finish).unwrap_or_default();
        last.into_iter().for_each(|observation| self.take(observation));
        let (incidents, still_open) = self.diagnosis.incident_counts();
        let summary = AgentStop {
            duration_ms: millis(clock::now().mono.since(self.started)),
            observations: self.observations,
            incidents,
            still_open,
            records: ring.read,
            submitted: ring.submitted,
            lost: ring.lost,
        };
        self.take(seen(Subject::default(), Event::AgentStop(summary)));
        self.recorder.into_iter().for_each(Recorder::finish);
        self.destination.finish();
    }
}

/// What the sources report until every device is listed. The ring is not read meanwhile, so that the
/// owner of a QP is known before its first error is diagnosed.
async fn first_inventory(observations: &mut Receiver<Observation>) -> Vec<Observation> {
    let mut inventory = Vec::new();
    let gather = async {
        while inventory.last().is_none_or(|last: &Observation| last.event != Event::DeviceCensus) {
            inventory.extend(observations.recv().await);
        }
    };
    let _ = tokio::time::timeout(INVENTORY_DEADLINE, gather).await;
    inventory
}

/// A storm, or reading the kernel's BTF, takes megabytes for a moment, which glibc would otherwise keep.
fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only hands free pages back to the kernel.
    unsafe {
        libc::malloc_trim(0)
    };
}
