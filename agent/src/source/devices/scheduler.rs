//! The main thread of the reader process. It finds the devices, starts their jobs, writes what they
//! found, and reports those that are stuck. It reads nothing that can reach firmware.

use std::collections::BTreeMap;
use std::io;
use std::mem::{replace, take};
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::coverage::{self, DEVICE_PREFIX, NETLINK, NETLINK_PREFIX, Reported};
use super::device::{FirstReading, TrackedDevice};
use super::job::{DeviceReader, Job};
use super::pool::Pool;
use crate::model::{Coverage, DeviceMoved, Event, Request, Subject, spoken};
use crate::source::deadline::Deadline;
use crate::source::device_filter::DeviceFilter;
use crate::source::nldev::QpDump;
use crate::source::sysfs::{self, DeviceFolder};
use crate::source::{reader_process, seen};

pub const STUCK_AFTER: Duration = Duration::from_secs(3);
/// How often it writes a tick, so that the parent knows that it runs.
pub const HEARTBEAT: Duration = Duration::from_secs(4);

/// A device in use is polled once a round.
const ROUND: Duration = Duration::from_secs(1);
/// On a host with many devices, about this many of the unused ones are polled in a round.
const IDLE_POLLS_PER_ROUND: usize = 6;
/// So that a device that is stuck is reported within 30 s.
const MOST_ROUNDS_BETWEEN_POLLS: usize = 20;
const MOST_ROUNDS_BETWEEN_DISCOVERIES: u64 = 8;
/// How soon a job that waits for a thread, the budget or a pause is looked at again.
const RETRY: Duration = Duration::from_millis(20);

/// The jobs that run at once, not counting those whose read has taken longer than `BLOCKED_AFTER`.
const PARALLEL_JOBS: usize = 4;
const BLOCKED_AFTER: Duration = Duration::from_millis(100);
const THREAD_LIMIT: usize = 32;
/// The name in coverage of the devices that find no thread.
const THREADS: &str = "survey threads";

/// A removal deletes a device's link in sysfs a moment before its files.
const REMOVAL_TAKES: Duration = Duration::from_millis(500);

enum Wakeup {
    Request(Request),
    Done { id: u64, job: Job, reader: Box<DeviceReader> },
}

/// Follows the devices below `root` until the input closes. With `once` it lists everything and
/// ends, giving up on a read that takes that long.
pub fn serve(root: &Path, filter: &DeviceFilter, once: Option<Duration>) -> io::Result<()> {
    let (sender, wakeups) = mpsc::sync_channel(64);
    let requests = sender.clone();
    reader_process::init(move |line| {
        if let Ok(request) = serde_json::from_str(&line) {
            let _ = requests.send(Wakeup::Request(request));
        }
    })?;
    let mut scheduler = Scheduler {
        root,
        filter,
        watch: once.is_none(),
        stuck_after: once.unwrap_or(STUCK_AFTER),
        devices: BTreeMap::new(),
        next_id: 0,
        discovery_due: true,
        running: 0,
        pool: Pool::new(),
        sender,
        budget: Budget::new(once.is_none()),
        refilled_at: Instant::now(),
        coverage: Reported::default(),
    };
    let (mut round, mut next_round) = (0, Deadline::after(ROUND));
    let mut census_sent = false;
    loop {
        if scheduler.watch && next_round.has_passed() {
            (round, next_round) = (round + 1, Deadline::after(ROUND));
            scheduler.start_round(round);
        }
        if take(&mut scheduler.discovery_due) {
            scheduler.discover();
        }
        let has_waiting_jobs = scheduler.start_jobs();
        if !census_sent && scheduler.all_reached(FirstReading::Sampled) {
            census_sent = true;
            send(Subject::default(), Event::DeviceCensus);
        }
        if !scheduler.watch && scheduler.all_reached(FirstReading::Listed) {
            reader_process::finish();
            return Ok(());
        }
        let is_urgent = has_waiting_jobs || !census_sent || !scheduler.watch;
        let wake_at = if is_urgent { Deadline::after(RETRY) } else { next_round };
        let first = wake_at.receive(&wakeups).ok();
        for wakeup in first.into_iter().chain(wakeups.try_iter().take(64)) {
            match wakeup {
                Wakeup::Request(request) => scheduler.accept(&request),
                Wakeup::Done { id, job, reader } => scheduler.finish_job(id, &job, reader),
            }
        }
    }
}

fn send(subject: Subject, event: Event) {
    reader_process::send(&seen(subject, event));
}

