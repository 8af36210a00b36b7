//! The child's main thread. It reads no device: it finds them, hands out requests and notices stuck reads.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use super::context::{Context, Survey, say};
use super::{loss, poller, querier};
use crate::model::{Coverage, Event, Request, Subject, spoken};
use crate::source::device_filter::DeviceFilter;
use crate::source::reader_process;
use crate::source::sysfs::{self, DeviceFolder};

pub const STUCK_AFTER: Duration = Duration::from_secs(3);
/// The length of a round while the first answers are awaited.
const EAGER_ROUND: Duration = Duration::from_millis(10);

/// Surveys the devices below `root` until the input closes. With `once` it lists everything and
/// ends, giving up on a read that takes that long.
pub fn serve(root: &Path, filter: &DeviceFilter, once: Option<Duration>) -> io::Result<()> {
    let (sender, requests) = mpsc::sync_channel(64);
    reader_process::init(move |line| {
        if let Ok(request) = serde_json::from_str::<Request>(&line) {
            let _ = sender.try_send(request).map_err(|_| say(Subject::default(), loss(1)));
        }
    })?;
    let survey = Arc::new(Survey::new(once.is_some()));
    let mut fleet =
        Fleet { root, filter, survey, patience: once.unwrap_or(STUCK_AFTER), workers: Vec::new() };
    let mut counted = false;
    loop {
        fleet.discover()?;
        fleet.workers.iter().for_each(|worker| fleet.check(worker));
        if !counted && fleet.all(|context| &context.sampled) {
            counted = true;
            say(Subject::default(), Event::DeviceCensus);
        }
        if counted && once.is_some() && fleet.all(|context| &context.listed) {
            fleet.workers.iter().for_each(|worker| fleet.check(worker));
            reader_process::finish();
            return Ok(());
        }
        let end =
            Instant::now() + if counted && once.is_none() { poller::ROUND } else { EAGER_ROUND };
        while let Some(Ok(request)) =
            end.checked_duration_since(Instant::now()).map(|left| requests.recv_timeout(left))
        {
            fleet.hand_out(&request)?;
        }
    }
}

struct Fleet<'a> {
    root: &'a Path,
    filter: &'a DeviceFilter,
    survey: Arc<Survey>,
    patience: Duration,
    workers: Vec<Worker>,
}

struct Worker {
    context: Arc<Context>,
    /// Makes the poller read everything now. Dropping it ends the poller.
    refresh: SyncSender<()>,
}

impl Worker {
    fn coverage_name(&self) -> String {
        format!("device:{}", self.context.folder.name)
    }

    fn overdue(&self, limit: Duration) -> Option<&'static str> {
        self.context.polling.overdue(limit).or_else(|| self.context.querying.overdue(limit))
    }
}

impl Fleet<'_> {
    fn discover(&mut self) -> io::Result<()> {
        let (mut present, coverage, reason) = match sysfs::devices(self.root) {
            Ok(found) => (found, Coverage::Attached, None),
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && self.root.join("sys/class").exists() =>
            {
                (Vec::new(), Coverage::Waiting, Some("ib_core is not loaded".to_owned()))
            }
            Err(error) => {
                // That says nothing of the devices already known.
                self.survey.cover(
                    "sysfs",
                    Coverage::Failed,
                    Some(format!("cannot list /{}: {error}", sysfs::CLASS)),
                );
                return Ok(());
            }
        };
        self.survey.cover("sysfs", coverage, reason);
        present.retain(|folder| self.filter.admits(&folder.name));
        for worker in
            self.workers.extract_if(.., |worker| !present.contains(&worker.context.folder))
        {
            worker.context.remove();
            for name in [worker.coverage_name(), querier::coverage_name(&worker.context)] {
                self.survey.recover(&name, Coverage::Released);
            }
        }
        if present.is_empty() {
            self.survey.cover("nldev", Coverage::Waiting, Some("there is no RDMA device".into()));
        }
        present
            .retain(|folder| !self.workers.iter().any(|worker| worker.context.folder == *folder));
        present.into_iter().try_for_each(|folder| self.hire(folder))
    }

    fn hire(&mut self, folder: DeviceFolder) -> io::Result<()> {
        let context = Arc::new(Context::new(self.survey.clone(), folder));
        let (refresh, refreshes) = mpsc::sync_channel(1);
        let (polled, queried) = (context.clone(), context.clone());
        thread::Builder::new()
            .name("poller".into())
            .spawn(move || poller::run(&polled, &refreshes))?;
        thread::Builder::new().name("querier".into()).spawn(move || querier::run(&queried))?;
        self.workers.push(Worker { context, refresh });
        Ok(())
    }

    fn check(&self, worker: &Worker) {
        let name = worker.coverage_name();
        match worker.overdue(self.patience) {
            Some(what) => {
                let reason = format!(
                    "{what} has not returned for {}: its driver or firmware is stuck",
                    spoken(self.patience)
                );
                self.survey.cover(&name, Coverage::Failed, Some(reason));
            }
            None => self.survey.recover(&name, Coverage::Attached),
        }
    }

    /// Whether every device has reached a stage, or is stuck.
    fn all(&self, stage: fn(&Context) -> &AtomicBool) -> bool {
        let settled = |worker: &Worker| {
            stage(&worker.context).load(Ordering::Acquire)
                || worker.overdue(self.patience).is_some()
        };
        self.workers.iter().all(settled)
    }

    fn hand_out(&mut self, request: &Request) -> io::Result<()> {
        if matches!(request, Request::Refresh | Request::Inventory) {
            self.discover()?;
        }
        for Worker { context, refresh } in &self.workers {
            match request {
                Request::Refresh => drop(refresh.try_send(())),
                Request::ListConnections => context.queue.list(false),
                Request::Inventory => context.queue.list(true),
                Request::QueryQps { device, qps } if *device == context.folder.name => {
                    match context.queue.query(qps) {
                        0 => {}
                        lost => say(context.subject(None), loss(lost)),
                    }
                }
                Request::QueryQps { .. } | Request::Probe { .. } => {}
            }
        }
        Ok(())
    }
}
