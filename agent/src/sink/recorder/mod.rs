//! The flight recorder: every observation, as the stream's own JSON lines, in gzip segments.
//!
//! The agent only queues. The recorder's thread compresses, writes and syncs, so a full or hung disk
//! loses observations, which are counted, and never delays the agent.

mod folder;
pub mod playback;
mod writer;

use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::Context;

pub(crate) use self::folder::Limits;
use self::writer::{Job, Progress, Writer, lock};
use super::channel::{Priority, Sender};
pub use crate::compat::sink_recorder::*;
use crate::model::{Coverage, CoverageReport, Entry, Event, Loss, Mono, Observation, Origin};

/// The recorder's name in `agent.coverage` and `agent.loss`.
pub const NAME: &str = "recorder";

/// How many observations may wait for the disk.
const CAPACITY: usize = 65_536;
const OPEN_DEADLINE: Duration = Duration::from_secs(10);
const SYNC_DEADLINE: Duration = Duration::from_secs(1);
const FINISH_DEADLINE: Duration = Duration::from_secs(3);
const HUNG_AFTER: Duration = Duration::from_secs(5);
const HUNG: &str = "its disk does not answer";

pub struct Recorder {
    queue: Sender<Job>,
    progress: Arc<Mutex<Progress>>,
    segment_span: Duration,
    /// `None` before the first observation.
    segment_began: Option<Mono>,
    /// Observations dropped since the last one that was queued.
    dropped: u64,
    reported_fault: Option<String>,
    reported_lost: u64,
}

impl Recorder {
    /// Locks the folder. A full disk is no error here: `trouble` reports it.
    /// `describe` gives each line its severity and message.
    pub(crate) fn start(
        path: &Path,
        limits: Limits,
        origin: &Origin,
        describe: fn(Observation) -> Entry,
    ) -> anyhow::Result<Self> {
        let progress = Arc::<Mutex<Progress>>::default();
        let mut writer = Writer::new(path, limits, origin, describe, Arc::clone(&progress));
        let (report, locked) = mpsc::channel();
        let queue = Sender::spawn(NAME, CAPACITY, move |queue| match writer.lock_folder() {
            Ok(()) if report.send(Ok(())).is_ok() => writer.run(queue),
            failed => _ = report.send(failed),
        })?;
        locked
            .recv_timeout(OPEN_DEADLINE)
            .unwrap_or_else(|_| Err(std::io::Error::other(HUNG)))
            .with_context(|| format!("cannot record in {}", path.display()))?;
        Ok(Self {
            queue,
            progress,
            segment_span: limits.segment_span(),
            segment_began: None,
            dropped: 0,
            reported_fault: None,
            reported_lost: 0,
        })
    }

    /// Queues an observation that the diagnosis is about to consume. `inventory` gives what the
    /// diagnosis knew before it, and is called when a segment begins.
    pub fn record(
        &mut self,
        observation: &Observation,
        inventory: impl FnOnce() -> Vec<Observation>,
    ) {
        // A gap ends with a new segment, so the recorder drops for itself: the newest observations,
        // and until there is room for many.
        let room = if self.dropped > 0 { CAPACITY / 2 } else { CAPACITY };
        if self.queue.status().size >= room {
            self.dropped += 1;
            return;
        }
        let at = observation.at;
        let is_asked_for = std::mem::take(&mut lock(&self.progress).wants_segment);
        let is_old =
            self.segment_began.is_none_or(|began| at.mono.since(began) >= self.segment_span);
        if is_asked_for || is_old || self.dropped > 0 {
            let is_first = self.segment_began.replace(at.mono).is_none();
            let inventory = if is_first { Vec::new() } else { inventory() };
            let dropped = std::mem::take(&mut self.dropped);
            // A huge inventory must not fill the queue, or each gap would cause the next.
            let size = inventory.len().min(CAPACITY / 4);
            self.send(size, Job::BeginSegment { at, inventory, dropped });
        }
        self.send(1, Job::Write(Box::new(observation.clone())));
    }

    fn send(&self, size: usize, job: Job) {
        self.queue.send(job, size, Priority::NeverDropped);
    }

    /// Has the thread sync what was recorded so far, so that it survives a power cut. Does not wait.
    pub(crate) fn request_sync(&self) {
        if self.dropped == 0 {
            self.send(0, Job::Sync);
        }
    }

    /// Syncs what was recorded so far, and waits up to a second for that.
    pub fn sync(&mut self) {
        self.request_sync();
        self.queue.wait(SYNC_DEADLINE, |status| status.items == 0 && status.busy_since.is_none());
    }

    /// The next thing to report: that recording stopped, that it resumed, or how much was lost.
    pub fn trouble(&mut self) -> Option<Event> {
        let Progress { mut fault, lost, .. } = lock(&self.progress).clone();
        if self.queue.status().busy_since.is_some_and(|since| since.elapsed() >= HUNG_AFTER) {
            fault = Some(HUNG.to_owned());
        }
        if fault != self.reported_fault {
            self.reported_fault.clone_from(&fault);
            let coverage = if fault.is_some() { Coverage::Failed } else { Coverage::Attached };
            return Some(Event::AgentCoverage(CoverageReport::of(NAME, coverage, fault)));
        }
        // While the fault lasts every tick is lost, so the total is reported when it ends.
        (fault.is_none() && lost > self.reported_lost).then(|| {
            let lost = lost - std::mem::replace(&mut self.reported_lost, lost);
            Event::AgentLoss(Loss { source: NAME.into(), lost })
        })
    }

    /// Writes what is queued and unlocks the folder, unless the disk hangs.
    pub fn finish(self) {
        self.queue.close();
        if !self.queue.wait(FINISH_DEADLINE, |status| status.has_ended).has_ended {
            tracing::warn!("the recording's disk does not answer, so its last lines may be lost");
        }
    }
}

#[cfg(test)]
mod tests;
