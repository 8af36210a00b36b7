//! Turns readings of the RPC queues into `nfs.queue`: how many requests wait, and for how long.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use super::blocked;
use super::mounts::NetworkMount;
use super::stats::{self, MountStats};
use super::tasks::{self, Reader, Request, Server};
use crate::knowledge::consumers::NFS;
use crate::model::{
    Coverage, CoverageReport, Event, Moment, Mono, NfsQueue, Observation, Owner, Subject, millis,
};
use crate::source::background::Task;
use crate::source::deadline::Deadline;
use crate::source::{clock, neighbours};

/// A request is reported once it has been seen in two readings in a row.
const NOTABLE: Duration = Duration::from_millis(500);
/// Looking through every thread is costly, so it is done only in a stall, and seldom.
const BLOCKED_AFTER: Duration = Duration::from_millis(1500);
const BLOCKED_EVERY: Duration = Duration::from_secs(15);
/// A longer search goes on beside the readings, so that a host with many threads has its stall named in time.
const BLOCKED_WAIT: Duration = Duration::from_millis(500);
const BLOCKED_NAMED: usize = 3;
/// A reading takes two files for each mount. With more mounts than this, an idle host is read only
/// when its transports have changed.
const MANY_MOUNTS: usize = 32;
/// By then a stall has been named.
const URGENT_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Queues {
    /// Opened at the first RDMA mount, since sunrpc's files come with its module.
    reader: Option<Option<Reader>>,
    /// The reader is opened again when this changes.
    is_debugfs_mounted: bool,
    servers: HashMap<SocketAddr, History>,
    blocked: Option<(Mono, Vec<Owner>)>,
    /// The search for blocked tasks that is under way.
    search: Option<Task<(Mono, Vec<Owner>)>>,
    task_search: TaskSearch,
    /// The number of mounts and the transports' states at the last reading, if nothing was queued.
    idle_as: Option<(usize, Vec<String>)>,
}

/// How a reading looks for the tasks that a stall blocks.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum TaskSearch {
    /// The reading waits for the search.
    #[default]
    Awaited,
    /// What a slow search finds goes into a later reading.
    Background,
    /// The caller looks for them itself.
    Off,
}

#[derive(Default)]
struct History {
    first_seen: HashMap<Request, Mono>,
    /// Since when requests have waited with nothing received. It stands in where requests cannot be listed.
    silent_since: Option<Mono>,
    /// The latest statistics of its transport. A detached mount has none of its own.
    transport: MountStats,
    /// Each mount's finished operations, and when that last changed.
    progress: HashMap<String, (u64, Mono)>,
    reported: Option<NfsQueue>,
}

impl Queues {
    pub(crate) fn new(task_search: TaskSearch) -> Self {
        Self { task_search, ..Self::default() }
    }