struct Scheduler<'a> {
    root: &'a Path,
    filter: &'a DeviceFilter,
    watch: bool,
    stuck_after: Duration,
    /// By a number that is never reused, since a job can outlast its device.
    devices: BTreeMap<u64, TrackedDevice>,
    next_id: u64,
    discovery_due: bool,
    /// Jobs, those of removed devices too.
    running: usize,
    pool: Pool,
    sender: SyncSender<Wakeup>,
    budget: Budget,
    refilled_at: Instant,
    coverage: Reported,
}

impl Scheduler<'_> {
    fn start_round(&mut self, round: u64) {
        let every = match self.devices.len() {
            0..=Request::FEW_DEVICES => 1,
            many => many.div_ceil(IDLE_POLLS_PER_ROUND).min(MOST_ROUNDS_BETWEEN_POLLS) as u64,
        };
        self.discovery_due |= round.is_multiple_of(every.min(MOST_ROUNDS_BETWEEN_DISCOVERIES));
        for (id, device) in &mut self.devices {
            device.poll_due |= device.is_active() || (round + id).is_multiple_of(every);
            self.discovery_due |= device.missing_since.is_some();
        }
        self.report_stuck();
        if round.is_multiple_of(HEARTBEAT.as_secs()) {
            send(Subject::default(), Event::Tick);
        }
    }

    fn accept(&mut self, request: &Request) {
        self.discovery_due |= matches!(
            request,
            Request::Refresh | Request::RefreshDevice { .. } | Request::Inventory
        );
        for device in self.devices.values_mut() {
            match request {
                Request::Refresh => device.refresh_due = true,
                Request::ListConnections => device.wanted.connections = true,
                Request::Inventory => {
                    (device.wanted.connections, device.wanted.dump) = (true, true)
                }
                Request::RefreshDevice { device: name } if *name == device.folder.name => {
                    device.refresh_due = true;
                    device.mark_active();
                }
                Request::QueryQps { device: name, qps } if *name == device.folder.name => {
                    device.mark_active();
                    match device.wanted.add_qps(qps) {
                        0 => {}
                        lost => reader_process::send(&coverage::lost_requests(lost)),
                    }
                }
                _ => {}
            }
        }
    }

    /// Compares the devices in sysfs with those known.
    fn discover(&mut self) {
        let Some(present) = self.list_folders() else { return };
        let mut unclaimed: BTreeMap<&str, &DeviceFolder> =
            present.iter().map(|folder| (folder.name.as_str(), folder)).collect();
        let mut gone = Vec::new();
        for (&id, device) in &mut self.devices {
            if unclaimed.get(device.folder.name.as_str()) == Some(&&device.folder) {
                unclaimed.remove(device.folder.name.as_str());
                device.missing_since = None;
            } else if let Some(event) = departure(device, &present) {
                gone.push((id, event));
            } else {
                // Another device with its name must wait until this one is reported.
                unclaimed.remove(device.folder.name.as_str());
            }
        }
        gone.into_iter().for_each(|(id, event)| self.forget(id, event));
        for folder in unclaimed.into_values().filter(|folder| self.filter.admits(&folder.name)) {
            let device = TrackedDevice::new(folder.clone(), self.root == Path::new("/"));
            self.devices.insert(self.next_id, device);
            self.next_id += 1;
        }
        if self.devices.is_empty() {
            self.coverage.set(NETLINK, Coverage::Waiting, Some("there is no RDMA device".into()));
        }
    }

    /// `None` if sysfs cannot be read, which says nothing of the devices already known.
    fn list_folders(&mut self) -> Option<Vec<DeviceFolder>> {
        let (folders, coverage, reason) = match sysfs::devices(self.root) {
            Ok(folders) => (Some(folders), Coverage::Attached, None),
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && self.root.join("sys/class").exists() =>
            {
                (Some(Vec::new()), Coverage::Waiting, Some("ib_core is not loaded".to_owned()))
            }
            Err(error) => {
                (None, Coverage::Failed, Some(format!("cannot list /{}: {error}", sysfs::CLASS)))
            }
        };
        self.coverage.set("sysfs", coverage, reason);
        folders
    }

    fn forget(&mut self, id: u64, event: Event) {
        let Some(device) = self.devices.remove(&id) else { return };
        let name = &device.folder.name;
        if !matches!(device.stage, FirstReading::New | FirstReading::Ignored) {
            send(Subject::of_device(name, None), event);
        }
        for prefix in [DEVICE_PREFIX, NETLINK_PREFIX] {
            self.coverage.clear(&format!("{prefix}{name}"), Coverage::Released);
        }
    }

    /// Starts the jobs that may start, longest wait first. Returns whether others still wait.
    fn start_jobs(&mut self) -> bool {
        let now = Instant::now();
        self.budget.refill(now - replace(&mut self.refilled_at, now));
        let is_working = |device: &&TrackedDevice| {
            device.is_running() && device.stopwatch.elapsed() < BLOCKED_AFTER
        };
        let mut working = self.devices.values().filter(is_working).count();
        let mut waiting =
            Vec::from_iter(self.devices.iter_mut().filter(|(_, device)| device.is_waiting()));
        waiting.sort_by_key(|(_, device)| device.last_job_at);
        for (id, device) in &mut waiting {
            if working >= PARALLEL_JOBS || self.running >= THREAD_LIMIT {
                break;
            }
            if let Err(error) = self.pool.reserve(self.running) {
                let reason = format!("cannot start a thread, so devices may go unread: {error}");
                self.coverage.set(THREADS, Coverage::Failed, Some(reason));
                break;
            }
            if let Some((job, mut reader)) = device.next_job(self.watch, &mut self.budget, now) {
                let (id, sender) = (**id, self.sender.clone());
                self.pool.run(move || {
                    reader.run(&job);
                    let _ = sender.send(Wakeup::Done { id, job, reader });
                });
                (working, self.running) = (working + 1, self.running + 1);
            }
        }
        waiting.iter().any(|(_, device)| device.is_waiting())
    }

    fn finish_job(&mut self, id: u64, job: &Job, reader: Box<DeviceReader>) {
        self.running -= 1;
        if self.running == 0 {
            self.coverage.clear(THREADS, Coverage::Attached);
        }
        let Some(device) = self.devices.get_mut(&id) else { return };
        if reader.context.handle.is_some() {
            self.coverage.set(NETLINK, Coverage::Attached, None);
        }
        let longest = device.stopwatch.take_longest();
        let results = device.finish(job, reader, longest);
        results.observations.iter().for_each(reader_process::send);
        let name = &device.folder.name;
        // A read of hung firmware ends too, when its command times out. Only a quick poll is a recovery.
        if !self.watch || (matches!(job, Job::Poll) && longest < self.stuck_after) {
            self.coverage.clear(&format!("{DEVICE_PREFIX}{name}"), Coverage::Attached);
        }
        let Job::Query(queries) = job else { return };
        if queries.next_page {
            self.budget.steady.add(f64::from(QpDump::PAGE) - f64::from(results.page_queries));
        }
        match results.netlink_problem {
            Some(it) => self.coverage.set(&it.name, it.coverage, Some(it.reason)),
            None => self.coverage.clear(&format!("{NETLINK_PREFIX}{name}"), Coverage::Attached),
        }
    }

    /// Returns the devices that are stuck.
    fn report_stuck(&mut self) -> Vec<u64> {
        let mut stuck = Vec::new();
        for (&id, device) in &self.devices {
            let Some(what) = device.stopwatch.overdue(self.stuck_after) else { continue };
            let reason = format!(
                "{what} has not returned for {}: its driver or firmware is stuck",
                spoken(self.stuck_after)
            );
            let name = format!("{DEVICE_PREFIX}{}", device.folder.name);
            self.coverage.set(&name, Coverage::Failed, Some(reason));
            stuck.push(id);
        }
        if stuck.len() >= THREAD_LIMIT && self.devices.len() > stuck.len() {
            let reason = format!("{THREAD_LIMIT} devices are stuck, so the others are not read");
            self.coverage.set(THREADS, Coverage::Failed, Some(reason));
        }
        stuck
    }

    /// Whether every device has reached `stage`, or cannot.
    fn all_reached(&mut self, stage: FirstReading) -> bool {
        let stuck = self.report_stuck();
        stuck.len() >= THREAD_LIMIT
            || self.devices.iter().all(|(id, device)| device.stage >= stage || stuck.contains(id))
    }
}

/// What became of a device that sysfs no longer lists under its name, once that can be told.
fn departure(device: &mut TrackedDevice, present: &[DeviceFolder]) -> Option<Event> {
    if let Some(renamed) = present.iter().find(|folder| folder.is_same_device(&device.folder)) {
        return Some(Event::DeviceMoved(DeviceMoved { new_name: Some(renamed.name.clone()) }));
    }
    if !device.marker.as_ref().is_some_and(DeviceFolder::still_exists) {
        return Some(Event::DeviceRemoved);
    }
    let missing_for = device.missing_since.get_or_insert_with(Instant::now).elapsed();
    (missing_for >= REMOVAL_TAKES).then_some(Event::DeviceMoved(DeviceMoved { new_name: None }))
}
