//! A snapshot of the host for `postmortem`, which needs no running agent. It touches no mount, sends
//! no packet, and ends in time whatever hangs: each part is read on a background thread.

mod mounts;
mod stuck_tasks;

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::background::{Task, spawn};
use super::deadline::Deadline;
use super::device_filter::DeviceFilter;
use super::nfs::mounts::NetworkMount;
use super::nfs::{Queues, TaskSearch, tasks};
use super::{clock, devices, failure_of, host, kmsg, neighbours, nvme, process, seen};
use crate::model::recording::{Nfsd, Snapshot, StuckTask};
use crate::model::{Event, Observation, Owner, Subject};

const READINGS: u32 = 4;
const INTERVAL: Duration = Duration::from_millis(700);

/// The name in coverage of the mount tables.
const NAME: &str = "mounts";

/// Whatever has not answered within `timeout` is reported in coverage, and the rest is kept.
pub fn take(timeout: Duration) -> Snapshot {
    let deadline = Deadline::after(timeout);
    let mut observations =
        vec![seen(Subject::default(), Event::AgentStart(host::start(Snapshot::STALL)))];
    let ((snapshot_sender, snapshots), (task_sender, tasks)) = (mpsc::channel(), mpsc::channel());
    if let Err(error) = spawn(NAME, move || observe_mounts(&snapshot_sender, task_sender)) {
        observations.push(failure_of(NAME, error));
    }
    let log = Task::start(kmsg::so_far);
    observations.extend(devices::list(&DeviceFilter::default(), timeout * 8 / 9));
    let mut snapshot = collect(&snapshots, &tasks, deadline);
    match log.result(deadline) {
        Some(Ok(log)) => snapshot.log = log,
        Some(Err(error)) => observations.push(failure_of("kmsg", error)),
        None => observations.push(late("kmsg", "reading the kernel's log")),
    }
    observations.append(&mut snapshot.observations);
    observations[1..].sort_by_key(|observation| observation.at.mono);
    snapshot.observations = observations;
    find_daemons(&mut snapshot, deadline);
    snapshot
}

fn late(source: &str, work: &str) -> Observation {
    failure_of(source, format!("{work} took longer than --timeout"))
}

/// The last snapshot that came in time, with the stuck tasks if they did.
fn collect(
    snapshots: &Receiver<Snapshot>,
    tasks: &Receiver<Vec<StuckTask>>,
    deadline: Deadline,
) -> Snapshot {
    let mut latest = None;
    let end = loop {
        match deadline.receive(snapshots) {
            Ok(snapshot) => latest = Some(snapshot),
            Err(end) => break end,
        }
    };
    let gap = (end == RecvTimeoutError::Timeout).then(|| match latest {
        Some(_) => late("nfs_requests", "watching the requests"),
        None => late(NAME, "reading /proc"),
    });
    let mut snapshot = latest.unwrap_or_default();
    snapshot.observations.extend(gap);
    match deadline.receive(tasks) {
        Ok(tasks) => snapshot.sleepers = tasks,
        Err(RecvTimeoutError::Timeout) => {
            snapshot.observations.push(late("tasks", "reading every thread"))
        }
        Err(RecvTimeoutError::Disconnected) => {}
    }
    snapshot
}

/// Reads the mounts and follows their requests for a few seconds, sending the snapshot after each reading.
fn observe_mounts(snapshots: &Sender<Snapshot>, stuck: Sender<Vec<StuckTask>>) {
    let mounts = mounts::everywhere();
    let observations = mounts.iter().map(NetworkMount::added).chain(nvme::controllers()).collect();
    let mut snapshot = Snapshot { observations, nfsd: nfsd(), ..Snapshot::default() };
    let reader =
        Path::new("/sys/module/rpcrdma").exists().then(|| tasks::Reader::open().0).flatten();
    let requests = || reader.as_ref().map(tasks::Reader::read).unwrap_or_default();
    let before = requests();
    let unlisted =
        before.iter().filter(|(server, it)| it.waiting > 0 && !is_listed(server, &mounts));
    let polled: Vec<_> =
        unlisted.map(|(server, _)| mounts::unlisted(*server)).chain(mounts.clone()).collect();
    if polled.is_empty() && snapshot.observations.is_empty() && snapshot.nfsd.is_none() {
        return;
    }
    // Reading thousands of threads takes seconds, and must not hold up the requests.
    let has_fuse = mounts.iter().any(mounts::is_fuse);
    let _ = spawn("tasks", move || stuck.send(stuck_tasks::find(has_fuse, Snapshot::STALL)));
    let (began, mut queues) = (Instant::now(), Queues::new(TaskSearch::Off));
    for reading in 0..=READINGS {
        thread::sleep((INTERVAL * reading).saturating_sub(began.elapsed()));
        let mut readings = queues.poll(&polled, clock::now());
        readings.iter_mut().for_each(|it| it.subject.mounts.retain(|path| !path.is_empty()));
        snapshot.observations.extend(readings);
        snapshot.observations.push(seen(Subject::default(), Event::Tick));
        snapshot.watched = began.elapsed();
        if reading == 0 {
            add_details(&mut snapshot, &mounts);
        }
        let _ = snapshots.send(snapshot.clone());
    }
    for (server, now) in requests() {
        let earlier: HashSet<_> =
            before.get(&server).into_iter().flat_map(|then| &then.requests).collect();
        let unanswered = now.requests.into_iter().filter(|request| earlier.contains(request));
        snapshot.unanswered.insert(server, unanswered.map(|request| request.procedure).collect());
    }
    add_details(&mut snapshot, &mounts);
    let _ = snapshots.send(snapshot);
}