    /// Takes one reading. Call it about once a second.
    pub fn poll(&mut self, mounts: &[NetworkMount], now: Moment) -> Vec<Observation> {
        if mounts.len() > MANY_MOUNTS && self.is_still_idle(mounts.len()) {
            return Vec::new();
        }
        let mut by_server: BTreeMap<SocketAddr, Vec<&NetworkMount>> = BTreeMap::new();
        for mount in mounts.iter().filter(|mount| mount.uses_nfs_rdma()) {
            by_server
                .entry(mount.subject().endpoint().unwrap_or(([0; 4], 0).into()))
                .or_default()
                .push(mount);
        }
        self.servers.retain(|endpoint, _| by_server.contains_key(endpoint));
        let mut observations = Vec::new();
        if by_server.is_empty() {
            return observations;
        }
        let is_mounted = Reader::is_debugfs_mounted();
        if std::mem::replace(&mut self.is_debugfs_mounted, is_mounted) != is_mounted {
            self.reader = None;
        }
        let reader = self.reader.get_or_insert_with(|| {
            let (reader, error) = Reader::open();
            let event = Event::AgentCoverage(coverage(reader.is_some(), error));
            observations.push(Observation { at: now, subject: Subject::default(), event });
            reader
        });
        let Some(reader) = reader else { return observations };
        let (mut readings, listed) = (reader.read(), matches!(reader, Reader::Debugfs { .. }));
        let mut stats: HashMap<&str, HashMap<String, MountStats>> = HashMap::new();
        let silent_neighbours = LazyCell::new(neighbours::silent);

        for (endpoint, mounts) in by_server {
            let portless = SocketAddr::new(endpoint.ip(), 0);
            let Some(reading) = readings.remove(&endpoint).or_else(|| readings.remove(&portless))
            else {
                self.servers.remove(&endpoint);
                continue;
            };
            let history = self.servers.entry(endpoint).or_default();
            if history.is_idle_again(&reading) {
                continue;
            }
            let mounts: Vec<(&NetworkMount, MountStats)> = mounts
                .into_iter()
                .map(|mount| {
                    let all = stats
                        .entry(&mount.viewer)
                        .or_insert_with(|| stats::of_process(&mount.viewer));
                    (mount, all.get(&mount.path).copied().unwrap_or_default())
                })
                .collect();
            if let Some((mut queue, mounts)) = history.advance(&reading, listed, &mounts, now.mono)
            {
                if self.task_search != TaskSearch::Off
                    && Duration::from_millis(queue.oldest_ms) >= BLOCKED_AFTER
                    && let Some(blocked) = self.blocked_tasks(now.mono, self.task_search)
                {
                    queue.blocked_tasks = blocked.len().try_into().ok();
                    queue.blocked = blocked.iter().take(BLOCKED_NAMED).cloned().collect();
                }
                if queue.oldest_ms > 0 && !queue.answering {
                    queue.neighbour_silent = silent_neighbours.contains(&endpoint.ip());
                }
                let subject = Subject {
                    mounts,
                    owner: Some(Owner::of_module(NFS.module)),
                    ..Subject::of_peer(endpoint)
                };
                observations.push(Observation { at: now, subject, event: Event::NfsQueue(queue) });
            }
        }
        observations
    }

    /// Whether a server has just fallen silent, on a host where other readings would delay the next.
    pub(crate) fn is_urgent(&self, mounts: &[NetworkMount]) -> bool {
        let mut queues = self.servers.values().filter_map(|history| history.reported.as_ref());
        mounts.len() > MANY_MOUNTS
            && queues.any(|it| !it.answering && (1..millis(URGENT_FOR)).contains(&it.oldest_ms))
    }

    /// Whether a reading would find nothing new.
    fn is_still_idle(&mut self, mounts: usize) -> bool {
        let idle_as = tasks::idle_transports().map(|states| (mounts, states));
        // sysfs shows only the transports of this network namespace.
        let shows_all = idle_as.as_ref().is_some_and(|(_, all)| all.len() >= self.servers.len());
        std::mem::replace(&mut self.idle_as, idle_as) == self.idle_as
            && shows_all
            && self.servers.values().all(History::is_idle)
            && self.is_debugfs_mounted == Reader::is_debugfs_mounted()
    }

    /// The `known` mounts that are no longer `listed`, as after `umount -l`, although tasks still wait
    /// for their server. They are kept, unless a listed mount has the same server or the same path.
    pub(crate) fn detached_and_hung(
        &mut self,
        known: &[NetworkMount],
        listed: &[NetworkMount],
        now: Mono,
    ) -> Vec<NetworkMount> {
        let is_stalled = |mount: &&NetworkMount| {
            let history = mount.subject().endpoint().and_then(|server| self.servers.get(&server));
            history.and_then(|it| it.reported.as_ref()).is_some_and(|queue| queue.oldest_ms > 0)
        };
        let is_detached = |mount: &&NetworkMount| {
            let replaces = |other: &NetworkMount| {
                other.path == mount.path || (other.uses_nfs_rdma() && other.server == mount.server)
            };
            mount.uses_nfs_rdma() && !listed.iter().any(replaces)
        };
        let detached = Vec::from_iter(known.iter().filter(is_stalled).filter(is_detached).cloned());
        if detached.is_empty() {
            return detached;
        }
        // A task may have blocked since the last search found none.
        self.blocked.take_if(|(_, tasks)| tasks.is_empty());
        let none_waits =
            self.blocked_tasks(now, TaskSearch::Awaited).is_some_and(<[Owner]>::is_empty);
        if none_waits { Vec::new() } else { detached }
    }

