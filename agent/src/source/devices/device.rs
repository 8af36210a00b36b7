//! The scheduler's record of one device: what is due, and how fast it answers.

use std::fs::File;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::context::{Context, Results};
use super::job::{DeviceReader, Job};
use super::stopwatch::Stopwatch;
use super::wanted::Wanted;
use crate::source::sysfs::DeviceFolder;

/// A device whose one read takes longer than this is left alone for a while.
const SLOW: Duration = Duration::from_millis(250);
/// Short enough that a fault is still named in time, and that one slow read is soon known to be over.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Port events come in bursts.
const PAUSE_AFTER_REFRESH: Duration = Duration::from_millis(100);
/// A device counts as in use for this long after a counter moved or the diagnosis asked about it.
const ACTIVE_FOR: Duration = Duration::from_secs(60);

/// How far the first reading has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FirstReading {
    New,
    /// Its first `device.state` has been sent.
    Announced,
    /// Its CM ids and its first QPs have been listed.
    Sampled,
    Listed,
    /// It is no adapter, and is not reported.
    Ignored,
}

pub struct TrackedDevice {
    pub folder: DeviceFolder,
    pub stopwatch: Arc<Stopwatch>,
    pub stage: FirstReading,
    pub wanted: Wanted,
    pub poll_due: bool,
    pub refresh_due: bool,
    pub last_job_at: Instant,
    /// When it was first missed in sysfs.
    pub missing_since: Option<Instant>,
    /// See [`DeviceFolder::open_marker`].
    pub marker: Option<File>,
    /// `None` while a job runs.
    reader: Option<Box<DeviceReader>>,
    paused_until: Instant,
    active_at: Option<Instant>,
}

impl TrackedDevice {
    pub fn new(folder: DeviceFolder, is_live: bool) -> Self {
        let stopwatch = Arc::<Stopwatch>::default();
        let context = Context {
            folder: folder.clone(),
            is_live,
            stopwatch: stopwatch.clone(),
            handle: None,
            results: Results::default(),
        };
        let mut wanted = Wanted::default();
        wanted.dump = true;
        Self {
            folder,
            stopwatch,
            stage: FirstReading::New,
            wanted,
            poll_due: false,
            refresh_due: false,
            last_job_at: Instant::now(),
            missing_since: None,
            marker: None,
            reader: Some(Box::new(DeviceReader::new(context))),
            paused_until: Instant::now(),
            active_at: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.reader.is_none()
    }

    pub fn is_active(&self) -> bool {
        self.active_at.is_some_and(|at| at.elapsed() < ACTIVE_FOR)
    }

    pub fn mark_active(&mut self) {
        self.active_at = Some(Instant::now());
    }

    /// Whether a job waits for its turn.
    pub fn is_waiting(&self) -> bool {
        let Some(reader) = &self.reader else { return false };
        let has_queries = !self.wanted.is_empty() || reader.querier.is_dumping();
        self.stage != FirstReading::Ignored
            && self.missing_since.is_none()
            && (self.poll_due || self.refresh_due || has_queries)
    }

    /// The next job, if it may start now, with the reader that runs it.
    pub fn next_job(
        &mut self,
        watch: bool,
        budget: &mut Budget,
        now: Instant,
    ) -> Option<(Job, Box<DeviceReader>)> {
        let reader = self.reader.as_ref().filter(|_| now >= self.paused_until)?;
        let job = if self.stage == FirstReading::New {
            Job::Open { watch }
        } else if take(&mut self.refresh_due) {
            Job::Refresh
        } else if take(&mut self.poll_due) {
            Job::Poll
        } else {
            Job::Query(self.wanted.take(reader.querier.is_dumping(), budget)?)
        };
        self.last_job_at = now;
        Some((job, self.reader.take()?))
    }

    /// Takes the reader back after a job whose slowest read took `longest`.
    pub fn finish(
        &mut self,
        job: &Job,
        mut reader: Box<DeviceReader>,
        longest: Duration,
    ) -> Results {
        let results = take(&mut reader.context.results);
        self.stage = self.stage.max(match job {
            _ if reader.poller.is_none() => FirstReading::Ignored,
            Job::Query(_) if !reader.querier.is_dumping() => FirstReading::Listed,
            Job::Query(queries) if queries.next_page => FirstReading::Sampled,
            _ => FirstReading::Announced,
        });
        // A soft device has no firmware to spare, and is slow only when the host is.
        let has_firmware = reader.poller.as_ref().is_some_and(|poller| !poller.device().is_virtual);
        self.paused_until = Instant::now() + pause_after(job, longest, has_firmware);
        self.wanted.management.extend(&results.management_due);
        if results.is_active || longest > SLOW {
            self.mark_active();
        }
        self.marker = self.marker.take().or(reader.marker.take());
        self.reader = Some(reader);
        results
    }
}

/// A page of QPs is many commands in one read, so its duration does not show a slow device.
fn pause_after(job: &Job, longest: Duration, has_firmware: bool) -> Duration {
    match job {
        Job::Poll | Job::Refresh if has_firmware && longest > SLOW => {
            LONGEST_PAUSE.min(longest * 4)
        }
        Job::Refresh => PAUSE_AFTER_REFRESH,
        _ => Duration::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::source::sysfs;

    #[test]
    fn a_slow_device_is_left_alone_for_a_while() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join(sysfs::CLASS).join("slow0")).unwrap();
        let mut device = TrackedDevice::new(sysfs::devices(root.path()).unwrap().remove(0), false);
        let mut budget = Budget::new(true);
        // Whether a poll may start `delay` from now. If so, its slowest read takes `longest`.
        let mut polls = |delay: u64, longest: u64| {
            device.poll_due = true;
            let when = Instant::now() + Duration::from_secs(delay);
            let Some((job, mut reader)) = device.next_job(true, &mut budget, when) else {
                return false;
            };
            reader.run(&job);
            device.finish(&job, reader, Duration::from_secs(longest));
            true
        };
        assert!(polls(0, 0) && polls(0, 0) && polls(0, 3));
        assert!(!polls(1, 0));
        assert!(polls(5, 60) && polls(5, 0) && polls(0, 0));
    }
}