fn is_listed(server: &SocketAddr, mounts: &[NetworkMount]) -> bool {
    mounts.iter().filter(|mount| mount.uses_nfs_rdma()).map(NetworkMount::subject).any(|mount| {
        mount.addr() == Some(server.ip())
            && (server.port() == 0 || mount.endpoint() == Some(*server))
    })
}

/// Adds the mounts' statistics, and how IP reaches their servers.
fn add_details(snapshot: &mut Snapshot, mounts: &[NetworkMount]) {
    let servers: BTreeSet<IpAddr> =
        snapshot.observations.iter().filter_map(|it| it.subject.addr()).collect();
    snapshot.routes = servers.into_iter().filter_map(|it| Some((it, route_from(it)?))).collect();
    snapshot.silent_neighbours = neighbours::silent();
    snapshot.mounts = mounts::describe(mounts);
}

/// A command line can be stuck behind a page fault, so this has a thread too.
fn find_daemons(snapshot: &mut Snapshot, deadline: Deadline) {
    let served: Vec<_> =
        snapshot.mounts.iter_mut().filter(|mount| mount.info.fs_type.starts_with("fuse")).collect();
    if served.is_empty() {
        return;
    }
    let paths: Vec<String> = served.iter().map(|mount| mount.path.clone()).collect();
    let connected =
        snapshot.observations.iter().filter(|seen| matches!(seen.event, Event::CmListed(_)));
    let candidates: BTreeSet<Owner> =
        connected.filter_map(|seen| seen.subject.owner.clone()).collect();
    let found = Task::start(move || mounts::daemons(candidates.into_iter().collect(), &paths));
    for (mount, daemons) in served.into_iter().zip(found.result(deadline).unwrap_or_default()) {
        mount.daemons = daemons;
    }
}

/// Connecting a UDP socket only looks the route up.
fn route_from(server: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((server, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// Not from `/proc/fs/nfsd`, whose files wait for a lock that a stuck nfsd may hold.
fn nfsd() -> Option<Nfsd> {
    let table = process::read("/proc/net/rpc/nfsd")?;
    let number = |key: &str, index: usize| {
        let line = table.lines().find_map(|line| line.strip_prefix(key))?;
        line.split_ascii_whitespace().nth(index)?.parse().ok()
    };
    let starved = process::read("/proc/sys/sunrpc/svc_rdma/rdma_stat_sq_starve");
    Some(Nfsd {
        threads: number("th ", 0).filter(|&threads| threads > 0)?,
        calls: number("rpc ", 0)?,
        bad_calls: number("rpc ", 1)?,
        starved: starved.and_then(|count| count.trim().parse().ok()).unwrap_or(0),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_seen_is_kept_when_time_runs_out() {
        let ((sender, snapshots), (slow_scan, tasks)) = (mpsc::channel(), mpsc::channel());
        sender.send(Snapshot { watched: INTERVAL, ..Snapshot::default() }).unwrap();
        let cut = collect(&snapshots, &tasks, Deadline::after(Duration::ZERO));
        assert_eq!(cut.watched, INTERVAL);
        assert_eq!(Vec::from_iter(cut.unread().into_keys()), ["nfs_requests", "tasks"]);

        drop((sender, slow_scan));
        assert!(collect(&snapshots, &tasks, Deadline::NEVER).unread().is_empty());
    }
}
