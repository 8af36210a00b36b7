//! Runs stages, and tells the parent of each before and after.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::{Duration, Instant};

use rdmatrace::model::probe::{Failure, Latency, Progress, Stage, Step};
use rdmatrace::model::{Device, Peer};
use rdmatrace::source::clock;

/// For a stage that waits for nothing but this host.
pub const LOCAL: Duration = Duration::from_secs(2);

/// Exits if the parent has gone.
pub fn send_progress(progress: &Progress) {
    let line = serde_json::to_string(progress).unwrap_or_default();
    // The first newline ends whatever a provider may have printed.
    if write!(std::io::stdout(), "\n{line}\n").is_err() {
        std::process::exit(3);
    }
}

/// The stages that were planned and did not run are listed as skipped, in their places.
pub struct Checklist {
    pub peer: Option<Peer>,
    pub device: Option<Device>,
    pub transport: Option<&'static str>,
    /// These go out with the stage that measures them.
    pub latency: Option<Latency>,
    pub bandwidth_mbps: Option<f64>,
    planned: BTreeSet<Step>,
}

impl Checklist {
    pub fn new(peer: Option<Peer>, device: Option<Device>) -> Self {
        Self {
            peer,
            device,
            transport: None,
            latency: None,
            bandwidth_mbps: None,
            planned: BTreeSet::new(),
        }
    }

    pub fn plan(&mut self, steps: &[Step]) {
        self.planned.extend(steps);
    }

    /// `work` gets its deadline, and gives its result and a message.
    pub fn stage<T>(
        &mut self,
        step: Step,
        limit: Duration,
        work: impl FnOnce(&mut Self, Instant) -> Result<(T, String), Failure>,
    ) -> Result<T, Failure> {
        let later = self.planned.split_off(&step);
        self.skip_planned();
        self.planned = later;
        self.planned.remove(&step);
        send_progress(&Progress::Begun(self.blank(step), limit));
        let start = Instant::now();
        let result = work(self, start + limit);
        let outcome = result.as_ref().map(|(_, words)| words.clone()).map_err(Failure::clone);
        let stage = self.blank(step).ended(outcome).timed(clock::now().time, start.elapsed());
        let (latency, bandwidth_mbps) = (self.latency.take(), self.bandwidth_mbps.take());
        send_progress(&Progress::Ended(Stage { latency, bandwidth_mbps, ..stage }));
        result.map(|(product, _)| product)
    }

    /// A stage whose only result is its message.
    pub fn check(
        &mut self,
        step: Step,
        limit: Duration,
        work: impl FnOnce(Instant) -> Result<String, Failure>,
    ) -> Result<(), Failure> {
        self.stage(step, limit, |_, deadline| Ok(((), work(deadline)?)))
    }

    fn blank(&self, step: Step) -> Stage {
        let transport = self.transport.map(str::to_owned);
        Stage { transport, ..Stage::new(step, self.peer, self.device.clone()) }
    }

    fn skip_planned(&mut self) {
        while let Some(step) = self.planned.pop_first() {
            send_progress(&Progress::Ended(self.blank(step)));
        }
    }
}

impl Drop for Checklist {
    fn drop(&mut self) {
        self.skip_planned();
    }
}