    /// What the latest search found.
    fn blocked_tasks(&mut self, now: Mono, how: TaskSearch) -> Option<&[Owner]> {
        let is_due = self.blocked.as_ref().is_none_or(|(at, _)| now.since(*at) >= BLOCKED_EVERY);
        let mut patience = Duration::ZERO;
        if is_due && self.search.is_none() {
            (self.search, patience) = (Some(Task::start(blocked_in_nfs)), BLOCKED_WAIT);
        }
        let deadline =
            if how == TaskSearch::Awaited { Deadline::NEVER } else { Deadline::after(patience) };
        match self.search.as_ref().map(|search| search.wait(deadline)) {
            Some(Ok(found)) => (self.blocked, self.search) = (Some(found), None),
            Some(Err(RecvTimeoutError::Disconnected)) => self.search = None,
            Some(Err(RecvTimeoutError::Timeout)) | None => {}
        }
        // An older search was of another stall.
        let recent = self.blocked.as_ref().filter(|(at, _)| now.since(*at) < 2 * BLOCKED_EVERY);
        recent.map(|(_, tasks)| &tasks[..])
    }
}

/// The tasks that sleep inside NFS, and when the search for them ended.
fn blocked_in_nfs() -> (Mono, Vec<Owner>) {
    let in_nfs = blocked::all().into_iter().filter(blocked::BlockedTask::is_in_nfs);
    let tasks = in_nfs.map(|task| task.owner).collect();
    (clock::now().mono, tasks)
}

fn coverage(can_read: bool, debugfs: Option<std::io::Error>) -> CoverageReport {
    let reason = debugfs.map(|error| {
        let loss = if can_read {
            "one stalled export beside a working one"
        } else {
            "a stall with no error"
        };
        format!("cannot read sunrpc in debugfs ({error}), so {loss} goes unseen: run as root")
    });
    CoverageReport::of(
        "nfs_requests",
        if reason.is_none() { Coverage::Attached } else { Coverage::Failed },
        reason,
    )
}

impl History {
    /// No request waited at the last reading.
    fn is_idle(&self) -> bool {
        self.reported.as_ref().is_some_and(|last| last.oldest_ms == 0)
            && self.first_seen.is_empty()
            && self.silent_since.is_none()
    }

    /// Nothing waits now, nothing did, and the connection is as it was: the statistics need not be read.
    fn is_idle_again(&self, reading: &Server) -> bool {
        let connected = self.reported.as_ref().and_then(|last| last.connected);
        self.is_idle() && reading.waiting == 0 && connected == Some(reading.connected)
    }

    /// The queue and the mounts that wait, if they differ from the last report or a request is old.
    fn advance(
        &mut self,
        reading: &Server,
        listed: bool,
        mounts: &[(&NetworkMount, MountStats)],
        now: Mono,
    ) -> Option<(NfsQueue, Vec<String>)> {
        let listed_stats = mounts.iter().map(|(_, stats)| *stats).filter(|it| it.transports > 0);
        let transport = listed_stats.max_by_key(|stats| stats.receives).unwrap_or(self.transport);
        let answering = self.transport.receives != transport.receives && self.reported.is_some();
        self.transport = transport;
        let first_seen = |request: &Request| {
            (request.clone(), self.first_seen.get(request).copied().unwrap_or(now))
        };
        self.first_seen = reading.requests.iter().map(first_seen).collect();
        self.silent_since =
            (reading.waiting > 0).then(|| self.silent_since.filter(|_| !answering).unwrap_or(now));
        let progress = |(mount, stats): &(&NetworkMount, MountStats)| {
            let unchanged = self
                .progress
                .get(&mount.path)
                .filter(|(operations, _)| *operations == stats.operations);
            (mount.path.clone(), unchanged.copied().unwrap_or((stats.operations, now)))
        };
        self.progress = mounts.iter().map(progress).collect();

        let since =
            if listed { self.first_seen.values().min().copied() } else { self.silent_since };
        let oldest =
            since.map(|since| now.since(since)).filter(|&age| age >= NOTABLE).unwrap_or_default();
        let queue = NfsQueue {
            waiting: reading.waiting,
            oldest_ms: millis(oldest),
            connected: Some(reading.connected),
            answering,
            connects: transport.connects,
            ..NfsQueue::default()
        };
        let has_changed = self.reported.as_ref().is_none_or(|last| {
            last.oldest_ms > 0
                || queue.oldest_ms > 0
                || (last.connected, last.connects) != (queue.connected, queue.connects)
        });
        has_changed.then(|| {
            self.reported = Some(queue.clone());
            (queue, self.waiting_mounts(mounts, answering, now))
        })
    }

    /// While the server answers others, only some mounts wait. Otherwise all of them would.
    fn waiting_mounts(
        &self,
        mounts: &[(&NetworkMount, MountStats)],
        answering: bool,
        now: Mono,
    ) -> Vec<String> {
        let is_old = |since: Mono| now.since(since) >= NOTABLE;
        let old_clients: Vec<u32> = self
            .first_seen
            .iter()
            .filter(|(_, since)| is_old(**since))
            .map(|(r, _)| r.client)
            .collect();
        let waits = |mount: &&NetworkMount| match tasks::client_of(&mount.superblock) {
            Some(client) => old_clients.contains(&client),
            None => self.progress.get(&mount.path).is_some_and(|(_, since)| is_old(*since)),
        };
        let all = || mounts.iter().map(|(mount, _)| *mount);
        let some: Vec<&NetworkMount> =
            if answering { all().filter(waits).collect() } else { Vec::new() };
        let chosen = if some.is_empty() { all().collect() } else { some };
        chosen.into_iter().map(|mount| mount.path.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::nfs::mounts;

    /// The oldest age reported after each reading of (the waiting xids, the receives so far), a second apart.
    fn ages(listed: bool, readings: &[(&[u32], u64)]) -> Vec<Option<u64>> {
        let mount =
            mounts::parse("1 1 0:0 / /m rw - nfs s:/ proto=rdma,addr=192.0.2.2", "self").remove(0);
        let mut history = History::default();
        let age = |(second, &(xids, receives)): (u64, &(&[u32], u64))| {
            let request = |&xid| Request { client: 1, task: xid, xid, procedure: "READ".into() };
            let requests = xids.iter().filter(|_| listed).map(request).collect();
            let reading = Server { connected: true, waiting: xids.len() as u32, requests };
            let stats = MountStats { transports: 1, receives, ..MountStats::default() };
            history
                .advance(&reading, listed, &[(&mount, stats)], Mono(second * 1_000_000))
                .map(|(queue, _)| queue.oldest_ms)
        };
        (0..).zip(readings).map(age).collect()
    }

    #[test]
    fn a_detached_mount_is_kept_only_while_tasks_wait_for_its_server() {
        let mount = |path: &str| {
            mounts::parse(&format!("1 1 0:0 / {path} rw - nfs s:/ proto=rdma,addr=192.0.2.2"), "1")
        };
        let kept = |oldest_ms, listed: &[NetworkMount]| {
            let reported = Some(NfsQueue { oldest_ms, ..NfsQueue::default() });
            let history = History { reported, ..History::default() };
            let mut queues = Queues {
                servers: [("192.0.2.2:20049".parse().unwrap(), history)].into(),
                blocked: Some((Mono(0), vec![Owner::of_process(7, "dd")])),
                ..Queues::default()
            };
            queues.detached_and_hung(&mount("/m"), listed, Mono(0)).len()
        };
        assert_eq!([kept(9000, &[]), kept(0, &[]), kept(9000, &mount("/other"))], [1, 0, 0]);
    }

    #[test]
    fn a_busy_queue_is_not_an_old_request() {
        for listed in [true, false] {
            assert_eq!(ages(listed, &[(&[1], 0), (&[2], 50), (&[3], 99)]), [Some(0), None, None]);
        }
    }

    #[test]
    fn one_request_ages_while_others_are_answered() {
        let readings: &[(&[u32], u64)] =
            &[(&[1, 2], 0), (&[1, 3], 5), (&[1], 9), (&[], 10), (&[], 10)];
        assert_eq!(ages(true, readings), [Some(0), Some(1000), Some(2000), Some(0), None]);
    }

    #[test]
    fn queue_lengths_alone_age_only_in_silence() {
        assert_eq!(
            ages(false, &[(&[1], 3), (&[1], 3), (&[1], 3), (&[1], 4)]),
            [Some(0), Some(1000), Some(2000), Some(0)]
        );
    }
}
